"""Operators that pick pixels of an image: nearest resize, and MediaPipe's pooling with indices."""

from __future__ import annotations

import itertools

import numpy as np

from ulna.backends.native.context import Context
from ulna.backends.native.expression import stored
from ulna.backends.native.lower.indexing import gather
from ulna.backends.native.lower.movement import rearrange, source
from ulna.backends.native.lower.ranking import first_extreme_tap
from ulna.backends.native.lower.reduction import pool
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.view import FLOATS, Storage, View
from ulna.ir import Array, DType, Layer
from ulna.ops.window import layer_margins, pool_window

_BITS = Storage(DType.INT32)


def _pick(context: Context, output: View, image: View, rows: Array, columns: Array) -> None:
    # The table of every pixel's place is spelt out at load, so that the program holds only its two edges.
    places = context.allocate((rows.size, columns.size, 2), _BITS, constant=True)
    context.copy(context.embed(rows.astype(np.int32).reshape(-1, 1, 1)), places.part(2, 0, 1))
    context.copy(context.embed(columns.astype(np.int32).reshape(-1, 1)), places.part(2, 1, 1))
    gather(context, output, image, places, axis=1)


def _nearest(layer: Layer, axis: int) -> Array:
    """The input place of each output place. It is worked out in float32, since TFLite's ties fall as that has them."""
    size, count, aligned = layer.input(0).shape[axis], layer.output.shape[axis], layer.options["align_corners"]
    corners = int(aligned and count > 1)
    scale = np.float32(size - corners) / np.float32(count - corners)
    places = (np.arange(count, dtype=np.float32) + np.float32(layer.options["half_pixel_centers"] / 2)) * scale
    return np.asarray(np.floor(places.astype(np.float64) + aligned / 2).clip(0, size - 1), np.int32)


@lowers("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest(context: Context, layer: Layer) -> None:
    image, result = source(context, layer.input(0), layer.output), layer.output
    (batch, *sizes, channels), places = image.shape, [_nearest(layer, axis) for axis in (1, 2)]
    repeats = [(size, own.size // size) for size, own in zip(sizes, places, strict=True)]
    if all(np.array_equal(own, np.arange(size).repeat(n)) for own, (size, n) in zip(places, repeats, strict=True)):
        spread = image.sliced([slice(None), slice(None), None, slice(None), None])
        rearrange(context, spread, result, (batch,), *repeats, (channels,))
    else:
        _pick(context, context.output(result, image.storage), image, *places)


@lowers("MaxPoolingWithArgmax2D")
def _max_pool_with_indices(context: Context, layer: Layer) -> None:
    image, (values, indices), margins = context.dense(layer.input(0), FLOATS), layer.outputs, layer_margins(layer)
    if any(map(any, margins)):
        # XNNPACK repeats the edge, which decides the index where the edge holds the maximum.
        rows, columns = (np.pad(np.arange(n), pair, "edge") for n, pair in zip(image.shape[1:3], margins, strict=True))
        padded = context.allocate((image.shape[0], rows.size, columns.size, image.shape[3]))
        _pick(context, padded, image, rows, columns)
        image = padded
    windows = image.windows(values.shape[1:3], *pool_window(layer), (1, 1))
    pool(context, context.output(values), windows, "MAX")
    first_extreme_tap(context, context.output(indices).as_storage(_BITS), windows.moved_last(-1, -2))


@lowers("MaxUnpooling2D")
def _max_unpool(context: Context, layer: Layer) -> None:
    (height, width), _ = pool_window(layer)
    values, indices = (
        stored(context.view(tensor, FLOATS).as_storage(_BITS), DType.INT32) for tensor in layer.present_inputs()
    )
    output = context.output(layer.output).as_storage(_BITS)
    for tap, (x, y) in enumerate(itertools.product(range(width), range(height))):
        places = output.sliced([slice(None), slice(y, None, height), slice(x, None, width)])
        # Dense arithmetic and a strided copy are quicker than arithmetic on short strided runs.
        context.copy(context.evaluate(indices.apply("EQUAL", tap) * values), places)
