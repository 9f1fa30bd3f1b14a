"""Puts float normalizations over the last axis back together, as NORMALIZE(x, gain, bias).

r = rsqrt(mean((x - m)^2) + epsilon), where m = mean(x)
(x - m) * r                                  = NORMALIZE(x), centred
x * (r * gain) + (bias - m * (r * gain))     = NORMALIZE(x, gain, bias), centred, as Keras writes it
x * rsqrt(mean(x^2) + epsilon)               = NORMALIZE(x)
NORMALIZE(x) * gain + bias                   = NORMALIZE(x, gain, bias)
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ulna.ir import DType, Graph, Layer, Tensor
from ulna.ops.reduction import reduced_axes
from ulna.optimizer.rewrites.rule import Rule, is_fixed, substitute


class _Norm(NamedTuple):
    source: Tensor
    centred: bool
    epsilon: float
    gain: Tensor | None = None
    bias: Tensor | None = None


def _operands(tensor: Tensor, op: str) -> Iterator[list[Tensor]]:
    """The inputs of the plain float layer that makes a tensor, in each order that means the same."""
    layer = tensor.producer
    if not layer or layer.op != op or tensor.dtype is not DType.FLOAT32:
        return
    if layer.options.get("fused_activation_function", "NONE") == "NONE":
        yield layer.present_inputs()
        if op in ("ADD", "MUL", "SQUARED_DIFFERENCE"):
            yield layer.present_inputs()[::-1]


def _averaged(tensor: Tensor) -> Tensor | None:
    """What a tensor is the mean of, over the last axis."""
    for source, _ in _operands(tensor, "MEAN"):
        if tensor.producer and reduced_axes(tensor.producer) == (source.rank - 1,) and tensor.rank == source.rank:
            return source
    return None


def _centred(tensor: Tensor) -> Tensor | None:
    return next((x for x, mean in _operands(tensor, "SUB") if _averaged(mean) is x), None)


def _inverse_deviation(tensor: Tensor) -> _Norm | None:
    for (total,) in _operands(tensor, "RSQRT"):
        for variance, epsilon in _operands(total, "ADD"):
            squares = _averaged(variance)
            if squares is None or not epsilon.is_constant or epsilon.size != 1 or total.shape != variance.shape:
                continue
            value = float(epsilon.values().item())
            for x, mean in _operands(squares, "SQUARED_DIFFERENCE"):
                if _averaged(mean) is x:
                    return _Norm(x, True, value)
            for x, *same in (*_operands(squares, "SQUARE"), *_operands(squares, "MUL")):
                if same in ([], [x]):
                    return _Norm(_centred(x) or x, _centred(x) is not None, value)
    return None


def _is_per_channel(tensor: Tensor, source: Tensor) -> bool:
    return is_fixed(tensor) and tensor.rank <= source.rank and tensor.shape[-1:] == (tensor.size,) == source.shape[-1:]


def _normalized(tensor: Tensor) -> _Norm | None:
    layer = tensor.producer
    if layer is None or layer.op != "NORMALIZE" or len(tensor.consumers) > 1:
        return None
    return _Norm(layer.input(0), layer.options["centred"], layer.options["epsilon"], *layer.inputs[1:])


def _keras_form(scaled: Tensor, shift: Tensor) -> _Norm | None:
    for x, factor in _operands(scaled, "MUL"):
        for inverse, gain in _operands(factor, "MUL"):
            norm = _inverse_deviation(inverse)
            if not (norm and norm.centred and norm.source is x and _is_per_channel(gain, x)):
                continue
            for bias, product in _operands(shift, "SUB"):
                takes_mean = any(_averaged(mean) is x and other is factor for mean, other in _operands(product, "MUL"))
                if takes_mean and _is_per_channel(bias, x):
                    return norm._replace(gain=gain, bias=bias)
    return None


def _match(result: Tensor) -> _Norm | None:
    for left, right in _operands(result, "MUL"):
        norm = _inverse_deviation(right)
        if norm and norm.source is (_centred(left) if norm.centred else left):
            return norm
        norm = _normalized(left)
        if norm and not norm.gain and not norm.bias and _is_per_channel(right, left):
            return norm._replace(gain=right)
    for left, right in _operands(result, "ADD"):
        norm = _normalized(left)
        if norm and not norm.bias and _is_per_channel(right, left):
            return norm._replace(bias=right)
        if norm := _keras_form(left, right):
            return norm
    return None


def _check(graph: Graph, producer: Layer, layer: Layer) -> str | None:
    return None if _match(layer.output) else "it is no float normalization over the last axis"


def _replace(graph: Graph, producer: Layer, layer: Layer) -> None:
    norm = _match(layer.output)
    assert norm is not None
    options = {"centred": norm.centred, "epsilon": norm.epsilon}
    substitute(graph, layer, Layer("NORMALIZE", [norm.source, norm.gain, norm.bias], layer.outputs, options))


RULE = Rule(("RSQRT", "SUB", "NORMALIZE"), ("MUL", "ADD"), _check, _replace)
