"""Tensors and what describes their values."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    from ulna.ir.graph import Layer

Array = npt.NDArray[Any]
Shape = tuple[int, ...]


class DType(str, Enum):
    """An element type. The value is NumPy's name for it, where NumPy has one."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    COMPLEX64 = "complex64"
    INT64 = "int64"
    INT32 = "int32"
    INT16 = "int16"
    INT8 = "int8"
    UINT8 = "uint8"
    INT4 = "int4"
    BOOL = "bool"
    RESOURCE = "resource"
    OTHER = "other"


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point), for the whole tensor or along `axis`. Both arrays have one length."""

    scale: Array
    zero_point: Array
    axis: int = 0

    @classmethod
    def of(cls, scale: npt.ArrayLike, zero_point: npt.ArrayLike = 0, axis: int = 0) -> Quantization:
        scales = np.atleast_1d(np.asarray(scale, np.float32))
        return cls(scales, np.broadcast_to(np.asarray(zero_point, np.int64), scales.shape), axis)

    @property
    def per_channel(self) -> bool:
        return self.scale.size > 1


@dataclass(frozen=True, eq=False)
class BlockScales:
    """One scale for each `size` neighbours along the last axis, held in a constant tensor."""

    scales: Tensor
    size: int


@dataclass(frozen=True, eq=False)
class Sparsity:
    """TFLite's sparse layout. Each level is a dense size, or the segments and indices of compressed rows."""

    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[int | tuple[Array, Array], ...]


@dataclass(eq=False)
class Tensor:
    dtype: DType
    shape: Shape
    name: str = ""
    quantization: Quantization | None = None
    # A constant's elements, flat, as stored: int4 as packed bytes, a sparse tensor's non-zeros alone.
    # Readers and writers move it. The compiler looks at it only through `values`.
    data: Array | None = field(default=None, repr=False)
    # The place in the model's subgraph. A constant that has one is read from the model at load; others are embedded.
    index: int | None = None
    block_scales: BlockScales | None = None
    sparsity: Sparsity | None = field(default=None, repr=False)
    is_variable: bool = False
    shape_signature: Shape | None = None
    # The schema's number for a type that is OTHER to us, kept so that the tensor can be written out again.
    other_type: int | None = field(default=None, repr=False)
    producer: Layer | None = field(default=None, repr=False)
    consumers: list[Layer] = field(default_factory=list, repr=False)
    values_were_read: bool = field(default=False, repr=False)
    # The shape that it was read or made with, which inference leaves alone.
    first_shape: Shape = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.first_shape = self.shape

    @classmethod
    def constant(cls, values: npt.ArrayLike, quantization: Quantization | None = None, name: str = "") -> Tensor:
        array = np.asarray(values)
        return cls(DType(array.dtype.name), array.shape, name, quantization, array.reshape(-1))

    def like(self, shape: Shape | None = None) -> Tensor:
        """A tensor of this type, quantization and name that nothing writes or reads yet."""
        return Tensor(self.dtype, self.shape if shape is None else shape, self.name, self.quantization)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self) -> Array:
        """A dense constant's elements. The read is recorded, so that a stored program is guarded by their hash."""
        if self.data is None:
            raise ValueError(f"tensor {self.name!r} is not constant")
        self.values_were_read = True
        return self.data.reshape(self.shape)
