"""Constants that are stored sparse or as int4. The runtime expands them at load."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ulna._ffi import lib
from ulna.backends.native.step import parameters
from ulna.backends.native.view import Storage, View, dense_strides
from ulna.ir import Array, DType, Tensor
from ulna.ops.declaration import require

if TYPE_CHECKING:
    from ulna.backends.native.context import Context


def expanded(context: Context, tensor: Tensor) -> View:
    """A constant as dense elements, int4 as int8."""
    if tensor.sparsity is not None:
        return _densified(context, tensor)
    result = context.allocate((tensor.size,), Storage(DType.INT8), constant=True)
    words = parameters("UlnaUnpackInt4", limit=1)
    context.emit("UNPACK_INT4", [result, stored_elements(context, tensor), None, None], words, lead=0, cycles=0.5)
    return result.split(0, *tensor.shape)


def look_up_int4(context: Context, output: View, packed: View, scales: View, indices: View) -> None:
    """output[pixel, block, channel] = packed[indices[pixel], block, channel / 2] * scales[indices[pixel], block]"""
    words = parameters(
        "UlnaUnpackInt4", limit=packed.shape[0], bytes_stride=packed.strides[0], scale_stride=scales.strides[0]
    )
    pixels = output.shape[:2]
    # The last axis is the one that the index walks.
    tables = [table.moved_last(0).broadcast((*pixels, table.shape[2], table.shape[0])) for table in (packed, scales)]
    context.emit("UNPACK_INT4", [output, *tables, indices.broadcast(pixels)], words, lead=2, cycles=0.5)


def stored_elements(context: Context, tensor: Tensor) -> View:
    """A constant's `data`: packed bytes, or a sparse tensor's non-zeros."""
    assert tensor.data is not None
    return _array(context, tensor, lib.ULNA_PART_DATA, tensor.data)


def _array(context: Context, tensor: Tensor, part: int, array: Array) -> View:
    if tensor.index is None or not array.size:
        return context.embed(array)
    return context.model_array(tensor, part, Storage(DType(array.dtype.name)), array.shape)


def _traversal(tensor: Tensor, element: int) -> list[tuple[int, int]]:
    """The size of each level, and its stride in the dense tensor."""
    assert tensor.sparsity is not None
    order, blocked_axes, levels = tensor.sparsity.traversal_order, tensor.sparsity.block_map, tensor.sparsity.levels
    complaint = f"tensor {tensor.name!r} has an impossible sparse layout"
    require(sorted(order) == list(range(len(levels))) and len(levels) == tensor.rank + len(blocked_axes), complaint)
    axes = list(zip(tensor.shape, dense_strides(tensor.shape, element), strict=True))
    for number, axis in enumerate(blocked_axes, tensor.rank):
        block = levels[order.index(number)]
        require(isinstance(block, int) and block > 0 and 0 <= axis < tensor.rank, complaint)
        assert isinstance(block, int)
        size, stride = axes[axis]
        axes[axis] = (size // block, stride * block)
        axes.append((block, stride))
    require(math.prod(size for size, _ in axes) == tensor.size, complaint)
    return [axes[axis] for axis in order]


def _densified(context: Context, tensor: Tensor) -> View:
    assert tensor.sparsity is not None
    result, elements = context.allocate((tensor.size,), Storage.of(tensor), True), stored_elements(context, tensor)
    traversal, views = _traversal(tensor, result.element), [result, elements]
    levels: list[int] = []
    for number, (level, (size, stride)) in enumerate(zip(tensor.sparsity.levels, traversal, strict=True)):
        arrays = () if isinstance(level, int) else level
        views += [_array(context, tensor, lib.ULNA_PART_SPARSE + 2 * number + i, a) for i, a in enumerate(arrays)]
        levels += (size, stride, *([array.size for array in arrays] or (0, 0)))
    fits = len(traversal) <= lib.ULNA_MAX_SPARSE_LEVELS and len(views) <= lib.ULNA_MAX_OPERANDS
    require(fits, f"tensor {tensor.name!r} has too many sparse levels")
    levels += [0] * (4 * lib.ULNA_MAX_SPARSE_LEVELS - len(levels))
    words = parameters("UlnaDensify", stored=elements.size, depth=len(traversal), levels=levels)
    context.emit("DENSIFY", views, words, lead=0)
    return result.split(0, *tensor.shape)
