"""What convolutions and matrix products share: the choice of arithmetic, packed weights, and the step itself."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ulna._ffi import lib
from ulna.backends.native.context import Context
from ulna.backends.native.expression import real
from ulna.backends.native.step import parameters
from ulna.backends.native.target import Target
from ulna.backends.native.view import BYTES, FLOATS, INTEGER_RANGES, Storage, View
from ulna.ir import DType, Layer, Shape, Tensor
from ulna.ops.options import activation_range

ROW_TERMS = Storage(DType.INT32)


class Arithmetic(NamedTuple):
    """A UlnaArithmetic, and the elements that it has in a lane."""

    code: int
    depth: int = 1


FLOAT = Arithmetic(lib.ULNA_ARITHMETIC_FLOAT)
HALF_WEIGHTS = Arithmetic(lib.ULNA_ARITHMETIC_HALF_WEIGHTS)
PAIRS = Arithmetic(lib.ULNA_ARITHMETIC_PAIRS, 2)
QUADS = Arithmetic(lib.ULNA_ARITHMETIC_BYTES, 4)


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

    @classmethod
    def of(cls, context: Context, tensor: Tensor, bias: Tensor | None = None) -> Weights:
        """A layer's weights in their own layout. The caller rearranges `values`."""
        values, quantization = context.raw(tensor), tensor.quantization
        weights = cls(values, bias=context.reshaped(context.raw(bias), (bias.size,)) if bias else None)
        if quantization is None or tensor.dtype is DType.FLOAT32:
            return weights
        if quantization.per_channel:
            scales = context.scales(tensor) if tensor.is_constant else context.embed(quantization.scale)
            return replace(weights, scales=scales, largest_scale=float(quantization.scale.max()))
        if values.dtype is DType.INT16:
            values = context.view(tensor, values.storage.retyped(DType.FLOAT32))
        return replace(weights, values=values, zero=values.storage.zero, multiplier=float(quantization.scale[0]))

    def arranged(self, values: View) -> Weights:
        return replace(self, values=values)


@dataclass(frozen=True)
class Finish:
    """What happens to the sums: a residual is added, values below zero are sloped, and all are clamped."""

    low: float = -math.inf
    high: float = math.inf
    residual: View | None = None
    slopes: View | None = None

    @classmethod
    def of(cls, context: Context, layer: Layer) -> Finish:
        """Rewrites attach the residual and the slopes to a layer as its last inputs."""
        low, high = activation_range(layer.options.get("fused_activation_function", "NONE"))
        residual, slopes = (layer.options.get(name) for name in ("residual", "slopes"))
        return cls(
            low,
            high,
            residual and context.dense(layer.input(residual), FLOATS).broadcast(layer.output.shape),
            slopes and context.reshaped(context.raw(layer.input(slopes)), (layer.input(slopes).size,)),
        )


def is_dynamic(source: Tensor, weights: Tensor) -> bool:
    """Whether a layer quantizes its float input as it runs."""
    return source.dtype is DType.FLOAT32 and weights.dtype is not DType.FLOAT32


def input_storage(context: Context, tensor: Tensor, as_floats: bool = False) -> Storage:
    """The form in which a tier multiplies a tensor."""
    storage, dot_type = Storage.of(tensor), context.target.dot_type
    return storage.retyped(dot_type if dot_type and storage.dtype in BYTES and not as_floats else DType.FLOAT32)


def arithmetic_for(target: Target, source: DType, weights: View) -> Arithmetic:
    if source is not DType.FLOAT32:
        return PAIRS if source is DType.INT16 else QUADS
    # Widening weights takes time where it shares a unit with multiplying, but less than fetching large ones.
    exact = weights.element < 4 and weights.buffer.is_constant
    return HALF_WEIGHTS if target.has_half and exact and weights.size * 4 > target.cache_bytes else FLOAT


def zero_left(arithmetic: Arithmetic, weights: Weights) -> int:
    """The part of the weights' zero point that packing cannot take off."""
    return weights.zero - 128 * (weights.values.dtype is DType.UINT8) if arithmetic.depth == 4 else 0


def panel_vectors(target: Target, channels: int) -> int:
    """Panels of equal width keep the last from being a single vector, whose tile is slow."""
    vectors = target.vectors(channels)
    return -(-vectors // -(-vectors // target.panel_vectors))


def pack(
    context: Context, weights: Weights, arithmetic: Arithmetic, vectors: int, input_zero: int, extra: View | None
) -> View:
    """Packs `weights.values`, which here are [matrix..., channel, tap, element], to [matrix..., byte]."""
    values, lanes = weights.values, context.target.lanes
    *matrices, channels, taps, run = values.shape
    if run > 1 and channels > 1 and values.element not in (values.strides[-1], values.strides[-3]):
        values = context.gathered(values)
    element_stride = values.element if run == 1 else values.strides[-1]
    weight_bytes = 2 if arithmetic is HALF_WEIGHTS else 4
    vector_bytes = lanes * (4 * lib.ULNA_PANEL_HEADER_ROWS + taps * -(-run // arithmetic.depth) * weight_bytes)
    per_channel = [
        view and context.with_dense_channels(view).broadcast((*matrices, channels))
        for view in (weights.bias, weights.scales, extra)
    ]
    constant = all(view.buffer.is_constant for view in (values, *per_channel) if view)
    packed = context.allocate(
        (*matrices, context.target.vectors(channels) * vector_bytes), Storage(DType.UINT8), constant
    )
    words = parameters(
        "UlnaPack",
        taps=taps,
        tap_stride=values.strides[-2],
        run=run,
        element_stride=element_stride,
        arithmetic=arithmetic.code,
        panel_vectors=vectors,
        input_zero=input_zero,
        weight_zero=weights.zero,
        multiplier=weights.multiplier,
    )
    # A column axis of one keeps the matrices in the rows, which are all that the kernel walks.
    views = [view and view.sliced([slice(None)] * len(matrices) + [None]) for view in (packed, values, *per_channel)]
    views = [view and view.sliced([None]) for view in views] if not matrices else views
    lead = max(2, len(matrices) + 1)
    context.emit(
        "PACK", views, words, lead=lead, image=True, channels=channels, cycles=3 * taps * run / arithmetic.depth
    )
    return packed


def finishing(
    weights: Weights, source: Storage, output: Storage, finish: Finish
) -> tuple[Weights, dict[str, int | float]]:
    """The weights with all scales joined, and the fields of UlnaConvolve that say how sums become outputs."""
    weights = replace(weights, multiplier=weights.multiplier * (source.scale or 1.0) / (output.scale or 1.0))
    low, high = finish.low, finish.high
    clamped = (low, high) != (-math.inf, math.inf)
    if output.scale is not None:
        least, most = INTEGER_RANGES[output.dtype]
        low, high = (
            float(
                min(
                    most, max(least, output.zero + math.copysign(min(abs(bound / output.scale) + 0.5, 1e6) // 1, bound))
                )
            )
            for bound in (low, high)
        )
        # Narrowing saturates by itself, unless a sum could overflow on the way back to an integer.
        clamped = (low, high) != (least, most) or weights.largest_scale * weights.multiplier > 0.99
    return weights, {
        "scaled": weights.scales is not None or weights.multiplier != 1 or weights.extra is not None,
        "sloped": finish.slopes is not None,
        "clamped": clamped,
        "low": low,
        "high": high,
        "output_zero": float(output.zero),
    }


def multiply(
    context: Context,
    output: View,
    windows: View,
    weights: Weights,
    finish: Finish = Finish(),
    *,
    groups: int = 1,
    row_terms: View | None = None,
    image: bool = False,
) -> None:
    """output[pixel..., channel] = the product of windows[pixel..., element, tap row, tap column] and the weights.

    The weights' leading axes, if any, belong to the first axes of the pixels. With groups, they are the groups instead,
    and the output's channels and the windows' elements are divided among them.
    """
    target, lead = context.target, len(output.shape) - 1
    *matrices, channels, height, width, run = weights.values.shape
    arithmetic = arithmetic_for(target, windows.dtype, weights.values)
    group_input = run * windows.element
    windows = windows.split(lead, groups, run).moved_last(lead)
    row_stride, column_stride = windows.strides[-3:-1]
    # Taps that touch each other are one longer run.
    if column_stride == run * windows.element:
        width, run = 1, width * run
    if width == 1 and row_stride == run * windows.element:
        height, run = 1, height * run
    taps = (height, width, row_stride, column_stride)

    weights, fields = finishing(weights, windows.storage, output.storage, finish)
    values = context.reshaped(weights.values, (*matrices, channels, height * width, run))
    vectors = panel_vectors(target, channels)
    packed = pack(
        context, weights.arranged(values), arithmetic, vectors, windows.storage.zero, finish.slopes or weights.extra
    )
    if groups > 1:
        packed, matrices = context.reshaped(packed, (packed.size,)), []
    pixels = output.shape[:lead]
    packed = packed.sliced([slice(None)] * len(matrices) + [None] * (lead - len(matrices))).broadcast(
        (*pixels, packed.shape[-1])
    )

    outer = len(matrices)
    if zero := zero_left(arithmetic, weights):
        row_terms = context.allocate((*pixels, 2), ROW_TERMS)
        words = parameters("UlnaWindowSums", taps=taps, multiplier=-zero)
        context.emit(
            "WINDOW_SUMS",
            [row_terms, windows],
            words,
            lead=lead,
            outer=outer,
            image=image,
            channels=run,
            cycles=height * width,
        )
    words = parameters(
        "UlnaConvolve",
        taps=taps,
        run=run,
        groups=groups,
        group_channels=channels,
        group_input_stride=group_input,
        arithmetic=arithmetic.code,
        panel_vectors=vectors,
        **fields,
    )
    context.emit(
        "CONVOLVE",
        [output, windows, packed, finish.residual, row_terms and row_terms.broadcast((*pixels, 2))],
        words,
        lead=lead,
        outer=outer,
        image=image,
        channels=channels,
        cycles=groups
        * (
            height * width * -(-run // arithmetic.depth) * (0.75 if target.dot_depth == arithmetic.depth == 2 else 0.5)
            + 2
        ),
        macs=groups * height * width * run,
        panel=vectors * target.lanes,
        tile=target.tile_height,
    )


def readable(context: Context, view: View, run: int) -> View:
    """A dot product reads whole lanes, which may end past a buffer. Only working memory has room for that."""
    depth = 1 if view.dtype is DType.FLOAT32 else context.target.dot_depth
    if run % depth == 0 or view.buffer.kind == "ARENA":
        return view
    copy = context.allocate(view.shape, view.storage)
    context.copy(view, copy)
    return copy


def product_output(context: Context, tensor: Tensor) -> View:
    """Where a product's kernel writes. Then call `finish_output`."""
    return context.allocate(tensor.shape) if tensor.dtype is DType.INT16 else context.output(tensor)


def finish_output(context: Context, tensor: Tensor, written: View) -> None:
    """16-bit results are made as floats and quantized by whatever reads them."""
    if tensor.dtype is DType.INT16:
        context.define(tensor, real(written))


def as_windows(rows: View) -> View:
    """Rows, or a matrix of weights [..., channel, element], with a window of one tap."""
    return rows.restrided((*rows.shape, 1, 1), (*rows.strides, 0, 0))


def as_taps(matrix: View) -> View:
    return matrix.sliced([slice(None)] * (len(matrix.shape) - 1) + [None, None])


def quantized_rows(context: Context, rows: View, asymmetric: bool, dtype: DType | None = None) -> tuple[View, View]:
    """Each row of floats in its own 8-bit range, and the row terms that say which."""
    key = (rows, asymmetric, dtype)
    if key in context.quantized_rows and not context.in_loop:
        return context.quantized_rows[key]
    steps = context.allocate(rows.shape, Storage(dtype or context.target.dot_type or DType.FLOAT32))
    pixels: Shape = rows.shape[:-1]
    terms = context.allocate((*pixels, 2), ROW_TERMS)
    words = parameters("UlnaQuantizeRows", asymmetric=asymmetric)
    context.emit("QUANTIZE_ROWS", [steps, rows, terms], words, lead=len(pixels), cycles=5, writes=(0, 2))
    if rows.buffer.kind in ("ARENA", "INPUT"):
        context.quantized_rows[key] = steps, terms
    return steps, terms
