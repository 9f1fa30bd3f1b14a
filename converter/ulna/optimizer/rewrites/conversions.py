"""convert(convert(x)) = x, where the second conversion gives x's own type and the first loses nothing."""

from __future__ import annotations

import numpy as np

from ulna.ir import DType, Graph, Layer, Tensor
from ulna.optimizer.rewrites.edits import bypass, bypass_refusal, storage
from ulna.optimizer.rewrites.rule import Rule

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "CAST")


def _steps(tensor: Tensor) -> tuple[float, int, int]:
    """The scale, and how many steps a quantized tensor can lie below and above zero."""
    assert tensor.quantization is not None
    limits, zero = np.iinfo(tensor.dtype.value), int(tensor.quantization.zero_point[0])
    return float(tensor.quantization.scale[0]), zero - limits.min, limits.max - zero


def _is_lossless(layer: Layer) -> bool:
    source, result = layer.input(0), layer.output
    if layer.op == "CAST":
        return bool(np.can_cast(source.dtype.value, result.dtype.value, "safe"))
    if layer.op == "DEQUANTIZE" or source.dtype is DType.FLOAT32:
        return layer.op == "DEQUANTIZE"
    (scale, below, above), (new_scale, new_below, new_above) = _steps(source), _steps(result)
    return scale == new_scale and below <= new_below and above <= new_above


def _check(graph: Graph, first: Layer, second: Layer) -> str | None:
    # A cast converts stored numbers, and the others convert the values that those stand for.
    if storage(first.input(0)) != storage(second.output) or (first.op == "CAST") != (second.op == "CAST"):
        return "the second does not undo the first"
    return bypass_refusal(graph, second, first.input(0)) if _is_lossless(first) else "the first rounds or clips"


RULE = Rule(_CONVERSIONS, _CONVERSIONS, _check, lambda graph, first, second: bypass(graph, second, first.input(0)))
