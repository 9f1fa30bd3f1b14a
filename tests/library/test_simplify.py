"""The rewrites that remove layers: the graphs that they make, equal numbers, and what they refuse."""

import numpy as np
import pytest

import ulna
from library.support import BYTES, assert_refuses, conv, natively_rewritten, network, operators, rewritten, weights
from ulna import Quantization
from ulna.optimizer.rewrites import broadcasts, clamps, conversions, dilation, reshapes

OTHER = Quantization.of(0.1, -5)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.expand_dims(n.squeeze(n.reshape(x, [1, 42, 4])), 2), "RESHAPE"),
        (lambda n, x: n.abs(n.reshape(n.reshape(x, [-1]), x.shape)), "ABS"),
        (lambda n, x: n.reshape(n.abs(x), x.shape), "ABS"),
        (lambda n, x: [y := n.reshape(x, [-1]), n.abs(n.reshape(y, x.shape))], "RESHAPE ABS"),
        (lambda n, x: [n.reshape(y := n.abs(x), x.shape), n.neg(y)], "ABS NEG"),
    ],
)
def test_reshapes(build, expected):
    assert operators(rewritten(network(build))) == expected


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n, x: n.reshape(x, x.shape), "must stay apart"),
        (lambda n, x: [y := n.relu(x, quantization=BYTES), n.reshape(y, x.shape)], "must stay apart"),
        (lambda n, x: n.dequantize(n.reshape(x, x.shape, quantization=OTHER)), "changes the quantization"),
        (lambda n, x: n.reshape(n.reshape(x, [-1], quantization=OTHER), [2, -1]), "first changes the quantization"),
        (lambda n, x: [y := n.reshape(x, [-1]), n.reshape(y, [2, -1])], "used elsewhere"),
    ],
)
def test_reshapes_that_stay(build, reason):
    assert_refuses(reshapes.RULES, net := network(build, dtype="int8"), reason)
    assert operators(rewritten(net)) == operators(net)


def as_unsigned(net, x, scale=0.05):
    return net.quantize(x, dtype="uint8", quantization=Quantization.of(scale, 131))


@pytest.mark.parametrize(
    "there_and_back",
    [
        lambda n, x: n.quantize(n.dequantize(x), quantization=BYTES),
        lambda n, x: n.quantize(as_unsigned(n, x), quantization=BYTES),
        lambda n, x: n.quantize(n.quantize(x, dtype="int16", quantization=Quantization.of(0.05)), quantization=BYTES),
    ],
)
def test_inverse_quantizations_cancel(there_and_back):
    net = network(lambda n, x: n.reverse_v2(there_and_back(n, x), [1]), dtype="int8")
    assert operators(rewritten(net)) == "REVERSE_V2"


def test_inverse_casts_cancel():
    net = network(lambda n, x: n.neg(n.cast(n.cast(x, dtype="int64"), dtype="int32")), dtype="int32")
    assert operators(rewritten(net)) == "NEG"


@pytest.mark.parametrize(
    ("dtype", "build", "reason"),
    [
        ("float32", lambda n, x: n.dequantize(n.quantize(x, quantization=BYTES)), "rounds or clips"),
        ("float32", lambda n, x: n.cast(n.cast(x, dtype="int32"), dtype="float32"), "rounds or clips"),
        ("int32", lambda n, x: n.cast(n.cast(x, dtype="float32"), dtype="int32"), "rounds or clips"),
        (
            "int8",
            lambda n, x: n.quantize(n.quantize(x, quantization=Quantization.of(0.05, 90)), quantization=BYTES),
            "clips",
        ),
        ("int8", lambda n, x: n.quantize(as_unsigned(n, x, 0.35), quantization=BYTES), "rounds or clips"),
        ("int8", lambda n, x: n.quantize(n.dequantize(x), quantization=OTHER), "does not undo"),
        ("int8", lambda n, x: n.quantize(n.cast(x, dtype="float32"), quantization=BYTES), "does not undo"),
    ],
)
def test_conversions_that_stay(dtype, build, reason):
    net = network(lambda n, x: n.reverse_v2(build(n, x), [1]), dtype=dtype)
    assert_refuses(conversions.RULE, net, reason)
    assert operators(ulna.rewrite(net)) == operators(net)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.minimum(n.maximum(x, 0), 6), "RELU6"),
        (lambda n, x: n.maximum(0, n.minimum(6, x)), "RELU6"),
        (lambda n, x: n.maximum(n.minimum(x, 1), -1), "RELU_N1_TO_1"),
        (lambda n, x: n.relu(n.minimum(x, 1)), "RELU_0_TO_1"),
        (lambda n, x: n.relu6(n.relu(x)), "RELU6"),
        (lambda n, x: n.maximum(x, 0), "RELU"),
        (lambda n, x: n.minimum(n.maximum(conv(n, x), 0), 6), "CONV_2D"),
        (lambda n, x: n.minimum(conv(n, x, fused_activation_function="RELU"), 6), "CONV_2D"),
    ],
)
def test_clamps(build, expected):
    assert operators(rewritten(network(lambda n, x: build(n, n.mul(x, 3))))) == f"MUL {expected}"


@pytest.mark.parametrize(("low", "high", "bounds"), [(-0.5, 2.5, (-0.5, 2.5)), (2, 1, (1, 1))])
def test_a_native_product_takes_any_bounds(low, high, bounds):
    net = network(lambda n, x: n.minimum(n.maximum(conv(n, x), low), high))
    [layer] = natively_rewritten(net)
    assert layer.options["fused_activation_function"] == bounds
    assert operators(rewritten(net)) == "CONV_2D MAXIMUM MINIMUM"


@pytest.mark.parametrize(
    ("dtype", "build", "reason"),
    [
        ("float32", lambda n, x: n.minimum(n.maximum(x, 0.5), 6), "no better name"),
        ("float32", lambda n, x: n.maximum(x, np.zeros(4)), "no float clamp"),
        ("float32", lambda n, x: n.maximum(x, np.zeros((1,) * 5)), "no float clamp"),
        ("float32", lambda n, x: n.maximum(conv(n, x), n.input(())), "no float clamp"),
        ("int32", lambda n, x: n.maximum(x, 0), "no float clamp"),
        ("float32", lambda n, x: n.relu_0_to_1(conv(n, x)), "no such activation"),
        ("float32", lambda n, x: [y := conv(n, x), n.relu(y)], "used elsewhere"),
    ],
)
def test_clamps_that_stay(dtype, build, reason):
    assert_refuses([clamps.RULE, clamps.AS_ACTIVATION], net := network(build, dtype=dtype), reason)
    assert operators(rewritten(net)) == operators(net)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.sub(n.broadcast_to(n.input((4,)), x.shape), x), "SUB"),
        (lambda n, x: n.less(x, n.tile(n.input((1, 6, 1, 1)), [1, 1, 7, 4])), "LESS"),
        (lambda n, x: n.mul(n.broadcast_to(n.input((7, 1)), x.shape), n.broadcast_to(x, x.shape)), "MUL"),
    ],
)
def test_broadcasts(build, expected):
    assert operators(rewritten(network(build))) == expected


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n, x: n.add(n.broadcast_to(x, (2, 6, 7, 4)), 1), "takes its shape"),
        (lambda n, x: n.mul(y := n.broadcast_to(x, (2, 6, 7, 4)), y), "takes its shape"),
        (lambda n, x: n.add(x, n.tile(n.input((2,)), [2])), "more than one element"),
        (lambda n, x: n.add(n.input((2, *x.shape)), n.broadcast_to(x, (2, *x.shape))), "rank"),
    ],
)
def test_broadcasts_that_stay(build, reason):
    assert_refuses(broadcasts.RULE, net := network(build), reason)
    assert operators(rewritten(net)) == operators(net)


def in_batches(
    net, x, convolve=conv, block=(2, 3), back=None, pads=((2, 2), (3, 5)), crops=((0, 0), (0, 2)), **options
):
    batches = convolve(net, net.space_to_batch_nd(x, block, pads), **{"padding": "VALID"} | options)
    return net.batch_to_space_nd(batches, back or block, crops)


def depthwise(net, x, **options):
    return net.depthwise_conv_2d(x, weights(1, 3, 3, 4), weights(4), **options)


@pytest.mark.parametrize(
    ("dtype", "options", "expected", "dilations"),
    [
        ("float32", {}, "CONV_2D", (2, 3)),
        ("int8", {}, "CONV_2D", (2, 3)),
        ("float32", {"convolve": depthwise}, "DEPTHWISE_CONV_2D", (2, 3)),
        ("float32", {"crops": ((1, 0), (2, 0))}, "PAD CONV_2D", (2, 3)),
        ("float32", {"padding": "SAME", "dilation_h_factor": 2}, "PAD CONV_2D", (4, 3)),
    ],
)
def test_batches_become_dilation(dtype, options, expected, dilations):
    net = network(lambda n, x: in_batches(n, x, **options), dtype=dtype)
    result = rewritten(net)
    assert operators(result) == expected
    for layer in (result.layers[-1], *natively_rewritten(net)):
        assert (layer.options["dilation_h_factor"], layer.options["dilation_w_factor"]) == dilations


def dynamic_range(net, x, **options):
    return net.conv_2d(x, net.constant(np.ones((4, 3, 3, 4), np.int8), Quantization.of(0.1)), weights(4), **options)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"back": (3, 2)}, "same blocks"),
        ({"stride_h": 2}, "strided"),
        ({"crops": ((3, 0), (0, 0))}, "crops more"),
        ({"convolve": dynamic_range}, "quantization"),
        ({"convolve": lambda n, x, **options: n.output(y := conv(n, x, **options)) or y}, "used elsewhere"),
    ],
)
def test_batches_that_stay(options, reason):
    assert_refuses(dilation.RULE, network(lambda n, x: in_batches(n, x, **options)), reason)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.add(n.sin(n.mean(x, [1])), n.sin(n.mean(x, [1]))), "MEAN SIN ADD"),
        (lambda n, x: [n.neg(n.sin(x)), n.sin(x)], "SIN NEG"),
        (lambda n, x: n.add(n.split(3, x, num_splits=2)[0], n.split(3, x, num_splits=2)[1]), "SPLIT ADD"),
        (lambda n, x: [n.sin(x), n.sin(x)], "SIN SIN"),
        (lambda n, x: n.add(n.mul(x, 2), n.mul(x, 3)), "MUL MUL ADD"),
        (lambda n, x: n.add(n.sub(x, 2), n.sub(2, x)), "SUB SUB ADD"),
        (lambda n, x: n.add(n.leaky_relu(x), n.leaky_relu(x, alpha=0.5)), "LEAKY_RELU LEAKY_RELU ADD"),
        (lambda n, x: n.sub(*(n.dequantize(n.quantize(x, quantization=q)) for q in (BYTES, OTHER))), None),
    ],
)
def test_only_equal_siblings_merge(build, expected):
    net = network(build)
    assert operators(rewritten(net)) == (expected or operators(net))


def test_reads_of_a_variable_are_not_siblings():
    net = ulna.Network()
    handle, reads = net.var_handle(shared_name="v"), []
    for value in (net.input((2,)), net.input((2,))):
        net.assign_variable(handle, value)
        reads.append(net.read_variable(handle, shape=(2,)))
    net.output(net.sub(*reads))
    assert operators(rewritten(net)) == operators(net)


def test_constants_are_folded():
    def build(net, x):
        table = net.softmax(net.batch_matmul(weights(7, 5), weights(5, 4)))
        return net.mul(x, net.add(table, net.dequantize(np.float16(weights(4)))))

    [layer] = rewritten(network(build))
    assert layer.op == "MUL" and layer.input(1).is_constant


@pytest.mark.parametrize(
    "constant",
    [
        lambda n: n.dequantize(np.float16(weights(4))),
        lambda n: n.densify(n.sparse_constant(np.float32([0, 0, 1, 0]))),
        lambda n: n.fill([1000, 4], 1.0),
    ],
)
def test_folding_does_not_swell_the_file(constant):
    net = network(lambda n, x: n.add(x, constant(n)), (1, 4))
    assert operators(rewritten(net)) == operators(net)
