"""Every operator case beside unmapped pages and under the sanitizers, and a short run of the fuzzer."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from operators.cases import CASES
from product.support import ARM_TIERS, needs, qemu, saved
from ulna._ffi import lib
from ulna.backends.native import TIERS
from ulna.delegate.plan import TIER_NAMES
from ulna.tools.bundle import make_job
from ulna.tools.mobilenet import mobilenet
from ulna.tools.workload import Workload

pytestmark = needs("ULNA_SANITIZERS", "the folder that `make sanitizers` fills")
SANITIZERS = Path(os.environ.get("ULNA_SANITIZERS", "")).absolute()
HOST_TIERS = [name for tier, name in enumerate(TIER_NAMES) if lib.ulna_tier_available(tier)]
ARM_RUNNER = os.environ.get("ULNA_ARM_RUNNER")
SHARDS = 4


def job_for(network, inputs, folder):
    workload = Workload.open(saved(network, folder))
    return make_job(
        workload, [inputs] if inputs is not None else workload.generate(1), TIERS if ARM_RUNNER else HOST_TIERS
    )


def run_everywhere(jobs, folder):
    """Within a tier, the bits may depend neither on where the tensors lie nor on the thread count."""
    (folder / "bundle").write_bytes(b"".join(job.data for job in jobs.values()))
    address, thread = (SANITIZERS / kind / "checked-run" for kind in ("address", "thread"))
    ways = {tier: [([address], 1), ([address], 1, "front"), ([address], 3, "back")] for tier in HOST_TIERS}
    ways[HOST_TIERS[-1]].append(([thread], 3))
    for core, tier in ARM_TIERS.items() if ARM_RUNNER else ():
        ways[tier] = [([*qemu(core), Path(ARM_RUNNER).absolute()], *way) for way in ((1, "front"), (2, "back"))]
    for tier, commands in ways.items():
        outputs = set()
        for command, threads, *guard in commands:
            arguments = map(str, [*command, "bundle", "out", threads, 0, *guard])
            process = subprocess.run([*arguments], cwd=folder, env={"ULNA_ISA": tier}, capture_output=True, text=True)
            done = process.stdout.count(f'"{tier}"')
            assert (process.returncode, done) == (0, len(jobs)), (
                f"{list(jobs)[done:][:1]} {tier} {guard}\n{process.stderr}"
            )
            outputs.add((folder / "out").read_bytes())
        assert [len(output) for output in outputs] == [sum(job.output_bytes for job in jobs.values())], tier


@pytest.mark.parametrize("shard", range(SHARDS))
def test_operators(tmp_path, shard):
    samples = ((case.name, case.build()) for case in CASES[shard::SHARDS])
    run_everywhere({name: job_for(sample.network, sample.inputs, tmp_path) for name, sample in samples}, tmp_path)


def test_fused_bands_on_several_threads(tmp_path):
    jobs = {quantized: job_for(mobilenet(quantized, 61), None, tmp_path) for quantized in (False, True)}
    run_everywhere(jobs, tmp_path)


def test_the_fuzzer_finds_nothing(tmp_path):
    """ULNA_FUZZ_SECONDS makes the run longer. tests/native/finds holds programs that once got past the checks."""
    seeds = tmp_path / "seeds"
    seeds.mkdir()
    for case in {(case.op, case.types): case for case in CASES if not case.large}.values():
        sample = case.build()
        for code in job_for(sample.network, sample.inputs, tmp_path).codes:
            (seeds / hashlib.sha1(code).hexdigest()).write_bytes(code)
    seconds = os.environ.get("ULNA_FUZZ_SECONDS")
    limits = [f"-max_total_time={seconds}"] if seconds else ["-seed=1", "-runs=100000"]
    command = [SANITIZERS / "address/fuzz-programs", *limits, "-max_len=4096", seeds]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stderr[-4000:]
