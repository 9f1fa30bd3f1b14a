"""Pooling over images."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ulna.backends.native.context import Context, Padding
from ulna.backends.native.expression import Expression, number, real, stored
from ulna.backends.native.lower.elementwise import activated
from ulna.backends.native.lower.reduction import pool, result_storage
from ulna.backends.native.lower.registry import lowers, wishes
from ulna.backends.native.view import Storage, View
from ulna.ir import DType, Layer
from ulna.ops.window import layer_margins, pool_window

# Each region is a step.
_MOST_REGIONS = 9
_LONGEST_SUM = 255


def pool_padding(layer: Layer) -> Padding:
    return Padding(((0, 0), *layer_margins(layer), (0, 0)), lowest=layer.op in ("MAX_POOL_2D", "MaxPool3D"))


def _windows(image: View, layer: Layer) -> View:
    return image.windows(layer.output.shape[1:3], *pool_window(layer), (1, 1))


@wishes("MAX_POOL_2D", "AVERAGE_POOL_2D")
def _wish_pool(context: Context, layer: Layer) -> None:
    context.wish_padding(layer.input(0), pool_padding(layer))


def _padded_input(context: Context, layer: Layer) -> View:
    source, padding = layer.input(0), pool_padding(layer)
    storage = context.storage(source) if any(map(any, padding.margins)) else context.kept(source).storage
    return context.padded(source, padding, storage)


class _Span(NamedTuple):
    """Neighbouring outputs along an axis whose windows have equally many taps inside the input."""

    output: int
    outputs: int
    input: int
    taps: int


def _spans(layer: Layer, axis: int) -> list[_Span]:
    taps, stride = (sizes[axis - 1] for sizes in pool_window(layer))
    size, (before, _) = layer.input(0).shape[axis], layer_margins(layer)[axis - 1]
    spans: list[_Span] = []
    for place in range(layer.output.shape[axis]):
        start = place * stride - before
        inside = min(start + taps, size) - max(start, 0)
        if spans and inside == spans[-1].taps == taps:
            spans[-1] = spans[-1]._replace(outputs=spans[-1].outputs + 1)
        else:
            spans.append(_Span(place, 1, max(start, 0), inside))
    return spans


def _regions(layer: Layer) -> list[tuple[_Span, _Span]]:
    """The host's tensors have no margins, and pooling their edges apart saves a padded copy. Empty if it does not."""
    if layer.input(0).producer or "margins" in layer.options or not any(map(any, layer_margins(layer))):
        return []
    regions = list(itertools.product(_spans(layer, 1), _spans(layer, 2)))
    return regions if len(regions) <= _MOST_REGIONS else []


def _pool_regions(context: Context, layer: Layer, output: View, image: View, reduction: str) -> None:
    for rows, columns in _regions(layer):
        corner = image.sliced([slice(None), slice(rows.input, None), slice(columns.input, None)])
        counts, taps = (rows.outputs, columns.outputs), (rows.taps, columns.taps)
        part = output.part(1, rows.output, rows.outputs).part(2, columns.output, columns.outputs)
        pool(context, part, corner.windows(counts, taps, pool_window(layer)[1], (1, 1)), reduction, image=True)


@lowers("MAX_POOL_2D")
def _max_pool(context: Context, layer: Layer) -> None:
    image, result = context.dense(layer.input(0)) if _regions(layer) else _padded_input(context, layer), layer.output
    storage = Storage.of(result).retyped(image.dtype)
    is_last = layer.options["fused_activation_function"] == "NONE"
    output = context.output(result, storage) if is_last else context.allocate(result.shape, storage)
    if _regions(layer):
        _pool_regions(context, layer, output, image, "MAX")
    else:
        _pool_windows(context, layer, output, _windows(image, layer), "MAX")
    if not is_last:
        context.define(result, activated(layer, real(output)))


def _pool_windows(context: Context, layer: Layer, output: View, windows: View, reduction: str) -> None:
    # One axis at a time, overlapping windows are cheaper, and long sums round less and can be shared by threads.
    (height, width), (stride, _) = pool_window(layer)
    if height * width > min(2 * (width * stride + height), _LONGEST_SUM) and min(height, width) > 1:
        image = windows.restrided(
            (windows.shape[0], (windows.shape[1] - 1) * stride + height, *windows.shape[2:4], 1, width),
            (windows.strides[0], windows.strides[4], *windows.strides[2:]),
        )
        rows = context.allocate(image.shape[:4], result_storage(windows, reduction))
        pool(context, rows, image, reduction, image=True)
        windows = rows.windows(output.shape[1:3], (height, 1), (stride, 1), (1, 1))
    pool(context, output, windows, reduction, image=True)


def taps_inside(context: Context, layer: Layer) -> Expression:
    """How many taps of each window fall inside the input. Padding that a rewrite folded in counts as input."""
    total, rank = number(1), layer.output.rank
    for axis, (taps, stride, (before, after)) in enumerate(
        zip(*pool_window(layer), layer_margins(layer), strict=True), 1
    ):
        starts = np.arange(layer.output.shape[axis]) * stride - before
        counts = np.minimum(starts + taps, layer.input(0).shape[axis]) - np.maximum(starts, 0)
        along_axis = counts.astype(np.float32).reshape(-1, *(1,) * (rank - 1 - axis))
        total *= (
            stored(context.embed(along_axis)) if (before or after) and "counts_margins" not in layer.options else taps
        )
    return total


@lowers("AVERAGE_POOL_2D", "L2_POOL_2D")
def _average_pool(context: Context, layer: Layer) -> None:
    source, result, (taps, _) = layer.input(0), layer.output, pool_window(layer)
    in_regions = layer.op == "AVERAGE_POOL_2D" and bool(_regions(layer))
    if layer.op == "L2_POOL_2D":
        image, inside = context.allocate_padded(source.shape, pool_padding(layer), Storage.of(source))
        context.store(context.real(source).apply("SQUARE"), inside)
    else:
        image = context.dense(source) if in_regions else _padded_input(context, layer)
    sums = context.allocate(result.shape, result_storage(image, "SUM"))
    if in_regions:
        _pool_regions(context, layer, sums, image, "SUM")
    else:
        _pool_windows(context, layer, sums, _windows(image, layer), "SUM")
    counts = taps_inside(context, layer)
    if result.dtype is DType.FLOAT32:
        mean = stored(sums) * (number(1 / counts.number) if counts.number else number(1) / counts)
    elif in_regions:
        mean = (stored(sums) / counts).affine(1, -image.storage.zero)
    else:
        # Margins hold the zero point, so they add nothing once it is taken off.
        mean = stored(sums).affine(1, -image.storage.zero * taps[0] * taps[1]) / counts
    if layer.op == "L2_POOL_2D":
        mean = mean.apply("SQRT")
    elif result.dtype is not DType.FLOAT32:
        # TFLite rounds the mean of the stored numbers, where ties are common.
        own, storage = Storage.of(source), Storage.of(result)
        assert storage.scale is not None
        mean = mean.affine(1, own.zero).apply("ROUND_AWAY").affine(storage.scale, -storage.zero * storage.scale)
    context.define(result, activated(layer, mean))
