"""Bilinear resizing, one axis at a time."""

from __future__ import annotations

import numpy as np

from ulna.backends.native.context import Context
from ulna.backends.native.expression import stored
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.step import parameters
from ulna.backends.native.view import FLOATS, HALVES, Storage, View
from ulna.ir import Array, DType, Layer


def _positions(layer: Layer, size: int, count: int) -> Array:
    """Where each output lies in the input. TFLite's signed integer kernels work in 1024ths."""
    span, steps = (size - 1, count - 1) if layer.options["align_corners"] and count > 1 else (size, count)
    half_pixel, indices = layer.options["half_pixel_centers"], np.arange(count)
    if layer.output.dtype in (DType.INT8, DType.INT16):
        step = (1024 * span + steps // 2) // steps
        positions = (indices * step + (step // 2 - 512) * half_pixel) / 1024
    else:
        shift = np.float32(0.5 * half_pixel)
        positions = (indices.astype(np.float32) + shift) * (np.float32(span) / np.float32(steps)) - shift
    return np.clip(positions, 0, size - 1).astype(np.float32)  # type: ignore[no-any-return]


def _interpolate(context: Context, layer: Layer, image: View, axis: int, output: View) -> None:
    weights, indices = np.modf(_positions(layer, image.shape[axis], output.shape[axis]))
    samples = context.embed(np.stack([indices.astype(np.int32), weights.view(np.int32)], axis=1))
    samples = samples.sliced([slice(None)] + [None] * (2 - axis)).broadcast((*output.shape[:3], 2))
    words = parameters("UlnaInterpolate", count=image.shape[axis], stride=image.strides[axis])
    source = image.part(axis, 0, 1).broadcast(output.shape)
    views = [
        output,
        source.restrided((*source.shape, image.shape[axis]), (*source.strides, image.strides[axis])),
        samples,
    ]
    # Between rows, a whole row has the same weights, and is best taken as one long pixel.
    if axis == 1 and all(view.strides[2] == view.shape[3] * view.element for view in views[:2]):
        width, channels = output.shape[2:]
        views = [view.part(2, 0, 1) for view in views]
        views[:2] = [
            view.restrided(
                (*view.shape[:3], width * channels, *view.shape[4:]),
                (*view.strides[:3], view.element, *view.strides[4:]),
            )
            for view in views[:2]
        ]
    context.emit("INTERPOLATE", views, words, lead=3, image=True, cycles=2)


@lowers("RESIZE_BILINEAR")
def _resize_bilinear(context: Context, layer: Layer) -> None:
    source, result = layer.input(0), layer.output
    if source.shape[1:3] == (1, 1) and Storage.of(source) == Storage.of(result):
        return context.define(result, context.kept(source).broadcast(result.shape))
    image = context.with_dense_channels(context.kept(source))
    reals = HALVES if image.storage == HALVES else FLOATS
    # The pass between columns is the slower, so it runs where there are fewer rows.
    first, second = (2, 1) if result.shape[1] >= source.shape[1] else (1, 2)
    halfway = context.allocate((*source.shape[:first], result.shape[first], *source.shape[first + 1 :]), reals)
    _interpolate(context, layer, image, first, halfway)
    _, scale, zero = Storage.of(result)
    output = context.output(result, reals) if scale is None else context.allocate(result.shape)
    _interpolate(context, layer, halfway, second, output)
    if scale is not None:
        # TFLite rounds the stored numbers, where ties are common.
        numbers = stored(output).affine(1, Storage.of(source).zero - image.storage.zero)
        context.define(result, numbers.apply("ROUND_AWAY").affine(scale, -zero * scale))
    return None
