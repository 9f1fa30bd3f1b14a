"""Operators that rearrange elements. Most are views; joins have their parts written in place."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

from ulna.backends.native.context import Context, inside_margins
from ulna.backends.native.lower.registry import lowers, wishes
from ulna.backends.native.view import Storage, View
from ulna.ir import Layer, Tensor
from ulna.ops.declaration import integer, integers, normalize_axis
from ulna.ops.movement import margins, permutation, strided_slice_index

_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def source(context: Context, tensor: Tensor, result: Tensor) -> View:
    """A tensor's stored numbers, standing for values of `result`: TFLite moves them whatever the scales say."""
    view = context.raw(tensor)
    if Storage.of(tensor) == Storage.of(result):
        return view
    return context.view(tensor, Storage.of(tensor)).as_storage(Storage.of(result))


def _wish_within(context: Context, tensor: Tensor, result: Tensor, part: Callable[[View], View | None]) -> None:
    if Storage.of(tensor) == Storage.of(result):
        context.wish_place(tensor, lambda: part(context.destination(result)))


@wishes(*_RESHAPES)
def _wish_reshape(context: Context, layer: Layer) -> None:
    tensor = layer.input(0)
    # A long run of reshapes would nest too deep, and gains nothing more.
    if context.is_placed(layer.output) and not (tensor.producer and tensor.producer.op in _RESHAPES):
        _wish_within(context, tensor, layer.output, lambda whole: whole.reshaped(tensor.shape))


@lowers(*_RESHAPES)
def _reshape(context: Context, layer: Layer) -> None:
    context.define(layer.output, context.reshaped(source(context, layer.input(0), layer.output), layer.output.shape))


@lowers("TRANSPOSE")
def _transpose(context: Context, layer: Layer) -> None:
    context.define(layer.output, source(context, layer.input(0), layer.output).transposed(*permutation(layer)))


@lowers("STRIDED_SLICE", "SLICE")
def static_slice(context: Context, layer: Layer) -> None:
    context.define(layer.output, source(context, layer.input(0), layer.output).sliced(strided_slice_index(layer)))


@lowers("REVERSE_V2")
def _reverse(context: Context, layer: Layer) -> None:
    rank = layer.output.rank
    axes = {normalize_axis(axis, rank) for axis in integers(layer, 1)}
    index = [slice(None, None, -1 if axis in axes else 1) for axis in range(rank)]
    context.define(layer.output, source(context, layer.input(0), layer.output).sliced(index))


@lowers("BROADCAST_TO", "FILL")
def _broadcast(context: Context, layer: Layer) -> None:
    tensor = layer.input(int(layer.op == "FILL"))
    context.define(layer.output, source(context, tensor, layer.output).broadcast(layer.output.shape))


@lowers("SPLIT", "SPLIT_V", "UNPACK")
def _split(context: Context, layer: Layer) -> None:
    tensor = layer.input(int(layer.op == "SPLIT"))
    unpacks = layer.op == "UNPACK"
    axis = normalize_axis(
        layer.options["axis"] if unpacks else integer(layer, 0 if layer.op == "SPLIT" else 2), tensor.rank
    )
    start = 0
    for result in layer.outputs:
        size = 1 if unpacks else result.shape[axis]
        context.define(result, context.reshaped(source(context, tensor, result).part(axis, start, size), result.shape))
        start += size


def _parts(layer: Layer) -> list[tuple[Tensor, Callable[[View], View]]]:
    """A join's inputs, and how to find each in the whole."""
    axis, tensors = normalize_axis(layer.options["axis"], layer.output.rank), layer.present_inputs()
    if layer.op == "PACK" or tensors[0].rank == 0:
        return [
            (tensor, functools.partial(View.sliced, index=[slice(None)] * axis + [i]))
            for i, tensor in enumerate(tensors)
        ]
    starts = itertools.accumulate((tensor.shape[axis] for tensor in tensors), initial=0)
    return [
        (tensor, functools.partial(View.part, axis=axis, start=start, size=tensor.shape[axis]))
        for tensor, start in zip(tensors, starts, strict=False)
    ]


@wishes("CONCATENATION", "PACK")
def _wish_join(context: Context, layer: Layer) -> None:
    for tensor, part in _parts(layer):
        _wish_within(context, tensor, layer.output, part)


@lowers("CONCATENATION", "PACK")
def _join(context: Context, layer: Layer) -> None:
    parts, result = _parts(layer), layer.output
    constant = all(context.is_constant(tensor) for tensor, _ in parts)
    whole = context.allocate(result.shape, Storage.of(result), True) if constant else context.destination(result)
    for tensor, part in parts:
        context.write(tensor, part(whole))
    context.define(result, whole)


@wishes("PAD", "PADV2")
def _wish_pad(context: Context, layer: Layer) -> None:
    _wish_within(context, layer.input(0), layer.output, lambda whole: inside_margins(whole, margins(layer)))


@lowers("PAD", "PADV2")
def _pad(context: Context, layer: Layer) -> None:
    whole, pairs, value = context.destination(layer.output), margins(layer), layer.optional_input(2)
    if value is None:
        context.fill_margins(whole, pairs)
    else:
        scalar = context.allocate((), whole.storage, context.is_constant(value))
        context.write(value, scalar.broadcast(value.shape))
        context.copy_to_margins(scalar, whole, pairs)
    context.write(layer.input(0), inside_margins(whole, pairs))
    context.define(layer.output, whole)


@lowers("MIRROR_PAD")
def _mirror_pad(context: Context, layer: Layer) -> None:
    """Each axis in turn is extended from what the axes before it have made."""
    view, edge = source(context, layer.input(0), layer.output), int(layer.options["mode"] == "REFLECT")
    for axis, (before, after) in reversed(list(enumerate(margins(layer)))):
        if before or after:
            size = view.shape[axis]
            whole = context.allocate((*view.shape[:axis], before + size + after, *view.shape[axis + 1 :]), view.storage)
            backwards = view.sliced([slice(None)] * axis + [slice(None, None, -1)])
            context.copy(backwards.part(axis, size - edge - before, before), whole.part(axis, 0, before))
            context.copy(view, whole.part(axis, before, size))
            context.copy(backwards.part(axis, edge, after), whole.part(axis, before + size, after))
            view = whole
    context.define(layer.output, view)


def rearrange(context: Context, view: View, result: Tensor, *splits: tuple[int, ...]) -> None:
    """Copies a view to a tensor, each of whose axes is split in the given sizes to match it."""
    to = context.output(result, view.storage)
    for axis, sizes in reversed(list(enumerate(splits))):
        to = to.split(axis, *sizes)
    context.copy(view, to)


@lowers("TILE")
def _tile(context: Context, layer: Layer) -> None:
    view = source(context, layer.input(0), layer.output)
    spread = view.sliced([entry for _ in view.shape for entry in (None, slice(None))])
    rearrange(context, spread, layer.output, *zip(integers(layer, 1), view.shape, strict=True))


@lowers("SPACE_TO_DEPTH")
def _space_to_depth(context: Context, layer: Layer) -> None:
    view, block = source(context, layer.input(0), layer.output), layer.options["block_size"]
    batch, height, width, _ = layer.output.shape
    blocks = view.split(2, width, block).split(1, height, block).transposed(0, 1, 3, 2, 4, 5)
    rearrange(context, blocks, layer.output, (batch,), (height,), (width,), (block, block, view.shape[3]))


@lowers("DEPTH_TO_SPACE")
def _depth_to_space(context: Context, layer: Layer) -> None:
    view, block = source(context, layer.input(0), layer.output), layer.options["block_size"]
    (batch, height, width, _), channels = view.shape, layer.output.shape[3]
    blocks = view.split(3, block, block, channels).transposed(0, 1, 3, 2, 4, 5)
    rearrange(context, blocks, layer.output, (batch,), (height, block), (width, block), (channels,))


def _as_batches(space: View, blocks: list[int]) -> View:
    """An image as [place in a block..., batch, block..., channel]."""
    for axis, block in reversed(list(enumerate(blocks, 1))):
        space = space.split(axis, space.shape[axis] // block, block)
    spatial = range(1, 2 * len(blocks), 2)
    return space.transposed(*(axis + 1 for axis in spatial), 0, *spatial, len(space.shape) - 1)


def _uncropped(context: Context, tensor: Tensor, storage: Storage, layer: Layer) -> tuple[View, list[tuple[int, int]]]:
    pairs = [(0, 0), *margins(layer, 2), (0, 0)]
    return context.allocate(
        tuple(size + sum(pair) for size, pair in zip(tensor.shape, pairs, strict=True)), storage
    ), pairs


def _phases(layer: Layer, space: View, batches: View) -> Iterator[tuple[View, View, list[tuple[int, int]]]]:
    """For each place in a block: its pixels in the image, its batch, and that batch's margins around those pixels."""
    blocks, items = integers(layer, 1), space.shape[0]
    for number, phase in enumerate(itertools.product(*map(range, blocks))):
        offsets = [place - before for place, (before, _) in zip(phase, margins(layer, 2), strict=True)]
        pairs = list(zip(offsets, blocks, strict=True))
        pixels = space.sliced([slice(None), *(slice(offset % block, None, block) for offset, block in pairs)])
        batch = batches.part(0, number * items, items)
        befores = [0, *(-(offset // block) for offset, block in pairs), 0]
        sides = zip(befores, batch.shape, pixels.shape, strict=True)
        yield pixels, batch, [(before, whole - before - size) for before, whole, size in sides]


def _goes_by_phases(layer: Layer) -> bool:
    """A step for each place in a block saves a copy with margins, which pays if those places are few."""
    return math.prod(integers(layer, 1)) <= 4 and any(map(any, margins(layer, 2)))


@lowers("SPACE_TO_BATCH_ND")
def _space_to_batch(context: Context, layer: Layer) -> None:
    view, blocks = source(context, layer.input(0), layer.output), integers(layer, 1)
    if _goes_by_phases(layer):
        for pixels, batch, pairs in _phases(layer, view, context.output(layer.output, view.storage)):
            context.fill_margins(batch, pairs)
            context.copy(pixels, inside_margins(batch, pairs))
        return
    space, pairs = _uncropped(context, layer.input(0), view.storage, layer)
    context.fill_margins(space, pairs)
    context.copy(view, inside_margins(space, pairs))
    rearrange(context, _as_batches(space, blocks), layer.output, (*blocks, view.shape[0]))


@lowers("BATCH_TO_SPACE_ND")
def _batch_to_space(context: Context, layer: Layer) -> None:
    view, blocks = source(context, layer.input(0), layer.output), integers(layer, 1)
    if _goes_by_phases(layer) or not any(map(any, margins(layer, 2))):
        space = context.output(layer.output, view.storage)
    else:
        space, pairs = _uncropped(context, layer.output, view.storage, layer)
        context.define(layer.output, inside_margins(space, pairs))
    if _goes_by_phases(layer):
        for pixels, batch, pairs in _phases(layer, space, view):
            context.copy(inside_margins(batch, pairs), pixels)
    else:
        context.copy(view.split(0, *blocks, space.shape[0]), _as_batches(space, blocks))
