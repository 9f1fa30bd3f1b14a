"""Every operator case beside unmapped pages and under the sanitizers, and short runs of the fuzzer."""

import os
import subprocess
from pathlib import Path

import pytest

from operators.cases import CASES
from operators.delegated import TIERS as HOST_TIERS
from product.support import ARM_TIERS, qemu
from safety.chains import chains, small_caches, steps_of
from safety.fuzz_programs import fuzzer_command
from safety.jobs import SANITIZERS, case_jobs, chain_jobs, job_for, needs_sanitizers
from ulna.backends.native import TIERS
from ulna.tools.mobilenet import mobilenet

pytestmark = needs_sanitizers
ADDRESS, THREAD = (SANITIZERS / kind / "checked-run" for kind in ("address", "thread"))
ARM_RUNNER = os.environ.get("ULNA_ARM_RUNNER")
SHARDS = 2
# Runner, threads, and where tensors lie.
ON_THE_HOST = [([ADDRESS], 1), ([ADDRESS], 1, "front"), ([ADDRESS], 2, "back"), ([ADDRESS], 1, "odd")]


def run_jobs(jobs, tier, ways, folder):
    """The bits may depend neither on where the tensors lie nor on the thread count."""
    (folder / "bundle").write_bytes(b"".join(job.data for job in jobs.values()))
    outputs = set()
    for command, threads, *guard in ways:
        arguments = [str(word) for word in (*command, "bundle", "out", threads, 0, *guard)]
        process = subprocess.run(arguments, cwd=folder, env={"ULNA_ISA": tier}, capture_output=True, text=True)
        done = process.stdout.count(f'"{tier}"')
        assert (process.returncode, done) == (0, len(jobs)), f"{list(jobs)[done:][:1]} {tier} {guard}\n{process.stderr}"
        outputs.add((folder / "out").read_bytes())
    assert [len(output) for output in outputs] == [sum(job.output_bytes for job in jobs.values())], tier


def fuzz_briefly(jobs, folder):
    command = [*fuzzer_command(SANITIZERS / "address/fuzz-programs", folder, jobs.values()), "-seed=1", "-runs=15000"]
    # A child starts with this process's peak memory as its own, which libFuzzer would hold against it. `timeout` forks.
    process = subprocess.run(["timeout", "900", *command], capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stderr[-4000:]


@pytest.mark.parametrize("shard", range(SHARDS))
def test_operators(tmp_path, shard):
    jobs = case_jobs([case for case in CASES if not case.large][shard::SHARDS])
    for tier in HOST_TIERS:
        run_jobs(jobs, tier, ON_THE_HOST, tmp_path)
    fuzz_briefly(jobs, tmp_path)


def test_operators_that_threads_share(tmp_path):
    jobs = case_jobs({case.op: case for case in reversed(CASES) if case.large}.values(), HOST_TIERS[-1:])
    run_jobs(jobs, HOST_TIERS[-1], [([ADDRESS], 2, "back"), ([THREAD], 2)], tmp_path)


def test_chains_of_bands(tmp_path):
    jobs = chain_jobs()
    for tier in HOST_TIERS:
        run_jobs(jobs, tier, [*ON_THE_HOST, ([THREAD], 2)], tmp_path)
    fuzz_briefly(jobs, tmp_path)


def test_whole_networks(tmp_path):
    jobs = {quantized: job_for(mobilenet(quantized, 61), None, HOST_TIERS[-1:]) for quantized in (False, True)}
    run_jobs(jobs, HOST_TIERS[-1], [([ADDRESS], 1, "odd"), ([THREAD], 2)], tmp_path)


@pytest.mark.skipif(not ARM_RUNNER, reason="ULNA_ARM_RUNNER does not name an aarch64 ulna-run")
@pytest.mark.parametrize(("core", "tier"), ARM_TIERS.items())
def test_guard_pages_on_arm(tmp_path, core, tier):
    cases = {(case.op, case.types): case for case in reversed(CASES) if not case.large}.values()
    command = [*qemu(core), Path(ARM_RUNNER).absolute()]
    run_jobs(
        case_jobs(cases, [tier]) | chain_jobs([tier]), tier, [(command, 1, "front"), (command, 2, "odd")], tmp_path
    )


@pytest.mark.parametrize("tier", TIERS)
def test_the_chains_are_cut_into_bands_and_tiles(tier):
    with small_caches():
        for name, sample in chains(["f32"]):
            if "tiles" in name:
                assert "winograd_output" in {step.kernel for step in steps_of(sample, tier)}, name
            else:
                stages = [step.stage for step in steps_of(sample, tier)]
                assert max(map(stages.count, stages)) >= 3, name
