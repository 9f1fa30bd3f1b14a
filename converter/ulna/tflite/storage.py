"""How TFLite stores a tensor's elements, in files and in the host alike."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from ulna.errors import ModelError
from ulna.ir import Array, DType, Shape, Tensor

_KEPT_AS_BYTES = (DType.INT4, DType.RESOURCE, DType.OTHER)


def view_elements(tensor: Tensor, buffer: Any) -> Array:
    """A constant's `data`, as a view of the bytes that hold it."""
    element = np.dtype("uint8" if tensor.dtype in _KEPT_AS_BYTES else tensor.dtype.value)
    available = len(buffer) // element.itemsize
    if tensor.sparsity is not None or tensor.dtype in (DType.RESOURCE, DType.OTHER):
        count = available
    else:
        count = (tensor.size + 1) // 2 if tensor.dtype is DType.INT4 else tensor.size
    if count > available:
        raise ModelError(f"tensor {tensor.name!r} of shape {list(tensor.shape)} has only {len(buffer)} bytes")
    return np.frombuffer(buffer, element, count)


def open_signature(sizes: Shape) -> Shape | None:
    """A shape signature says something only if it leaves a size open."""
    return sizes if -1 in sizes else None


def pack_int4(values: npt.ArrayLike) -> Array:
    """Two values to a byte, the first in the low half."""
    nibbles = np.asarray(values).reshape(-1).astype(np.uint8) & 15
    nibbles = np.pad(nibbles, (0, nibbles.size % 2))
    return np.asarray(nibbles[::2] | nibbles[1::2] << 4)
