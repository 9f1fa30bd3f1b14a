"""Turns samples into jobs for ulna-run, whose programs are also the fuzzer's seeds."""

import os
import tempfile
from pathlib import Path

from operators.delegated import TIERS as HOST_TIERS
from operators.products import between_products
from operators.unpacked import few_channels, matrix, sequence
from product.support import needs, saved
from safety.chains import chains, small_caches
from ulna.tools.bundle import make_job
from ulna.tools.workload import Workload

SANITIZERS = Path(os.environ.get("ULNA_SANITIZERS", "")).absolute()
needs_sanitizers = needs("ULNA_SANITIZERS", "the folder that `make sanitizers` fills")


def job_for(network, inputs=None, tiers=HOST_TIERS):
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload.open(saved(network, Path(folder)))
        return make_job(workload, workload.generate(1) if inputs is None else [inputs], tiers)


def case_jobs(cases, tiers=HOST_TIERS):
    samples = ((case.name, case.build()) for case in cases)
    return {name: job_for(sample.network, sample.inputs, tiers) for name, sample in samples}


def chain_jobs(tiers=HOST_TIERS):
    fused = [(name, sample) for name, sample in between_products() if name in ("gains", "attention")]
    fused += [
        ("few_channels", few_channels(67, 3, "ADD")),
        ("one_row", matrix("q8", "FULLY_CONNECTED", 1, 65)),
        ("shorts", matrix("q16", "CONV_2D", 7, 33)),
        ("integer_sequence", sequence("integer", 1, 5, "everything")),
        ("sequence", sequence("hybrid", 5, 17, "asymmetric")),
    ]
    with small_caches():
        return {name: job_for(sample.network, sample.inputs, tiers) for name, sample in [*chains(), *fused]}
