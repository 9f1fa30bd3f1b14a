"""The thread pool on cores of unequal speed, with slow workers, and with more threads than cores."""

import json
import os
import subprocess

import pytest

from product.support import run_python
from safety.jobs import SANITIZERS, needs_sanitizers

CORES = sorted(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="the process may use only one core")
PHONE = [260] * 4 + [870] * 3 + [1024]
BOARD = [414] * 4 + [1002] * 2 + [1024] * 2


def check_workers(*arguments):
    process = subprocess.run(
        [SANITIZERS / "thread/check-workers", *map(str, arguments)], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return [[int(word) for word in line.split()] for line in process.stdout.splitlines()]


def described(folder, capacities):
    for core, capacity in enumerate(capacities):
        (folder / f"cpu{core}").mkdir()
        (folder / f"cpu{core}/cpu_capacity").write_text(f"{capacity}\n")
    return folder


@needs_sanitizers
@pytest.mark.parametrize(
    ("capacities", "threads", "allowed", "expected"),
    [
        (PHONE, 2, range(8), range(4, 8)),
        (PHONE, 4, range(8), range(4, 8)),
        (PHONE, 5, range(8), range(8)),
        (PHONE, 2, [0, 1, 2], [0, 1, 2]),
        (PHONE, 2, [0, 1, 5, 6], [5, 6]),
        (PHONE, 2, [0, 1, 7], [0, 1, 7]),
        (BOARD, 2, range(8), range(4, 8)),
        ([1024] * 4, 2, range(4), range(4)),
        ([], 2, range(4), range(4)),
    ],
)
def test_the_fast_cores_within_the_mask_are_chosen(tmp_path, capacities, threads, allowed, expected):
    assert check_workers("cores", described(tmp_path, capacities), threads, *allowed) == [list(expected)]


@needs_sanitizers
@needs_two_cores
def test_workers_move_to_the_chosen_cores_and_the_caller_stays():
    assert check_workers("pinned", CORES[-1]) == [CORES[-1:], CORES]


@needs_sanitizers
def test_a_slowed_worker_does_only_what_it_has_begun():
    [[caller, slowed, other]] = check_workers("slow")
    assert 1 <= slowed <= 4 and caller + slowed + other == 1000


@needs_sanitizers
def test_a_crowd_of_threads_does_each_task_once():
    [counts] = check_workers("crowd")
    assert len(counts) == 16 and sum(counts) == 50_000 and sum(map(bool, counts)) > 1


@needs_two_cores
@pytest.mark.parametrize("count", [1, 2])
def test_workers_stay_within_the_mask_and_do_not_outnumber_it(count):
    code = f"""
import json, os, time
from product.support import *
os.sched_setaffinity(0, {CORES[-count:]})
before = set(os.listdir("/proc/self/task"))
run(ours := strict(small_network((1, 96, 96, 4)), 8), weights(1, 96, 96, 4))
workers = set(os.listdir("/proc/self/task")) - before
# A worker narrows its mask for a moment to leave the caller's core. Asleep, it is past that.
while any("(sleeping)" not in open(f"/proc/self/task/{{task}}/status").read() for task in workers):
    time.sleep(0.01)
print(json.dumps([sorted(os.sched_getaffinity(int(task))) for task in workers]))
"""
    assert json.loads(run_python(code).stdout) == [CORES[-count:]] * (count - 1)
