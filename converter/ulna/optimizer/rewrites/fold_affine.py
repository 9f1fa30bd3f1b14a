"""Constant scales and shifts along the channels, such as a batch norm's, move into a float product's weights.

product(x, w, b) * s = product(x, w * s, b * s)
product(x, w, b) + t = product(x, w, b + t)

The new weights are layers on constants, so a program still refers to the model's own and computes these at load.
"""

from __future__ import annotations

import numpy as np

from ulna.ir import DType, Graph, Layer, Shape, Tensor
from ulna.optimizer.rewrites.edits import ACTIVATION, indices, reshape
from ulna.optimizer.rewrites.rule import Rule, is_fixed, substitute

# The weights' axis of output channels, and the place of the bias among the inputs.
_PRODUCTS = {
    "CONV_2D": (0, 2),
    "DEPTHWISE_CONV_2D": (3, 2),
    "CONV_3D": (4, 2),
    "TRANSPOSE_CONV": (0, 3),
    "FULLY_CONNECTED": (0, 2),
}
_SCALINGS = ("MUL", "DIV")


def _operand(product: Layer, layer: Layer) -> Tensor:
    return layer.input(int(layer.inputs[0] is product.output))


def _scaling_refusal(weights: Tensor, layer: Layer, factor: Tensor) -> str | None:
    is_expanded = weights.producer is not None and weights.producer.op in ("DEQUANTIZE", "DENSIFY")
    if weights.dtype is not DType.FLOAT32 or weights.sparsity or is_expanded:
        return "the weights are stored compressed"
    if len(weights.consumers) > 1 or not is_fixed(weights):
        return "the weights are shared, or known only at run time"
    if factor.is_constant and not (np.isfinite(factor.values()).all() and (layer.op == "MUL" or factor.values().all())):
        return "the scale is not finite"
    return None


def _check(graph: Graph, product: Layer, layer: Layer) -> str | None:
    result, operand, place = product.output, _operand(product, layer), _PRODUCTS[product.op][1]
    if result.dtype is not DType.FLOAT32:
        return "the product is quantized"
    if not is_fixed(operand) or (layer.op in ("SUB", "DIV") and layer.inputs[0] is operand):
        return "it is no constant scale or shift"
    if layer.output.shape != result.shape or operand.shape[-1:] not in ((), (operand.size,)):
        return "the constant does not run along the channels"
    if product.options[ACTIVATION] != "NONE" or len(product.inputs) > place + 1:
        return "the product is already clamped or fused"
    if graph.sole_consumer(result) is not layer:
        return "the product is used elsewhere too"
    if (bias := product.optional_input(place)) and not is_fixed(bias):
        return "the bias is known only at run time"
    return _scaling_refusal(product.input(1), layer, operand) if layer.op in _SCALINGS else None


def _replace(graph: Graph, product: Layer, layer: Layer) -> None:
    (axis, place), operand, channels = _PRODUCTS[product.op], _operand(product, layer), product.output.shape[-1]
    inputs = product.inputs + [None] * (place + 1 - len(product.inputs))
    layers: list[Layer] = []

    def add(new: Layer) -> Tensor:
        layers.append(new)
        return new.output

    def shaped(tensor: Tensor, shape: Shape) -> Tensor:
        return tensor if tensor.shape == shape else add(reshape(tensor, tensor.like(shape)))

    def applied(tensor: Tensor, along: Shape) -> Tensor:
        options = {**layer.options, ACTIVATION: "NONE"}
        return add(Layer(layer.op, [tensor, shaped(operand, along)], [tensor.like()], options))

    weights, bias = product.input(1), inputs[place]
    if layer.op in _SCALINGS:
        inputs[1] = applied(weights, (operand.size,) + (1,) * (weights.rank - 1 - axis))
    elif bias is None:
        zero = Tensor.constant(np.float32(0), name=product.name)
        bias = add(Layer("BROADCAST_TO", [zero, indices([channels])], [zero.like((channels,))]))
    if bias is not None:
        inputs[place] = applied(shaped(bias, (channels,)), (operand.size,))
    options = {**product.options, ACTIVATION: layer.options[ACTIVATION]}
    substitute(graph, layer, *layers, Layer(product.op, inputs, layer.outputs, options))


RULE = Rule(tuple(_PRODUCTS), ("ADD", "SUB", *_SCALINGS), _check, _replace)
