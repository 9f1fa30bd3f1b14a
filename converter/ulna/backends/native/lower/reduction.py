"""Reductions, and the normalization that is made of one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ulna._ffi import lib
from ulna.backends.native import expression
from ulna.backends.native.context import Context
from ulna.backends.native.expression import Expression, domain_for, stored
from ulna.backends.native.lower.elementwise import define_integers
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.step import joined_axes, parameters
from ulna.backends.native.view import BYTES, FLOATS, INTEGER_RANGES, Storage, View
from ulna.ir import DType, Layer
from ulna.ops.reduction import reduced_axes

_REDUCTIONS = {
    "MEAN": "SUM",
    "SUM": "SUM",
    "REDUCE_PROD": "PRODUCT",
    "REDUCE_MAX": "MAX",
    "REDUCE_MIN": "MIN",
    "REDUCE_ANY": "MAX",
    "REDUCE_ALL": "MIN",
}
# More elements than this could overflow an int32 sum of 16-bit ones.
_LONGEST_INTEGER_SUM = 1 << 16


def result_storage(view: View, reduction: str) -> Storage:
    if view.element >= 4 or reduction in ("MIN", "MAX"):
        return view.storage
    return FLOATS if view.dtype is DType.FLOAT16 else Storage(DType.INT32)


class PoolAxis(NamedTuple):
    """A UlnaPoolAxis."""

    step: int
    margin: int
    size: int


def pool(
    context: Context,
    output: View,
    windows: View,
    reduction: str,
    axes: tuple[PoolAxis, PoolAxis] | None = None,
    mean: bool = False,
) -> None:
    """output[pixel..., channel] from windows[pixel..., channel, tap row, tap column].

    With `axes` the pixels are images, and the windows may reach beyond the input.
    """
    height, width = windows.shape[-2:]
    down, across = axes or (PoolAxis(0, 0, height), PoolAxis(0, 0, width))
    words = parameters(
        "UlnaPool",
        taps=(height, width, *windows.strides[-2:]),
        down=down,
        across=across,
        reduction=getattr(lib, f"ULNA_REDUCE_{reduction}"),
        mean=mean,
    )
    cycles = (height * width + 2) * output.element / 4
    context.emit("POOL", [output, windows], words, lead=len(output.shape) - 1, image=bool(axes), cycles=cycles)


def reduce_channels(context: Context, output: View, view: View, reduction: str) -> None:
    """output[pixel...] from view[pixel..., channel], whose channels are neighbours."""
    words = parameters("UlnaReduce", reduction=getattr(lib, f"ULNA_REDUCE_{reduction}"))
    context.emit("REDUCE", [output, view], words, lead=len(output.shape), channels=view.shape[-1], cycles=1)


def reduced(context: Context, view: View, axes: Sequence[int], reduction: str) -> View:
    """The stored numbers of a view that is not empty, reduced. The axes remain, with size one."""
    axes = [axis % len(view.shape) for axis in axes]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(view.shape))
    kept, view = len(shape) - len(axes), view.moved_last(*axes)
    while taps := [(size, strides[0]) for size, strides in joined_axes([view], kept, len(view.shape))]:
        pixels = [axis for axis in zip(view.shape[:kept], view.strides, strict=False) if axis[0] > 1]
        along_channels = taps[-1][1] == view.element
        if not along_channels and not (pixels and pixels[-1][1] == view.element):
            view = context.gathered(view)
            continue
        # What one step cannot reduce leads the result's axes, and is reduced next.
        now = 1 if along_channels else 2
        later, taps = taps[:-now], [(1, 0), *taps][-now:]
        sizes, strides = zip(*later, *pixels, *taps, strict=True)
        result = context.allocate(sizes[:-now], result_storage(view, reduction), view.buffer.is_constant)
        if along_channels:
            reduce_channels(context, result, view.restrided(sizes, strides), reduction)
        else:
            pool(context, result, view.restrided(sizes, strides), reduction)
        remaining = tuple(size for size, _ in later)
        view = context.reshaped(result, remaining + view.shape[:kept]).moved_last(*range(len(later)))
    return context.reshaped(view, shape)


def real_sum(sums: View, storage: Storage, count: int) -> Expression:
    """The real value of sums of `count` stored numbers each."""
    if storage.scale is None:
        return expression.real(sums)
    return stored(sums).affine(storage.scale, -storage.zero * count * storage.scale)


def _neutral(layer: Layer) -> float:
    """What a reduction of nothing gives."""
    dtype, reduction = layer.output.dtype, _REDUCTIONS[layer.op]
    if layer.op == "MEAN" and dtype is DType.FLOAT32:
        return math.nan
    if reduction in ("SUM", "PRODUCT"):
        return int(reduction == "PRODUCT")
    bits = 63 if dtype is DType.INT64 else 31
    limits = {
        DType.FLOAT32: (-3.4028234e38, 3.4028234e38),
        DType.BOOL: (0, 1),
        **dict.fromkeys(INTEGER_RANGES, (-1e30, 1e30)),
    }
    return limits.get(dtype, (-(2**bits), 2**bits - 1))[reduction == "MIN"]


@lowers(*_REDUCTIONS)
def _reduction(context: Context, layer: Layer) -> None:
    source, result, reduction = layer.input(0), layer.output, _REDUCTIONS[layer.op]
    axes, quantized = reduced_axes(layer), Storage.of(source).scale is not None
    count = source.size // result.size
    if count == 0:
        return context.define(result, expression.number(_neutral(layer), domain_for(result.dtype, quantized)))
    too_long = count > _LONGEST_INTEGER_SUM * (128 if source.dtype in BYTES else 1)
    if quantized and (reduction == "PRODUCT" or (reduction == "SUM" and too_long)):
        view = context.view(source, FLOATS)
    elif layer.op == "MEAN" and source.dtype is DType.INT32:
        view = context.evaluate(stored(context.view(source), DType.INT64))
    else:
        view = context.kept(source)
    totals = context.reshaped(reduced(context, view, axes, reduction), result.shape)
    if reduction != "SUM":
        same = totals.storage == Storage.of(result).retyped(totals.dtype)
        return context.define(result, totals if same else expression.real(totals))
    if layer.op == "SUM" and not quantized:
        return context.define(result, totals)
    total = real_sum(totals, view.storage, count)
    if total.domain is not DType.FLOAT32:
        return define_integers(context, result, total / count)
    return context.define(result, total.affine(1 / count) if layer.op == "MEAN" else total)


@lowers("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(context: Context, layer: Layer) -> None:
    source, options = layer.input(0), layer.options
    values, radius = stored(context.view(source, FLOATS)), min(options["radius"], source.shape[3] - 1)
    squares, inside = context.allocate_padded(source.shape, ((0, 0),) * 3 + ((radius, radius),), FLOATS)
    context.store(values.apply("SQUARE"), inside)
    sums = context.allocate(source.shape)
    pool(context, sums, squares.restrided((*source.shape, 1, 2 * radius + 1), (*squares.strides, 0, 4)), "SUM")
    base, exponent = stored(sums).affine(options["alpha"], options["bias"]), -options["beta"]
    context.define(layer.output, values * (base.apply("RSQRT") if exponent == -0.5 else base.apply("POW", exponent)))
