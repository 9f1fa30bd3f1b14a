"""What the compiler knows about each tier."""

from __future__ import annotations

from dataclasses import dataclass

from ulna.ir import DType


@dataclass(frozen=True)
class Target:
    name: str
    # 32-bit lanes in a vector.
    lanes: int
    # The widest panel of a matrix product, in vectors, and the tile height that goes with it.
    panel_vectors: int
    tile_height: int
    # What the integer dot product takes as input. Without one, integers are multiplied as floats.
    dot_type: DType | None = None
    has_half: bool = True
    # Whether it has a dot product of 16-bit pairs.
    has_pairs: bool = False
    # Whether a vector of bytes is looked up in a few instructions.
    has_table: bool = True
    # The second-level cache that one core of the tier can count on.
    cache_bytes: int = 256 << 10

    @property
    def dot_depth(self) -> int:
        return {None: 0, DType.INT16: 2}.get(self.dot_type, 4)

    @property
    def byte_type(self) -> DType | None:
        """The 8-bit type that tensors inside a program are best kept in, if it matters."""
        return self.dot_type if self.dot_depth == 4 else None

    def vectors(self, channels: int) -> int:
        return -(-channels // self.lanes)


TARGETS = {
    target.name: target
    for target in (
        Target("portable", 4, 2, 4, has_half=False, has_table=False),
        Target("neon", 4, 4, 5),
        Target("dotprod", 4, 4, 5, DType.INT8),
        Target("i8mm", 4, 4, 5, DType.INT8),
        Target("avx2", 8, 2, 5, DType.INT16, has_pairs=True, has_table=False, cache_bytes=512 << 10),
        Target("avx512", 16, 4, 6, DType.UINT8, has_pairs=True, cache_bytes=1 << 20),
    )
}
