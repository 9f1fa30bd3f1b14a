"""Reorders steps so that attention can run band by band.

A product whose weights arrive at run time has them made and packed just before it. That parts it from the steps that
make its rows, such as the scores and their softmax, whose whole result would then go through memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backends.native.step import Step
from ulna.backends.native.view import Buffer

# Bounds the time taken for each product.
_FARTHEST = 32


def _buffers(step: Step, written: bool) -> set[Buffer]:
    return {
        operand.buffer
        for position, operand in enumerate(step.operands)
        if operand and (position in step.writes) == written
    }


def _commute(first: Step, second: Step) -> bool:
    ours, theirs = _buffers(first, True), _buffers(second, True)
    return ours.isdisjoint(theirs | _buffers(second, False)) and theirs.isdisjoint(_buffers(first, False))


def _rows_of(step: Step) -> Buffer | None:
    return operand.buffer if len(step.operands) > 1 and (operand := step.operands[1]) else None


def _has_moving_weights(step: Step) -> bool:
    weights = step.operands[2] if step.kernel == "CONVOLVE" and not step.loop else None
    return weights is not None and not weights.buffer.is_constant


def with_rows_beside_products(steps: Sequence[Step]) -> list[Step]:
    ordered: list[Step] = []
    for product in steps:
        chain = [product]
        # The steps that the next maker of rows would have to pass.
        passed: list[Step] = []
        while _has_moving_weights(product) and ordered and len(passed) < _FARTHEST:
            step = ordered.pop()
            if _rows_of(chain[0]) not in _buffers(step, True):
                passed.insert(0, step)
            elif step.outer == product.outer and not step.loop and all(_commute(step, other) for other in passed):
                chain.insert(0, step)
                if step.kernel == "CONVOLVE":
                    break
            else:
                passed.insert(0, step)
                break
        ordered += passed + chain
    return ordered
