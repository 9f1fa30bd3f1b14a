"""Models that were converted earlier, and the files that converting writes."""

import resource
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from operators.delegated import TIERS
from product.support import assert_close, converted, delegated, run, saved, small_network, stock, weights
from safety.fixture import FIXTURES, PRESENT
from ulna.errors import UlnaError
from ulna.tools.convert import convert

INPUTS = np.int8(weights(1, 8, 8, 4) * 127), weights(1, 5, 5, 3)


def run_without_compiler(path, remove_compiler, capfd):
    remove_compiler()
    assert_close(run(delegated(path, logging_severity="info"), *INPUTS), run(stock(path), *INPUTS))
    return capfd.readouterr().err


@pytest.mark.parametrize("tier", TIERS)
def test_the_present_version_runs_its_stored_programs(remove_compiler, capfd, monkeypatch, tier):
    """If this fails, the format has changed: raise its version and run `make fixture`."""
    monkeypatch.setenv("ULNA_ISA", tier)
    assert "10 of 11 nodes" in run_without_compiler(PRESENT, remove_compiler, capfd)


@pytest.mark.parametrize("path", sorted(FIXTURES.iterdir()), ids=lambda path: path.stem)
def test_every_version_runs_and_converts_again(tmp_path, remove_compiler, capfd, path):
    assert_close(run(delegated(path), *INPUTS), run(stock(path), *INPUTS))
    again = converted(tmp_path / shutil.copy(path, tmp_path))
    assert ("another format version" in run_without_compiler(path, remove_compiler, capfd)) == (path != PRESENT)
    assert "10 of 11 nodes" in run_without_compiler(again, remove_compiler, capfd)


@contextmanager
def disk_full_after(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = saved(small_network(), tmp_path)
    original = path.read_bytes()
    with pytest.raises(UlnaError, match="cannot write"), disk_full_after(len(original)):
        convert(path, path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, original)]
