"""Operators that are steered by indices. All are a gather or a scatter, which check each index as they use it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ulna._ffi import lib
from ulna.backends.native.context import Context
from ulna.backends.native.expansion import look_up_int4, stored_elements
from ulna.backends.native.expression import stored
from ulna.backends.native.lower.movement import source, static_slice
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.step import joined_axes, parameters
from ulna.backends.native.view import Storage, View
from ulna.ir import DType, Layer, Tensor
from ulna.ops.declaration import integer, normalize_axis, require
from ulna.ops.indexing import gather_axes

# For each index of a pixel: its limit, and the bytes that one step of it moves.
Steering = Sequence[tuple[int, int]]


def _emit(
    context: Context, kernel: str, output: View, data: View, indices: View, steering: Steering, **words: int
) -> None:
    """output[pixel..., rest...] from data[pixel..., rest...], one of them displaced by indices[pixel..., :]."""
    if output.size == 0:
        return
    pixels, data = len(indices.shape) - 1, data.broadcast(output.shape)
    if not steering or not all(limit for limit, _ in steering):
        # No index at all picks everything, and no index fits an empty axis.
        indices = context.embed(np.full(1, -bool(steering), np.int32))
        if steering:
            element = context.allocate((), data.storage).broadcast(output.shape)
            output, data = (output, element) if kernel == "GATHER" else (element, data)
        steering = [(1, 0)]
    rest = joined_axes([output, data], pixels, len(output.shape))
    if not rest or rest[-1][1] != (output.element, output.element):
        rest.append((1, (output.element, output.element)))
    shape = output.shape[:pixels] + tuple(size for size, _ in rest)
    views = [
        view.restrided(shape, view.strides[:pixels] + tuple(strides[side] for _, strides in rest))
        for side, view in enumerate((output, data))
    ]
    limits, strides = zip(*steering, strict=True)
    steered = int(kernel == "GATHER")
    views[steered] = views[steered].restrided(shape + limits, views[steered].strides + strides)
    indices = indices.broadcast((*shape[:pixels], len(steering)))
    indices = indices.sliced([slice(None)] * pixels + [None] * (len(rest) - 1)).broadcast((*shape[:-1], len(steering)))
    unused = (0,) * (lib.ULNA_MAX_INDEX_DEPTH - len(steering))
    struct = parameters("UlnaIndexing", depth=len(steering), limits=limits + unused, strides=strides + unused, **words)
    context.emit(kernel, [*views, indices], struct, lead=len(shape) - 1, cycles=3, is_serial=kernel == "SCATTER")


def _steered(view: View, first: int, depth: int, pixels: int) -> tuple[View, Steering]:
    """Takes `depth` axes out of a view, for indices to walk, and puts `pixels` axes of size one in their stead."""
    end = first + depth
    rest = view.restrided(
        view.shape[:first] + (1,) * pixels + view.shape[end:], view.strides[:first] + (0,) * pixels + view.strides[end:]
    )
    return rest, list(zip(view.shape[first:end], view.strides[first:end], strict=True))


def gather(context: Context, output: View, table: View, indices: View, axis: int = 0, batch_axes: int = 0) -> None:
    """output[outer..., pixel..., inner...] = table[outer..., *indices[batch..., pixel..., :], inner...]"""
    data, steering = _steered(table, axis, indices.shape[-1], len(indices.shape) - 1 - batch_axes)
    indices = indices.sliced([slice(None)] * batch_axes + [None] * (axis - batch_axes))
    _emit(context, "GATHER", output, data, indices, steering)


def _indices(context: Context, tensor: Tensor) -> View:
    view = context.view(tensor)
    return context.evaluate(stored(view, DType.INT32)) if view.dtype is DType.INT16 else view


def _single_indices(context: Context, tensor: Tensor) -> View:
    return _indices(context, tensor).sliced([slice(None)] * tensor.rank + [None])


def _in_form_of(context: Context, tensor: Tensor, output: View) -> View:
    """A tensor's stored numbers, in the type of the view that they are to be moved to."""
    return context.view(tensor, Storage.of(tensor).retyped(output.dtype))


@lowers("GATHER")
def _gather(context: Context, layer: Layer) -> None:
    table, indices, (axis, batch_axes) = (
        source(context, layer.input(0), layer.output),
        layer.input(1),
        gather_axes(layer),
    )
    if indices.is_constant and indices.size == 1 and 0 <= integer(layer, 1) < table.shape[axis]:
        return context.define(
            layer.output, context.reshaped(table.part(axis, integer(layer, 1), 1), layer.output.shape)
        )
    output = context.output(layer.output, table.storage)
    return gather(context, output, table, _single_indices(context, indices), axis, batch_axes)


@lowers("GATHER_ND")
def _gather_nd(context: Context, layer: Layer) -> None:
    table = source(context, layer.input(0), layer.output)
    gather(context, context.output(layer.output, table.storage), table, _indices(context, layer.input(1)))


@lowers("EMBEDDING_LOOKUP")
def _embedding_lookup(context: Context, layer: Layer) -> None:
    indices, tensor, result = _single_indices(context, layer.input(0)), layer.input(1), layer.output
    if tensor.dtype is result.dtype:
        table = source(context, tensor, result)
        return gather(context, context.output(result, table.storage), table, indices)

    def rows_of(table: View) -> View:
        rows = context.allocate((result.shape[0], *table.shape[1:]), table.storage)
        gather(context, rows, table, indices)
        return rows

    count, width = tensor.shape[0], math.prod(tensor.shape[1:])
    if tensor.block_scales:
        scales = context.reshaped(
            context.raw(tensor.block_scales.scales), (count, width // tensor.block_scales.size, 1)
        )
    else:
        assert tensor.quantization is not None
        scales = context.scales(tensor) if tensor.is_constant else context.embed(tensor.quantization.scale)
        scales = scales.sliced([slice(None), None, None])
    blocks = (result.shape[0], scales.shape[1], width // scales.shape[1])
    output = context.output_as(result, blocks)
    if tensor.dtype is DType.INT4 and blocks[2] % 2 == 0 and count:
        # The table stays packed in the model, and only the rows that are looked up are unpacked.
        packed = stored_elements(context, tensor).split(0, count, blocks[1], blocks[2] // 2)
        return look_up_int4(context, output, packed, scales.broadcast((count, blocks[1], 1)), indices)
    rows = rows_of(context.view(tensor, Storage.of(tensor)) if tensor.dtype is DType.INT8 else context.raw(tensor))
    scales = rows_of(scales) if scales.shape[0] > 1 else scales
    return context.store(stored(context.reshaped(rows, blocks)) * stored(scales), output)


@lowers("SLICE")
def _slice(context: Context, layer: Layer) -> None:
    if layer.input(1).is_constant or layer.output.rank == 0:
        return static_slice(context, layer)
    whole = source(context, layer.input(0), layer.output)
    part, steering = _movable_part(whole, layer.output.shape)
    return _emit(
        context, "GATHER", context.output(layer.output, whole.storage), part, context.view(layer.input(1)), steering
    )


def _movable_part(whole: View, shape: tuple[int, ...]) -> tuple[View, Steering]:
    limits = [size - part + 1 for size, part in zip(whole.shape, shape, strict=True)]
    return whole.restrided(shape, whole.strides), list(zip(limits, whole.strides, strict=True))


@lowers("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(context: Context, layer: Layer) -> None:
    output = context.output(layer.output)
    whole, update = (_in_form_of(context, layer.input(position), output) for position in (0, 1))
    context.copy(whole, output)
    part, steering = _movable_part(output, update.shape)
    stray = lib.ULNA_STRAY_IS_CLAMPED
    if "whole_item" in layer.options:
        require(update.shape == (1, *whole.shape[1:]), f"{list(update.shape)} is no item of a list {list(whole.shape)}")
        stray = lib.ULNA_STRAY_IS_ERROR
    _emit(context, "SCATTER", part, update, context.view(layer.input(2)), steering, stray=stray)


@lowers("SCATTER_ND")
def _scatter_nd(context: Context, layer: Layer) -> None:
    output, indices = context.output(layer.output, Storage.of(layer.output)), context.view(layer.input(0))
    updates = _in_form_of(context, layer.input(1), output)
    if zero := output.storage.zero:
        # Steps from the zero point are added to it, and wrap.
        updates = context.evaluate(stored(updates, DType.INT32) + -zero, updates.storage)
    context.copy(context.embed_number(zero, output.dtype), output)
    target, steering = _steered(output, 0, indices.shape[-1], len(indices.shape) - 1)
    adds = 2 if output.dtype is DType.BOOL else 1
    _emit(context, "SCATTER", target.broadcast(updates.shape), updates, indices, steering, adds=adds)


@lowers("ONE_HOT")
def _one_hot(context: Context, layer: Layer) -> None:
    output, indices = context.output(layer.output), _single_indices(context, layer.input(0))
    on, off = (context.reshaped(_in_form_of(context, layer.input(position), output), ()) for position in (2, 3))
    context.copy(off, output)
    last = layer.input(0).rank
    target, steering = _steered(output.moved_last(normalize_axis(layer.options["axis"], last + 1)), last, 1, 0)
    _emit(context, "SCATTER", target, on, indices, steering, stray=lib.ULNA_STRAY_IS_SKIPPED)
