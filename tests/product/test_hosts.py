"""Hosts other than this Python's LiteRT, and Ulna installed outside the checkout."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ulna
from product.support import (
    CLASSIFIERS,
    CORPUS,
    ROOT,
    assert_close,
    assert_same_bits,
    compile_c_host,
    converted,
    needs,
    needs_arm_library,
    needs_armv7,
    needs_corpus,
    real_feeds,
    run,
    run_guest,
    saved,
    small_network,
    split_network,
    stock,
    strict,
    weights,
)
from product.test_partitioning import loop
from product.test_shapes_and_state import account
from ulna.network import Network
from ulna.tools.convert import convert
from ulna.tools.workload import Workload

STRICT = {"disable-tflite-runtime-fallback": "true"}
OLD_HOST = os.environ.get("ULNA_OLD_HOST_PYTHON")
needs_old_host = needs("ULNA_OLD_HOST_PYTHON", "a Python with tflite-runtime 2.14 and an installed wheel of Ulna")
needs_git_install = needs("ULNA_GIT_INSTALL_PYTHON", "a Python with Ulna installed from a git URL")


def installed_library(python, folder):
    code = "import ulna; print(ulna.__file__, ulna.library_path(), sep='\\n')"
    module, library = subprocess.check_output([python, "-c", code], cwd=folder, text=True).splitlines()
    assert Path(module).parent == Path(library).parent != ROOT / "converter" / "ulna"
    return library


@pytest.mark.parametrize(
    "library",
    [
        pytest.param(ulna.library_path(), id="host"),
        pytest.param(os.environ.get("ULNA_ARM_LIBRARY"), id="aarch64", marks=needs_arm_library),
        pytest.param(f"{os.environ.get('ULNA_ARMV7_BUILD')}/libulna.so", id="armv7", marks=needs_armv7),
    ],
)
def test_the_library_needs_only_libc_and_exports_only_its_own_names(library):
    dump = subprocess.check_output(["objdump", "-pT", library], text=True)
    assert all(re.match(r"lib(c|m|dl|pthread|rt)\.so|ld-linux", name) for name in re.findall(r"NEEDED +(\S+)", dump))
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", dump))) <= 17
    exported = [line.split()[-1] for line in dump.splitlines() if re.match(r"[0-9a-f]{8,16} [gw ]{2}.* \.", line)]
    assert "ulna_delegate_create" in exported
    assert [name for name in exported if not name.startswith(("ulna_", "tflite_plugin_"))] == []


def test_the_library_is_under_2_mb():
    assert Path(ulna.library_path()).stat().st_size < 2_000_000


@needs_arm_library
def test_the_arm_library_is_under_2_mb():
    assert Path(os.environ["ULNA_ARM_LIBRARY"]).stat().st_size < 2_000_000


def test_a_c_program_without_python(tmp_path):
    compile_c_host(Path(__file__).with_name("c_host.c"), Path(ulna.library_path()), tmp_path / "host")
    path, image = saved(small_network(), tmp_path), weights(1, 9, 9, 4)
    image.tofile(tmp_path / "in")

    def run_in_c(model):
        process = subprocess.run(["./host", model, "in", "out"], cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return [np.fromfile(tmp_path / "out", np.float32).reshape(1, 9, 9, 5)], process.stderr

    outputs, log = run_in_c(converted(path))
    assert "2 of 2 nodes" in log
    assert_same_bits(outputs, run(strict(path), image))
    outputs, log = run_in_c(path)
    assert "0 of 2 nodes" in log and "`ulna convert`" in log
    assert_close(outputs, run(stock(path), image))


def shared_with_xnnpack():
    """After a resize, 2.14 drops the delegates' nodes and prepares them again."""
    net = Network()
    net.output(net.fully_connected(net.tanh(net.fully_connected(net.input((2, 6)), weights(7, 6))), weights(3, 7)))
    return net


@needs_old_host
@pytest.mark.parametrize("options", [{}, {"first-delegate-node-index": "1"}])
def test_old_host_with_fallback_resizes_loops_and_variables(tmp_path, options):
    cases = [
        (small_network(), [[weights(1, size, 9, 4)] for size in (9, 5, 9)]),
        (split_network(), [[weights(2, 6)]]),
        (shared_with_xnnpack(), [[weights(rows, 6)] for rows in (2, 5, 2)]),
        (loop(grows=False), [[np.int32(0), weights(2)]]),
        (account(detour=True), [[weights(rows, 2)] for rows in (1, 1, 3, 1)]),
    ]
    jobs = [(saved(net, tmp_path, f"{number}.tflite"), feeds) for number, (net, feeds) in enumerate(cases)]
    jobs += [(converted(path), feeds) for path, feeds in jobs]
    library, options = installed_library(OLD_HOST, tmp_path), options | {"logging-severity": "info"}
    results, log = run_guest([OLD_HOST], library, jobs, tmp_path, options, "tflite_runtime")
    assert log.count("the stored programs are current") >= len(cases) and "the interpreter runs" not in log
    for (path, feeds), outputs in zip(jobs, results, strict=True):
        assert not isinstance(outputs, str), outputs
        reference = stock(path)
        assert_close(outputs, [output for feed in feeds for output in run(reference, *feed)])


@needs_old_host
def test_load_delegate_in_the_old_host(tmp_path):
    code = """
import sys, ulna
delegate = ulna.load_delegate(disable_tflite_runtime_fallback=True)
from tflite_runtime.interpreter import Interpreter
Interpreter(sys.argv[1], experimental_delegates=[delegate]).allocate_tensors()
"""
    subprocess.run([OLD_HOST, "-c", code, saved(small_network(), tmp_path)], cwd=tmp_path, check=True)


@needs_corpus
@pytest.mark.parametrize(
    ("variable", "host"),
    [
        pytest.param("ULNA_OLD_HOST_PYTHON", "tflite_runtime", marks=needs_old_host),
        pytest.param("ULNA_GIT_INSTALL_PYTHON", "ai_edge_litert", marks=needs_git_install),
    ],
)
def test_an_installed_package_runs_the_classifiers(tmp_path, variable, host):
    python, jobs, expected = os.environ[variable], [], []
    for name in CLASSIFIERS:
        path = CORPUS / f"{name}.tflite"
        [feed, *_] = real_feeds(Workload.open(path))
        convert(path, tmp_path / path.name)
        jobs += [(path, [feed]), (tmp_path / path.name, [feed])]
        expected += [run(strict(path), *feed)] * 2
    options = STRICT | {"logging-severity": "info"}
    results, log = run_guest([python], installed_library(python, tmp_path), jobs, tmp_path, options, host)
    assert [result for result in results if isinstance(result, str)] == []
    assert log.count("the stored programs are current") == len(CLASSIFIERS)
    for outputs, wanted in zip(results, expected, strict=True):
        assert_same_bits(outputs, wanted)


@needs_git_install
def test_the_installed_command(tmp_path):
    command = Path(os.environ["ULNA_GIT_INSTALL_PYTHON"]).with_name("ulna")
    path = saved(small_network(), tmp_path)
    for arguments in (["convert", path, "-o", path], ["verify", path], ["bench", path, "--seconds", "0"]):
        subprocess.run([command, *arguments], cwd=tmp_path, check=True)
