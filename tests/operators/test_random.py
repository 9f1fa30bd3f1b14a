"""Random shapes, options and quantization, and random small graphs. Set ULNA_EXAMPLES for a longer search."""

import contextlib
import os

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from hypothesis import HealthCheck, assume, given, note, settings
from hypothesis import strategies as st

from operators import table
from operators.cases import build, type_combinations
from operators.delegated import TIERS, check_on_every_tier, run_delegated
from operators.sketch import Sketch, Use, Values, const, index, run_stock
from ulna.errors import ModelError
from ulna.ops.window import output_size

EXAMPLES = int(os.environ.get("ULNA_EXAMPLES", "25"))
SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

sizes, small = st.integers(1, 12), st.integers(1, 3)
channels = st.integers(1, 9) | st.sampled_from([15, 16, 17, 31, 32, 33, 63, 64, 65])
activations = st.sampled_from([{}, *table.CLAMPS])
paddings = st.sampled_from([{"padding": "SAME"}, table.VALID])


@st.composite
def shapes(draw, least=1, most=5):
    return (*draw(st.lists(st.integers(1, 5), min_size=least - 1, max_size=most - 1)), draw(channels))


@st.composite
def values(draw, shape):
    """The range sets the scale and the zero point."""
    return Values(shape, -draw(st.sampled_from([0, 0.1, 1, 3, 8])), draw(st.sampled_from([0.5, 1, 4, 9])))


def window(draw, dilated=True):
    """An image size that the window fits, the kernel, and the options."""
    kernel, steps = (draw(st.integers(1, 5)), draw(st.integers(1, 5))), (draw(small), draw(small))
    spread = (draw(small), draw(small)) if dilated else (1, 1)
    options = table.strides(*steps) | draw(paddings) | draw(activations) | (table.dilations(*spread) if dilated else {})
    reach = [(taps - 1) * gap * (options["padding"] == "VALID") for taps, gap in zip(kernel, spread, strict=True)]
    return (draw(st.integers(1, 2)), reach[0] + draw(sizes), reach[1] + draw(sizes)), kernel, options


def convolution(draw):
    (size, kernel, options), groups, depth = window(draw), draw(st.sampled_from([1, 1, 1, 2, 3])), draw(channels)
    filters = groups * draw(channels)
    return Use(draw(values((*size, groups * depth))), const(filters, *kernel, depth), const(filters), **options)


def depthwise(draw):
    (size, kernel, options), depth = window(draw), draw(channels)
    filters = depth * draw(small)
    return Use(draw(values((*size, depth))), const(1, *kernel, filters), const(filters), **options)


def transposed(draw):
    output, kernel, options = window(draw, dilated=False)
    steps, mode = (options["stride_h"], options["stride_w"]), options["padding"]
    size = [output_size(*axis, 1, mode) for axis in zip(output[1:], kernel, steps, strict=True)]
    return table.transposed((output[0], *size, draw(channels)), (*output, draw(channels)), kernel, **options)


def pool(draw):
    size, (height, width), options = window(draw, dilated=False)
    return Use(draw(values((*size, draw(channels)))), filter_height=height, filter_width=width, **options)


def dense(draw):
    shape, units = draw(shapes(2, 3)), draw(channels)
    options = {"keep_num_dims": draw(st.booleans()), **draw(activations)}
    return Use(draw(values(shape)), const(units, shape[-1]), const(units), never="b4 w4", **options)


def stretched(draw, shape):
    """A shape that broadcasts to this one."""
    return tuple(draw(st.sampled_from([size, 1])) for size in shape[draw(st.integers(0, len(shape))) :])


def product(draw):
    batch, (rows, depth, columns) = draw(shapes(1, 3))[:-1], (draw(channels) for _ in range(3))
    flips = {"adj_x": draw(st.booleans()), "adj_y": draw(st.booleans())}
    left, right = (rows, depth)[:: 1 - 2 * flips["adj_x"]], (depth, columns)[:: 1 - 2 * flips["adj_y"]]
    # TFLite's dynamic-range kernel picks the wrong rows' scales where there are two batch axes.
    never = "q8" if len(batch) > 1 else ""
    return Use(draw(values(stretched(draw, batch) + left)), stretched(draw, batch) + right, never=never, **flips)


def binary(draw):
    shape = draw(shapes(1, 6))
    return Use(draw(values(stretched(draw, shape))), draw(values(stretched(draw, shape))), **draw(activations))


def unary(draw):
    return Use(draw(values(draw(shapes()))))


def reduction(draw):
    shape = draw(shapes())
    axes = draw(st.lists(st.integers(-len(shape), len(shape) - 1), min_size=1, max_size=4))
    return Use(draw(values(shape)), axes, keep_dims=draw(st.booleans()))


def along_an_axis(draw):
    shape = draw(shapes())
    return Use(shape, draw(st.integers(-len(shape), len(shape) - 1)))


def resize(draw):
    mode = draw(st.sampled_from([{}, {"align_corners": True}, {"half_pixel_centers": True}]))
    return Use(
        (draw(small), draw(sizes), draw(sizes), draw(channels)), [draw(st.integers(1, 24)) for _ in "hw"], **mode
    )


def strided_slice(draw):
    shape = draw(shapes())
    begin, end = ([draw(st.integers(-size - 1, size + 1)) for size in shape] for _ in range(2))
    steps = [draw(st.sampled_from([1, 1, 2, 3, -1, -2])) for _ in shape]
    masks = {name: draw(st.integers(0, 2 ** len(shape) - 1)) for name in ("begin_mask", "end_mask")}
    return Use(shape, begin, end, steps, **masks)


def transpose(draw):
    shape = draw(shapes(1, 6))
    return Use(shape, draw(st.permutations(range(len(shape)))))


def pad(draw):
    shape = draw(shapes())
    return Use(draw(values(shape)), [[draw(st.integers(0, min(3, size - 1))) for _ in range(2)] for size in shape])


def gather(draw):
    shape = draw(shapes())
    axis = draw(st.integers(0, len(shape) - 1))
    batch = draw(st.integers(0, axis))
    indices = index(shape[:batch] + draw(shapes(1, 3))[:-1], shape[axis], draw(st.booleans()))
    return Use(shape, indices, axis=axis, batch_dims=batch)


def top_k(draw):
    shape = draw(shapes(1, 3))
    return Use(shape, draw(st.integers(1, shape[-1])))


USES = {
    "CONV_2D": convolution,
    "DEPTHWISE_CONV_2D": depthwise,
    "TRANSPOSE_CONV": transposed,
    "FULLY_CONNECTED": dense,
    "BATCH_MATMUL": product,
    "STRIDED_SLICE": strided_slice,
    "TRANSPOSE": transpose,
    "GATHER": gather,
    "TOPK_V2": top_k,
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], pool),
    **dict.fromkeys(["ADD", "SUB", "MUL"], binary),
    **dict.fromkeys(["SOFTMAX", "LOGISTIC", "TANH", "QUANTIZE", "LEAKY_RELU"], unary),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX"], reduction),
    **dict.fromkeys(["ARG_MAX", "ARG_MIN", "CUMSUM"], along_an_axis),
    **dict.fromkeys(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], resize),
    **dict.fromkeys(["PAD", "MIRROR_PAD"], pad),
}


def accepted_by_tflite(make):
    """TFLite's kernels turn down some ratios of scales, which leaves nothing to compare with."""
    try:
        sample = make()
        run_stock(sample.network, sample.inputs)
    except RuntimeError:
        assume(False)
    return sample


@pytest.mark.parametrize("op", USES)
@settings(SEEDED, max_examples=EXAMPLES)
@given(data=st.data(), seed=st.integers(0, 2**16))
def test_one_operator(op, data, seed):
    use = data.draw(st.composite(lambda draw: USES[op](draw))())
    suitable = [(words, output) for words, output in type_combinations(op, seed) if use.suits(words)]
    words, output_word = data.draw(st.sampled_from(suitable))
    check_on_every_tier(accepted_by_tflite(lambda: build(op, use, words, output_word, seed)))


def grow(draw, source, others):
    """An operator and its use, on an image. `others` are the earlier images."""
    _, height, width, depth = source.shape
    kernel, steps = draw(st.sampled_from([(1, 1), (3, 3), (3, 3), (5, 5), (2, 3)])), draw(st.sampled_from([1, 1, 2]))
    moving = table.strides(steps, steps) | draw(paddings) | draw(activations)
    filters, bound = draw(channels), 1.5 / (kernel[0] * depth**0.5)
    twin = draw(st.sampled_from([other for other in others if other.shape == source.shape]))
    window = {"filter_height": kernel[0], "filter_width": kernel[1], **moving}
    choices = [
        *[("CONV_2D", Use(source, const(filters, *kernel, depth, low=-bound, high=bound), const(filters), **moving))]
        * 4,
        *[("DEPTHWISE_CONV_2D", Use(source, const(1, *kernel, depth), const(depth), **moving))] * 2,
        *[("ADD", Use(source, twin, **draw(activations)))] * 2,
        ("MUL", Use(source, twin)),
        ("SUB", Use(const(depth), source)),
        ("MUL", Use(source, const(depth))),
        ("PRELU", Use(source, const(1, 1, depth))),
        ("MUL", Use(source, (1, height, width, 1))),
        ("ADD", Use(source, const(), **draw(activations))),
        ("LEAKY_RELU", Use(source, alpha=0.3)),
        ("MAX_POOL_2D", Use(source, **window)),
        ("AVERAGE_POOL_2D", Use(source, **window)),
        ("MEAN", Use(source, [1, 2], keep_dims=True)),
        ("PAD", Use(source, [[0, 0], [draw(small), 1], [0, draw(small)], [0, draw(st.sampled_from([0, 0, 3]))]])),
        ("CONCATENATION", Use(source, twin if twin.quantization is None else source, axis=draw(small))),
        ("TRANSPOSE", Use(source, draw(st.sampled_from([[0, 2, 1, 3], [0, 3, 1, 2], [0, 1, 3, 2]])))),
        ("RESHAPE", Use(source, [-1, width, height, depth])),
        ("STRIDED_SLICE", Use(source, [0, height // 3, 0, depth // 2], list(source.shape), [1, 1, steps, 1])),
        ("GATHER", Use(source, index((5,), width, draw(st.booleans())), axis=2)),
        ("RESIZE_NEAREST_NEIGHBOR", Use(source, [2 * height, 2 * width])),
        ("RESIZE_BILINEAR", Use(source, [2 * height, 2 * width], half_pixel_centers=True)),
        *((op, Use(source)) for op in ("RELU", "RELU6", "LOGISTIC", "TANH", "HARD_SWISH", "SOFTMAX")),
    ]
    return choices[draw(st.integers(0, len(choices) - 1))]


@st.composite
def graphs(draw, word):
    sketch = Sketch(draw(st.integers(0, 2**16)), chained=True)
    shape = (draw(st.integers(1, 2)), draw(st.integers(4, 40)), draw(st.integers(4, 24)), draw(channels))
    images = [sketch.tensor(Values(shape), word)]
    for _ in range(draw(st.integers(2, 8))):
        op, use = grow(draw, draw(st.sampled_from(images[:-3:-1])), images)
        words, _ = next(pair for pair in type_combinations(op) if pair[0][0] == pair[1] == word)
        try:
            (image,) = sketch.apply(op, use, words, word)
        except (ModelError, RuntimeError):
            assume(False)
        assume(0 < image.size < 200_000)
        images.append(image)
    outputs = [image for image in images[1:] if not image.consumers or draw(st.integers(0, 5)) == 5]
    return sketch.sample(outputs)


def describe(net):
    names = {tensor: f"t{number}" for number, tensor in enumerate(net.inputs + [layer.output for layer in net])}
    lines = []
    for layer in net:
        inputs = ", ".join(names.get(tensor, str(tensor.shape)) for tensor in layer.present_inputs())
        options = [value for value in layer.options.values() if value not in (0, 1, "NONE")]
        lines.append(f"{names[layer.output]}{list(layer.output.shape)} = {layer.op}({inputs}) {options or ''}")
    return "; ".join([f"t0{list(net.inputs[0].shape)}", *lines, f"outputs {[names[tensor] for tensor in net.outputs]}"])


def real_values(tensor, stored):
    quantization = tensor.quantization
    return stored if quantization is None else (stored - quantization.zero_point[0]) * quantization.scale[0]


@pytest.mark.parametrize("word", ["f32", "q8", "qu8"])
@settings(SEEDED, max_examples=3 * EXAMPLES)
@given(data=st.data())
def test_small_graph(word, data):
    """Under the numerics of a whole model, since a step's difference in one layer spreads through the next."""
    sample = data.draw(graphs(word))
    net = accepted_by_tflite(lambda: sample).network
    note(describe(net))
    model, reference = net.to_tflite(), run_stock(net, sample.inputs)
    peers = []
    for resolver in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        with contextlib.suppress(RuntimeError):
            peers.append(run_stock(net, sample.inputs, resolver))
    for tier in TIERS:
        outputs = run_delegated(sample, model, tier)
        for place, tensor in enumerate(net.outputs):
            truth = real_values(tensor, reference[place])
            ours, *theirs = (np.linalg.norm(real_values(tensor, run[place]) - truth) for run in (outputs, *peers))
            floor = (1e-4 if word == "f32" else 1e-2) * np.linalg.norm(truth)
            assert ours <= max(2 * max(theirs), floor), f"output {place} on {tier}"
    for alone, shared in zip(outputs, run_delegated(sample, model, TIERS[-1], threads=2), strict=True):
        np.testing.assert_array_equal(alone, shared)
