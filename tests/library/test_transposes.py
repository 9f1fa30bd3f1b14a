"""Transposes cancel, merge and move."""

import numpy as np
import pytest

import ulna
from library.support import (
    BYTES,
    TO_FIRST,
    TO_LAST,
    assert_refuses,
    conv,
    natively_rewritten,
    network,
    operators,
    rewritten,
    weights,
)
from ulna.optimizer.rewrites import move_transposes, transposes


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.sin(n.transpose(n.transpose(x, TO_FIRST), TO_LAST)), "SIN"),
        (lambda n, x: n.transpose(n.transpose(x, [1, 0, 3, 2]), [3, 0, 2, -3]), "TRANSPOSE"),
        (lambda n, x: n.reshape(n.transpose(x, [1, 2, 0, 3]), [-1]), "RESHAPE"),
        (lambda n, x: n.transpose(n.sin(n.transpose(x, [0, 2, 1, 3])), [0, 2, 1, 3]), "SIN"),
        (lambda n, x: n.add(n.transpose(x, TO_FIRST), n.transpose(n.sin(x), TO_FIRST)), "SIN ADD TRANSPOSE"),
    ],
)
def test_cancel_and_merge(build, expected):
    assert operators(rewritten(network(build))) == expected


# On an image of 1x4x6x7, channels first.
BETWEEN = {
    "activation": lambda n, x: n.mul(x, n.logistic(x)),
    "per channel": lambda n, x: n.prelu(x, weights(4, 1, 1)),
    "constant image": lambda n, x: n.sub(weights(4, 6, 7), x),
    "constant row": lambda n, x: n.maximum(x, weights(7)),
    "run-time image": lambda n, x: n.mul(x, n.input((1, 4, 6, 7))),
    "select": lambda n, x: n.select_v2(n.greater(x, 0.5), x, 2),
    "pad": lambda n, x: n.padv2(x, [[0, 0], [1, 0], [2, 3], [0, 1]], 1),
    "mirror": lambda n, x: n.mirror_pad(x, [[0, 0], [0, 0], [2, 3], [0, 1]]),
    "tile": lambda n, x: n.tile(x, [1, 2, 1, 3]),
    "slice": lambda n, x: n.slice(x, [0, 1, 2, 0], [1, 2, -1, 5]),
    "strided": lambda n, x: n.strided_slice(x, [0, 1, 3, 5], [1, 2, 5, 0], [1, 1, 2, -1], begin_mask=4, end_mask=10),
    "split and join": lambda n, x: n.concatenation(n.split(1, x, num_splits=2)[::-1], axis=-2),
    "uneven split": lambda n, x: n.split_v(x, [1, 3], -3)[1],
    "squeeze and excite": lambda n, x: n.mul(x, n.logistic(n.mean(x, [2, 3], keep_dims=True))),
    "instance norm": lambda n, x: n.instance_norm(x, weights(4), 1, axis=1),
    "quantized": lambda n, x: n.dequantize(n.relu(n.quantize(x, quantization=BYTES), quantization=BYTES)),
}


def first_conv(net, x, *arguments, **options):
    """A convolution as exporters write it for a model that has channels first."""
    return net.transpose(conv(net, net.transpose(x, TO_LAST), *arguments, **options), TO_FIRST)


def transposes_between_convolutions(graph):
    after, found = set(), 0
    for layer in graph:
        inputs = layer.present_inputs()
        if layer.op == "CONV_2D" or not after.isdisjoint(inputs):
            after.update(layer.outputs)
    before = set()
    for layer in reversed(graph.layers):
        if layer.op == "CONV_2D" or not before.isdisjoint(layer.outputs):
            before.update(layer.present_inputs())
            found += layer.op == "TRANSPOSE" and layer.input(0) in after
    return found


@pytest.mark.parametrize("name", BETWEEN)
def test_a_transpose_moves_through(name):
    net = network(lambda n, x: first_conv(n, BETWEEN[name](n, first_conv(n, x))), (1, 3, 6, 7))
    assert transposes_between_convolutions(net) == 2
    assert transposes_between_convolutions(rewritten(net)) == 0


def test_a_channels_first_residual_network_keeps_one_transpose():
    def block(net, x, channels):
        y = first_conv(net, net.pad(x, [[0, 0], [0, 0], [1, 1], [1, 1]]), channels, padding="VALID")
        y = net.batch_norm(y, weights(channels), weights(channels, low=1, high=2), axis=1)
        return net.minimum(net.maximum(y, 0), 6)

    def build(net, x):
        x = net.add(block(net, block(net, x, 8), 3), x)
        x = net.concatenation([x, block(net, x, 5)], axis=1)
        gate = net.logistic(first_conv(net, net.mean(x, [2, 3], keep_dims=True), 8, 1))
        return net.fully_connected(net.mean(block(net, net.mul(x, gate), 8), [2, 3]), weights(5, 8))

    net = network(build, (1, 3, 9, 8))
    assert operators(rewritten(net)) == (
        "TRANSPOSE CONV_2D CONV_2D ADD CONV_2D CONCATENATION MEAN CONV_2D LOGISTIC MUL CONV_2D MEAN FULLY_CONNECTED"
    )
    assert operators(natively_rewritten(net)).count("TRANSPOSE") == 1


@pytest.mark.parametrize(("op", "axes"), [("SUM", [1]), ("REDUCE_MAX", [2]), ("MEAN", [0, -1]), ("ARG_MAX", 1)])
def test_a_reduction_may_drop_axes(op, axes):
    assert rewritten(network(lambda n, x: n.apply(op, n.transpose(x, TO_FIRST), axes), (2, 5, 6, 3))).layers[0].op == op


@pytest.mark.parametrize(
    ("axes", "build", "reason"),
    [
        ((0, 2, 1, 3), lambda n, x: n.sin(x), "no inverse"),
        ((0, 2, 1, 3), lambda n, x: n.transpose(n.softmax(n.sin(x)), [0, 2, 1, 3]), "no inverse"),
        (TO_FIRST, lambda n, x: n.add(x, n.input(x.shape)), "another operand"),
        (TO_FIRST, lambda n, x: n.add(x, weights(2, 1, 1, 1, 1)), "more axes"),
        (TO_FIRST, lambda n, x: n.strided_slice(x, [0] * 4, x.shape, [1] * 4, shrink_axis_mask=2), "each axis"),
        (TO_FIRST, lambda n, x: n.strided_slice(x, [0, 1], [1, 3], [1, 1]), "each axis"),
    ],
)
def test_transposes_that_stay(axes, build, reason):
    assert_refuses(move_transposes.RULE, net := network(lambda n, x: build(n, n.transpose(x, axes))), reason)
    assert operators(rewritten(net)) == operators(net)


def test_padding_that_is_not_for_a_window_stays_in_front():
    net = network(lambda n, x: n.softmax(n.transpose(n.pad(x, [[0, 0], [0, 0], [1, 1], [1, 1]]), TO_LAST)))
    assert_refuses(move_transposes.BEFORE_PAD, net, "not for one convolution")


def test_a_transpose_that_requantizes_stays():
    def build(net, x):
        x = net.transpose(x, TO_FIRST, quantization=ulna.Quantization.of(1))
        return [net.dequantize(x), net.transpose(x, TO_LAST)]

    rules = [move_transposes.RULE, transposes.MERGE, transposes.REMOVE, transposes.AS_RESHAPE]
    assert_refuses(rules, network(build, dtype="int8"), "quantization")


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_numbers(seed):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    def mate(x):
        return pick([other for other in tensors if other.shape == x.shape])

    def constant(x):
        return weights(*(pick([1, size]) for size in x.shape[random.integers(4) :]), low=0.5)

    net = ulna.Network()
    tensors = [net.input(random.choice([1, 3, 3, 4], 4))]
    steps = [
        *[lambda x: net.transpose(x, pick([TO_FIRST, TO_FIRST, TO_LAST, TO_LAST, random.permutation(4).tolist()]))] * 5,
        lambda x: net.transpose(conv(net, x, 3, pick([1, 3])), TO_FIRST),
        lambda x: conv(net, x, 3, pick([1, 3])),
        lambda x: net.apply(pick(["ADD", "SUB", "MUL", "DIV"]), x, constant(x)),
        lambda x: net.apply(pick(["ADD", "MAXIMUM"]), mate(x), x),
        lambda x: net.apply(pick(["MAXIMUM", "MINIMUM"]), x, pick([-1, 0, 1, 6])),
        lambda x: net.concatenation([x, mate(x)], axis=int(random.integers(-4, 4))),
        lambda x: net.add(x, net.broadcast_to(net.mean(x, [int(random.integers(4))], keep_dims=True), x.shape)),
        lambda x: net.pad(x, random.integers(0, 2, (4, 2)).tolist()),
        lambda x: net.reshape(x, random.permutation(x.shape).tolist()),
        net.tanh,
    ]
    for _ in range(16):
        tensors.append(pick(steps)(pick(tensors[-3:])))
    net.output(*(tensor for tensor in tensors[1:] if not tensor.consumers or random.random() < 0.1))
    rewritten(net)
