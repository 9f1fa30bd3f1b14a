"""The native backend's own rewrites: the graphs that they make, equal numbers, and what they refuse."""

import numpy as np
import pytest

from library.support import BYTES, assert_refuses, conv, natively_rewritten, network, operators, weights
from ulna.optimizer.rewrites import convolve_before_resize, fuse_finish, fuse_norm, fuse_scale, fuse_softmax

ACTIVATION = "fused_activation_function"


def depthwise(net, x):
    return net.depthwise_conv_2d(x, weights(1, 3, 3, 4), weights(4))


def transposed(net, x):
    return net.transpose_conv([1, 12, 14, 4], weights(4, 2, 2, 4), x, stride_h=2, stride_w=2)


@pytest.mark.parametrize(
    ("build", "op", "attached", "activation"),
    [
        (lambda n, x: n.add(conv(n, x), x), "CONV_2D", {"residual"}, "NONE"),
        (lambda n, x: n.add(x, conv(n, x), **{ACTIVATION: "RELU6"}), "CONV_2D", {"residual"}, "RELU6"),
        (lambda n, x: n.add(conv(n, x), n.input((7, 4))), "CONV_2D", {"residual"}, "NONE"),
        (lambda n, x: n.relu(n.prelu(n.add(conv(n, x), x), weights(4))), "CONV_2D", {"residual", "slopes"}, "RELU"),
        (lambda n, x: n.prelu(depthwise(n, x), weights(1, 1, 4)), "DEPTHWISE_CONV_2D", {"slopes"}, "NONE"),
        (lambda n, x: n.prelu(conv(n, x), 0.25), "CONV_2D", {"slopes"}, "NONE"),
        (
            lambda n, x: n.add(n.fully_connected(x, weights(4, 4), keep_num_dims=True), x),
            "FULLY_CONNECTED",
            {"residual"},
            "NONE",
        ),
        (
            lambda n, x: n.relu_0_to_1(n.add(n.batch_matmul(x, weights(4, 4)), x)),
            "BATCH_MATMUL",
            {"residual"},
            "RELU_0_TO_1",
        ),
        (lambda n, x: n.relu_n1_to_1(transposed(n, x)), "TRANSPOSE_CONV", set(), "RELU_N1_TO_1"),
    ],
)
def test_a_product_takes_over_what_follows(build, op, attached, activation):
    [layer] = natively_rewritten(network(build))
    assert (layer.op, layer.options.keys() & {"residual", "slopes"}, layer.options[ACTIVATION]) == (
        op,
        attached,
        activation,
    )


def test_a_product_waits_for_a_residual_that_is_made_later():
    assert operators(natively_rewritten(network(lambda n, x: n.add(conv(n, x), n.sin(x))))) == "SIN CONV_2D"


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.add(n.add(conv(n, x), x), n.sin(x)), "CONV_2D SIN ADD"),
        (lambda n, x: n.add(n.prelu(conv(n, x), weights(4)), x), "CONV_2D ADD"),
        (lambda n, x: n.prelu(n.prelu(conv(n, x), weights(4)), weights(4)), "CONV_2D PRELU"),
        (lambda n, x: n.mul(n.prelu(conv(n, x), weights(4)), -2), "CONV_2D MUL"),
    ],
)
def test_the_parts_of_a_finish_keep_their_order(build, expected):
    assert operators(natively_rewritten(network(build))) == expected


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n, x: [y := conv(n, x), n.add(y, x)], "used elsewhere"),
        (lambda n, x: n.add(y := conv(n, x), y), "used elsewhere"),
        (lambda n, x: n.add(conv(n, x, **{ACTIVATION: "RELU"}), x), "already clamped"),
        (lambda n, x: n.add(conv(n, x), n.input((7, 1))), "broadcast over the channels"),
        (lambda n, x: n.add(conv(n, x), n.input((2, 6, 7, 4))), "broadcast"),
        (lambda n, x: n.add(n.conv_2d(x, weights(4, 3, 3, 1), weights(4)), x), "depthwise"),
        (lambda n, x: n.prelu(conv(n, x), weights(7, 1)), "along the channels"),
        (lambda n, x: n.prelu(x, conv(n, x)), "along the channels"),
    ],
)
def test_finishes_that_stay(build, reason):
    assert_refuses(fuse_finish.RULES, net := network(build), reason)
    assert operators(natively_rewritten(net)) == operators(net)


def test_a_quantized_product_keeps_its_rounding():
    net = network(lambda n, x: n.add(conv(n, x), x, quantization=BYTES), dtype="int8")
    assert_refuses(fuse_finish.RULES, net, "quantized")


def mean(net, x, axis=-1):
    return net.mean(x, [axis], keep_dims=True)


def inverse_deviation(net, squares, epsilon=0.25, axis=-1):
    return net.rsqrt(net.add(mean(net, squares, axis), epsilon))


def layer_norm(net, x, **options):
    centred = net.sub(x, mean(net, x, options.get("axis", -1)))
    return net.mul(centred, inverse_deviation(net, net.square(centred), **options))


def keras_norm(net, x):
    average = mean(net, x)
    factor = net.mul(inverse_deviation(net, net.squared_difference(x, average)), weights(4))
    return net.add(net.mul(x, factor), net.sub(weights(4, high=2), net.mul(average, factor)))


def rms_norm(net, x):
    return net.mul(inverse_deviation(net, net.mul(x, x)), x)


@pytest.mark.parametrize(
    ("build", "centred", "operands"),
    [
        (layer_norm, True, [False, False]),
        (lambda n, x: n.add(n.mul(layer_norm(n, x), weights(4)), weights(1, 4)), True, [True, True]),
        (lambda n, x: n.add(weights(4), layer_norm(n, x)), True, [False, True]),
        (keras_norm, True, [True, True]),
        (lambda n, x: n.mul(weights(4), rms_norm(n, x)), False, [True, False]),
    ],
)
def test_norms_are_put_back_together(build, centred, operands):
    [layer] = natively_rewritten(network(build))
    assert (layer.op, layer.options["centred"], layer.options["epsilon"]) == ("NORMALIZE", centred, 0.25)
    assert [tensor is not None for tensor in layer.inputs[1:3]] == operands


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.mul(n.add(rms_norm(n, x), weights(4)), weights(4, high=2)), "NORMALIZE MUL"),
        (lambda n, x: n.mul(rms_norm(n, x), weights(7, 1)), "NORMALIZE MUL"),
        (lambda n, x: n.mul(rms_norm(n, x), n.input((4,))), "NORMALIZE MUL"),
    ],
)
def test_what_is_no_gain_stays_behind_a_norm(build, expected):
    assert operators(natively_rewritten(network(build))) == expected


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: layer_norm(n, x, axis=2),
        lambda n, x: layer_norm(n, x, epsilon=weights(4, low=0.5)),
        lambda n, x: n.mul(n.sin(x), inverse_deviation(n, n.square(x))),
        lambda n, x: n.mul(x, inverse_deviation(n, n.square(n.sub(x, mean(n, x))))),
        lambda n, x: n.mul(x, inverse_deviation(n, n.square(x)), **{ACTIVATION: "RELU"}),
        lambda n, x: n.mul(x, inverse_deviation(n, n.abs(x))),
    ],
)
def test_what_only_resembles_a_norm_stays(build):
    assert_refuses(fuse_norm.RULE, net := network(build), "no float normalization")
    assert operators(natively_rewritten(net)) == operators(net)


def scores(net, x):
    return net.batch_matmul(x, x, adj_y=True)


def test_a_product_takes_over_its_scales():
    [layer] = natively_rewritten(network(lambda n, x: n.mul(-4, n.mul(scores(n, x), 0.125), **{ACTIVATION: "RELU6"})))
    assert (layer.op, layer.options["scale"], layer.options[ACTIVATION]) == ("BATCH_MATMUL", -0.5, "RELU6")


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.mul(n.relu(scores(n, x)), -2), "BATCH_MATMUL MUL"),
        (lambda n, x: n.mul(n.add(scores(n, x), n.input((7, 7))), 2), "BATCH_MATMUL MUL"),
        (lambda n, x: n.add(n.mul(scores(n, x), 2), n.input((7, 7))), "BATCH_MATMUL"),
    ],
)
def test_a_scale_comes_before_the_finish(build, expected):
    assert operators(natively_rewritten(network(build))) == expected


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n, x: n.mul(scores(n, x), weights(7)), "single constant"),
        (lambda n, x: n.mul(scores(n, x), n.input(())), "single constant"),
        (lambda n, x: n.mul(scores(n, x), weights(1, 1, 1, 1, 1)), "single constant"),
        (lambda n, x: [y := scores(n, x), n.mul(y, 2)], "used elsewhere"),
    ],
)
def test_scales_that_stay(build, reason):
    assert_refuses(fuse_scale.RULE, net := network(build), reason)
    assert operators(natively_rewritten(net)) == operators(net)


@pytest.mark.parametrize("beta", [1.0, 0.3])
@pytest.mark.parametrize("keys", [7, 83])
def test_a_product_divides_the_softmax_before_it(beta, keys):
    def attention(net, x):
        mixed = net.batch_matmul(net.softmax(net.batch_matmul(x, x, adj_y=True), beta=beta), x)
        return net.relu(net.add(net.mul(mixed, 0.5), x))

    _, mixing = natively_rewritten(network(attention, (2, keys, 5)))
    assert (mixing.op, mixing.options["softmax"]) == ("BATCH_MATMUL", pytest.approx(beta))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n, x: [y := n.softmax(x), n.batch_matmul(y, weights(4, 2))], "used elsewhere"),
        (lambda n, x: n.batch_matmul(n.softmax(x), weights(7, 2), adj_x=True), "the product's rows"),
        (lambda n, x: n.batch_matmul(weights(2, 7), n.softmax(x)), "the product's rows"),
        (lambda n, x: n.batch_matmul(n.softmax(x), weights(4, 9)), "no fewer results"),
    ],
)
def test_softmaxes_that_stay(build, reason):
    assert_refuses(fuse_softmax.RULE, net := network(build), reason)
    assert "SOFTMAX" in operators(natively_rewritten(net))


def plus_residual(net, x, residual, bias=True):
    depth = x.shape[-1]
    return net.add(
        net.fully_connected(x, weights(depth, depth), *[weights(depth)] * bias, keep_num_dims=True), residual
    )


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("depth", [4, 71])
def test_a_product_scales_and_shifts_its_residual(bias, depth):
    def block(net, x):
        return plus_residual(net, x, net.add(np.cos(weights(depth)), net.mul(x, weights(depth))), bias)

    *at_load, product = natively_rewritten(network(block, (3, 9, depth)))
    assert (len(at_load), product.input(product.options["gains"]).shape) == (bias, (depth,))


@pytest.mark.parametrize(
    "residual",
    [
        lambda n, x: n.add(n.mul(x, weights(7, 4)), weights(4)),
        lambda n, x: n.add(n.mul(x, weights(4)), n.input((4,))),
        lambda n, x: n.add(n.mul(x, weights(4), **{ACTIVATION: "RELU"}), weights(4)),
        lambda n, x: n.add(n.mul(n.input((7, 1)), weights(4)), weights(4)),
    ],
)
def test_residuals_that_keep_their_gains(residual):
    graph = natively_rewritten(network(lambda n, x: plus_residual(n, x, residual(n, x))))
    assert operators(graph) == "MUL ADD FULLY_CONNECTED"


def enlarged(net, x, op="RESIZE_BILINEAR", size=(12, 14)):
    return net.apply(op, x, size, half_pixel_centers=True)


@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize(("activation", "last"), [("NONE", ""), ("RELU", " RELU")])
def test_a_pointwise_convolution_runs_before_enlarging(op, activation, last):
    graph = natively_rewritten(network(lambda n, x: conv(n, enlarged(n, x, op), 3, 1, **{ACTIVATION: activation})))
    assert operators(graph) == f"CONV_2D {op}{last}"
    assert graph.layers[0].output.shape == (1, 6, 7, 3)


@pytest.mark.parametrize("order", [1, -1])
def test_a_convolution_of_joined_images_is_divided(order):
    def build(net, x):
        joined = net.concatenation([enlarged(net, x), net.input((1, 12, 14, 5))][::order], axis=3)
        return conv(net, joined, 3, 1, **{ACTIVATION: "RELU6"})

    graph = natively_rewritten(network(build))
    assert "CONCATENATION" not in operators(graph)
    assert {layer.input(0).shape for layer in graph if layer.op == "CONV_2D"} == {(1, 6, 7, 4), (1, 12, 14, 5)}


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n, x: conv(n, enlarged(n, x), 3, 3), "not pointwise"),
        (lambda n, x: conv(n, enlarged(n, x), 3, 1, stride_h=2), "not pointwise"),
        (lambda n, x: conv(n, enlarged(n, x, size=(3, 4)), 3, 1), "nothing is saved"),
        (lambda n, x: conv(n, enlarged(n, x), 32, 1), "nothing is saved"),
        (lambda n, x: [y := enlarged(n, x), conv(n, y, 3, 1)], "used elsewhere"),
        (lambda n, x: n.conv_2d(enlarged(n, x), n.input((3, 1, 1, 4)), np.zeros(3)), "plain float"),
        (lambda n, x: conv(n, n.concatenation([x, n.sin(x)], axis=3), 3, 1), "neither part"),
        (lambda n, x: conv(n, n.concatenation([enlarged(n, x), n.input((1, 2, 14, 4))], axis=1), 3, 1), "channels"),
    ],
)
def test_convolutions_that_stay_behind_resizing(build, reason):
    assert_refuses(convolve_before_resize.RULES, net := network(build), reason)
    assert operators(natively_rewritten(net)) == operators(net)
