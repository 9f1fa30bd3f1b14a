"""Winograd's algorithm for 3x3 convolutions: a quarter of the multiplications, for four times the weights."""

from __future__ import annotations

import functools

import numpy as np

from ulna.backends.native.context import Context
from ulna.backends.native.expression import number, real, stored
from ulna.backends.native.lower.finish import Finish, byte_steps
from ulna.backends.native.lower.products import as_taps, as_windows, multiply
from ulna.backends.native.lower.reduction import reduced
from ulna.backends.native.lower.weights import FLOAT, HALF, PAIRS, QUADS, Weights
from ulna.backends.native.step import Parameter, parameters
from ulna.backends.native.target import Target
from ulna.backends.native.view import BYTES, FLOATS, Storage, View
from ulna.ir import Array, DType, Layer, Shape, Tensor
from ulna.optimizer.rewrites.rule import is_fixed

# How a filter's three taps give its value at each point, for the transforms in winograd_lines.h, and by what to divide.
_FILTER_TRANSFORMS = {
    2: (np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]), 2),
    4: (np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]]), 24),
}
# Halves have other points than 1 and 2.
_NEAR_POINT, _FAR_POINT = 0.65625, 1.5
# A sum of bytes comes out times 4 or 576, of which the power of two must leave it within 32 bits.
_LARGEST_SUMS = {2: 1 << 29, 4: 1 << 25}
# Cycles to transform a tile's vector of channels, there or back.
_TRANSFORM_CYCLES = {2: 30, 4: 90}
# What a byte of weights costs in the cache and beyond it: the time to fetch it, and a price on memory.
_CYCLES_PER_BYTE, _CYCLES_PER_FAR_BYTE = 0.1, 0.25
_NEAR_BYTES = 4 << 20
# What rounding can add to a sum of bytes that goes through floats, for each input channel.
_FLOAT_ERRORS = {2: 0.02, 4: 0.5}
# Where a file leaves the size open: networks halve an image's sides as they double its channels.
_USUAL_SIDE_BY_CHANNELS = 3584


def _usual_size(tensor: Tensor) -> Shape:
    """The height and width that the file gives a convolution's output, so that all shapes share one set of weights."""
    declared = tensor.shape_signature or tensor.first_shape
    if len(declared) != 4:
        return tensor.shape[1:3]
    return tuple(size if size > 0 else max(4, _USUAL_SIDE_BY_CHANNELS // tensor.shape[3]) for size in declared[1:3])


def _possible_tiles(target: Target, layer: Layer) -> list[int]:
    source, weights, bias = layer.input(0), layer.input(1), layer.optional_input(2)
    exact = weights.dtype is not DType.FLOAT32 and target.has_pairs
    if not is_fixed(weights) or not (exact or target.fast_math):
        return []
    if weights.dtype is DType.FLOAT32:
        return [2, 4]
    # The bounds on integer sums count on weights without a zero point.
    if not source.dtype is weights.dtype is DType.INT8 or Storage.of(weights).zero or (bias and not is_fixed(bias)):
        return []
    if exact:
        return [tile for tile, limit in _LARGEST_SUMS.items() if 9 * source.shape[3] * 128 * 128 < limit]
    assert weights.quantization is not None
    scale = weights.quantization.scale.max() * (Storage.of(source).scale or 1) / (Storage.of(layer.output).scale or 1)
    return [tile for tile, error in _FLOAT_ERRORS.items() if error * source.shape[3] * scale < 0.25]


def choose_tile(context: Context, layer: Layer) -> int:
    """The side of the output tile that is quickest for a 3x3 convolution, or zero if the direct sum is."""
    target, depth, channels = context.target, layer.input(0).shape[3], layer.output.shape[3]
    height, width = _usual_size(layer.output)
    direct = transformed = HALF if context.is_in_halves(layer) else FLOAT
    if layer.input(0).dtype in BYTES:
        direct = {0: FLOAT, 2: PAIRS, 4: QUADS}[target.dot_depth]
        transformed = PAIRS if target.has_pairs else FLOAT
    whole_vector = transformed.channels(target) * transformed.depth
    if not target.has_masks and (depth < whole_vector or channels < transformed.channels(target)):
        return 0
    vectors, input_vectors = (-(-count // direct.channels(target)) for count in (channels, depth))

    def cycles(tile: int) -> float:
        points, tiles = ((tile + 2) ** 2, -(-height // tile) * -(-width // tile)) if tile else (9, height * width)
        arithmetic = transformed if tile else direct
        lanes = depth / arithmetic.depth
        # Without taps to sum over, each product's sums are short and pay more for their start and end.
        products = tiles * points * vectors * (lanes * arithmetic.lane_cycles(target) + (3 if tile else 0.3))
        transforms = tiles * (vectors + input_vectors) * _TRANSFORM_CYCLES.get(tile, 0)
        weight_bytes = points * lanes * vectors * target.lanes * 4
        fetching = (
            min(weight_bytes, _NEAR_BYTES) * _CYCLES_PER_BYTE
            + max(0, weight_bytes - _NEAR_BYTES) * _CYCLES_PER_FAR_BYTE
        )
        return products + transforms + fetching

    return min([0, *_possible_tiles(target, layer)], key=cycles)


@functools.cache
def _filter_transform(tile: int, points: DType) -> Array:
    """[point, tap], with points numbered down the columns."""
    one_way, divisor = _FILTER_TRANSFORMS[tile]
    if tile == 4 and points is DType.FLOAT16:
        near, far = _NEAR_POINT, _FAR_POINT
        pairs = ((near, far), (-near, far), (far, near), (-far, near))
        middle = np.array([np.array([1, own, own**2]) / (2 * own**2 * (own**2 - other**2)) for own, other in pairs])
        # The transforms leave each point divided by one of these.
        scales = [near * (near**2 - far**2), 2 * (near**2 - far**2), far, 2]
        one_way, divisor = np.array([[1, 0, 0], *(middle.T * scales).T, [0, 0, far**-3]]), 1
    divisor = 1 if points is DType.INT16 else divisor
    both_ways: Array = np.einsum("yi,xj->xyij", one_way, one_way).reshape(-1, 9) / divisor**2
    return both_ways.astype(np.float32)


def _transformed(context: Context, values: View, tile: int, dtype: DType) -> View:
    """[channel, 3, 3, element] as [point, channel, element]. This is itself a product for each channel."""
    channels, _, _, depth = values.shape
    transform = context.embed(_filter_transform(tile, dtype))
    points = context.allocate((channels, transform.shape[0], depth), constant=True)
    filters = Weights(as_taps(context.reshaped(values, (channels, 9, depth)).transposed(0, 2, 1)))
    multiply(context, points, as_windows(transform.broadcast((channels, *transform.shape))), filters)
    return (context.evaluate(stored(points), Storage(dtype)) if dtype is DType.INT16 else points).transposed(1, 0, 2)


def _per_channel(context: Context, image: View, weights: Weights, finish: Finish, output: Storage) -> list[View | None]:
    """The bias and the factors of the output transform."""
    channels = weights.values.shape[:1]
    if image.dtype not in BYTES:
        return [
            view and context.evaluate(real(view), image.storage, channels) for view in (weights.bias, finish.slopes)
        ]
    sums = context.reshaped(reduced(context, weights.values, (1, 2, 3), "SUM"), channels)
    start = stored(sums, DType.INT32).affine(-image.storage.retyped(DType.INT8).zero)
    starts = context.evaluate(start + stored(weights.bias, DType.INT32) if weights.bias else start)
    scales = stored(weights.scales) if weights.scales else number(1.0)
    multiplier = weights.multiplier * (image.storage.scale or 1) / (output.scale or 1)
    return [
        starts if context.target.has_pairs else context.evaluate(stored(starts)),
        context.evaluate(scales.affine(multiplier), FLOATS, channels),
    ]


def convolve_by_tiles(context: Context, image: View, weights: Weights, finish: Finish, tile: int, output: View) -> None:
    """`image` is padded to whole tiles."""
    batch, height, width, channels = output.shape
    counts, side, integer = (
        (-(-height // tile), -(-width // tile)),
        tile + 2,
        image.dtype in BYTES and context.target.has_pairs,
    )

    def tiles_of(view: View, size: int) -> View:
        return view.windows(counts, (size, size), (tile, tile), (1, 1))

    def cut_tiles(view: View) -> View:
        """The last tile of a row stops at the image's edge, so only that much of a tile's width is certain."""
        return tiles_of(view, tile).part(5, 0, width - (counts[1] - 1) * tile)

    def points_for(depth: int, integer_type: DType) -> tuple[View, View]:
        """One buffer as [tile..., point and channel] and as [tile..., channel, point]."""
        # A spare cache line keeps neighbouring tiles from sharing cache sets.
        storage, spare = (
            (Storage(integer_type), 32) if integer else (FLOATS if image.dtype in BYTES else image.storage, 16)
        )
        flat = context.allocate((batch, *counts, side * side * depth + spare), storage).part(3, 0, side * side * depth)
        return flat, flat.split(3, side * side, depth).moved_last(3)

    def emit(kernel: str, views: list[View | None], pixels: View, points: View, **fields: Parameter) -> None:
        fields |= {"pixel_row": pixels.strides[1], "pixel_column": pixels.strides[2]}
        words = parameters("UlnaWinograd", tile=tile, point_stride=points.strides[-1], **fields)
        context.emit(kernel, views, words, lead=3, image=True, cycles=_TRANSFORM_CYCLES[tile])

    inputs, input_points = points_for(image.shape[3], DType.INT16)
    emit("WINOGRAD_INPUT", [input_points, tiles_of(image, side)], image, input_points)
    # Without masks, a few spare channels are quicker to store than a part of a vector.
    vector = 1 if context.target.has_masks else context.target.lanes * (2 if image.dtype is DType.FLOAT16 else 1)
    products, product_points = points_for(channels + -channels % vector, DType.INT32)
    product_points = product_points.part(3, 0, channels)
    filters = Weights(as_taps(_transformed(context, weights.values, tile, inputs.dtype)))
    multiply(context, products, as_windows(inputs), filters, groups=side * side, image=True)
    context.steps[-1].macs = output.size * 9 * image.shape[3]

    zero, low, high = (
        byte_steps(context.target, output.storage, finish) if output.dtype in BYTES else (0.0, finish.low, finish.high)
    )
    fields: dict[str, Parameter] = {"low": low, "high": high, "output_zero": zero}
    per_channel = _per_channel(context, image, weights, finish, output.storage)
    bias, factors = (view and view.broadcast((batch, *counts, channels)) for view in per_channel)
    if residual := finish.residual:
        fields |= {"residual_row": residual.strides[1], "residual_column": residual.strides[2]}
    views = [cut_tiles(output), product_points, bias, residual and cut_tiles(residual), factors]
    emit("WINOGRAD_OUTPUT", views, output, product_points, height=height, width=width, **fields)
    output.buffer.banding = (batch, height)
