"""Buffers, and strided views of them. Rearranging a view costs nothing at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ulna.ir import DType, Shape, Tensor

ELEMENT_BYTES = {
    DType.FLOAT32: 4,
    DType.FLOAT16: 2,
    DType.COMPLEX64: 8,
    DType.INT64: 8,
    DType.INT32: 4,
    DType.INT16: 2,
    DType.INT8: 1,
    DType.UINT8: 1,
    DType.BOOL: 1,
}
INTEGER_RANGES = {DType.INT8: (-128, 127), DType.UINT8: (0, 255), DType.INT16: (-32768, 32767)}
BYTES = (DType.INT8, DType.UINT8)
_CONSTANT_KINDS = frozenset(("MODEL", "EMBEDDED", "PACKED", "PASSING"))


@dataclass(eq=False)
class Buffer:
    """A UlnaBuffer. `kind` is the end of the enumerator's name."""

    kind: str
    size: int
    place: int = 0
    part: int = 0
    origin: int = 0
    advance: int = 0
    keep: int = 0
    content: bytes = b""
    # The items and rows in which it is written. Readers that follow them can share the writer's bands.
    banding: tuple[int, int] | None = None
    is_written: bool = False

    @property
    def is_constant(self) -> bool:
        return self.kind in _CONSTANT_KINDS


class Storage(NamedTuple):
    """How values are held: real = scale * (stored - zero). Without a scale they are what is stored."""

    dtype: DType
    scale: float | None = None
    zero: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> Storage:
        quantization = tensor.quantization
        if quantization is None or quantization.per_channel or tensor.dtype not in INTEGER_RANGES:
            return cls(tensor.dtype)
        return cls(tensor.dtype, float(quantization.scale[0]), int(quantization.zero_point[0]))

    def retyped(self, dtype: DType) -> Storage:
        """The same steps in the other 8-bit type, or in a wider one, where they are centred on zero."""
        if dtype is self.dtype:
            return self
        if dtype in BYTES and self.dtype in BYTES:
            return Storage(dtype, self.scale, self.zero + (128 if dtype is DType.UINT8 else -128))
        return Storage(dtype, self.scale)


FLOATS, HALVES = Storage(DType.FLOAT32), Storage(DType.FLOAT16)


def dense_strides(shape: Shape, element: int) -> Shape:
    strides = []
    for size in reversed(shape):
        strides.append(element)
        element *= size
    return tuple(reversed(strides))


class View(NamedTuple):
    """Offset and strides count bytes."""

    buffer: Buffer
    storage: Storage
    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def whole(cls, buffer: Buffer, storage: Storage, shape: Shape) -> View:
        return cls(buffer, storage, 0, shape, dense_strides(shape, ELEMENT_BYTES[storage.dtype]))

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    @property
    def element(self) -> int:
        return ELEMENT_BYTES[self.storage.dtype]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_dense_channels(self) -> bool:
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == self.element

    def restrided(self, shape: Shape, strides: Shape, skip: int = 0) -> View:
        return View(self.buffer, self.storage, self.offset + skip, shape, strides)

    def as_storage(self, storage: Storage) -> View:
        return View(self.buffer, storage, self.offset, self.shape, self.strides)

    def sliced(self, index: Sequence[int | slice | None]) -> View:
        """Basic indexing as in NumPy, with integers that are not negative."""
        shape: list[int] = []
        strides: list[int] = []
        skip = axis = 0
        for entry in index:
            if entry is None:
                shape.append(1)
                strides.append(0)
                continue
            if isinstance(entry, int):
                skip += entry * self.strides[axis]
            else:
                kept = range(self.shape[axis])[entry]
                skip += kept.start * self.strides[axis] if kept else 0
                shape.append(len(kept))
                strides.append(kept.step * self.strides[axis])
            axis += 1
        return self.restrided((*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]), skip)

    def part(self, axis: int, start: int, size: int) -> View:
        axis %= len(self.shape)
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return self.restrided(shape, self.strides, start * self.strides[axis])

    def transposed(self, *axes: int) -> View:
        return self.restrided(tuple([self.shape[axis] for axis in axes]), tuple([self.strides[axis] for axis in axes]))

    def moved_last(self, *axes: int) -> View:
        axes = tuple(axis % len(self.shape) for axis in axes)
        return self.transposed(*(axis for axis in range(len(self.shape)) if axis not in axes), *axes)

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, (0,) * (len(shape) - len(own)) + tuple(own))

    def split(self, axis: int, *sizes: int) -> View:
        """One axis as several."""
        axis %= len(self.shape)
        return self.restrided(
            (*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
            (*self.strides[:axis], *dense_strides(sizes, self.strides[axis]), *self.strides[axis + 1 :]),
        )

    def reshaped(self, shape: Shape) -> View | None:
        """None if the elements would have to move."""
        if shape == self.shape:
            return self
        if 0 in shape:
            return self.restrided(shape, dense_strides(shape, self.element))
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides = []
        left, stride = 1, self.element
        for size in reversed(shape):
            while left % size:
                more, its_stride = axes.pop()
                if left == 1:
                    stride = its_stride
                elif its_stride != stride * left:
                    return None
                left *= more
            strides.append(stride)
            left //= size
            stride *= size
        return self.restrided(shape, tuple(reversed(strides)))

    def windows(self, counts: Shape, taps: Shape, strides: Shape, dilations: Shape) -> View:
        """Slides a window over the axes between the first and the last. Its taps become the last axes."""
        first, *spatial, last = self.strides
        return self.restrided(
            (self.shape[0], *counts, self.shape[-1], *taps),
            (
                first,
                *[own * step for own, step in zip(spatial, strides, strict=True)],
                last,
                *[own * step for own, step in zip(spatial, dilations, strict=True)],
            ),
        )
