"""Encodes dense values in TFLite's sparse layout. Decoding is the runtime's work."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ulna.ir import Array, Sparsity
from ulna.ops.declaration import require


def compress(values: Array, block: Sequence[int] = ()) -> tuple[Array, Sparsity]:
    """Drops the all-zero blocks along the last axis. Returns the remaining elements and their layout."""
    rank, block = values.ndim, tuple(block) or (1,) * values.ndim
    fits = len(block) == rank > 0 and all(
        size > 0 and whole % size == 0 for whole, size in zip(values.shape, block, strict=True)
    )
    require(fits, f"blocks of {list(block)} do not divide {list(values.shape)}")
    grid = [whole // size for whole, size in zip(values.shape, block, strict=True)]
    split = values.reshape([size for pair in zip(grid, block, strict=True) for size in pair])
    blocks = split.transpose([*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]).reshape(-1, grid[-1], np.prod(block))
    kept = np.asarray(blocks.any(axis=2))
    segments = np.concatenate([[0], kept.sum(axis=1).cumsum()]).astype(np.int32)
    blocked_axes = tuple(axis for axis, size in enumerate(block) if size > 1)
    compressed = (segments, kept.nonzero()[1].astype(np.int32))
    levels = (*grid[:-1], compressed, *(block[axis] for axis in blocked_axes))
    return blocks[kept].reshape(-1), Sparsity(tuple(range(len(levels))), blocked_axes, levels)
