"""Products at the limits of their shortcuts, as plain data for the emulated tiers too."""

import functools
import itertools

import numpy as np

from operators.sketch import Sample, Sketch, Use, Values, const
from ulna.ir import Quantization
from ulna.network import Network


def at_the_bounds(op, depth, steps, weight=127, bias_steps=0):
    """Sums as large as they can be, which come to `steps` of the output, beside ordinary ones."""
    net, random = Network(), np.random.default_rng(depth)
    depthwise = op == "DEPTHWISE_CONV_2D"
    shape, kernel = ((1, 8, 9, 32), (1, 3, 3, 32)) if depthwise else ((1, 8, 9, depth), (32, 1, 1, depth))
    signs = np.resize([1, -1, 0, 0], 32).reshape((1, 1, 1, 32) if depthwise else (32, 1, 1, 1))
    values = np.where(signs, np.clip(signs * weight, -128, 127), random.integers(-3, 4, kernel))
    scale = 255 * 127 * depth / steps
    biases = np.int32(np.resize([1, -1, -1, 1, 0], 32) * bias_steps * scale + random.integers(-99, 99, 32))
    operands = net.constant(np.int8(values), Quantization.of(1)), net.constant(biases, Quantization.of(1))
    source = net.input(shape, "int8", Quantization.of(1, -128))
    net.output(net.apply(op, source, *operands, quantization=Quantization.of(scale, 5), padding="VALID"))
    pixels = random.integers(-128, 128, shape)
    pixels[:, :3], pixels[:, 3:6] = 127, -128
    return Sample(net, [np.int8(pixels)])


def by_tiles(word, shape, channels, tail=None, activation="NONE"):
    """A 3x3 convolution that is large enough for Winograd's algorithm."""
    sketch = Sketch(channels, chained=True)
    words = {"f32": ("f32",), "q8": ("q8", "w8", "i32")}[word]
    use = Use(
        Values(shape),
        const(channels, 3, 3, shape[3], low=-0.1, high=0.1),
        const(channels),
        fused_activation_function=activation,
    )
    outputs = sketch.apply("CONV_2D", use, words, word)
    if tail:
        other = const(channels) if tail == "PRELU" else Values((*shape[:3], channels))
        outputs = sketch.apply(tail, Use(outputs[0], other), (word,), word)
    return sketch.sample(outputs)


def dilated(columns, dilation, channels):
    sketch = Sketch(columns)
    factors = {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    use = Use((1, 7, columns, channels), const(1, 3, 3, channels), const(channels), **factors)
    return sketch.sample(sketch.apply("DEPTHWISE_CONV_2D", use, ("f32",), "f32"))


def widening(word, channels, stride):
    """A transposed convolution whose windows do not overlap."""
    sketch, words = Sketch(channels), {"f32": ("i32", "f32", "f32", "f32"), "q8": ("i32", "w8", "q8", "i32")}[word]
    operands = [1, 5 * stride, 7 * stride, channels], const(channels, stride, stride, 9), (1, 5, 7, 9), const(channels)
    return sketch.sample(sketch.apply("TRANSPOSE_CONV", Use(*operands, stride_h=stride, stride_w=stride), words, word))


def into_floats(op, dtype):
    """A product on bytes, before a layer that every tier multiplies as floats. That one only picks among its inputs."""
    net, random, zero = Network(), np.random.default_rng(0), 128 if dtype == "uint8" else 0
    shape = (1, 3, 3, 19) if op == "DEPTHWISE_CONV_2D" else (19, 1, 1, 19)
    steps = Quantization.of(0.5, zero + 9)
    kernel = net.constant((random.integers(-99, 99, shape) + zero).astype(dtype), Quantization.of(0.01, zero and 100))
    source = net.input((1, 9, 9, 19), dtype, Quantization.of(0.1, zero - 5))
    middle = net.apply(
        op, source, kernel, net.constant(np.zeros(19, np.int32), Quantization.of(0.001)), quantization=steps
    )
    picks = np.full((1, 9, 9, 19), zero, dtype)
    picks[0, 4, 3] += 1
    operands = net.constant(picks, Quantization.of(1, zero)), net.constant(np.zeros(19, np.int32), Quantization.of(0.5))
    net.output(net.depthwise_conv_2d(middle, *operands, quantization=steps))
    return Sample(net, [(random.integers(-128, 128, source.shape) + zero).astype(dtype)])


def between_products():
    """Names and samples: each layer gets a convolution's result and feeds another, so that both may be halves."""
    window = {"filter_width": 3, "filter_height": 3, "stride_w": 2, "stride_h": 2}
    layers = {
        "add": lambda net, x: net.add(x, net.tanh(x)),
        "gate": lambda net, x: net.mul(x, net.logistic(net.mean(x, [1, 2], keep_dims=True))),
        "per_channel": lambda net, x: net.prelu(net.hard_swish(x), np.linspace(-1, 1, 19, dtype=np.float32)),
        "max_pool": lambda net, x: net.max_pool_2d(x, **window),
        "average_pool": lambda net, x: net.average_pool_2d(x, **window),
        "bilinear": lambda net, x: net.resize_bilinear(x, [13, 20]),
        "nearest": lambda net, x: net.resize_nearest_neighbor(x, [13, 20]),
        "join": lambda net, x: net.concatenation(
            [x, net.exp(net.relu6(x)), net.pad(x, [[0, 0]] * 3 + [[1, 2]])], axis=3
        ),
        "transpose": lambda net, x: net.reshape(net.transpose(x, [0, 3, 2, 1]), [1, 9, 19, 7]),
        "gather": lambda net, x: net.gather(x, [2, 0], axis=1),
        "softmax": lambda net, x: net.softmax(x),
        # The squares are beyond float16.
        "norm": lambda net, x: net.l2_normalization(net.mul(x, 300.0)),
        "gains": lambda net, x: net.add(
            net.fully_connected(x, np.eye(19, dtype="f")[::-1], keep_num_dims=True),
            net.add(net.mul(x, np.linspace(-1, 2, 19, dtype="f")), np.linspace(1, 0, 19, dtype="f")),
        ),
        "attention": lambda net, x: net.batch_matmul(net.softmax(x), np.linspace(-1, 1, 95, dtype="f").reshape(19, 5)),
        "shuffle": lambda net, x: net.depth_to_space(net.slice(x, [0, 0, 0, 1], [1, 7, 9, 16]), block_size=2),
    }
    for name, layer in layers.items():
        net, random = Network(), np.random.default_rng(0)
        first = net.conv_2d(
            net.input((1, 7, 9, 5)), random.uniform(-1, 1, (19, 1, 1, 5)).astype("f"), np.zeros(19, "f")
        )
        middle = layer(net, first)
        net.output(net.conv_2d(middle, random.uniform(-1, 1, (3, 3, 3, middle.shape[3])).astype("f"), np.zeros(3, "f")))
        yield name, Sample(net, [random.uniform(-1, 1, (1, 7, 9, 5)).astype("f")])


def named(function, *choices):
    return {
        "-".join(map(str, (function.__name__, *each))): functools.partial(function, *each)
        for each in itertools.product(*choices)
    }


STEPS = (100, 32_000, 33_000, 70_000)
BY_TILES = {
    **named(by_tiles, ["f32"], [(2, 22, 25, 17), (1, 9, 10, 64)], [19, 48], [None, "ADD", "PRELU"]),
    **named(by_tiles, ["f32", "q8"], [(1, 23, 22, 40)], [35], [None], ["NONE", "RELU6"]),
}
SAMPLES = {
    # Sums are read as floats up to a depth of about 225 on Arm, and of half that where inputs are unsigned.
    **named(at_the_bounds, ["CONV_2D"], (16, 112, 114, 225, 226, 260), STEPS),
    **named(at_the_bounds, ["DEPTHWISE_CONV_2D"], [9], STEPS),
    **named(at_the_bounds, ["CONV_2D", "DEPTHWISE_CONV_2D"], [9], [100, 1000], [127, 128], [0, 32_500, 65_536]),
    **named(dilated, (16, 17, 35), (2, 4), [19]),
    **named(widening, ("f32", "q8"), (1, 5), (2, 3)),
    **named(into_floats, ("CONV_2D", "DEPTHWISE_CONV_2D"), ("int8", "uint8")),
    **BY_TILES,
}
