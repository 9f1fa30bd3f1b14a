"""What the compiler knows about each tier."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
    # Cycles for a dot product of one vector. A multiplication of floats takes half a cycle.
    dot_cycles: float = 0.5
    # Whether the dot product is exact for a weight of -128.
    dots_lowest: bool = True
    has_half_weights: bool = False
    # Whether it has a dot product of 16-bit pairs, and one of 8 bytes for two pixels.
    has_pairs: bool = False
    has_matrices: bool = False
    # Whether it loads and stores a part of a vector as cheaply as a whole one.
    has_masks: bool = False
    # What `narrow_steps` wants added to a float. If that is not zero, it wraps values beyond 16 bits.
    rounder: float = 0.0
    # Cycles to look up as many bytes as a vector has lanes.
    table_cycles: float = 0.5
    # The second-level cache that one core of the tier can count on.
    cache_bytes: int = 256 << 10
    has_halves: bool = False
    # What the user has chosen: half precision where the tier has it, and whether floats may go through Winograd.
    in_halves: bool = False
    fast_math: bool = True

    @property
    def dot_depth(self) -> int:
        return {None: 0, DType.INT16: 2}.get(self.dot_type, 4)

    @property
    def byte_type(self) -> DType | None:
        """The 8-bit type that tensors inside a program are best kept in, if it matters."""
        return self.dot_type if self.dot_depth == 4 else None

    def vectors(self, channels: int) -> int:
        return -(-channels // self.lanes)


_ARM = Target("dotprod", 4, 4, 5, DType.INT8, rounder=1.5 * 2**23, has_halves=True)
_X86 = Target(
    "avx512", 16, 4, 6, DType.UINT8, has_masks=True, has_half_weights=True, has_pairs=True, cache_bytes=1 << 20
)
TARGETS = {
    target.name: target
    for target in (
        Target("portable", 4, 2, 4, table_cycles=8),
        replace(_ARM, name="neon", dot_cycles=2, dots_lowest=False, has_halves=False),
        _ARM,
        replace(_ARM, name="i8mm", has_matrices=True),
        Target(
            "avx2",
            8,
            2,
            5,
            DType.INT16,
            0.75,
            has_half_weights=True,
            has_pairs=True,
            table_cycles=3,
            cache_bytes=512 << 10,
        ),
        _X86,
    )
}
# In the order of UlnaPrecision. A tier's name with one of these at its end names a target.
PRECISIONS = ("", "+direct", "+fp16", "+direct+fp16")


def target_named(name: str) -> Target:
    tier, *choices = name.split("+")
    target = TARGETS[tier]
    return replace(target, fast_math="direct" not in choices, in_halves="fp16" in choices and target.has_halves)
