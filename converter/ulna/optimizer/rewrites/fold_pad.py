"""convolve(pad(x)) = convolve(x) with wider margins, where the padding is zero and around the image."""

from __future__ import annotations

from ulna.ir import Graph, Layer, Tensor
from ulna.ops.movement import margins
from ulna.ops.window import layer_margins
from ulna.optimizer.rewrites.rule import Rule


def _quantization(tensor: Tensor) -> tuple[float, int] | None:
    quantization = tensor.quantization
    return (float(quantization.scale[0]), int(quantization.zero_point[0])) if quantization else None


def _check(graph: Graph, pad: Layer, convolution: Layer) -> str | None:
    if convolution.inputs[0] is not pad.output or pad.optional_input(2) is not None:
        return "the image is not padded with zeros"
    if _quantization(pad.input(0)) != _quantization(pad.output):
        return "the padding changes the quantization"
    pairs = margins(pad)
    if any(pairs[0] + pairs[3]) or pad.input(0).size == 0:
        return "it pads more than the edges of an image"
    return None


def _replace(graph: Graph, pad: Layer, convolution: Layer) -> None:
    from_pad, own = margins(pad)[1:3], layer_margins(convolution)
    wider = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(from_pad, own, strict=True))
    convolution.options = {**convolution.options, "margins": wider}
    graph.rewire(convolution, [pad.input(0), *convolution.inputs[1:]])


RULE = Rule(("PAD",), ("CONV_2D", "DEPTHWISE_CONV_2D"), _check, _replace)
