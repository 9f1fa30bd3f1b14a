"""Times Ulna beside XNNPACK in one process. They take turns, so that a change in the machine's load hits both."""

from __future__ import annotations

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

import ulna.delegate.entry  # noqa: F401  # Imported now, so that the first model's start-up does not include it.
from ulna.errors import UlnaError
from ulna.tools.machine import cpu_name, current_tier, private_memory
from ulna.tools.mobilenet import mobilenet
from ulna.tools.runner import Runner
from ulna.tools.workload import Feed, Workload

_FEEDS = 4
_LEAST_ROUNDS = 3
_TURN_SECONDS = 0.02
# Long enough for the other engine's workers to stop spinning.
_SETTLE_SECONDS = 0.003


@dataclass(frozen=True)
class Timing:
    runs: int
    p50_ms: float
    p99_ms: float
    # From opening the file to the first result.
    startup_ms: float
    # The growth of the process's private memory over that time.
    memory_bytes: int


@dataclass(frozen=True)
class Comparison:
    model: str
    threads: int
    ulna: Timing
    xnnpack: Timing
    speedup: float


@dataclass(frozen=True)
class Mean:
    threads: int
    speedup: float


@dataclass(frozen=True)
class Benchmark:
    cpu: str
    tier: str
    litert: str
    results: list[Comparison]
    geometric_means: list[Mean]


def bench(
    paths: Sequence[Path] = (),
    threads: Sequence[int] = (1,),
    seconds: float = 2.0,
    signature: str | None = None,
    shapes: Sequence[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Benchmark:
    """`paths` are models or folders of them; `seconds` is the time for each model at each thread count."""
    tier = current_tier()
    results: list[Comparison] = []
    with tempfile.TemporaryDirectory() as folder:
        workloads = [Workload.open(path, signature, shapes) for path in _models(paths, Path(folder))]
        for count, workload in itertools.product(dict.fromkeys(threads), workloads):
            progress(f"timing {workload.path.name} ({len(results) + 1} of {len(workloads) * len(set(threads))})")
            results.append(compare(workload, count, seconds))
    means = [
        Mean(count, statistics.geometric_mean(result.speedup for result in results if result.threads == count))
        for count in dict.fromkeys(threads)
    ]
    return Benchmark(cpu_name(), tier, version("ai-edge-litert"), results, means)


def compare(workload: Workload, threads: int, seconds: float) -> Comparison:
    feeds = workload.generate(_FEEDS)
    contenders = [_Contender(workload, {}, threads, feeds), _Contender(workload, None, threads, feeds)]
    deadline = time.perf_counter() + seconds
    for rounds in itertools.count():
        if rounds >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for contender in contenders:
            if threads > 1:
                time.sleep(_SETTLE_SECONDS)
            contender.take_turn(min(_TURN_SECONDS, seconds / 20))
    ours, theirs = (contender.timing() for contender in contenders)
    return Comparison(workload.path.name, threads, ours, theirs, theirs.p50_ms / ours.p50_ms)


class _Contender:
    def __init__(self, workload: Workload, options: dict[str, object] | None, threads: int, feeds: list[Feed]) -> None:
        memory, start = private_memory(), time.perf_counter()
        self._runner = Runner(workload, "xnnpack", options, threads).allocate()
        self._runner.run(feeds[0])
        self._startup = time.perf_counter() - start
        self._memory = max(private_memory() - memory, 0)
        self._feeds = itertools.cycle(feeds)
        self._times: list[float] = []

    def take_turn(self, seconds: float) -> None:
        # The first run refills the caches that the other engine has emptied.
        self._time_one()
        deadline = time.perf_counter() + seconds
        self._times.append(self._time_one())
        while time.perf_counter() < deadline:
            self._times.append(self._time_one())

    def _time_one(self) -> float:
        self._runner.set_inputs(next(self._feeds))
        start = time.perf_counter()
        self._runner.invoke()
        return time.perf_counter() - start

    def timing(self) -> Timing:
        p50, p99 = (1000 * float(seconds) for seconds in np.percentile(self._times, [50, 99]))
        return Timing(len(self._times), p50, p99, 1000 * self._startup, self._memory)


def _models(paths: Sequence[Path], scratch: Path) -> Iterator[Path]:
    for path in paths:
        models = sorted(path.glob("*.tflite")) if path.is_dir() else [path]
        if not models:
            raise UlnaError(f"the folder {str(path)!r} holds no .tflite file")
        yield from models
    if not paths:
        for quantized, name in ((False, "float32"), (True, "int8")):
            mobilenet(quantized).save(path := scratch / f"built-in MobileNetV2 {name}")
            yield path
