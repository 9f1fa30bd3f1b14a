"""Runs the program loader's fuzzer from fresh seeds. Usage: FUZZER FOLDER CPU_SECONDS. FOLDER keeps its corpus."""

import hashlib
import resource
import signal
import subprocess
import sys
from pathlib import Path

from operators.cases import CASES
from safety.jobs import case_jobs, chain_jobs


def fuzzer_command(fuzzer, folder, jobs):
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for code in (code for job in jobs for code in job.codes):
        (corpus / hashlib.sha1(code).hexdigest()).write_bytes(code)
    return [fuzzer, "-max_len=8192", "-timeout=120", "-verbosity=0", f"-artifact_prefix={folder}/", corpus]


def main(fuzzer, folder, seconds):
    jobs = case_jobs(case for case in CASES if not case.large) | chain_jobs()
    process = subprocess.Popen(fuzzer_command(fuzzer, Path(folder), jobs.values()))
    # The fuzzer's own limit is by the clock, which says little on a busy machine.
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (round(int(seconds) * 1.05) + 1,) * 2)
    status = process.wait()
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(f"the fuzzer ran for {used:.0f} s of CPU time")
    return 0 if status == -signal.SIGKILL and used >= int(seconds) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
