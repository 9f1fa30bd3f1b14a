"""A float 1x1 convolution commutes with resizing, so it runs on the smaller image.

convolve(enlarge(x)) = enlarge(convolve(x)), with the activation last
convolve(concatenate(enlarge(x), y)) = convolve(enlarge(x)) + convolve(y), each with its part of the filter
"""

from __future__ import annotations

import numpy as np

from ulna.ir import DType, Graph, Layer, Shape, Tensor
from ulna.optimizer.rewrites.rule import Rule, is_fixed, substitute

_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_ACTIVATION = "fused_activation_function"


def _refusal(graph: Graph, producer: Layer, convolution: Layer) -> str | None:
    source, weights, options = convolution.input(0), convolution.input(1), convolution.options
    if source is not producer.output or graph.sole_consumer(source) is not convolution:
        return "the image is used elsewhere too"
    if weights.dtype is not DType.FLOAT32 or not is_fixed(weights) or len(convolution.inputs) > 3:
        return "the convolution is not a plain float one"
    if (
        weights.shape[1:] != (1, 1, source.shape[3])
        or options["stride_h"] * options["stride_w"] > 1
        or "margins" in options
    ):
        return "the convolution is not pointwise"
    return None


def _pays(resize: Layer | None, channels: int) -> bool:
    """Whether the image grows, and resizing the convolution's channels costs less than the products saved."""
    if resize is None or resize.op not in _RESIZES:
        return False
    return resize.output.size >= 2 * resize.input(0).size and (
        resize.output.shape[3] >= 16 or channels <= resize.output.shape[3]
    )


def _result(convolution: Layer, image: Shape) -> Tensor:
    return Tensor(DType.FLOAT32, (*image[:3], convolution.output.shape[3]), convolution.name)


def _check_resize(graph: Graph, resize: Layer, convolution: Layer) -> str | None:
    return _refusal(graph, resize, convolution) or (
        None if _pays(resize, convolution.output.shape[3]) else "nothing is saved"
    )


def _swap(graph: Graph, resize: Layer, convolution: Layer) -> None:
    activation, small = convolution.options[_ACTIVATION], _result(convolution, resize.input(0).shape)
    large = convolution.output if activation == "NONE" else _result(convolution, resize.output.shape)
    layers = [
        Layer(
            "CONV_2D", [resize.input(0), *convolution.inputs[1:]], [small], {**convolution.options, _ACTIVATION: "NONE"}
        ),
        Layer(resize.op, [small, resize.input(1)], [large], resize.options),
    ]
    substitute(
        graph,
        convolution,
        *layers,
        *([Layer(activation, [large], convolution.outputs)] if activation != "NONE" else []),
    )


def _check_join(graph: Graph, join: Layer, convolution: Layer) -> str | None:
    if len(join.inputs) != 2 or join.options["axis"] not in (3, -1):
        return "it does not join two sets of channels"
    enlarged = [
        part
        for part in join.present_inputs()
        if graph.sole_consumer(part) and _pays(part.producer, convolution.output.shape[3])
    ]
    return _refusal(graph, join, convolution) or (None if enlarged else "neither part is enlarged")


def _divide(graph: Graph, join: Layer, convolution: Layer) -> None:
    weights, options = convolution.input(1), {**convolution.options, _ACTIVATION: "NONE"}
    layers, terms, start = [], [], 0
    graph.erase(join)
    for part in join.present_inputs():
        own = Tensor(DType.FLOAT32, (*weights.shape[:3], part.shape[3]))
        bounds = [Tensor.constant(np.array(values, np.int32)) for values in ((0, 0, 0, start), own.shape)]
        terms.append(_result(convolution, part.shape))
        layers.append(Layer("SLICE", [weights, *bounds], [own]))
        layers.append(
            Layer("CONV_2D", [part, own, None if start else convolution.optional_input(2)], terms[-1:], options)
        )
        start += part.shape[3]
    add = Layer("ADD", [*terms], convolution.outputs, {_ACTIVATION: convolution.options[_ACTIVATION]})
    substitute(graph, convolution, *layers, add)


RULES = (
    Rule(_RESIZES, ("CONV_2D",), _check_resize, _swap),
    Rule(("CONCATENATION",), ("CONV_2D",), _check_join, _divide),
)
