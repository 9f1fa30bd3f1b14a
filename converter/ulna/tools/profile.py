"""Times each step of a model's programs, under the model's own layer names."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass

import numpy as np

from ulna.backends.native import current_tier
from ulna.delegate.planner import ModelPlan
from ulna.delegate.recorder import Recorder
from ulna.tools.machine import cpu_name
from ulna.tools.runner import Runner
from ulna.tools.workload import Workload


@dataclass(frozen=True)
class StepTime:
    partition: int
    layer: str
    operator: str
    kernel: str
    macs: int
    # In one inference. A step in a loop's body counts every iteration.
    microseconds: float
    gmacs_per_second: float
    share: float


@dataclass(frozen=True)
class Profile:
    model: str
    cpu: str
    tier: str
    runs: int
    total_microseconds: float
    # Nodes that stay with the interpreter, and its own overhead.
    outside_microseconds: float
    steps: list[StepTime]


def profile(workload: Workload, seconds: float = 1.0) -> tuple[Profile, ModelPlan]:
    """Medians over the runs, on one thread, and the plan that they are of."""
    recorder = Recorder(timed=True)
    runner = Runner(workload, options={"ulna_recorder": recorder.key}).allocate()
    feeds = workload.generate(4)
    for feed in feeds:
        runner.run(feed)
    timings = list(recorder.timings)

    totals, samples = [], []
    deadline = time.perf_counter() + seconds
    for feed in itertools.cycle(feeds):
        runner.set_inputs(feed)
        for _, _, nanoseconds in timings:
            nanoseconds[:] = 0
        start = time.perf_counter()
        runner.invoke()
        totals.append(1e6 * (time.perf_counter() - start))
        samples.append(np.concatenate([np.zeros(0), *(nanoseconds / 1000 for _, _, nanoseconds in timings)]))
        if time.perf_counter() > deadline:
            break

    numbers = {partition: number for number, partition in enumerate(recorder.plan.partitions)}
    infos = [
        (numbers[partition], step)
        for partition, compiled, _ in timings
        if compiled.program
        for step in compiled.program.steps
    ]
    medians = np.median(samples, axis=0).tolist()
    total = max(float(np.median(totals)), sum(medians))
    steps = [
        StepTime(number, step.layer, step.op, step.kernel, step.macs, spent, step.macs / spent / 1000, spent / total)
        for (number, step), spent in zip(infos, medians, strict=True)
        # Programs of other signatures, and those that initialize variables, never ran.
        if spent
    ]
    report = Profile(str(workload.path), cpu_name(), current_tier(), len(totals), total, total - sum(medians), steps)
    return report, recorder.plan
