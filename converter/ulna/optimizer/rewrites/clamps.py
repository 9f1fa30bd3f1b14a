"""min(max(x, low), high) = clamp(x), which TFLite names for a few pairs of bounds and a product can do by itself."""

from __future__ import annotations

import functools
import math

from ulna.ir import DType, Graph, Layer, Tensor
from ulna.ops import OPERATORS
from ulna.ops.options import activation_range
from ulna.optimizer.rewrites.edits import ACTIVATION, single_float
from ulna.optimizer.rewrites.rule import LayerRule, Rule, substitute

_Bounds = tuple[float, float]
_NAMES = {activation_range(name): name for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")}
_EXTREMES = ("MAXIMUM", "MINIMUM")
_CLAMPS = (*_EXTREMES, *_NAMES.values())
_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_NO_CLAMP = "it is no float clamp between constants"


def _as_clamp(layer: Layer) -> tuple[Tensor, _Bounds] | None:
    """What a layer clamps, and to what."""
    if layer.output.dtype is not DType.FLOAT32:
        return None
    if layer.op not in _EXTREMES:
        return layer.input(0), activation_range(layer.op)
    for source, limit in (layer.present_inputs(), layer.present_inputs()[::-1]):
        bound = single_float(limit)
        if bound is not None and not math.isnan(bound) and source.shape == layer.output.shape:
            return source, (bound, math.inf) if layer.op == "MAXIMUM" else (-math.inf, bound)
    return None


def _joined(first: _Bounds, second: _Bounds) -> _Bounds:
    low, high = (min(max(bound, second[0]), second[1]) for bound in first)
    return low, high


def _named(graph: Graph, layer: Layer) -> Layer | None:
    """One of TFLite's clamps for a layer together with the clamp before it, or else for the layer alone."""
    if not (own := _as_clamp(layer)):
        return None
    choices = [own] if layer.op in _EXTREMES else []
    before = own[0].producer
    if before and before.op in _CLAMPS and (first := _as_clamp(before)):
        choices.insert(0, (first[0], _joined(first[1], own[1])))
    named = (Layer(_NAMES[bounds], [source], layer.outputs) for source, bounds in choices if bounds in _NAMES)
    return next(named, None)


def _check_named(graph: Graph, layer: Layer) -> str | None:
    if _named(graph, layer):
        return None
    return "TFLite has no better name for these bounds" if _as_clamp(layer) else _NO_CLAMP


def _replace_named(graph: Graph, layer: Layer) -> None:
    named = _named(graph, layer)
    assert named is not None
    substitute(graph, layer, named)


def _activation(product: Layer, layer: Layer) -> str | _Bounds | None:
    clamp = _as_clamp(layer)
    if clamp is None or clamp[0] is not product.output:
        return None
    bounds = _joined(activation_range(product.options[ACTIVATION]), clamp[1])
    return _NAMES.get(bounds, bounds)


def _check_fused(graph: Graph, product: Layer, layer: Layer, any_bounds: bool) -> str | None:
    activation = _activation(product, layer)
    if activation is None:
        return _NO_CLAMP
    option = next(option for option in OPERATORS[product.op].options if option.name == ACTIVATION)
    if not any_bounds and option.refusal(activation):
        return "TFLite has no such activation"
    return None if graph.sole_consumer(product.output) is layer else "the product is used elsewhere too"


def _fuse(graph: Graph, product: Layer, layer: Layer) -> None:
    options = {**product.options, ACTIVATION: _activation(product, layer)}
    substitute(graph, layer, Layer(product.op, product.inputs, layer.outputs, options))


RULE = LayerRule(_CLAMPS, _check_named, _replace_named)
AS_ACTIVATION = Rule(_PRODUCTS, _CLAMPS, functools.partial(_check_fused, any_bounds=False), _fuse)
# May give the activation as a pair of bounds, which only the native backend knows.
AS_BOUNDS = Rule(_PRODUCTS, _CLAMPS, functools.partial(_check_fused, any_bounds=True), _fuse)
