"""Operators that rearrange elements in a way that is known when compiling."""

from __future__ import annotations

import math
from typing import Any

from ulna.ir import Layer, Shape
from ulna.ops.declaration import (
    Operator,
    ShapeRule,
    broadcast,
    common_shape,
    integer,
    integers,
    normalize_axis,
    replaced,
    require,
    same_shape,
)
from ulna.ops.options import AXIS, NO_ACTIVATION, Option, positive
from ulna.ops.types import ANY, NUMBERS, each

Index = tuple["int | slice | None", ...]


def strided_slice_index(layer: Layer) -> Index:
    """STRIDED_SLICE or SLICE as a NumPy index: one entry for each input axis, and None for each new one.

    Integers are not negative. Use `slice.indices` for a slice's bounds.
    """
    shape = layer.input(0).shape
    if layer.op == "SLICE":
        return tuple(
            slice(start, start + size, 1) for start, size in zip(integers(layer, 1), _slice_shape(layer), strict=True)
        )
    begins, ends, strides = (integers(layer, position) for position in (1, 2, 3))
    require(len(begins) == len(ends) == len(strides), "its begin, end and strides differ in length")

    def marked(mask: str, entry: int) -> bool:
        return bool(layer.options[f"{mask}_mask"] >> entry & 1)

    entries = range(len(begins))
    ellipses = [entry for entry in entries if marked("ellipsis", entry)]
    named = sum(entry not in ellipses and not marked("new_axis", entry) for entry in entries)
    require(len(ellipses) <= 1 and named <= len(shape), f"its index does not fit rank {len(shape)}")
    unnamed = [slice(None)] * (len(shape) - named)
    index: list[int | slice | None] = []
    for entry, begin, end, stride in zip(entries, begins, ends, strides, strict=True):
        if entry in ellipses:
            index += unnamed
        elif marked("new_axis", entry):
            index.append(None)
        else:
            require(stride != 0, "a stride is zero")
            size = shape[len(index) - index.count(None)]
            start = None if marked("begin", entry) else begin
            if marked("shrink_axis", entry):
                require(-size <= (start or 0) < size, f"index {start or 0} is outside an axis of {size}")
                index.append((start or 0) % size)
                continue
            if layer.options["offset"]:
                end += slice(start, None, stride).indices(size)[0]
                end = end if end >= 0 else -size - 1
            index.append(slice(start, None if marked("end", entry) else end, stride))
    return tuple(index if ellipses else index + unnamed)


def _strided_slice_shape(layer: Layer) -> Shape:
    sizes, shape = iter(layer.input(0).shape), []
    for entry in strided_slice_index(layer):
        size = 1 if entry is None else next(sizes)
        if not isinstance(entry, int):
            shape.append(len(range(size)[entry or slice(None)]))
    return tuple(shape)


def slice_start_may_vary(layer: Layer) -> bool:
    """Whether a SLICE has the same shape wherever it starts, so that its start may be a run-time value."""
    size = layer.optional_input(2)
    return size is not None and size.is_constant and -1 not in integers(layer, 2)


def _slice_shape(layer: Layer) -> Shape:
    shape, sizes = layer.input(0).shape, integers(layer, 2)
    varies = not layer.input(1).is_constant and slice_start_may_vary(layer)
    starts = [0] * layer.input(1).size if varies else integers(layer, 1)
    require(len(starts) == len(sizes) == len(shape), f"its begin and size do not fit rank {len(shape)}")
    result = []
    for start, size, whole in zip(starts, sizes, shape, strict=True):
        result.append(whole - start if size == -1 else size)
        require(0 <= start <= start + result[-1] <= whole, f"{size} elements from {start} leave an axis of {whole}")
    return tuple(result)


def _reshape_shape(layer: Layer) -> Shape:
    source, given = layer.input(0), layer.optional_input(1)
    if given is not None and given.rank == 1:
        sizes = integers(layer, 1)
    else:
        # Old converters wrote a scalar's shape as [0].
        sizes = [] if layer.options["new_shape"] == (0,) else list(layer.options["new_shape"])
    complaint = f"cannot reshape {list(source.shape)} to {sizes}"
    if sizes.count(-1) == 1:
        # Zeros on both sides cancel, so that an empty tensor keeps its other sizes.
        whole = math.prod(size for size in source.shape if size or 0 not in sizes)
        sizes[sizes.index(-1)] = whole // math.prod(size for size in sizes if size > 0)
    require(math.prod(sizes) == source.size and min(sizes, default=0) >= 0, complaint)
    return tuple(sizes)


def _squeeze_shape(layer: Layer) -> Shape:
    shape = layer.input(0).shape
    axes = {normalize_axis(axis, len(shape)) for axis in layer.options["squeeze_dims"]}
    require(all(shape[axis] == 1 for axis in axes), f"cannot squeeze axes {sorted(axes)} of {list(shape)}")
    return tuple(size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1))


def _with_axis(shape: Shape, axis: int, size: int) -> Shape:
    axis = normalize_axis(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def permutation(layer: Layer) -> tuple[int, ...]:
    rank = layer.input(0).rank
    axes = tuple(normalize_axis(axis, rank) for axis in integers(layer, 1))
    require(sorted(axes) == list(range(rank)), f"{list(axes)} is no permutation of {rank} axes")
    return axes


def _concatenation_shape(layer: Layer) -> Shape:
    first, *others = shapes = [tensor.shape for tensor in layer.present_inputs()]
    if not first and not any(others):
        return (len(shapes),)
    axis = normalize_axis(layer.options["axis"], len(first))
    for shape in others:
        fits = len(shape) == len(first) and replaced(shape, axis) == replaced(first, axis)
        require(fits, f"cannot join {list(first)} and {list(shape)} along axis {axis}")
    return replaced(first, axis, sum(shape[axis] for shape in shapes))


def _unpack_shapes(layer: Layer) -> list[Shape]:
    shape, count = layer.input(0).shape, layer.options["num"]
    axis = normalize_axis(layer.options["axis"], len(shape))
    require(shape[axis] == count, f"an axis of {shape[axis]} does not unpack into {count}")
    return [replaced(shape, axis) for _ in range(count)]


def _unpacked_count(layer: Layer) -> int:
    return layer.input(0).shape[normalize_axis(layer.options["axis"], layer.input(0).rank)]


def _split_shapes(layer: Layer) -> list[Shape]:
    shape, count = layer.input(1).shape, layer.options["num_splits"]
    axis = normalize_axis(integer(layer, 0), len(shape))
    require(shape[axis] % count == 0, f"an axis of {shape[axis]} does not split into {count}")
    return [replaced(shape, axis, shape[axis] // count) for _ in range(count)]


def _split_v_shapes(layer: Layer) -> list[Shape]:
    shape, sizes = layer.input(0).shape, integers(layer, 1)
    axis = normalize_axis(integer(layer, 2), len(shape))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = shape[axis] - sum(sizes) - 1
    fits = sum(sizes) == shape[axis] and len(sizes) == layer.options["num_splits"]
    require(fits, f"an axis of {shape[axis]} does not split into {sizes}")
    return [replaced(shape, axis, size) for size in sizes]


def margins(layer: Layer, position: int = 1) -> list[tuple[int, int]]:
    """Paddings or crops, as a pair for each axis."""
    values = integers(layer, position)
    require(len(values) % 2 == 0 and min(values, default=0) >= 0, f"{values} are not pairs of sizes")
    return list(zip(values[::2], values[1::2], strict=True))


def _pad_shape(layer: Layer) -> Shape:
    shape, pairs, value = layer.input(0).shape, margins(layer), layer.optional_input(2)
    require(len(pairs) == len(shape), f"it has {len(pairs)} paddings for rank {len(shape)}")
    require(value is None or value.size == 1, "its padding value is not a scalar")
    return tuple(size + sum(pair) for size, pair in zip(shape, pairs, strict=True))


def _mirror_pad_shape(layer: Layer) -> Shape:
    shape, edge = _pad_shape(layer), int(layer.options["mode"] == "REFLECT")
    for size, pair in zip(layer.input(0).shape, margins(layer), strict=True):
        require(max(pair) <= max(0, size - edge), f"an axis of {size} is too short to mirror {max(pair)} elements")
    return shape


def _tile_shape(layer: Layer) -> Shape:
    shape, multiples = layer.input(0).shape, integers(layer, 1)
    require(len(multiples) == len(shape), f"it has {len(multiples)} multiples for rank {len(shape)}")
    return tuple(size * multiple for size, multiple in zip(shape, multiples, strict=True))


def _broadcast_to_shape(layer: Layer) -> Shape:
    source, shape = layer.input(0).shape, tuple(integers(layer, 1))
    require(broadcast(source, shape) == shape, f"cannot broadcast {list(source)} to {list(shape)}")
    return shape


def _fill_shape(layer: Layer) -> Shape:
    return tuple(integers(layer, 0))


def _reverse_shape(layer: Layer) -> Shape:
    axes = [normalize_axis(axis, layer.input(0).rank) for axis in integers(layer, 1)]
    require(len(set(axes)) == len(axes), f"axes {axes} repeat")
    return same_shape(layer)


def _space_to_depth_shape(layer: Layer) -> Shape:
    (batch, height, width, channels), block = layer.input(0).shape, layer.options["block_size"]
    require(height % block == width % block == 0, f"{height}x{width} does not divide into blocks of {block}")
    return (batch, height // block, width // block, channels * block * block)


def _depth_to_space_shape(layer: Layer) -> Shape:
    (batch, height, width, channels), block = layer.input(0).shape, layer.options["block_size"]
    require(channels % block**2 == 0, f"{channels} channels do not fill blocks of {block}x{block}")
    return (batch, height * block, width * block, channels // block**2)


def _blocked_axes(layer: Layer) -> list[tuple[int, int, int]]:
    """Each spatial axis's size, block size and total margin."""
    sizes, blocks, pairs = layer.input(0).shape[1:-1], integers(layer, 1), margins(layer, 2)
    require(len(sizes) == len(blocks) == len(pairs) and min(blocks) > 0, f"blocks {blocks} do not fit its input")
    return [(size, block, sum(pair)) for size, block, pair in zip(sizes, blocks, pairs, strict=True)]


def _space_to_batch_shape(layer: Layer) -> Shape:
    shape, axes = layer.input(0).shape, _blocked_axes(layer)
    require(all((size + margin) % block == 0 for size, block, margin in axes), "its blocks do not divide its input")
    batch = shape[0] * math.prod(block for _, block, _ in axes)
    return (batch, *((size + margin) // block for size, block, margin in axes), shape[-1])


def _batch_to_space_shape(layer: Layer) -> Shape:
    shape, axes = layer.input(0).shape, _blocked_axes(layer)
    batch, remainder = divmod(shape[0], math.prod(block for _, block, _ in axes))
    require(remainder == 0, "its blocks do not divide its batch")
    return (batch, *(size * block - margin for size, block, margin in axes), shape[-1])


def _move(
    name: str, inputs: str, form: str, shape: ShapeRule, *options: Any, words: str = ANY, **more: Any
) -> Operator:
    """`options` are the table's name and then its fields."""
    more = {"keeps": form.split().index("T"), **more}
    return Operator(name, inputs, each(form, words), shape, options[0] if options else "", options[1:], **more)


def _split_count(layer: Layer) -> int:
    return int(layer.options["num_splits"])


_MASKS = tuple(Option(f"{name}_mask", 0) for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
_BLOCK = positive("block_size")
_SPATIAL = "f32 q8 qu8 i32 i64 i8 u8"

OPERATORS = (
    _move(
        "RESHAPE", "input shape?!", "T i32 > T", _reshape_shape, "Reshape", Option("new_shape", ()), words=f"{ANY} c64"
    ),
    _move("SQUEEZE", "input", "T > T", _squeeze_shape, "Squeeze", Option("squeeze_dims", ()), words=f"{ANY} c64"),
    _move(
        "EXPAND_DIMS", "input axis!", "T i32|i64 > T", lambda layer: _with_axis(same_shape(layer), integer(layer, 1), 1)
    ),
    _move(
        "TRANSPOSE",
        "input:0-6 permutation!:1",
        "T i32 > T",
        lambda layer: tuple(layer.input(0).shape[axis] for axis in permutation(layer)),
    ),
    _move("SLICE", "input:0-6 begin:1 size!:1", "T i32|i64 i32|i64 > T", _slice_shape),
    _move(
        "STRIDED_SLICE",
        "input:0-6 begin!:1 end!:1 strides!:1",
        "T i32 > T",
        _strided_slice_shape,
        "StridedSlice",
        *_MASKS,
        Option("offset", False),
    ),
    _move("CONCATENATION", "inputs*", "T > T", _concatenation_shape, "Concatenation", AXIS, NO_ACTIVATION),
    _move(
        "PACK",
        "inputs*",
        "T > T",
        lambda layer: _with_axis(common_shape(layer), layer.options["axis"], len(layer.inputs)),
        "Pack",
        Option("values_count", 1, derive=lambda layer: len(layer.inputs)),
        AXIS,
        words=NUMBERS,
    ),
    _move(
        "UNPACK",
        "input:1-8",
        "T > T",
        _unpack_shapes,
        "Unpack",
        Option("num", 1, minimum=1, derive=_unpacked_count),
        AXIS,
        words=ANY.replace(" i64", ""),
        outputs=lambda layer: layer.options["num"],
    ),
    _move(
        "SPLIT",
        "axis! input:1-8",
        "i32 T > T",
        _split_shapes,
        "Split",
        *positive("num_splits"),
        words=NUMBERS,
        outputs=_split_count,
    ),
    _move(
        "SPLIT_V",
        "input:1-8 sizes!:1 axis!",
        "T i32|i64 i32 > T",
        _split_v_shapes,
        "SplitV",
        Option("num_splits", 1, minimum=1, derive=lambda layer: layer.input(1).size),
        words=NUMBERS,
        outputs=_split_count,
    ),
    _move("PAD", "input:0-6 paddings!:2", "T i32|i64 > T", _pad_shape),
    _move("PADV2", "input:0-6 paddings!:2 value?", "T i32|i64 T > T", _pad_shape),
    _move(
        "MIRROR_PAD",
        "input:0-6 paddings!:2",
        "T i32|i64 > T",
        _mirror_pad_shape,
        "MirrorPad",
        Option("mode", "REFLECT", ("REFLECT", "SYMMETRIC"), first=1),
        words=NUMBERS,
    ),
    _move("TILE", "input:0-6 multiples!:1", "T i32|i64 > T", _tile_shape),
    _move("BROADCAST_TO", "input:0-6 shape!:1", "T i32|i64 > T", _broadcast_to_shape, version=2),
    _move("FILL", "shape!:1 value:0", "i32|i64 T > T", _fill_shape),
    _move("REVERSE_V2", "input:1-6 axes!:1", "T i32 > T", _reverse_shape),
    _move("SPACE_TO_DEPTH", "input:4", "T > T", _space_to_depth_shape, "SpaceToDepth", *_BLOCK, words=_SPATIAL),
    _move("DEPTH_TO_SPACE", "input:4", "T > T", _depth_to_space_shape, "DepthToSpace", *_BLOCK, words=_SPATIAL),
    _move("SPACE_TO_BATCH_ND", "input:3-4 block!:1 paddings!:2", "T i32 > T", _space_to_batch_shape, words=NUMBERS),
    _move("BATCH_TO_SPACE_ND", "input:3-4 block!:1 crops!:2", "T i32 > T", _batch_to_space_shape, words=NUMBERS),
    Operator("ZEROS_LIKE", "input", each("T > T", "f32 i32 i64"), same_shape),
)
