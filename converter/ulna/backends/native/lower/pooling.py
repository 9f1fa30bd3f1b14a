"""Pooling over images and volumes. The kernel leaves out the taps beyond the input, so nothing is padded."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ulna.backends.native.context import Context
from ulna.backends.native.expression import Expression, number, real, stored
from ulna.backends.native.lower.elementwise import activated
from ulna.backends.native.lower.reduction import PoolAxis, pool, result_storage
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.view import FLOATS, Storage, View
from ulna.ir import DType, Layer
from ulna.ops.window import layer_margins, pool_window

_LONGEST_SUM = 255


class _Slide(NamedTuple):
    """How windows move along one axis."""

    taps: int
    step: int
    margin: int
    outputs: int


def _slides(layer: Layer) -> list[_Slide]:
    margins = (before for before, _ in layer_margins(layer))
    return [_Slide(*axis) for axis in zip(*pool_window(layer), margins, layer.output.shape[1:-1], strict=True)]


def _still(size: int) -> _Slide:
    return _Slide(1, 1, 0, size)


def _pool_images(
    context: Context, output: View, images: View, down: _Slide, across: _Slide, reduction: str, mean: bool
) -> None:
    """The images are the last three axes of the views."""
    *_, height, width, _ = images.shape
    *outer, row, column, element = images.strides
    windows = images.restrided(
        (*output.shape, down.taps, across.taps),
        (*outer, down.step * row, across.step * column, element, row, column),
        -down.margin * row - across.margin * column,
    )
    axes = PoolAxis(down.step, down.margin, height), PoolAxis(across.step, across.margin, width)
    pool(context, output, windows, reduction, axes, mean)


def _pool(context: Context, layer: Layer, output: View, source: View, reduction: str, mean: bool = False) -> None:
    *depth, down, across = _slides(layer)

    def first_pass(down: _Slide, across: _Slide) -> View:
        shape = (*source.shape[:-3], down.outputs, across.outputs, source.shape[-1])
        result = context.allocate(shape, output.storage)
        _pool_images(context, result, source, down, across, reduction, mean)
        return result

    if depth:
        # The pooled planes are the rows of an image that is one pixel wide.
        planes = first_pass(down, across)
        rows = context.reshaped(planes, (*planes.shape[:2], 1, math.prod(planes.shape[2:])))
        shape = (*output.shape[:2], *rows.shape[2:])
        flat = output.reshaped(shape)
        pooled = flat if flat and flat.has_dense_channels else context.allocate(shape, output.storage)
        _pool_images(context, pooled, rows, depth[0], _still(1), reduction, mean)
        if pooled is not flat:
            context.copy(context.reshaped(pooled, output.shape), output)
        return
    # One axis at a time, overlapping windows are cheaper, and long sums round less and can be shared by threads.
    if (
        down.taps * across.taps > min(2 * (across.taps * down.step + down.taps), _LONGEST_SUM)
        and min(down.taps, across.taps) > 1
    ):
        source, across = first_pass(_still(source.shape[1]), across), _still(across.outputs)
    _pool_images(context, output, source, down, across, reduction, mean)


def _is_activated(layer: Layer) -> bool:
    return bool(layer.options.get("fused_activation_function", "NONE") != "NONE")


@lowers("MAX_POOL_2D", "MaxPool3D")
def _max_pool(context: Context, layer: Layer) -> None:
    source, result = context.with_dense_channels(context.kept(layer.input(0))), layer.output
    storage = Storage.of(result).retyped(source.dtype)
    output = context.allocate(result.shape, storage) if _is_activated(layer) else context.output(result, storage)
    _pool(context, layer, output, source, "MAX")
    if _is_activated(layer):
        context.define(result, activated(layer, real(output)))


def _taps_inside(context: Context, layer: Layer) -> Expression:
    """How many taps of each window fall inside the input."""
    total, slides = number(1), _slides(layer)
    for axis, (size, slide) in enumerate(zip(layer.input(0).shape[1:], slides, strict=False)):
        starts = np.arange(slide.outputs) * slide.step - slide.margin
        counts = (np.minimum(starts + slide.taps, size) - np.maximum(starts, 0)).clip(0).astype(np.float32)
        is_even = (counts == counts[0]).all()
        total *= (
            float(counts[0]) if is_even else stored(context.embed(counts.reshape(-1, *(1,) * (len(slides) - axis))))
        )
    return total


@lowers("AVERAGE_POOL_2D", "L2_POOL_2D", "AveragePool3D")
def _average_pool(context: Context, layer: Layer) -> None:
    tensor, result = layer.input(0), layer.output
    is_float, is_l2 = result.dtype is DType.FLOAT32, layer.op == "L2_POOL_2D"
    if is_l2:
        source = context.evaluate(context.real(tensor).apply("SQUARE"), shape=tensor.shape)
    else:
        source = context.with_dense_channels(context.kept(tensor))
    # Padding that a rewrite folded in counts as input.
    counts_margins, taps = "counts_margins" in layer.options, math.prod(pool_window(layer)[0])
    if is_float and not (counts_margins or is_l2 or _is_activated(layer)):
        return _pool(context, layer, context.output(result, FLOATS), source, "SUM", mean=True)
    pooled = context.allocate(result.shape, result_storage(source, "SUM"))
    _pool(context, layer, pooled, source, "SUM", mean=is_float and not counts_margins)
    mean, zero = stored(pooled), source.storage.zero
    if is_float:
        mean = mean.affine(1 / taps if counts_margins else 1)
        return context.define(result, activated(layer, mean.apply("SQRT") if is_l2 else mean))
    inside = _taps_inside(context, layer)
    mean = (mean + inside.affine(-zero)) / taps if counts_margins else (mean / inside).affine(1, -zero)
    own, storage = Storage.of(tensor), Storage.of(result)
    assert own.scale is not None and storage.scale is not None
    if layer.op == "AveragePool3D":
        return context.define(result, mean.affine(own.scale))
    # TFLite rounds the mean of the stored numbers, where ties are common.
    mean = mean.affine(1, own.zero).apply("ROUND_AWAY").affine(storage.scale, -storage.zero * storage.scale)
    return context.define(result, activated(layer, mean))
