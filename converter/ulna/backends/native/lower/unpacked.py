"""Float products of a few rows and weights that arrive at run time, as when a language model attends to its cache."""

from __future__ import annotations

import math

from ulna.backends.native.context import Context
from ulna.backends.native.expression import stored
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.weights import Weights
from ulna.backends.native.step import parameters
from ulna.backends.native.view import FLOATS, View

# Beyond these, packing pays for itself.
_MOST_ROWS = 16


def is_quicker_unpacked(context: Context, output: View, rows: View, values: View) -> bool:
    """`values` are [matrix..., channel, element]."""
    if values.buffer.is_constant or context.in_loop or not output.storage == rows.storage == values.storage == FLOATS:
        return False
    few = math.prod(output.shape[:-1]) <= _MOST_ROWS * math.prod(values.shape[:-2])
    return few and values.element in values.strides[-2:]


def multiply_unpacked(
    context: Context, output: View, rows: View, weights: Weights, finish: Finish, terms: View | None
) -> None:
    """The kernel makes the bare sums. They are so few that a further step costs little."""
    *matrices, channels, run = weights.values.shape
    pixels, sums = output.shape[:-1], context.allocate(output.shape)
    value = stored(sums).affine(weights.multiplier)
    if terms:
        value *= stored(terms.part(-1, 1, 1).as_storage(FLOATS))
    if weights.bias:
        value += stored(weights.bias)
    if finish.residual:
        value += stored(finish.residual) * (stored(finish.gains) if finish.gains else 1)
    value = value.clamp(finish.low, finish.high)
    spread = weights.values.sliced([slice(None)] * len(matrices) + [None] * (len(pixels) - len(matrices)))
    context.emit(
        "MULTIPLY_UNPACKED",
        [output if value.view else sums, rows, spread.broadcast((*pixels, channels, run))],
        parameters("UlnaUnpacked", run=run, element_stride=weights.values.strides[-1]),
        lead=len(pixels),
        outer=len(matrices),
        cycles=run,
        macs=run,
    )
    if not value.view:
        context.store(value, output)
