"""batch_to_space(convolve(space_to_batch(x))) = convolve(pad(x)), dilated by the block."""

from __future__ import annotations

from ulna.ir import DType, Graph, Layer
from ulna.ops.declaration import integers
from ulna.ops.movement import margins
from ulna.ops.window import layer_margins
from ulna.optimizer.rewrites.edits import indices, keeps_values
from ulna.optimizer.rewrites.rule import Rule, substitute


def _padding_left(scatter: Layer, convolution: Layer, gather: Layer) -> list[tuple[int, int]]:
    """What the crops leave of the padding. Each pixel of the convolution's own is a whole block of it."""
    axes = zip(margins(scatter, 2), layer_margins(convolution), margins(gather, 2), integers(gather, 1), strict=True)
    return [
        (pads[0] + own[0] * block - crops[0], pads[1] + own[1] * block - crops[1]) for pads, own, crops, block in axes
    ]


def _check(graph: Graph, convolution: Layer, gather: Layer) -> str | None:
    scatter, options = convolution.input(0).producer, convolution.options
    if scatter is None or scatter.op != "SPACE_TO_BATCH_ND" or integers(scatter, 1) != integers(gather, 1):
        return "the batches were not made with the same blocks"
    if graph.sole_consumer(convolution.output) is not gather:
        return "the convolution is used elsewhere too"
    if options["stride_h"] * options["stride_w"] > 1 or len(convolution.inputs) > 3:
        return "the convolution is strided or fused"
    # With dynamic-range weights, each batch has its own scale.
    is_dynamic = convolution.output.dtype is DType.FLOAT32 and convolution.input(1).dtype is not DType.FLOAT32
    if is_dynamic or not (keeps_values(scatter) and keeps_values(gather)):
        return "the quantization would change"
    return "it crops more than was padded" if min(map(min, _padding_left(scatter, convolution, gather))) < 0 else None


def _replace(graph: Graph, convolution: Layer, gather: Layer) -> None:
    scatter = convolution.input(0).producer
    assert scatter is not None
    image, pairs = scatter.input(0), [(0, 0), *_padding_left(scatter, convolution, gather), (0, 0)]
    padded = image.like(tuple(size + sum(pair) for size, pair in zip(image.shape, pairs, strict=True)))
    options = {name: value for name, value in convolution.options.items() if name != "margins"} | {"padding": "VALID"}
    for axis, block in zip("hw", integers(gather, 1), strict=True):
        options[f"dilation_{axis}_factor"] *= block
    substitute(
        graph,
        gather,
        Layer("PAD", [image, indices(pairs)], [padded]),
        Layer(convolution.op, [padded, *convolution.inputs[1:]], gather.outputs, options),
    )


RULE = Rule(("CONV_2D", "DEPTHWISE_CONV_2D"), ("BATCH_TO_SPACE_ND",), _check, _replace)
