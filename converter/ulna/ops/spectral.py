"""The Fourier transform with which audio models begin."""

from __future__ import annotations

from ulna.ir import Layer, Shape
from ulna.ops.declaration import Operator, integers, require, same_shape

# The transform's tables grow with its length to the power of 1.5.
_LENGTHS = [2**power for power in range(2, 13)]


def _transform_shape(layer: Layer) -> Shape:
    shape, lengths = layer.input(0).shape, integers(layer, 1)
    require(len(lengths) == 2 and shape[-2], f"lengths {lengths} do not fit {list(shape)}")
    return (*shape[:-2], lengths[0], lengths[1] // 2 + 1)


def _check_transform(layer: Layer) -> str | None:
    taken = layer.input(1).is_constant and integers(layer, 1) in [[1, length] for length in _LENGTHS]
    return None if taken else f"its lengths are not 1 and a constant power of two from 4 to {_LENGTHS[-1]}"


OPERATORS = (
    Operator("RFFT2D", "input:2-6 lengths!:1", ["f32 i32 > c64"], _transform_shape, check=_check_transform),
    Operator("COMPLEX_ABS", "input", ["c64 > f32"], same_shape),
)
