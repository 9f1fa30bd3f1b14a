"""The Arm builds under QEMU: operators in the runner, and models in aarch64 LiteRT, with and without the package."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from operators.cases import CASES, check_outputs, expected_outputs
from operators.chains import CHAINS
from operators.products import BY_TILES, SAMPLES, between_products
from operators.unpacked import FEW_CHANNELS, LONG_SHORTS, UNPACKED
from product.support import (
    ARM_TIERS,
    CORPUS,
    assert_close,
    assert_same_bits,
    converted,
    needs,
    needs_arm_library,
    needs_armv7,
    needs_corpus,
    qemu,
    quantized_network,
    real_feeds,
    run,
    run_guest,
    saved,
    small_network,
    split_network,
    stock,
)
from product.test_shapes_and_state import account
from safety.chains import chains
from ulna.backends.native.halves import multiplies_halves
from ulna.tools.bundle import make_job
from ulna.tools.convert import convert_workload
from ulna.tools.inspect import inspect
from ulna.tools.verify import Standard
from ulna.tools.workload import Workload

needs_rig = needs("ULNA_ARM_RIG", "a folder made by benchmarks/arm/setup.sh")
needs_wheel = needs("ULNA_ARM_WHEEL", "the output of `make wheel-aarch64`")
STRICT = {"disable-tflite-runtime-fallback": "true"}
SHARDS = 6
HALF_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "Convolution2DTransposeBias", "FULLY_CONNECTED")
# One of each kind of arithmetic, and quick to emulate. `make arm-corpus` runs every model.
SOME_MODELS = [["mlperftiny_kws_int8", "blazeface_short_f16", "bert_tinyseq64_int4", "dtln_tflm_int8"]]
ALL_MODELS = [[path.stem] for path in sorted(CORPUS.glob("*.tflite"))]


def run_on(core, library, jobs, folder, options, package=""):
    """Each job's outputs or error, and the log. The guest can import Ulna only from the folder `package`."""
    rig = Path(os.environ["ULNA_ARM_RIG"]).absolute()
    command = [*qemu(core), "-L", rig / "root", rig / "root/usr/bin/python3.11"]
    path = f"{rig / 'site'}:{package}".rstrip(":")
    environment = {"PYTHONHOME": str(rig / "root/usr"), "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
    assert not (rig / "site/ulna").exists()
    options = options | {"logging-severity": "info"}
    results, log = run_guest(command, Path(library).absolute(), jobs, folder, options, environment=environment)
    assert f"; tier {ARM_TIERS[core]}\n" in log
    return results, log


def delegated_nodes(log):
    return sum(map(int, re.findall(r"(\d+) of \d+ nodes of subgraph", log)))


def check_operators(samples, emulators, folder, check=check_outputs):
    """`emulators` maps each target to a command that ends in its runner. Tensors end at an unmapped page."""
    jobs, orders = [], []
    for number, sample in enumerate(samples.values()):
        workload = Workload.open(saved(sample.network, folder, f"{number}.tflite"))
        jobs.append(job := make_job(workload, [sample.inputs] * sample.runs, list(emulators)))
        assert not job.partial, list(samples)[number]
        orders.append([[port.tensor for port in job.outputs].index(port.tensor) for port in workload.outputs])
    (folder / "bundle").write_bytes(b"".join(job.data for job in jobs))
    expected, failures = [expected_outputs(sample) for sample in samples.values()], []
    for tier, command in emulators.items():
        process = subprocess.run(
            [*command, "bundle", "out", "2", "0", "back"], cwd=folder, capture_output=True, text=True
        )
        done = process.stdout.count(f'"{tier.partition("+")[0]}"')
        assert (process.returncode, done) == (0, len(jobs)), (tier, list(samples)[done:][:1], process.stderr)
        with (folder / "out").open("rb") as file:
            for (name, sample), job, order, wanted in zip(samples.items(), jobs, orders, expected, strict=True):
                runs = job.read_outputs(file.read(job.output_bytes))
                try:
                    check(sample, [run[at] for run in runs for at in order], wanted)
                except AssertionError as error:
                    failures.append(f"{name} on {tier}: {' '.join(str(error).split())[:200]}")
    assert not failures, "\n".join(failures)


@needs_rig
@needs_armv7
@needs("ULNA_ARM_RUNNER", "an aarch64 ulna-run")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_operators(tmp_path, shard):
    runner, armv7 = (Path(os.environ[name]).absolute() for name in ("ULNA_ARM_RUNNER", "ULNA_ARMV7_BUILD"))
    emulators = {tier: [*qemu(core), runner] for core, tier in ARM_TIERS.items()}
    builders = {case.name: case.build for case in CASES} | CHAINS | SAMPLES | UNPACKED | LONG_SHORTS
    samples = {name: builders[name]() for name in list(builders)[shard::SHARDS]} | dict(
        list(chains(["f32"]))[shard::SHARDS]
    )
    check_operators(samples, emulators | {"portable": ["qemu-arm", "-cpu", "cortex-a9", armv7 / "ulna-run"]}, tmp_path)


def check_halves(sample, outputs, expected):
    for ours, theirs in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.03 * abs(theirs).max(initial=0))


@needs_rig
@needs("ULNA_ARM_RUNNER", "an aarch64 ulna-run")
def test_operators_in_half_precision(tmp_path):
    builders = (
        {case.name: case.build for case in CASES if case.output_word == "f32" and case.op in HALF_PRODUCTS}
        | BY_TILES
        | FEW_CHANNELS
    )
    samples = {name: build() for name, build in builders.items()} | dict(chains(["f32"])) | dict(between_products())
    samples = {name: sample for name, sample in samples.items() if any(map(multiplies_halves, sample.network))}
    assert {layer.op for sample in samples.values() for layer in sample.network} >= set(HALF_PRODUCTS)
    runner = [*qemu("cortex-a76"), Path(os.environ["ULNA_ARM_RUNNER"]).absolute()]
    check_operators(samples, {"dotprod+fp16": runner}, tmp_path, check_halves)


@needs_rig
@needs_arm_library
@needs_corpus
def test_half_precision_changes_the_scores_but_not_the_classes(tmp_path):
    workload = Workload.open(CORPUS / "mobilenetv2_224_f32.tflite")
    feeds, options = real_feeds(workload)[:2], STRICT | {"reduce-fp32-to-fp16": "true"}
    job = (convert_workload(workload, tmp_path / "model.tflite").path, feeds)
    [scores], _ = run_on("cortex-a76", os.environ["ULNA_ARM_LIBRARY"], [job], tmp_path, options)
    for ours, feed in zip(scores, feeds, strict=True):
        [theirs] = run(stock(workload.path), *feed)
        assert np.argmax(ours) == np.argmax(theirs)
        assert 1e-4 < np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 0.1


@needs_rig
@needs_arm_library
@needs_corpus
@pytest.mark.parametrize("core", ARM_TIERS)
def test_mobilenet_names_the_coffee(tmp_path, core):
    workload = Workload.open(CORPUS / "mobilenetv2_224_int8.tflite")
    feeds = real_feeds(workload)
    job = (convert_workload(workload, tmp_path / "model.tflite").path, feeds)
    [scores], _ = run_on(core, os.environ["ULNA_ARM_LIBRARY"], [job], tmp_path, STRICT)
    assert not isinstance(scores, str), scores
    labels = (CORPUS.parent / "inputs/imagenet_labels.txt").read_text().splitlines()
    assert labels[np.argmax(scores[1])] == "espresso"
    assert all(check.passed for check in Standard(workload, feeds).check([[each] for each in scores]))


@needs_rig
@needs_wheel
@needs_corpus
@pytest.mark.parametrize("core", ARM_TIERS)
@pytest.mark.parametrize("names", ALL_MODELS if os.environ.get("ULNA_ARM_WHOLE_CORPUS") else SOME_MODELS, ids="+".join)
def test_whole_models_from_the_wheel_converted_and_not(tmp_path, names, core):
    with zipfile.ZipFile(os.environ["ULNA_ARM_WHEEL"]) as wheel:
        wheel.extractall(package := tmp_path / "package")
    paths = [CORPUS / f"{name}.tflite" for name in names]
    # The guest calls `invoke`, which runs the first subgraph.
    workloads = [
        each if not (each := Workload.open(path)).subgraph else Workload.entry_points(path)[0] for path in paths
    ]
    feeds = [real_feeds(workload) for workload in workloads]
    copies = [convert_workload(workload, tmp_path / workload.path.name).path for workload in workloads]
    library = package / "ulna/libulna.so"
    stored, stored_log = run_on(core, library, [*zip(copies, feeds, strict=True)], tmp_path, {})
    compiled, compiled_log = run_on(core, library, [*zip(paths, feeds, strict=True)], tmp_path, {}, package)

    delegated = sum(inspect(path).delegated_nodes for path in paths)
    for log in (stored_log, compiled_log):
        assert delegated_nodes(log) == delegated > 0, log
    for workload, inputs, outputs, others in zip(workloads, feeds, stored, compiled, strict=True):
        assert not isinstance(outputs, str) and not isinstance(others, str), (outputs, others)
        assert_same_bits(outputs, others)
        count = len(workload.outputs)
        runs = [outputs[start : start + count] for start in range(0, len(outputs), count)]
        assert [check for check in Standard(workload, inputs).check(runs) if not check.passed] == []


@needs_rig
@needs_armv7
def test_converted_models_in_the_armv7_interpreter(tmp_path):
    rig = Path(os.environ["ULNA_ARM_RIG"], "armv7").absolute()
    libraries = ":".join(f"{rig}/root/usr/lib/arm-linux-gnueabihf/{name}" for name in ("blas", "lapack"))
    command = [shutil.which("qemu-arm"), "-cpu", "cortex-a7", "-L", rig / "root", "-E", f"LD_LIBRARY_PATH={libraries}"]
    environment = {"PYTHONHOME": str(rig / "root/usr"), "PYTHONPATH": str(rig / "site")}
    networks = (small_network(), quantized_network(), split_network(), account())
    paths = [saved(network, tmp_path, f"{number}.tflite") for number, network in enumerate(networks)]
    jobs = [(converted(path), Workload.open(path).generate(2)) for path in paths]
    results, log = run_guest(
        [*command, rig / "root/usr/bin/python3.11"],
        Path(os.environ["ULNA_ARMV7_BUILD"], "libulna.so").absolute(),
        jobs,
        tmp_path,
        {"logging-severity": "info"},
        "tflite_runtime",
        environment,
    )
    assert delegated_nodes(log) == sum(inspect(path).delegated_nodes for path in paths), log
    for (path, feeds), outputs in zip(jobs, results, strict=True):
        assert not isinstance(outputs, str), outputs
        reference = stock(path)
        assert_close(outputs, [output for feed in feeds for output in run(reference, *feed)])
