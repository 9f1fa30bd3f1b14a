"""Models converted here run in aarch64 LiteRT under QEMU, where there is no ulna package."""

import os
from pathlib import Path

import numpy as np
import pytest

from operators.cases import CASES, check_outputs, expected_outputs
from product.support import ARM_TIERS, CORPUS, converted, needs, needs_corpus, qemu, real_feeds, run_guest, saved
from ulna.tools.convert import convert
from ulna.tools.verify import Standard
from ulna.tools.workload import Workload

pytestmark = [
    needs("ULNA_ARM_RIG", "a folder made by benchmarks/arm/setup.sh"),
    needs("ULNA_ARM_LIBRARY", "an aarch64 libulna.so"),
]
SHARDS = 6


def run_on(core, jobs, folder):
    rig = Path(os.environ["ULNA_ARM_RIG"]).absolute()
    command = [*qemu(core), "-L", rig / "root", rig / "root/usr/bin/python3.11"]
    environment = {"PYTHONHOME": str(rig / "root/usr"), "PYTHONPATH": str(rig / "site"), "OPENBLAS_NUM_THREADS": "1"}
    library = Path(os.environ["ULNA_ARM_LIBRARY"]).absolute()
    options = {"disable-tflite-runtime-fallback": "true", "logging-severity": "info"}
    assert not (rig / "site/ulna").exists()
    results, log = run_guest(command, library, jobs, folder, options, environment=environment)
    assert f"; tier {ARM_TIERS[core]}\n" in log
    return results


@pytest.mark.parametrize("shard", range(SHARDS))
def test_operators(tmp_path, shard):
    samples = {case.name: case.build() for case in CASES[shard::SHARDS]}
    expected = {name: expected_outputs(sample) for name, sample in samples.items()}
    jobs = [
        (converted(saved(sample.network, tmp_path, f"{number}.tflite")), [sample.inputs] * sample.runs)
        for number, sample in enumerate(samples.values())
    ]
    failures = []
    for core in ARM_TIERS:
        for (name, sample), outputs in zip(samples.items(), run_on(core, jobs, tmp_path), strict=True):
            try:
                assert not isinstance(outputs, str), outputs
                check_outputs(sample, outputs, expected[name])
            except AssertionError as error:
                failures.append(f"{name} on {core}: {' '.join(str(error).split())[:200]}")
    assert not failures, "\n".join(failures)


@needs_corpus
@pytest.mark.parametrize("core", ARM_TIERS)
def test_mobilenet_names_the_coffee(tmp_path, core):
    workload = Workload.open(CORPUS / "mobilenetv2_224_int8.tflite")
    convert(workload.path, tmp_path / "model.tflite")
    feeds = real_feeds(workload)
    [scores] = run_on(core, [(tmp_path / "model.tflite", feeds)], tmp_path)
    assert not isinstance(scores, str), scores
    labels = (CORPUS.parent / "inputs/imagenet_labels.txt").read_text().splitlines()
    assert labels[np.argmax(scores[1])] == "espresso"
    assert all(check.passed for check in Standard(workload, feeds).check([[each] for each in scores]))
