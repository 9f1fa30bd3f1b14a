"""A shell on a device, over adb or ssh."""

from __future__ import annotations

import importlib.util
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from ulna.errors import UlnaError

Completed = subprocess.CompletedProcess[bytes]
# What ssh reports for a failure of its own.
_NO_STATUS = 255


class Remote(Protocol):
    name: str
    # Where programs may be put and run.
    scratch: str

    def shell(self, command: str) -> Completed: ...
    def push(self, data: bytes, path: str) -> None: ...


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2].strip()


def checked(remote: Remote, action: str, command: str) -> bytes:
    result = remote.shell(command)
    if result.returncode:
        raise UlnaError(f"cannot {action} on {remote.name}: {last_line(result.stderr)}")
    return result.stdout


class Ssh:
    """The system's ssh, so that the user's configuration and keys apply. It never asks for a password."""

    scratch = "/tmp"

    def __init__(self, host: str) -> None:
        self.name = host

    def shell(self, command: str, data: bytes = b"") -> Completed:
        options = ["-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=5"]
        # The trailing exit makes the shell outlive the command, and so report a signal as a status.
        script = f"sh -c {shlex.quote(command + '; exit $?')}"
        try:
            result = subprocess.run(["ssh", *options, "--", self.name, script], input=data, capture_output=True)
        except OSError as error:
            raise UlnaError(f"cannot start ssh: {error.strerror}") from None
        if result.returncode == _NO_STATUS:
            raise UlnaError(f"no connection to {self.name}: {last_line(result.stderr) or 'it was dropped'}")
        return result

    def push(self, data: bytes, path: str) -> None:
        if (result := self.shell(f"cat > {shlex.quote(path)}", data)).returncode:
            raise UlnaError(f"cannot copy to {self.name}: {last_line(result.stderr)}")


class Adb:
    scratch = "/data/local/tmp"

    def __init__(self, serial: str = "") -> None:
        """With no serial, the only device attached."""
        if not importlib.util.find_spec("adbutils"):
            raise UlnaError("--adb needs adbutils: install Ulna with its 'device' extra")
        import adbutils

        self.name = "adb"
        with self._connection():
            states = {entry.serial: entry.state for entry in adbutils.adb.list()}
        if not states:
            raise UlnaError("adb finds no device")
        if serial not in states and (serial or len(states) > 1):
            problem = f"no device {serial!r}" if serial else "several devices"
            raise UlnaError(f"adb finds {problem}; give --adb one of {', '.join(states)}")
        self.name = serial or next(iter(states))
        if states[self.name] != "device":
            raise UlnaError(f"the device {self.name} is {states[self.name]}")
        self._device = adbutils.adb.device(self.name)

    def shell(self, command: str) -> Completed:
        with self._connection():
            result = self._device.shell2(command + "; exit $?", timeout=None, encoding=None, v2=True)
        return Completed(command, result.returncode, result.stdout, result.stderr)

    def push(self, data: bytes, path: str) -> None:
        with self._connection():
            self._device.sync.push(data, path)

    @contextmanager
    def _connection(self) -> Iterator[None]:
        import adbutils

        try:
            yield
        except (adbutils.AdbError, OSError, EOFError, subprocess.SubprocessError) as error:
            raise UlnaError(f"no connection to {self.name}: {error or 'it was dropped'}") from None
