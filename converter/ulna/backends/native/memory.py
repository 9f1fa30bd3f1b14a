"""Gives working buffers their places: windows in a thread's scratch memory, the rest in the arena."""

from __future__ import annotations

import bisect
import sys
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


class _Gaps:
    """Free memory, as the starts and ends of its pieces in order. The last has no end."""

    def __init__(self) -> None:
        self._pieces = [(0, sys.maxsize)]

    def take(self, size: int) -> int:
        at = next(at for at, (start, end) in enumerate(self._pieces) if end - start >= size or end == sys.maxsize)
        start, end = self._pieces[at]
        self._pieces[at : at + 1] = [] if start + size == end else [(start + size, end)]
        return start

    def give_back(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self._pieces, (start, end))
        if first and self._pieces[first - 1][1] == start:
            first -= 1
            start = self._pieces[first][0]
        if last < len(self._pieces) and self._pieces[last][0] == end:
            end = self._pieces[last][1]
            last += 1
        self._pieces[first:last] = [(start, end)]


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
    gaps, placed, peak = _Gaps(), set[Buffer](), 0
    for position, buffers in enumerate(used):
        for buffer in sorted((buffer for buffer in buffers if buffer not in placed), key=lambda buffer: -buffer.size):
            buffer.size = aligned(buffer.size + SLACK)
            buffer.place = gaps.take(buffer.size)
            placed.add(buffer)
            peak = max(peak, buffer.place + buffer.size)
        for buffer in buffers:
            if last_use[buffer] == position:
                gaps.give_back(buffer.place, buffer.place + buffer.size)
    return peak
