"""Gives working buffers their places: windows in a thread's scratch memory, the rest in the arena."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Iterable, Sequence

from ulna._ffi import lib
from ulna.backends.native.schedule import SLACK, Stage
from ulna.backends.native.step import Step
from ulna.backends.native.view import Buffer

# Bands that fill this much are no slower than larger ones.
_LEAST_ROOM = 96 << 10


def aligned(size: int) -> int:
    return -(-size // int(lib.ULNA_ALIGNMENT)) * int(lib.ULNA_ALIGNMENT)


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


def _place(used: Sequence[Iterable[Buffer]]) -> int:
    """Each buffer lives from the first turn that uses it to the last, in the lowest gap that fits it when it is born.

    Low gaps were used a moment ago, so they tend to be in the cache. Returns the bytes needed.
    """
    turns = [dict.fromkeys(buffers) for buffers in used]
    last_use = {buffer: position for position, buffers in enumerate(turns) for buffer in buffers}
    gaps, placed, peak = _Gaps(), set[Buffer](), 0
    for position, buffers in enumerate(turns):
        for buffer in sorted((buffer for buffer in buffers if buffer not in placed), key=lambda buffer: -buffer.size):
            buffer.size = aligned(buffer.size + SLACK)
            buffer.place = gaps.take(buffer.size)
            placed.add(buffer)
            peak = max(peak, buffer.place + buffer.size)
        for buffer in buffers:
            if last_use[buffer] == position:
                gaps.give_back(buffer.place, buffer.place + buffer.size)
    return peak


def _buffers(steps: Sequence[Step], kind: str) -> list[Buffer]:
    return [operand.buffer for step in steps for operand in step.operands if operand and operand.buffer.kind == kind]


def place_windows(stage: Stage, model_bytes: int) -> int:
    """Returns the scratch bytes that the stage needs. Each thread has its own, so a small model's are kept small."""
    for buffer, span in stage.windows.items():
        buffer.kind, buffer.origin, buffer.advance = "WINDOW", -aligned(-span.low), span.advance
        buffer.keep = max(0, span.high - buffer.origin - span.advance)
    room, size = max(_LEAST_ROOM, model_bytes // 4), _place_bands(stage)
    if size <= room:
        return size
    stage.merge = max(1, stage.merge * room // size)
    stage.grain = min(stage.grain, stage.merge)
    return _place_bands(stage)


def _place_bands(stage: Stage) -> int:
    for buffer in stage.windows:
        buffer.size = buffer.keep + stage.merge * buffer.advance
    lasting = [buffer for buffer in stage.windows if buffer.keep]
    return _place([lasting, *(_buffers([step], "WINDOW") for step in stage.steps), lasting])


def place_in_arena(stages: Sequence[Stage]) -> int:
    """Returns the arena's size."""
    return _place([_buffers(stage.steps, "ARENA") for stage in stages])
