"""slide(pad(x)) = slide(x) with wider margins, where the padding lies around the image and its value is neutral.

That is zero for a convolution or an average, and anything that no element is below for a maximum.
"""

from __future__ import annotations

import functools

import numpy as np

from ulna.ir import DType, Graph, Layer, Tensor
from ulna.ops.movement import margins
from ulna.ops.window import layer_margins, pool_window
from ulna.optimizer.rewrites.edits import ACTIVATION, keeps_values
from ulna.optimizer.rewrites.rule import Rule, substitute

_AVERAGES = ("AVERAGE_POOL_2D", "L2_POOL_2D")
_NEVER_NEGATIVE = ("RELU", "RELU6", "RELU_0_TO_1")
_Margins = tuple[tuple[int, int], ...]


def _zero(tensor: Tensor) -> int:
    return int(tensor.quantization.zero_point[0]) if tensor.quantization and tensor.dtype is not DType.FLOAT32 else 0


def _least(tensor: Tensor) -> float:
    """A stored number that no element is below."""
    layer = tensor.producer
    # A recurrent cell's activation lies inside it.
    if layer and layer.options.get(ACTIVATION, layer.op) in _NEVER_NEGATIVE and not layer.may_use_state:
        return _zero(tensor)
    return float(np.finfo(np.float32).min if tensor.dtype is DType.FLOAT32 else np.iinfo(tensor.dtype.value).min)


def _is_neutral(pad: Layer, layer: Layer) -> bool:
    source, given = pad.input(0), pad.optional_input(2)
    if given is not None and not given.is_constant:
        return False
    value = _zero(source) if given is None else given.values().item()
    return bool(value <= _least(source) if layer.op == "MAX_POOL_2D" else value == _zero(source))


def _wider(pad: Layer, layer: Layer) -> _Margins:
    return tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(margins(pad)[1:3], layer_margins(layer), strict=True))


def _unpadded(pad: Layer, layer: Layer, **options: object) -> Layer:
    return Layer(layer.op, [pad.input(0), *layer.inputs[1:]], layer.outputs, {**layer.options, **options})


def _check(graph: Graph, pad: Layer, layer: Layer, any_margins: bool) -> str | None:
    pairs = margins(pad)
    if layer.inputs[0] is not pad.output or any(pairs[0] + pairs[3]) or pad.input(0).size == 0:
        return "it pads more than the edges of an image"
    if not keeps_values(pad):
        return "the padding changes the quantization"
    if not _is_neutral(pad, layer):
        return "the padding's value is not neutral"
    wider = _wider(pad, layer)
    if layer.op == "MAX_POOL_2D" and any(max(m) >= taps for m, taps in zip(wider, pool_window(layer)[0], strict=True)):
        return "a window may lie wholly in the padding"
    if layer.op in _AVERAGES and any(map(any, layer_margins(layer))) and not layer.options.get("counts_margins"):
        return "the average leaves its own margins out"
    if not any_margins and (layer.op in _AVERAGES or layer_margins(_unpadded(pad, layer, padding="SAME")) != wider):
        return "TFLite has no such padding"
    return None


def _widen(graph: Graph, pad: Layer, layer: Layer) -> None:
    counted = {"counts_margins": True} if layer.op in _AVERAGES else {}
    substitute(graph, layer, _unpadded(pad, layer, margins=_wider(pad, layer), **counted))


def _make_same(graph: Graph, pad: Layer, layer: Layer) -> None:
    substitute(graph, layer, _unpadded(pad, layer, padding="SAME"))


_PATTERN = ("PAD", "PADV2"), ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", *_AVERAGES)
# Sets the options "margins" and "counts_margins", which only the native backend knows.
RULE = Rule(*_PATTERN, functools.partial(_check, any_margins=True), _widen)
AS_SAME = Rule(*_PATTERN, functools.partial(_check, any_margins=False), _make_same)
