"""A product's weights, the arithmetic that multiplies them, and their packing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from ulna._ffi import lib
from ulna.backends.native.context import Context
from ulna.backends.native.step import parameters
from ulna.backends.native.target import Target
from ulna.backends.native.view import BYTES, INTEGER_RANGES, Storage, View
from ulna.ir import DType, Tensor


class Arithmetic(NamedTuple):
    """A UlnaArithmetic, with the elements in a lane and the bytes of a packed weight."""

    code: int
    depth: int
    weight_bytes: int

    def channels(self, target: Target) -> int:
        """In a vector of sums."""
        return target.lanes * (2 if self is HALF else 1)

    def lane_cycles(self, target: Target) -> float:
        return 0.5 if self.depth == 1 or self.depth < target.dot_depth else target.dot_cycles


FLOAT = Arithmetic(lib.ULNA_ARITHMETIC_FLOAT, 1, 4)
HALF_WEIGHTS = Arithmetic(lib.ULNA_ARITHMETIC_HALF_WEIGHTS, 1, 2)
HALF = Arithmetic(lib.ULNA_ARITHMETIC_HALF, 1, 2)
PAIRS = Arithmetic(lib.ULNA_ARITHMETIC_PAIRS, 2, 2)
QUADS = Arithmetic(lib.ULNA_ARITHMETIC_BYTES, 4, 1)
MATRICES = Arithmetic(lib.ULNA_ARITHMETIC_MATRICES, 8, 1)


class Origin(NamedTuple):
    """The constants that weights come from, by which their sums can be bounded."""

    values: Tensor
    bias: Tensor | None
    channel_axis: int


@dataclass(frozen=True)
class Weights:
    """`values` are [matrix..., channel, tap row, tap column, element]. The rest have one value for each channel.

    output = (sum of input * (values - zero), plus bias) * scales * multiplier + extra
    """

    values: View
    zero: int = 0
    bias: View | None = None
    scales: View | None = None
    multiplier: float = 1.0
    extra: View | None = None
    # What `scales` can be at most.
    largest_scale: float = 1.0
    origin: Origin | None = None
    # Constant matrices that `values` is joined from, if no copy of them is to be kept.
    parts: tuple[View, ...] = ()
    # float16 [channel, tap]. Only for nibbles.
    tap_scales: View | None = None
    # As in UlnaPack.
    nibbles: bool = False
    offset_sums: bool = False
    prescaled: bool = False

    @classmethod
    def of(cls, context: Context, tensor: Tensor, bias: Tensor | None = None, channel_axis: int | None = 0) -> Weights:
        """A layer's weights in their own layout. The caller rearranges `values`."""
        values, quantization = context.raw(tensor), tensor.quantization
        weights = cls(values, bias=context.reshaped(context.raw(bias), (bias.size,)) if bias else None)
        if quantization is None or tensor.dtype is DType.FLOAT32:
            return weights
        if channel_axis is not None and all(is_plain_constant(one) for one in (tensor, bias) if one):
            weights = replace(weights, origin=Origin(tensor, bias, channel_axis))
        if quantization.per_channel:
            scales = context.scales(tensor) if tensor.is_constant else context.embed(quantization.scale)
            return replace(weights, scales=scales, largest_scale=float(quantization.scale.max()))
        if values.dtype is DType.INT16:
            values = context.view(tensor, values.storage.retyped(DType.FLOAT32))
        return replace(weights, values=values, zero=values.storage.zero, multiplier=float(quantization.scale[0]))

    def arranged(self, values: View) -> Weights:
        return replace(self, values=values)


def is_plain_constant(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.sparsity is None and tensor.dtype is not DType.INT4


def dot_type(context: Context) -> DType:
    """What the layer at hand multiplies its 8-bit weights by."""
    layer, target = context.layer, context.target
    assert layer is not None
    if target.dots_lowest:
        return target.dot_type or DType.FLOAT32
    source = 2 if layer.op == "TRANSPOSE_CONV" else 0
    others = (tensor for position, tensor in enumerate(layer.inputs) if tensor and position != source)
    weights = (tensor for tensor in others if tensor.dtype in BYTES and not tensor.is_variable)
    return DType.FLOAT32 if any(map(_may_hold_lowest, weights)) else DType.INT8


def _may_hold_lowest(tensor: Tensor) -> bool:
    return not is_plain_constant(tensor) or bool(tensor.values().min(initial=1) == INTEGER_RANGES[tensor.dtype][0])


def lane_depth(target: Target, source: DType) -> int:
    """The most elements of a type that a tier multiplies in one lane."""
    if source in BYTES:
        return (MATRICES if target.has_matrices else QUADS).depth
    return PAIRS.depth if source is DType.INT16 else 1


def arithmetic_for(target: Target, source: DType, weights: View, run: int = 1) -> Arithmetic:
    if source in BYTES:
        # Sorting a matrix product's sums costs about what three of its steps save.
        taps = weights.shape[-3] * weights.shape[-2] * weights.shape[-1] // run
        return MATRICES if target.has_matrices and taps * (-(-run // 4) - 1.125 * -(-run // 8)) > 1.5 else QUADS
    if source is not DType.FLOAT32:
        return PAIRS if source is DType.INT16 else HALF
    # Widening weights takes time, but less than fetching large ones.
    exact = weights.element < 4 and weights.buffer.is_constant
    return HALF_WEIGHTS if target.has_half_weights and exact and weights.size * 4 > target.cache_bytes else FLOAT


def zero_left(arithmetic: Arithmetic, weights: Weights) -> int:
    """The part of the weights' zero point that packing cannot take off."""
    return weights.zero - 128 * (weights.values.dtype is DType.UINT8) if arithmetic.depth >= 4 else 0


def panel_vectors(target: Target, arithmetic: Arithmetic, channels: int) -> int:
    """Panels of equal width keep the last from being a single vector, whose tile is slow."""
    vectors = -(-channels // arithmetic.channels(target))
    return -(-vectors // -(-vectors // target.panel_vectors))


def pack(context: Context, weights: Weights, arithmetic: Arithmetic, vectors: int, input_zero: int) -> View:
    """Packs `weights.values`, which here are [matrix..., channel, tap, element], to [matrix..., byte]."""
    values, width = weights.values, arithmetic.channels(context.target)
    *matrices, channels, taps, run = values.shape
    if run > 1 and channels > 1 and values.element not in (values.strides[-1], values.strides[-3]):
        values = context.gathered(values)
    element_stride = values.element if run == 1 else values.strides[-1]
    lanes = context.target.lanes
    if weights.nibbles:
        tap_bytes = lanes * ((run + -run % (2 * min(4, arithmetic.depth))) // 2 + 2)
    else:
        tap_bytes = width * (run + -run % arithmetic.depth) * arithmetic.weight_bytes
    vector_bytes = 4 * lanes * lib.ULNA_PANEL_HEADER_ROWS + taps * tap_bytes
    per_channel = [
        view and context.with_dense_channels(view).broadcast((*matrices, channels))
        for view in (weights.bias, weights.scales, weights.extra)
    ]
    constant = all(view.buffer.is_constant for view in (values, *per_channel) if view)
    packed = context.allocate((*matrices, -(-channels // width) * vector_bytes), Storage(DType.UINT8), constant)
    words = parameters(
        "UlnaPack",
        taps=taps,
        tap_stride=values.strides[-2],
        run=run,
        element_stride=element_stride,
        arithmetic=arithmetic.code,
        panel_vectors=vectors,
        nibbles=weights.nibbles,
        input_zero=input_zero,
        weight_zero=weights.zero,
        multiplier=weights.multiplier,
        offset_sums=weights.offset_sums,
        prescaled=weights.prescaled,
    )
    # A column axis of one keeps the matrices in the rows, which are all that the kernel walks.
    views = [packed, values, *per_channel, weights.tap_scales]
    views = [view and view.sliced([slice(None)] * len(matrices) + [None]) for view in views]
    views = [view and view.sliced([None]) for view in views] if not matrices else views
    lead = max(2, len(matrices) + 1)
    context.emit(
        "PACK", views, words, lead=lead, image=True, channels=channels, cycles=3 * taps * run / arithmetic.depth
    )
    return packed
