"""Values at the ends of their ranges: NaN, infinity, scales, zero points and sums."""

import itertools

import numpy as np
import pytest

from operators.cases import CASES
from operators.delegated import TIERS, check_on_every_tier, delegated_interpreter
from operators.sketch import Sample, Sketch, Use, const, invoke
from product.support import assert_same_bits
from safety.chains import chains, small_caches, steps_of
from ulna.ir import Quantization
from ulna.network import Network


def poisoned(values, where=...):
    spoilt = values.copy()
    if values.dtype.kind == "f":
        spoilt[where] = np.resize([np.nan, np.inf, -np.inf], spoilt[where].shape)
    return spoilt


def test_nan_never_reaches_a_later_call():
    floats = {(case.op, case.types): case for case in reversed(CASES) if "f32" in case.words}
    samples = [*((case.name, case.build()) for case in floats.values()), *chains(["f32"])]
    for name, sample in samples:
        if sample.runs == 1:
            ours = delegated_interpreter(sample.network.to_tflite())
            before = invoke(ours, sample.inputs)
            invoke(ours, [poisoned(values) for values in sample.inputs])
            assert [one.tobytes() for one in invoke(ours, sample.inputs)] == [one.tobytes() for one in before], name


def batched():
    yield from chains(["f32"], batch=3)
    uses = [
        ("FULLY_CONNECTED", Use((3, 21), const(5, 21), const(5))),
        ("CONV_2D", Use((3, 5, 4, 3), const(5, 3, 3, 3), const(5))),
        ("DEPTHWISE_CONV_2D", Use((3, 5, 4, 3), const(1, 3, 3, 3), const(3))),
    ]
    layers = [(op, use, ("f32", word, "f32")) for (op, use), word in itertools.product(uses, ("f32", "w8"))]
    layers += [(op, Use((3, 5)), ("f32",)) for op in ("SOFTMAX", "L2_NORMALIZATION")]
    layers += [("BATCH_MATMUL", Use((3, 2, 7), (3, 7, 5)), ("f32",))]
    layers += [("AVERAGE_POOL_2D", Use((3, 5, 4, 3), filter_width=3, filter_height=3), ("f32",))]
    for op, use, words in layers:
        sketch = Sketch()
        yield f"{op}-{words}", sketch.sample(sketch.apply(op, use, words, "f32"))


@pytest.mark.parametrize("tier", TIERS)
def test_nan_never_reaches_another_batch_item(tier):
    for name, sample in batched():
        with small_caches():
            ours = delegated_interpreter(sample.network.to_tflite(), tier)
        [clean], [spoilt] = invoke(ours, sample.inputs), invoke(ours, [poisoned(one, 1) for one in sample.inputs])
        assert clean[1].tobytes() != spoilt[1].tobytes(), name
        assert_same_bits([spoilt[::2]], [clean[::2]])


def ends(dtype):
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def worst_sums(op, shape, kernel_shape, dtype, zero):
    """The first item is as far from the zero point as can be. Each channel's weights are of one sign, or alternate."""
    net, (low, high) = Network(), ends(dtype)
    axis = 3 if op == "DEPTHWISE_CONV_2D" else 0
    channels, terms = kernel_shape[axis], np.prod(kernel_shape) // kernel_shape[axis]
    weight_low, weight_high, weight_zero = (0, 255, 255 - zero) if dtype == "uint8" else (-128, 127, 0)
    places = np.indices(kernel_shape)
    kinds = places[axis] % 3
    upper = np.where(kinds == 2, (places.sum(0) - places[-1]) % 2, kinds)
    stored = np.where(upper, weight_high, weight_low).astype(np.uint8 if dtype == "uint8" else np.int8)
    kernel = net.constant(stored, Quantization.of(1, weight_zero))
    bias = net.constant(np.zeros(channels, np.int64 if dtype == "int16" else np.int32), Quantization.of(1))
    largest = int(terms) * max(high - zero, zero - low) * max(weight_high - weight_zero, weight_zero - weight_low)
    output = Quantization.of(largest / (high - low) * 2.1, (low + high + 1) // 2)
    net.output(net.apply(op, net.input(shape, dtype, Quantization.of(1, zero)), kernel, bias, quantization=output))
    pixels = np.where(np.indices(shape)[:-1].sum(0) % 2, high, low)
    pixels[0] = high if high - zero > zero - low else low
    return Sample(net, [pixels.astype(dtype)])


RANGES = [("int8", -128), ("int8", 127), ("uint8", 0), ("uint8", 255), ("int16", 0)]


@pytest.mark.parametrize(("dtype", "zero"), RANGES)
@pytest.mark.parametrize(
    ("op", "shape", "kernel_shape"),
    [
        # As deep as the reference's own 32-bit sums allow.
        ("FULLY_CONNECTED", (2, 33_000), (6, 33_000)),
        ("CONV_2D", (2, 3, 3, 3660), (6, 3, 3, 3660)),
        ("DEPTHWISE_CONV_2D", (2, 9, 9, 19), (1, 7, 7, 19)),
    ],
)
def test_worst_case_sums(op, shape, kernel_shape, dtype, zero):
    check_on_every_tier(worst_sums(op, shape, kernel_shape, dtype, zero))


@pytest.mark.parametrize(("dtype", "zero"), RANGES[:4])
@pytest.mark.parametrize(("side", "depth"), [(16, 113), (16, 227), (16, 228), (12, 912), (10, 3640)])
def test_worst_case_sums_by_winograd(side, depth, dtype, zero):
    """The depths lie at the limits up to which each size of tile is exact."""
    sample = worst_sums("CONV_2D", (2, side, side, depth), (33, 3, 3, depth), dtype, zero)
    if dtype == "int8" and depth < 1000:
        assert "winograd_output" in {step.kernel for step in steps_of(sample, "avx2")}
    check_on_every_tier(sample)


def with_scales(op, dtype, scales, zeros):
    net, random, (low, high) = Network(), np.random.default_rng(0), ends(dtype)
    source, other, output = map(Quantization.of, scales, zeros)
    inputs = [random.integers(low, high, (1, 6, 6, 19), dtype, endpoint=True) for _ in range(2)]
    inputs[0][0, 0], inputs[0][0, 1], inputs[1][0, 0] = low, high, low
    operands = [net.input(inputs[0].shape, dtype, source)]
    if op in ("ADD", "SUB", "MUL"):
        operands.append(net.input(inputs[1].shape, dtype, other))
    elif op == "MEAN":
        operands.append([1, 2])
    elif op != "QUANTIZE":
        kernel = {"CONV_2D": (19, 3, 3, 19), "DEPTHWISE_CONV_2D": (1, 3, 3, 19), "FULLY_CONNECTED": (19, 19)}[op]
        own = other if dtype == "uint8" else Quantization.of(scales[1])
        operands.append(net.constant(random.integers(low + 1, high, kernel, dtype), own))
        operands.append(net.constant(random.integers(-9999, 9999, 19, "int32"), Quantization.of(scales[0] * scales[1])))
    net.output(net.apply(op, *operands, quantization=output, dtype=dtype))
    return Sample(net, inputs[: len(net.inputs)])


PRODUCT_SCALES = [(1e-15, 1e-15, 1e-27), (1e15, 1e15, 1e33), (1e-18, 1e18, 500), (1e-9, 1e-9, 1), (1, 1, 0.01)]
SUM_SCALES = [(1e-30, 2e-30, 3e-30), (1e30, 2e30, 3e30), (1e-9, 1, 1.3), (1e-9, 1e-9, 1), (1, 1, 0.01)]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "op", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "ADD", "SUB", "MEAN", "QUANTIZE"]
)
def test_extreme_scales_and_zero_points(op, dtype):
    low, high = ends(dtype)
    for scales in SUM_SCALES if op in ("ADD", "SUB", "MEAN", "QUANTIZE") else PRODUCT_SCALES:
        for zeros in ((low, high, high), (high, high, low)):
            try:
                check_on_every_tier(with_scales(op, dtype, scales, zeros))
            except AssertionError as error:
                raise AssertionError(f"scales {scales}, zero points {zeros}: {error}") from None
