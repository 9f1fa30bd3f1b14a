"""Gives working buffers their places: windows in a thread's scratch memory, the rest in the arena."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from ulna._ffi import lib
from ulna.backends.native.schedule import SLACK, Stage
from ulna.backends.native.view import Buffer


def aligned(size: int) -> int:
    return -(-size // int(lib.ULNA_ALIGNMENT)) * int(lib.ULNA_ALIGNMENT)


def place_windows(stage: Stage) -> int:
    """Returns the scratch bytes that the stage needs."""
    used = 0
    for buffer, span in stage.windows.items():
        buffer.kind, buffer.place = "WINDOW", used
        buffer.origin, buffer.advance = -aligned(-span.low), span.advance
        buffer.keep = max(0, span.high - buffer.origin - span.advance)
        buffer.size = aligned(buffer.keep + stage.merge * span.advance + SLACK)
        used += buffer.size
    return used


def place_in_arena(stages: Sequence[Stage]) -> int:
    """Each buffer lives from the first stage that uses it to the last, in the lowest gap that fits it when it is born.

    Low gaps were used a moment ago, so they tend to be in the cache. Returns the arena's size.
    """
    used = [
        dict.fromkeys(
            operand.buffer
            for step in stage.steps
            for operand in step.operands
            if operand and operand.buffer.kind == "ARENA"
        )
        for stage in stages
    ]
    last_use = {buffer: position for position, buffers in enumerate(used) for buffer in buffers}
    live: dict[Buffer, tuple[int, int]] = {}
    taken: list[tuple[int, int]] = []
    peak = 0
    for position, buffers in enumerate(used):
        for buffer in sorted((buffer for buffer in buffers if buffer not in live), key=lambda buffer: -buffer.size):
            buffer.place, buffer.size = 0, aligned(buffer.size + SLACK)
            for start, end in taken:
                if start - buffer.place >= buffer.size:
                    break
                buffer.place = end
            live[buffer] = (buffer.place, buffer.place + buffer.size)
            bisect.insort(taken, live[buffer])
            peak = max(peak, live[buffer][1])
        for buffer in buffers:
            if last_use[buffer] == position:
                taken.remove(live.pop(buffer))
    return peak
