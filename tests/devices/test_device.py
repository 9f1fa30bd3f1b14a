"""`ulna device` against a real adbd and a real sshd, with the aarch64 runner under QEMU."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from product.report_schemas import FOLDER
from product.support import error_lines, needs, qemu, quantized_network, saved, small_network, split_network
from product.test_shapes_and_state import account

pytestmark = [
    needs("ULNA_DEVICE_SERVERS", "a folder made by tests/devices/setup.sh"),
    needs("ULNA_ARM_RIG", "a folder made by benchmarks/arm/setup.sh"),
]
SERIAL = "127.0.0.1:5555"
each_transport = pytest.mark.parametrize("transport", [["--adb"], ["--ssh", "board"]], ids=["adb", "ssh"])


def emulator(core="cortex-a76"):
    return shlex.join(map(str, qemu(core)))


class Board:
    """Runs commands inside the servers' namespaces, the only place from which they can be reached."""

    def __init__(self, pid, home, work):
        self.work, self.adb = work, home / "bin/adb"
        self.scratch = work / """it's a "folder" $(touch injected)"""
        self.scratch.mkdir()
        self._enter = ["nsenter", f"--target={pid}", "--net", "--mount", f"--wd={work}"]
        kept = ("PATH", "HOME", "XDG_CACHE_HOME")
        self._environment = {name: os.environ[name] for name in kept if name in os.environ}
        self._environment["ADBUTILS_ADB_PATH"] = str(self.adb)

    def run(self, *command):
        command = [*self._enter, *map(str, command)]
        return subprocess.run(command, capture_output=True, text=True, env=self._environment, timeout=900)

    def connect(self, serial):
        assert "connected to" in self.run(self.adb, "connect", serial).stdout
        self.run(self.adb, "-s", serial, "wait-for-device")

    def device(self, network, *arguments, launcher=None, status=0):
        """The checked JSON report, the text, or the one line of error."""
        options = ["--seconds", 0.05, "--folder", self.scratch, "--launcher", launcher or emulator()]
        process = self.run(sys.executable, "-m", "ulna", "device", saved(network, self.work), *options, *arguments)
        errors = error_lines(process.stderr)
        assert (process.returncode, len(errors)) == (status, bool(status)), process.stderr
        if "--json" in arguments:
            jsonschema.validate(report := json.loads(process.stdout), json.loads((FOLDER / "device.json").read_text()))
            return report
        return errors[0] if status else process.stdout


@pytest.fixture
def board(tmp_path):
    (home := tmp_path / "home").mkdir()
    isolate = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child"]
    command = [*isolate, Path(__file__).with_name("serve.sh"), Path(os.environ["ULNA_DEVICE_SERVERS"]).absolute(), home]
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as servers,
    ):
        assert servers.stdout.readline() == "ready\n", (home / "log").read_text()
        board = Board(servers.pid, home, tmp_path)
        listening = [line.split()[3] for line in board.run("ss", "-Hltn").stdout.splitlines()]
        assert len(listening) == 3 and all("127.0.0.1" in address for address in listening)
        board.connect(SERIAL)
        yield board


@each_transport
def test_a_model_runs_and_leaves_nothing_behind(board, transport):
    report = board.device(quantized_network(), "--json", "--threads", 2, *transport)
    assert (report["machine"], report["tier"], report["threads"]) == ("aarch64", "dotprod", 2)
    assert report["passed"] and not report["partial"] and 0 < report["p50_ms"] <= report["p99_ms"]
    assert list(board.scratch.iterdir()) == [] == list(board.work.rglob("injected"))


def test_times_without_the_fallback_nodes_are_partial(board):
    text = board.device(split_network(), "--adb", SERIAL, launcher=emulator("cortex-a53"))
    assert "Tier neon" in text and "partial" in text and text.count(" ok") == 2


def test_variables_keep_their_values_from_input_to_input(board):
    report = board.device(account(), "--json", "--ssh", "board", launcher=emulator("neoverse-n2"))
    assert report["passed"] and not report["partial"] and report["tier"] == "i8mm"


def test_wrong_results_fail(board):
    spoil = shlex.join(["sh", "-c", f'{emulator()} "$@" && head -c 800 /dev/zero 1<>out', "sh"])
    assert not board.device(small_network(), "--json", "--adb", launcher=spoil, status=1)["passed"]


@each_transport
def test_a_crash_is_named_and_cleaned_up(board, transport):
    line = board.device(small_network(), *transport, launcher="sh -c 'kill -SEGV $$'", status=2)
    assert "the runner crashed (Segmentation fault)" in line
    assert list(board.scratch.iterdir()) == []


@each_transport
def test_a_dropped_connection(board, transport):
    # Over ssh, the shell's parent is the server's end of this one session.
    drop = f"adb disconnect {SERIAL}; sleep 5;" if transport == ["--adb"] else "kill -KILL $PPID;"
    assert "no connection to" in board.device(small_network(), *transport, launcher=drop, status=2)


def test_no_device_and_several(board):
    assert "Connection refused" in board.device(small_network(), "--ssh", "switched-off", status=2)
    assert f"no device 'other'; give --adb one of {SERIAL}" in board.device(small_network(), "--adb", "other", status=2)
    board.connect("localhost:5555")
    assert "several devices" in board.device(small_network(), "--adb", status=2)
    board.run(board.adb, "disconnect")
    assert board.device(small_network(), "--adb", status=2) == "ulna: adb finds no device"


def test_the_pytest_fixture(board):
    saved(small_network(), board.work)
    (board.work / "conftest.py").write_text('pytest_plugins = ["ulna.pytest_plugin"]')
    (board.work / "test_mine.py").write_text(f"""
def test_mine(ulna_device):
    report = ulna_device("model.tflite", seconds=0, folder={str(board.scratch)!r}, launcher={emulator()!r})
    assert report.passed and report.tier == "dotprod"
""")
    for option, outcome in (("--ulna-ssh=board", "1 passed"), ("--ulna-adb", "1 passed"), ("-q", "1 skipped")):
        assert outcome in board.run(sys.executable, "-m", "pytest", "test_mine.py", option).stdout
