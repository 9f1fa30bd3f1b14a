"""A fixture that runs models on a device. Enable it with `pytest_plugins = ["ulna.pytest_plugin"]` in conftest.py.

def test_is_fast_and_right(ulna_device):
    report = ulna_device("model.tflite", threads=4)
    assert report.passed and report.p50_ms < 10
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

from ulna.tools.device import DeviceRun, device
from ulna.tools.inputs import given_or_generated
from ulna.tools.remote import Adb, Ssh
from ulna.tools.workload import Workload


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ulna")
    group.addoption("--ulna-adb", nargs="?", const="", metavar="SERIAL", help="run ulna_device tests over adb")
    group.addoption("--ulna-ssh", metavar="HOST", help="run ulna_device tests over ssh")


@pytest.fixture(scope="session")
def ulna_device(pytestconfig: pytest.Config) -> Callable[..., DeviceRun]:
    """Takes a model, and keywords named after the options of `ulna device`. Skips the test if no device is named."""
    serial, host = pytestconfig.getoption("ulna_adb"), pytestconfig.getoption("ulna_ssh")
    if serial is None and host is None:
        pytest.skip("no device: give --ulna-adb or --ulna-ssh")
    remote = Ssh(host) if host else Adb(serial)

    def run(
        model: str | Path,
        inputs: Sequence[str | Path] = (),
        signature: str | None = None,
        shapes: Sequence[str] = (),
        pixels: tuple[float, float] | None = None,
        **options: Any,
    ) -> DeviceRun:
        loaded = given_or_generated(Workload.open(Path(model), signature, shapes), [*map(str, inputs)], pixels)
        return device(loaded.workload, loaded.feeds, remote, **options)

    return run
