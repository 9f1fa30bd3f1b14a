"""Runs a model's precompiled layers on a device, times them, and checks their results here."""

from __future__ import annotations

import json
import os
import shlex
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ulna.backends.native import TIERS
from ulna.errors import UlnaError
from ulna.tools.build import static_runner
from ulna.tools.bundle import make_job
from ulna.tools.machine import cpu_name
from ulna.tools.remote import Completed, Remote, checked, last_line
from ulna.tools.verify import OutputCheck, Standard
from ulna.tools.workload import Feed, Workload

# Shells report a program that a signal ended as this plus the signal's number.
_SIGNALLED = 128
# By `uname -m`. armv8l is a 64-bit CPU in 32-bit mode.
_TARGETS = {"aarch64": "aarch64-linux", "armv7l": "armv7-linux", "armv8l": "armv7-linux", "x86_64": "x86_64-linux"}


@dataclass(frozen=True)
class DeviceRun:
    model: str
    device: str
    machine: str
    cpu: str
    tier: str
    threads: int
    runs: int
    p50_ms: float
    p99_ms: float
    # Whether some nodes stay with the interpreter, and so are missing from the times.
    partial: bool
    passed: bool
    outputs: list[OutputCheck]


def device(
    workload: Workload,
    feeds: Sequence[Feed],
    remote: Remote,
    threads: int = 1,
    seconds: float = 2.0,
    folder: str | None = None,
    launcher: str = "",
    progress: Callable[[str], None] = lambda _: None,
) -> DeviceRun:
    """`launcher` is shell text to put in front of the runner, such as "taskset f0"."""
    machine = last_line(checked(remote, "ask for the CPU", "uname -m"))
    if machine not in _TARGETS:
        raise UlnaError(f"{remote.name} is {machine!r}; the runner is built for {', '.join(_TARGETS)}")
    cpu = cpu_name(remote.shell("cat /proc/cpuinfo").stdout.decode(errors="replace"))
    progress("compiling, and running the reference")
    standard = Standard(workload, feeds)
    job = make_job(workload, feeds, TIERS, standard.oracle)
    if not job.outputs:
        raise UlnaError("no part of this entry point is delegated; `ulna inspect` says why")
    ends = replace(workload, outputs=tuple(job.outputs))
    if [port.tensor for port in ends.outputs] != [port.tensor for port in workload.outputs]:
        standard = Standard(ends, feeds, keep_tensors=job.partial)
    runner = static_runner(_TARGETS[machine], progress)

    place = f"{folder or remote.scratch}/ulna-{os.urandom(6).hex()}"
    enter = f"cd -- {shlex.quote(place)}"
    checked(remote, "make a folder", f"mkdir -m 700 -- {shlex.quote(place)}")
    try:
        progress(f"copying {(len(runner) + len(job.data)) / 1e6:.1f} MB")
        remote.push(runner, f"{place}/ulna-run")
        remote.push(job.data, f"{place}/bundle")
        progress("running")
        result = remote.shell(f"{enter} && chmod 700 ulna-run && {launcher} ./ulna-run bundle out {threads} {seconds}")
        if result.returncode:
            raise UlnaError(f"the runner {_describe_failure(result)} on {remote.name}: {last_line(result.stderr)}")
        outputs = checked(remote, "read the outputs", f"{enter} && cat out")
    finally:
        # Without a connection nothing can be removed, and the first error is the one to report.
        with suppress(UlnaError):
            remote.shell(f"rm -rf -- {shlex.quote(place)}")

    if len(outputs) != job.output_bytes:
        raise UlnaError(f"{remote.name} sent {len(outputs)} bytes of outputs, not {job.output_bytes}")
    checks = standard.check(job.read_outputs(outputs))
    return DeviceRun(
        model=str(workload.path),
        device=remote.name,
        machine=machine,
        cpu=cpu,
        threads=threads,
        partial=job.partial,
        passed=all(check.passed for check in checks),
        outputs=checks,
        **json.loads(last_line(result.stdout)),
    )


def _describe_failure(result: Completed) -> str:
    if 0 < (number := result.returncode - _SIGNALLED) < signal.NSIG:
        return f"crashed ({signal.strsignal(number)})"
    return f"failed with status {result.returncode}"
