"""How a product's sums become its outputs, in the fewest operations that their bounds allow."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ulna.backends.native.context import Context
from ulna.backends.native.lower.weights import FLOAT, HALF, Arithmetic, Weights
from ulna.backends.native.target import Target
from ulna.backends.native.view import BYTES, FLOATS, HALVES, INTEGER_RANGES, Storage, View
from ulna.ir import DType, Layer
from ulna.ops.options import activation_range

# How far offset sums can move, less what packing may add to their start.
_OFFSET_ROOM = 2**22 - 2**19 - 1
# Offset sums move each result by up to half its scale.
_COARSEST_OFFSET_SCALE = 0.25
# Longer sums take so long that a closer look at their weights saves nothing.
_LONGEST_STUDIED = 1024


@dataclass(frozen=True)
class Finish:
    """What happens to the sums: a residual is added, values below zero are sloped, and all are clamped."""

    low: float = -math.inf
    high: float = math.inf
    residual: View | None = None
    slopes: View | None = None
    # What each channel of the residual is multiplied by.
    gains: View | None = None

    @classmethod
    def of(cls, context: Context, layer: Layer) -> Finish:
        """Rewrites attach the residual and the slopes to a layer as its last inputs."""
        low, high = activation_range(layer.options.get("fused_activation_function", "NONE"))
        dtype, scale, zero = Storage.of(layer.output)
        if scale is not None:
            # The result may be kept in a wider type than its own, which does not saturate.
            least, most = ((limit - zero) * scale for limit in INTEGER_RANGES[dtype])
            low, high = (min(most, max(least, bound)) for bound in (low, high))
        residual, slopes, gains = (layer.options.get(name) for name in ("residual", "slopes", "gains"))
        reals, shape = HALVES if context.is_in_halves(layer) else FLOATS, layer.output.shape
        return cls(
            low,
            high,
            residual and context.dense(layer.input(residual), reals).broadcast(shape),
            slopes and context.reshaped(context.raw(layer.input(slopes)), (layer.input(slopes).size,)),
            gains and context.dense(layer.input(gains), reals).broadcast(shape),
        )


def _nearest_step(value: float, scale: float) -> float:
    return math.copysign(min(abs(value / scale) + 0.5, 1e6) // 1, value)


class ByteSteps(NamedTuple):
    """What is added to scaled sums, and their bounds after that, for a tier's `narrow_steps`."""

    zero: float
    low: float
    high: float


def byte_steps(target: Target, output: Storage, finish: Finish, may_overflow: bool = True) -> ByteSteps:
    """Narrowing saturates by itself, so the type's own bounds are left out unless sums may overflow before that."""
    dtype, scale, zero = output.retyped(target.byte_type or DType.INT8)
    assert scale is not None
    least, most = INTEGER_RANGES[dtype]
    low, high = (min(most, max(least, zero + _nearest_step(bound, scale))) for bound in (finish.low, finish.high))
    if not may_overflow:
        low, high = -math.inf if low == least else low, math.inf if high == most else high
    return ByteSteps(zero + target.rounder, low + target.rounder, high + target.rounder)


class _Bounds(NamedTuple):
    """The most that a channel's weights can sum to in magnitude, and that its result can be in output steps."""

    mass: float
    steps: float


def _bounds(target: Target, weights: Weights, multiplier: float) -> _Bounds:
    length, (least, most) = math.prod(weights.values.shape[-3:]), INTEGER_RANGES[weights.values.dtype]
    mass = length * max(weights.zero - least, most - weights.zero)
    if not target.rounder or weights.origin is None or length > _LONGEST_STUDIED:
        return _Bounds(mass, 2**31 * weights.largest_scale * multiplier)
    tensor, bias, axis = weights.origin
    assert tensor.quantization is not None
    scales = tensor.quantization.scale * multiplier if weights.scales else multiplier
    start = np.abs(bias.values().astype(float)).ravel() if bias else 0.0
    loose = _Bounds(mass, float(np.max((255 * mass + start) * scales)))
    if 128 * loose.mass < _OFFSET_ROOM and loose.steps < 2**15 - 256:
        return loose
    others = tuple(other for other in range(tensor.rank) if other != axis)
    masses = np.abs(tensor.values().astype(np.int16) - np.int16(weights.zero)).sum(others, np.int32)
    return _Bounds(float(masses.max()), float(np.max((255.0 * masses + start) * scales)))


def finishing(
    context: Context, weights: Weights, arithmetic: Arithmetic, source: Storage, output: Storage, finish: Finish
) -> tuple[Weights, dict[str, int | float]]:
    """The weights with all scales joined, and the fields of UlnaConvolve that say how sums become outputs."""
    target, multiplier = context.target, weights.multiplier * (source.scale or 1.0) / (output.scale or 1.0)
    weights = replace(weights, multiplier=multiplier)
    if output.dtype in BYTES:
        bounds = _bounds(target, weights, multiplier)
        steps = byte_steps(target, output, finish, bounds.steps >= (2**15 if target.rounder else 2**31) - 256)
        largest_sum = bounds.mass * (128 if source.dtype is DType.INT8 else 255)
        fine = weights.largest_scale * multiplier < _COARSEST_OFFSET_SCALE
        offset = arithmetic.depth > 1 and fine and largest_sum < _OFFSET_ROOM
        weights = replace(weights, extra=context.embed_number(steps.zero, DType.FLOAT32), offset_sums=offset)
        return weights, {"offset_sums": offset, "low": steps.low, "high": steps.high}

    low, high = finish.low, finish.high
    if output.scale is not None:
        low, high = (_nearest_step(bound, output.scale) for bound in (low, high))
    scaled = weights.scales is not None or multiplier != 1 or weights.extra is not None
    prescaled = scaled and arithmetic in (FLOAT, HALF) and weights.extra is None and not weights.nibbles
    return replace(weights, prescaled=prescaled, extra=finish.slopes or weights.extra), {
        "scaled": scaled and not prescaled,
        "sloped": finish.slopes is not None,
        "rounded": output.scale is not None,
        "low": low,
        "high": high,
    }
