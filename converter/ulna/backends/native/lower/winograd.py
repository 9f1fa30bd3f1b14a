"""Winograd's algorithm for 3x3 float convolutions: a quarter of the multiplications, for four times the weights."""

from __future__ import annotations

import functools

import numpy as np

from ulna.backends.native.context import Context
from ulna.backends.native.expression import real
from ulna.backends.native.lower.products import Finish, Weights, as_taps, as_windows, multiply
from ulna.backends.native.step import parameters
from ulna.backends.native.target import Target
from ulna.backends.native.view import View
from ulna.ir import Array, DType, Shape

# How a filter's three taps give its value at each point, for the transforms in winograd.cc.
_FILTER_TRANSFORMS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
# Cycles to transform a tile's vector of channels, there or back.
_TRANSFORM_CYCLES = {2: 30, 4: 90}
# What a byte of weights costs: the time to fetch it, and a price on memory.
_CYCLES_PER_BYTE = 0.13


def choose_tile(target: Target, output: Shape, depth: int) -> int:
    """The side of the output tile that is quickest, or zero if the direct sum is."""
    _, height, width, channels = output
    vectors = target.vectors(channels)

    def cycles(tile: int) -> float:
        points, tiles = ((tile + 2) ** 2, -(-height // tile) * -(-width // tile)) if tile else (9, height * width)
        # Without taps to sum over, each product's sums are short and pay more for their start and end.
        products = tiles * points * vectors * (depth / 2 + (3 if tile else 0.3))
        transforms = tiles * (vectors + target.vectors(depth)) * _TRANSFORM_CYCLES.get(tile, 0)
        return products + transforms + points * depth * vectors * target.lanes * 4 * _CYCLES_PER_BYTE

    return min((0, 2, 4), key=cycles)


@functools.cache
def _filter_transform(tile: int) -> Array:
    """[point, tap], with points numbered down the columns."""
    one_way = _FILTER_TRANSFORMS[tile]
    return np.einsum("yi,xj->xyij", one_way, one_way).reshape(-1, 9).astype(np.float32)  # type: ignore[no-any-return]


def _transformed(context: Context, values: View, tile: int) -> View:
    """[channel, 3, 3, element] as [point, channel, element]. This is itself a product for each channel."""
    channels, _, _, depth = values.shape
    transform = context.embed(_filter_transform(tile))
    points = context.allocate((channels, transform.shape[0], depth), constant=True)
    filters = Weights(as_taps(context.reshaped(values, (channels, 9, depth)).transposed(0, 2, 1)))
    multiply(context, points, as_windows(transform.broadcast((channels, *transform.shape))), filters)
    return points.transposed(1, 0, 2)


def convolve_by_tiles(context: Context, image: View, weights: Weights, finish: Finish, tile: int, output: View) -> None:
    """`image` is padded to whole tiles."""
    batch, height, width, channels = output.shape
    counts, side = (-(-height // tile), -(-width // tile)), tile + 2

    def tiles_of(view: View, size: int) -> View:
        return view.windows(counts, (size, size), (tile, tile), (1, 1))

    def points_for(depth: int) -> tuple[View, View]:
        """One buffer as [tile..., point and channel] and as [tile..., channel, point]."""
        # A spare cache line keeps neighbouring tiles from sharing cache sets.
        flat = context.allocate((batch, *counts, side * side * depth + 16)).part(3, 0, side * side * depth)
        return flat, flat.split(3, side * side, depth).moved_last(3)

    def words(view: View, points: View, **more: int | float) -> list[int]:
        strides = {"pixel_row": view.strides[1], "pixel_column": view.strides[2]}
        return parameters("UlnaWinograd", tile=tile, point_stride=points.strides[-1], **strides, **more)

    cycles = _TRANSFORM_CYCLES[tile]
    inputs, input_points = points_for(image.shape[3])
    views = [input_points, tiles_of(image, side)]
    context.emit("WINOGRAD_INPUT", views, words(image, input_points), lead=3, image=True, cycles=cycles)
    products, product_points = points_for(channels)
    filters = Weights(as_taps(_transformed(context, weights.values, tile)))
    multiply(context, products, as_windows(inputs), filters, groups=side * side, image=True)
    context.steps[-1].macs = output.size * 9 * image.shape[3]

    bias, residual = weights.bias, finish.residual
    if bias is not None:
        bias = bias if bias.dtype is DType.FLOAT32 else context.evaluate(real(bias))
        bias = context.with_dense_channels(bias).broadcast((batch, *counts, channels))
    fields: dict[str, int | float] = {"height": height, "width": width, "low": finish.low, "high": finish.high}
    if residual is not None:
        fields |= {"residual_row": residual.strides[1], "residual_column": residual.strides[2]}

    def cut_tiles(view: View) -> View:
        """The last tile of a row stops at the image's edge, so only the first one's width is certain."""
        return tiles_of(view, tile).part(5, 0, width - (counts[1] - 1) * tile)

    context.emit(
        "WINOGRAD_OUTPUT",
        [cut_tiles(output), product_points, bias, residual and cut_tiles(residual)],
        words(output, product_points, **fields),
        lead=3,
        image=True,
        cycles=cycles,
    )
    output.buffer.banding = (batch, height)
