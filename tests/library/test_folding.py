"""Padding, scales and shifts move into the layers next to them."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ulna
from frontend.support import run_reference
from library.support import (
    assert_close,
    assert_refuses,
    conv,
    feed,
    natively_rewritten,
    network,
    operators,
    rewritten,
    weights,
)
from ulna.optimizer.rewrites import fold_affine, fold_pad
from ulna.tools.convert import convert

AROUND = [[0, 0], [1, 1], [1, 1], [0, 0]]
UNEVEN = [[0, 0], [2, 0], [1, 2], [0, 0]]
WINDOW = {"filter_height": 3, "filter_width": 3, "padding": "VALID"}


def depthwise(net, x, **options):
    return net.depthwise_conv_2d(x, weights(1, 3, 3, 4), weights(4), **options)


PADDED = {
    "convolution": ("float32", lambda n, x, m: conv(n, n.pad(x, m), padding="VALID")),
    "int8": ("int8", lambda n, x, m: conv(n, n.pad(x, m), padding="VALID")),
    "given zero": ("float32", lambda n, x, m: depthwise(n, n.padv2(x, m, 0), padding="VALID")),
    "lowest": ("float32", lambda n, x, m: n.max_pool_2d(n.padv2(x, m, -np.inf), **WINDOW)),
    "lowest int8": (
        "int8",
        lambda n, x, m: n.max_pool_2d(n.padv2(x, m, n.constant(np.int8(-128), x.quantization)), **WINDOW),
    ),
    "after relu": ("float32", lambda n, x, m: n.max_pool_2d(n.pad(n.relu(x), m), **WINDOW)),
    "after fused relu": (
        "int8",
        lambda n, x, m: n.max_pool_2d(n.pad(conv(n, x, fused_activation_function="RELU"), m), **WINDOW),
    ),
    "average": ("float32", lambda n, x, m: n.average_pool_2d(n.pad(x, m), **WINDOW)),
    "average int8": ("int8", lambda n, x, m: n.average_pool_2d(n.pad(x, m), stride_h=2, **WINDOW)),
    "average of squares": ("float32", lambda n, x, m: n.l2_pool_2d(n.pad(x, m), **WINDOW)),
}


@pytest.mark.parametrize("margins", [AROUND, UNEVEN], ids=["same", "uneven"])
@pytest.mark.parametrize("name", PADDED)
def test_neutral_padding_is_folded(name, margins):
    dtype, build = PADDED[name]
    net = network(lambda n, x: build(n, x, margins), dtype=dtype)
    assert "PAD" not in operators(natively_rewritten(net))
    # A file can say only SAME, and its averages leave the margins out.
    assert ("PAD" not in operators(rewritten(net))) == (margins is AROUND and "average" not in name)


def test_padding_adds_to_a_layers_own():
    [layer] = natively_rewritten(network(lambda n, x: conv(n, n.pad(n.pad(x, AROUND), UNEVEN), stride_w=2)))
    assert layer.options["margins"] == ((4, 2), (2, 4))


@pytest.mark.parametrize(
    ("dtype", "build", "reason"),
    [
        ("float32", lambda n, x: conv(n, n.padv2(x, AROUND, 1)), "not neutral"),
        ("float32", lambda n, x: conv(n, n.padv2(x, AROUND, n.input(()))), "not neutral"),
        ("int8", lambda n, x: conv(n, n.padv2(x, AROUND, n.constant(np.int8(0), x.quantization))), "not neutral"),
        ("float32", lambda n, x: n.max_pool_2d(n.pad(x, AROUND), **WINDOW), "not neutral"),
        ("int8", lambda n, x: n.max_pool_2d(n.pad(x, AROUND), **WINDOW), "not neutral"),
        ("float32", lambda n, x: n.max_pool_2d(n.pad(n.relu(x), AROUND)), "wholly in the padding"),
        (
            "float32",
            lambda n, x: n.average_pool_2d(n.pad(x, AROUND), **WINDOW | {"padding": "SAME"}),
            "its own margins",
        ),
        ("float32", lambda n, x: conv(n, n.pad(x, [[0, 0], [1, 1], [1, 1], [0, 2]])), "more than the edges"),
        ("float32", lambda n, x: conv(n, n.pad(x, [[1, 0], [1, 1], [1, 1], [0, 0]])), "more than the edges"),
    ],
)
def test_padding_that_stays(dtype, build, reason):
    assert_refuses(fold_pad.RULE, net := network(build, dtype=dtype), reason)
    assert "PAD" in operators(natively_rewritten(net))


def test_padding_that_requantizes_stays():
    net = network(lambda n, x: conv(n, n.pad(x, AROUND, quantization=ulna.Quantization.of(1))), dtype="int8")
    assert_refuses(fold_pad.RULE, net, "quantization")


PRODUCTS = {
    "CONV_2D": conv,
    "DEPTHWISE_CONV_2D": depthwise,
    "TRANSPOSE_CONV": lambda n, x: n.transpose_conv([1, 12, 14, 4], weights(4, 3, 3, 4), x, stride_h=2, stride_w=2),
    "FULLY_CONNECTED": lambda n, x: n.fully_connected(x, weights(4, 4)),
    "CONV_3D": lambda n, x: n.conv_3d(n.input((1, 3, 3, 3, 2)), weights(2, 2, 2, 2, 4), weights(4)),
}


def written_out_norm(net, x):
    deviation = net.sqrt(net.add(weights(1, 4, low=1, high=2), 1e-3))
    return net.add(weights(4), net.mul(net.div(net.sub(x, weights(4, high=2)), deviation), weights(4, high=3)))


AFFINE = {
    "batch norm": lambda n, x: n.batch_norm(x, weights(4), weights(4, low=1, high=2), weights(4, high=3), 0.5),
    "written out": written_out_norm,
    "single numbers": lambda n, x: n.mul(-2, n.add(x, 1), fused_activation_function="RELU"),
}


@pytest.mark.parametrize("affine", AFFINE)
@pytest.mark.parametrize("op", PRODUCTS)
def test_scales_and_shifts_move_into_weights(op, affine):
    net = network(lambda n, x: AFFINE[affine](n, PRODUCTS[op](n, x)))
    assert operators(rewritten(net)) == op
    steps = [event.name for event in ulna.optimize(net).profile(*feed(net))[:-2]]
    assert steps and all(name.startswith(op) for name in steps)


def test_a_program_folds_at_load_and_stays_true_to_the_file(tmp_path):
    filters, scale, shift = weights(64, 3, 3, 64), weights(64, high=2), weights(64, high=3)
    net = network(lambda n, x: n.add(n.mul(n.conv_2d(x, filters, weights(64)), scale), shift), (1, 8, 8, 64))

    def converted_file(model):
        model.save(tmp_path / "plain.tflite")
        convert(tmp_path / "plain.tflite", tmp_path / "converted.tflite")
        return (tmp_path / "converted.tflite").read_bytes()

    converted = converted_file(net)
    unscaled = converted_file(network(lambda n, x: n.conv_2d(x, filters, weights(64)), (1, 8, 8, 64)))
    assert len(converted) - len(unscaled) < filters.nbytes / 10

    [image] = feed(net)
    for constant in (filters, scale, shift):
        patched = converted.replace(constant.tobytes(), (constant + 1).tobytes())
        assert patched != converted
        delegate = ulna.load_delegate(disable_tflite_runtime_fallback=True)
        interpreter = Interpreter(model_content=patched, experimental_delegates=[delegate])
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
        interpreter.invoke()
        assert_close(
            [interpreter.get_tensor(interpreter.get_output_details()[0]["index"])], run_reference(patched, image)
        )


def with_shared_weights(net, x):
    filters = net.constant(weights(4, 1, 1, 4))
    return [net.mul(net.conv_2d(x, filters, weights(4)), 2), net.conv_2d(net.neg(x), filters, weights(4))]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n, x: n.mul(conv(n, x), n.input((4,))), "no constant"),
        (lambda n, x: n.sub(1, conv(n, x)), "no constant"),
        (lambda n, x: n.mul(conv(n, x), weights(7, 1)), "along the channels"),
        (lambda n, x: n.add(conv(n, x, 1), weights(4)), "along the channels"),
        (lambda n, x: n.mul(conv(n, x, fused_activation_function="RELU"), -1), "clamped"),
        (lambda n, x: [y := conv(n, x), n.add(y, 1)], "used elsewhere"),
        (lambda n, x: n.add(n.conv_2d(x, weights(4, 1, 1, 4), n.input((4,))), 1), "bias is known only"),
        (lambda n, x: n.mul(n.conv_2d(x, n.input((4, 1, 1, 4)), weights(4)), 2), "only at run time"),
        (lambda n, x: n.mul(n.conv_2d(x, n.dequantize(np.ones((4, 1, 1, 4), "f2")), weights(4)), 2), "compressed"),
        (with_shared_weights, "shared"),
    ],
)
def test_scales_and_shifts_that_stay(build, reason):
    assert_refuses(fold_affine.RULE, net := network(build), reason)
    assert operators(rewritten(net)) == operators(net)


def test_infinite_and_quantized_scales_stay():
    assert_refuses(fold_affine.RULE, network(lambda n, x: n.div(conv(n, x), [1, 0, 1, 1])), "not finite")
    assert_refuses(fold_affine.RULE, network(lambda n, x: n.mul(conv(n, x), np.inf)), "not finite")

    def quantized(net, x):
        return net.mul(conv(net, x), net.constant(np.int8(9), x.quantization), quantization=x.quantization)

    assert_refuses(fold_affine.RULE, network(quantized, dtype="int8"), "quantized")
