"""Groups steps into stages that run band by band, so that what passes between them stays in the cache.

A chain is built from its last step backwards. The rows that each step must have made in a band follow from the bytes
that later steps read. A buffer used by no step outside the chain shrinks to a window. Of all ways to cut the steps into
chains, the cheapest by the cost model is taken.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ulna.backends.native.step import OUTER_AXES, Operand, Step
from ulna.backends.native.target import Target
from ulna.backends.native.view import Buffer

_ROW = OUTER_AXES
_LONGEST_CHAIN = 16
# The cost model, in cycles and bytes for each cycle.
_STAGE_CYCLES, _CALL_CYCLES = 600, 120
_CACHE_BANDWIDTH, _MEMORY_BANDWIDTH, _COPIED_PER_LANE = 48, 14, 3
# Threads share a stage that takes at least this long, and take about this much of it at a time.
_WORTH_SHARING, _GRAIN_CYCLES = 12_000, 150_000
# Kernels may read a few bytes past a row's last pixel, and multiply them by zero.
SLACK = 64


class Band(NamedTuple):
    """The rows that a step has made once band i is done: from `begin + i * advance` up to `end + i * advance`."""

    begin: int
    end: int
    advance: int


class Span(NamedTuple):
    """The same for the bytes of a buffer, within one index of the outer axes."""

    low: int
    high: int
    advance: int
    outer: tuple[int, ...]


@dataclass
class Stage:
    steps: list[Step]
    bands: list[Band]
    count: int = 1
    merge: int = 1
    grain: int = 0
    by_channels: bool = False
    windows: dict[Buffer, Span] = field(default_factory=dict)


def whole_stage(steps: list[Step]) -> Stage:
    """One band on one thread."""
    return Stage(steps, [Band(0, step.rows, step.rows) for step in steps])


def _span(operand: Operand, band: Band) -> Span:
    stride = operand.strides[_ROW]
    low, high = (
        operand.offset + band.begin * stride + operand.low,
        operand.offset + (band.end - 1) * stride + operand.high,
    )
    return Span(low, high, band.advance * stride, operand.strides[:_ROW])


def _joined(a: Span | None, b: Span) -> Span:
    """Spans that do not move together give one that does not advance, which no writer can follow."""
    if a is None:
        return b
    return Span(min(a.low, b.low), max(a.high, b.high), a.advance if a[2:] == b[2:] else 0, a.outer)


class _Facts:
    """What is asked of a step again and again."""

    def __init__(self, step: Step) -> None:
        self.step = step
        present = [(position, operand) for position, operand in enumerate(step.operands) if operand is not None]
        self.writes = [operand for position, operand in present if position in step.writes]
        reads = [operand for position, operand in present if position not in step.writes]
        self.reads = [operand for operand in reads if operand.buffer.kind not in ("MODEL", "EMBEDDED", "PACKED")]
        # What every band reads whole, such as weights.
        self.fixed_bytes = sum(operand.high - operand.low for operand in reads if operand.strides[_ROW] == 0)
        self.buffers = {operand.buffer for operand in self.writes + self.reads}
        self.items = math.prod(step.outer)


class _Chain:
    def __init__(self, last: _Facts, advance: int, uses: dict[Buffer, int], target: Target) -> None:
        self.last, self.advance, self.target = last, advance, target
        self.members: list[tuple[_Facts, Band]] = []
        self.read: dict[Buffer, Span] = {}
        self.written: dict[Buffer, list[tuple[Step, Band, Span]]] = {}
        self._uses = uses
        self._inside: dict[Buffer, int] = {}
        # Set if the bands must be this many times as tall for a step to join.
        self.rescale = 1

    def _band_for(self, facts: _Facts) -> Band | None:
        step, band = facts.step, None
        for operand in facts.writes:
            stride, need = operand.strides[_ROW], self.read.get(operand.buffer)
            if need is None:
                continue
            if (
                stride <= 0
                or need.advance <= 0
                or need.outer != operand.strides[:_ROW]
                or operand.high - operand.low > stride
            ):
                return None
            if any(size > 1 and outer < stride * step.rows for size, outer in zip(step.outer, need.outer, strict=True)):
                return None
            if need.advance % stride:
                self.rescale = stride // math.gcd(need.advance, stride)
                return None
            begin = (need.low - operand.offset - operand.high) // stride + 1
            own = Band(
                begin, max(begin + 1, -((operand.offset + operand.low - need.high) // stride)), need.advance // stride
            )
            if band and band.advance != own.advance:
                return None
            band = Band(min(band.begin, own.begin), max(band.end, own.end), own.advance) if band else own
        if band:
            return band._replace(end=max(band.end, band.begin + band.advance))
        # Nothing in the chain reads this step, so it keeps pace with the others.
        sibling, stride = self.written.get(facts.writes[0].buffer), facts.writes[0].strides[_ROW]
        if sibling and stride > 0 and sibling[0][2].advance > 0 and sibling[0][2].advance % stride == 0:
            return Band(0, sibling[0][2].advance // stride, sibling[0][2].advance // stride)
        return Band(0, self.advance, self.advance) if step.rows == self.last.step.rows else None

    def prepend(self, facts: _Facts) -> bool:
        step = facts.step
        if self.members:
            overwritten = any(operand.buffer in self.written for operand in facts.reads)
            if step.is_serial or step.loop or step.outer != self.last.step.outer or overwritten:
                return False
        band = self._band_for(facts)
        if band is None:
            return False
        self.members.append((facts, band))
        for operand in facts.writes:
            self.written.setdefault(operand.buffer, []).append((step, band, _span(operand, band)))
        for operand in facts.reads:
            self.read[operand.buffer] = _joined(self.read.get(operand.buffer), _span(operand, band))
        for buffer in facts.buffers:
            self._inside[buffer] = self._inside.get(buffer, 0) + 1
        return True

    def option(self) -> tuple[float, Stage] | None:
        """The chain as a stage and its cost, unless threads could then write the same rows of a shared buffer."""
        windows: dict[Buffer, Span] = {}
        count, cache, traffic = 1, self.target.cache_bytes, 0.0
        for buffer, writers in self.written.items():
            span = self.read.get(buffer)
            if span and buffer.kind == "ARENA" and self._inside[buffer] == self._uses[buffer]:
                for _, _, own in writers:
                    span = _joined(span, own)
                if span.advance > 0 and span.high - span.low <= 2 * buffer.size:
                    windows[buffer] = span
                    continue
            for step, band, _ in writers:
                if band.end - band.begin != band.advance or band.begin > 0:
                    return None
                count = max(count, -((band.begin - step.rows) // band.advance))
            traffic += buffer.size / (_CACHE_BANDWIDTH if buffer.size * 2 < cache else _MEMORY_BANDWIDTH / 2)

        fixed = sum([facts.fixed_bytes for facts, _ in self.members])
        each_band = sum([span.advance for span in windows.values()])
        overlap = sum([span.high - span.low for span in windows.values()]) - each_band
        merge, spill = count, 0.0
        if windows:
            room = max(cache * 0.7 - fixed, cache * 0.35) - overlap
            merge = min(count, max(1, int(room // each_band)))
            if room < each_band:
                spill = count * each_band / _MEMORY_BANDWIDTH
        calls, items = -(-count // merge), self.last.items
        cycles = waste = repeated = 0.0
        for facts, band in self.members:
            step = facts.step
            cycles += step.cycles
            waste += _CALL_CYCLES + step.cycles / items / step.rows / step.columns * (step.tile - 1) / 4
            repeated += step.cycles / step.rows * (band.end - band.begin - band.advance)
        sliding = overlap / (_COPIED_PER_LANE * self.target.lanes)
        rereading = (calls - 1) * fixed / (_CACHE_BANDWIDTH * 4 if fixed < cache * 0.6 else _MEMORY_BANDWIDTH)
        cost = _STAGE_CYCLES + traffic + items * (calls * (waste + sliding) + rereading + spill)

        members = self.members[::-1]
        stage = Stage(
            [facts.step for facts, _ in members], [band for _, band in members], count, merge, windows=windows
        )
        if cycles >= _WORTH_SHARING:
            # A thread that takes a small part would stream the weights for too few pixels.
            wanted = max(_GRAIN_CYCLES, 30 * waste + fixed * 2) * count * items / cycles
            stage.grain = max(1, min(merge, int(wanted)))
            if items == 1:
                # A second thread repeats the overlap, waits for an odd band and reads all the weights too.
                by_rows = repeated / 2 + cycles * (count % 2) / count / 2 + fixed / _MEMORY_BANDWIDTH / 4
                cost += self._split_by_channels(stage, by_rows) if len(members) == 1 else by_rows
        return cost, stage

    def _split_by_channels(self, stage: Stage, by_rows: float) -> float:
        step, facts = self.last.step, self.last
        if not step.panel or step.channels <= step.panel:
            return by_rows
        count = -(-step.channels // step.panel)
        pixels = facts.reads[0].strides[_ROW] * step.rows if facts.reads else 0
        by_channels = step.cycles * (count % 2) / count / 2 + pixels / _MEMORY_BANDWIDTH / 2
        if by_channels < by_rows:
            stage.by_channels, stage.bands = True, [Band(0, step.panel, step.panel)]
            stage.count = stage.merge = count
            stage.grain = max(1, min(count, int(_GRAIN_CYCLES * count / step.cycles)))
        return min(by_rows, by_channels)


def _options(
    facts: Sequence[_Facts], end: int, uses: dict[Buffer, int], target: Target
) -> Iterator[tuple[float, Stage]]:
    """The stages that can end just before step `end`."""
    last = facts[end - 1]
    if last.step.loop:
        start = end - 1
        while start and facts[start - 1].step.loop is last.step.loop:
            start -= 1
        steps, times = [one.step for one in facts[start:end]], last.step.rows
        yield 0, Stage(steps, [Band(0, times, times) if step.is_ahead else Band(0, 1, 1) for step in steps], times)
        return
    if last.step.is_serial:
        yield 0, whole_stage([last.step])
        return
    chain, length, fixed = _Chain(last, 1, uses, target), 0, 0
    while len(chain.members) < min(end, _LONGEST_CHAIN) and fixed < 8 * target.cache_bytes:
        joining = facts[end - 1 - len(chain.members)]
        if not chain.prepend(joining):
            if chain.rescale == 1 or chain.advance * chain.rescale > max(1, last.step.rows // 2):
                return
            chain = _Chain(last, chain.advance * chain.rescale, uses, target)
        elif len(chain.members) > length:
            length, fixed = length + 1, fixed + joining.fixed_bytes
            # A chain that starts between a border and the step that fills its inside is never the best.
            whole = length == 1 or length == end or facts[end - 1 - length].step.kernel != "BORDER"
            if whole and (option := chain.option()):
                yield option


def schedule(steps: Sequence[Step], target: Target) -> list[Stage]:
    facts = [_Facts(step) for step in steps]
    uses: dict[Buffer, int] = {}
    for one in facts:
        for buffer in one.buffers:
            uses[buffer] = uses.get(buffer, 0) + 1
    best: list[tuple[float, Stage]] = [(0, whole_stage([]))]
    for end in range(1, len(steps) + 1):
        options = (
            (best[end - len(stage.steps)][0] + cost, stage) for cost, stage in _options(facts, end, uses, target)
        )
        best.append(min(options, key=lambda option: option[0]))
    stages, end = [], len(steps)
    while end:
        stages.append(best[end][1])
        end -= len(stages[-1].steps)
    return stages[::-1]
