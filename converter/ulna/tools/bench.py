"""Times Ulna beside XNNPACK in one process. They take turns, so that a change in the machine's load hits both."""

from __future__ import annotations

import itertools
import math
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Protocol, get_args

import numpy as np

from ulna.backends.native import current_tier
from ulna.delegate.plan import METADATA_NAME
from ulna.errors import UlnaError
from ulna.ir import DType
from ulna.tools.convert import convert_workload
from ulna.tools.inspect import multiply_accumulates
from ulna.tools.machine import PAGE_BYTES, cpu_name, private_memory, release_free_memory
from ulna.tools.mobilenet import mobilenet
from ulna.tools.runner import Runner
from ulna.tools.workload import Feed, Workload

# The arithmetic that most of a model's MACs are in.
Kind = Literal["float", "8-bit", "dynamic range", "16-bit"]
# XNNPACK has no 16-bit kernels, so those models would flatter the mean of the rest.
Group = Literal["all", "all but 16-bit", Kind]

_FEEDS = 4
_LEAST_ROUNDS = 3
_MOST_STARTS = 9
_MOST_HELD, _HELD_BYTES = 32, 8 << 20
_TURN_SECONDS = 0.02
# Long enough for the other engine's workers to stop spinning.
_SETTLE_SECONDS = 0.003


@dataclass(frozen=True)
class Timing:
    runs: int
    p50_ms: float
    p99_ms: float
    # From opening the file until its tensors are allocated, and until the first result.
    load_ms: float
    startup_ms: float
    # What one more interpreter, once it has run, adds to the process's private memory.
    memory_bytes: int
    file_bytes: int


@dataclass(frozen=True)
class Comparison:
    model: str
    kind: Kind
    threads: int
    # On a converted copy of the model.
    ulna: Timing
    xnnpack: Timing
    speedup: float
    # Ulna's load time when it has to compile. None if the model came converted.
    unconverted_load_ms: float | None


@dataclass(frozen=True)
class Mean:
    threads: int
    group: Group
    models: int
    speedup: float
    lowest_speedup: float
    startup_speedup: float
    # Ulna's over XNNPACK's.
    memory_ratio: float


@dataclass(frozen=True)
class Benchmark:
    cpu: str
    tier: str
    litert: str
    results: list[Comparison]
    geometric_means: list[Mean]


class Timed(Protocol):
    def set_inputs(self, feed: Feed) -> None: ...
    def invoke(self) -> None: ...


def bench(
    paths: Sequence[Path] = (),
    threads: Sequence[int] = (1,),
    seconds: float = 2.0,
    signature: str | None = None,
    shapes: Sequence[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Benchmark:
    """`paths` are models or folders of them; `seconds` is the time for each model at each thread count."""
    tier, counts = current_tier(), list(dict.fromkeys(threads))
    results: list[Comparison] = []
    with tempfile.TemporaryDirectory() as folder:
        workloads = [Workload.open(path, signature, shapes) for path in find_models(paths, Path(folder))]
        for number, workload in enumerate(workloads, 1):
            progress(f"timing {workload.path.name} ({number} of {len(workloads)})")
            converted = convert_workload(workload, Path(folder, "converted.tflite"))
            results += _compare(workload, converted, counts, seconds)
    results.sort(key=lambda result: counts.index(result.threads))
    means = [mean for count in counts for mean in _means([each for each in results if each.threads == count])]
    return Benchmark(cpu_name(), tier, version("ai-edge-litert"), results, means)


def find_models(paths: Sequence[Path], scratch: Path) -> Iterator[Path]:
    """With no paths, the built-in networks, which are written into `scratch`."""
    for path in paths:
        models = sorted(path.glob("*.tflite")) if path.is_dir() else [path]
        if not models:
            raise UlnaError(f"the folder {str(path)!r} holds no .tflite file")
        yield from models
    if not paths:
        for quantized, name in ((False, "float32"), (True, "int8")):
            mobilenet(quantized).save(path := scratch / f"built-in MobileNetV2 {name}")
            yield path


def race(engines: Sequence[Timed], feeds: Sequence[Feed], threads: int, seconds: float) -> list[list[float]]:
    """Each engine's times for one inference, in milliseconds."""
    times: list[list[float]] = [[] for _ in engines]
    inputs = itertools.cycle(feeds)

    def time_one(engine: Timed) -> float:
        engine.set_inputs(next(inputs))
        start = time.perf_counter()
        engine.invoke()
        return 1000 * (time.perf_counter() - start)

    deadline = time.perf_counter() + seconds
    for rounds in itertools.count():
        if rounds >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for engine, own in zip(engines, times, strict=True):
            if threads > 1:
                time.sleep(_SETTLE_SECONDS)
            # The first run refills the caches that the other engine has emptied.
            time_one(engine)
            end_of_turn = time.perf_counter() + min(_TURN_SECONDS, seconds / 20)
            own.append(time_one(engine))
            while time.perf_counter() < end_of_turn:
                own.append(time_one(engine))
    return times


def _compare(workload: Workload, converted: Workload, counts: Sequence[int], seconds: float) -> Iterator[Comparison]:
    """All thread counts take turns too, so that their times can be compared."""
    feeds = workload.generate(_FEEDS)
    sides: list[tuple[Workload, dict[str, object] | None]] = [(converted, {}), (workload, None)]
    # Running first reports a model that cannot run, and keeps the process's one-off costs out of the start-ups.
    runners = [Runner(side, "xnnpack", options, threads).allocate() for threads in counts for side, options in sides]
    for runner in runners:
        runner.run(feeds[0])
    times = iter(race(runners, feeds, max(counts), seconds * len(counts)))
    del runners, runner

    for threads in counts:
        starts: list[list[tuple[float, float]]] = []
        deadline = time.perf_counter() + seconds / 2
        while not starts or (len(starts) < _MOST_STARTS and time.perf_counter() < deadline):
            starts.append([_start(side, options, threads, feeds[0]) for side, options in sides])
        memory = [_memory(side, options, threads, feeds[0]) for side, options in sides]
        ours, theirs = map(_timing, (converted, workload), times, np.median(starts, 0).tolist(), memory)
        compiling = None if METADATA_NAME in workload.model.metadata else _start(workload, {}, threads, feeds[0])[0]
        yield Comparison(
            workload.path.name, kind_of(workload), threads, ours, theirs, theirs.p50_ms / ours.p50_ms, compiling
        )


def _timing(workload: Workload, times: Sequence[float], start: Sequence[float], memory: int) -> Timing:
    (p50, p99), (load, startup) = np.percentile(times, [50, 99]).tolist(), start
    return Timing(len(times), p50, p99, load, startup, memory, workload.path.stat().st_size)


def _start(workload: Workload, options: dict[str, object] | None, threads: int, feed: Feed) -> tuple[float, float]:
    """The milliseconds until a new interpreter is ready, and until its first result."""
    release_free_memory()
    start = time.perf_counter()
    runner = Runner(workload, "xnnpack", options, threads).allocate()
    ready = time.perf_counter()
    runner.run(feed)
    return 1000 * (ready - start), 1000 * (time.perf_counter() - start)


def _memory(workload: Workload, options: dict[str, object] | None, threads: int, feed: Feed) -> int:
    """The first interpreters fill gaps in the heap, which hides much of a small one. So only later ones count."""
    held: list[Runner] = []

    def hold(count: int) -> int:
        before = private_memory()
        for _ in range(count):
            held.append(Runner(workload, "xnnpack", options, threads).allocate())
            held[-1].run(feed)
        # Memory is counted in pages, and a ratio needs more than none.
        return max((private_memory() - before) // count, PAGE_BYTES)

    count = min(_MOST_HELD // 2, math.ceil(_HELD_BYTES / hold(1)))
    hold(count)
    return hold(count)


def kind_of(workload: Workload) -> Kind:
    macs: Counter[Kind] = Counter({"float": 0})
    for layer in (layer for graph in workload.model.graphs for layer in graph):
        types = {tensor.dtype for tensor in layer.present_inputs()[:2]} | {tensor.dtype for tensor in layer.outputs}
        if types & {DType.INT4, DType.INT8, DType.UINT8, DType.INT16}:
            kind: Kind = "dynamic range" if DType.FLOAT32 in types else "16-bit" if DType.INT16 in types else "8-bit"
        else:
            kind = "float"
        macs[kind] += multiply_accumulates(layer)
    return macs.most_common(1)[0][0]


def _means(results: Sequence[Comparison]) -> Iterator[Mean]:
    kinds = {kind: own for kind in get_args(Kind) if (own := [each for each in results if each.kind == kind])}
    groups: dict[Group, Sequence[Comparison]] = {"all": results}
    if len(kinds) > 1:
        rest = [each for each in results if each.kind != "16-bit"]
        groups = {"all but 16-bit" if "16-bit" in kinds else "all": rest, **kinds}
    for group, members in groups.items():
        yield Mean(
            threads=members[0].threads,
            group=group,
            models=len(members),
            speedup=statistics.geometric_mean(each.speedup for each in members),
            lowest_speedup=min(each.speedup for each in members),
            startup_speedup=statistics.geometric_mean(
                each.xnnpack.startup_ms / each.ulna.startup_ms for each in members
            ),
            memory_ratio=statistics.geometric_mean(
                each.ulna.memory_bytes / each.xnnpack.memory_bytes for each in members
            ),
        )
