"""How much more threads cost than one when cores are scarce. Fails if an inference takes over twice as long."""

import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ulna.tools.bench import find_models, race
from ulna.tools.runner import Runner
from ulna.tools.workload import Workload

CORES = len(os.sched_getaffinity(0))
# Threads, and busy processes beside them.
LOADS = [(4 * CORES, 0), (CORES, 1), (CORES, CORES), (4 * CORES, 2 * CORES)]
SECONDS, MOST_SLOWDOWN = 1.5, 2.0


def mean_times(workload: Workload, threads: int, neighbours: int) -> list[float]:
    """Means, since a median would hide the inferences that wait for a core."""
    runners = [Runner(workload, "xnnpack", {}, count).allocate() for count in (1, threads)]
    with ExitStack() as stack:
        for _ in range(neighbours):
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(neighbour.kill)
        return [statistics.fmean(times) for times in race(runners, workload.generate(2), threads, SECONDS)]


def main(paths: list[Path]) -> int:
    worst = 0.0
    print("| Model | Threads | Busy neighbours | One thread, ms | All, ms | Ratio |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for path in find_models(paths, Path(folder)):
            for threads, neighbours in LOADS:
                one, many = mean_times(Workload.open(path), threads, neighbours)
                print(f"| {path.name} | {threads} | {neighbours} | {one:.3f} | {many:.3f} | {many / one:.2f} |")
                worst = max(worst, many / one)
    return int(worst > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
