"""One use of a kernel, and how views become its operands."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ulna._ffi import ffi
from ulna.backends.native.view import Buffer, View
from ulna.ir import DType, Layer, Shape

OUTER_AXES = 3
# An extent, and each operand's stride along it.
Axis = tuple[int, tuple[int, ...]]
Parameter = int | float | Sequence[int]


class Operand(NamedTuple):
    buffer: Buffer
    dtype: DType
    offset: int
    strides: Shape
    # The bytes that one row touches, counted from its start.
    low: int
    high: int


@dataclass(eq=False)
class Step:
    """A UlnaStep. `kernel` is the end of the enumerator's name."""

    kernel: str
    outer: Shape
    rows: int
    columns: int
    channels: int
    operands: list[Operand | None]
    parameters: Sequence[int]
    layer: Layer | None
    # An estimate for the whole step, by which the schedule is chosen.
    cycles: float
    macs: int = 0
    # The positions of the operands that it writes.
    writes: tuple[int, ...] = (0,)
    # The channels that a call may be confined to, or zero if it always covers all.
    panel: int = 0
    # The pixels that it works on at once. Bands with fewer waste time.
    tile: int = 1
    # A step that touches other rows than its strides say, or whose rows depend on each other, runs alone and in order.
    is_serial: bool = False
    # Steps with the same loop run together, one row after the other. One that is ahead does all its rows at the first.
    loop: object = None
    is_ahead: bool = False


def float_bits(value: float) -> int:
    return int.from_bytes(struct.pack("f", value if abs(value) < 3.4028235e38 else value * math.inf), "little")


@functools.cache
def _fields(name: str) -> tuple[str, ...]:
    return tuple(field for field, _ in ffi.typeof(name).fields)


def parameters(name: str, **values: Parameter) -> list[int]:
    """The words of a struct in program.h. A field that is not given is zero; a nested struct is a sequence."""
    words: list[int] = []
    for field in _fields(name):
        value = values.pop(field, 0)
        if isinstance(value, int):
            words.append(value)
        elif isinstance(value, float):
            words.append(float_bits(value))
        else:
            words += value
    assert not values, f"{name} has no {list(values)}"
    return words


def joined_axes(views: Sequence[View], first: int, end: int) -> list[Axis]:
    """The views' common axes in a range, without those of size one, and joined wherever all views allow it."""
    axes: list[Axis] = []
    for size, strides in itertools.islice(zip(views[0].shape, zip(*[v.strides for v in views])), first, end):  # noqa: B905
        if size != 1:
            append_joined(axes, size, strides)
    return axes


def append_joined(axes: list[Axis], size: int, strides: tuple[int, ...]) -> None:
    if axes and axes[-1][1] == tuple([stride * size for stride in strides]):
        size *= axes.pop()[0]
    axes.append((size, strides))


def divide_axes(axes: Sequence[Axis], count: int) -> tuple[list[Axis], list[Axis]] | None:
    """The leading axes that have `count` indices together, splitting one if need be, and the rest."""
    for i, (size, strides) in enumerate(axes):
        if count == 1:
            return list(axes[:i]), list(axes[i:])
        if count % size == 0:
            count //= size
        elif size % count == 0:
            inner = size // count
            return [*axes[:i], (count, tuple([stride * inner for stride in strides]))], [
                (inner, strides),
                *axes[i + 1 :],
            ]
        else:
            return None
    return (list(axes), []) if count == 1 else None


def operand_sets(
    views: Sequence[View], outer: Sequence[Axis], inner: Sequence[Axis | None], lead: int
) -> Iterator[tuple[Shape, list[Operand]]]:
    """The extents and operands of the steps that cover the views: one, unless there are too many outer axes.

    `inner` holds rows and columns, and may hold channels. Otherwise each view's axis `lead` is its own channels.
    Any later axes are further places that it touches.
    """
    unit: Axis = (1, (0,) * len(views))
    extra, outer = outer[:-OUTER_AXES], outer[-OUTER_AXES:]
    axes = [unit] * (OUTER_AXES - len(outer)) + list(outer) + [axis or unit for axis in inner]
    extents = tuple([size for size, _ in axes])
    operands = []
    for view, strides in zip(views, zip(*[strides for _, strides in axes], strict=True), strict=True):
        low, high = 0, view.element
        for size, stride in zip(extents[4:] + view.shape[lead:], strides[4:] + view.strides[lead:], strict=True):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        if len(inner) == 2:
            own = view.strides[lead] if len(view.shape) > lead else view.element
            strides += (view.element if view.shape[lead : lead + 1] == (1,) else own,)
        operands.append(Operand(view.buffer, view.dtype, view.offset, strides, low, high))
    if not extra:
        yield extents, operands
        return
    for index in itertools.product(*(range(size) for size, _ in extra)):
        skips = [sum(i * axis[1][n] for i, axis in zip(index, extra, strict=True)) for n in range(len(views))]
        yield extents, [one._replace(offset=one.offset + skip) for one, skip in zip(operands, skips, strict=True)]
