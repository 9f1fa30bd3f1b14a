"""Pooling over images."""

from __future__ import annotations

import numpy as np

from ulna.backends.native.context import Context, Padding
from ulna.backends.native.expression import Expression, number, real, stored
from ulna.backends.native.lower.elementwise import activated
from ulna.backends.native.lower.reduction import pool, result_storage
from ulna.backends.native.lower.registry import lowers, wishes
from ulna.backends.native.view import Storage, View
from ulna.ir import DType, Layer
from ulna.ops.window import layer_margins, pool_window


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


@lowers("MAX_POOL_2D")
def _max_pool(context: Context, layer: Layer) -> None:
    windows, result = _windows(_padded_input(context, layer), layer), layer.output
    storage = Storage.of(result).retyped(windows.dtype)
    is_last = layer.options["fused_activation_function"] == "NONE"
    output = context.output(result, storage) if is_last else context.allocate(result.shape, storage)
    # Wide windows are cheaper one axis at a time.
    (height, width), (stride, _) = pool_window(layer)
    if height * width > 2 * (width * stride + height):
        image = windows.restrided(
            (windows.shape[0], (windows.shape[1] - 1) * stride + height, *windows.shape[2:4], 1, width),
            (windows.strides[0], windows.strides[4], *windows.strides[2:]),
        )
        rows = context.allocate(image.shape[:4], windows.storage)
        pool(context, rows, image, "MAX", image=True)
        windows = rows.windows(result.shape[1:3], (height, 1), (stride, 1), (1, 1))
    pool(context, output, windows, "MAX", image=True)
    if not is_last:
        context.define(result, activated(layer, real(output)))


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
    if layer.op == "L2_POOL_2D":
        image, inside = context.allocate_padded(source.shape, pool_padding(layer), Storage.of(source))
        context.store(context.real(source).apply("SQUARE"), inside)
    else:
        image = _padded_input(context, layer)
    sums = context.allocate(result.shape, result_storage(image, "SUM"))
    pool(context, sums, _windows(image, layer), "SUM", image=True)
    # Margins hold the zero point, so they add nothing once it is taken off.
    mean = stored(sums).affine(1, -image.storage.zero * taps[0] * taps[1])
    mean /= taps_inside(context, layer)
    if layer.op == "L2_POOL_2D":
        mean = mean.apply("SQRT")
    elif result.dtype is not DType.FLOAT32:
        # TFLite rounds the mean of the stored numbers, where ties are common.
        own, storage = Storage.of(source), Storage.of(result)
        assert storage.scale is not None
        mean = mean.affine(1, own.zero).apply("ROUND_AWAY").affine(storage.scale, -storage.zero * storage.scale)
    context.define(result, activated(layer, mean))
