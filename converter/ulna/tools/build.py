"""Builds libulna.so for a device, from the sources that the package carries."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ulna._ffi import LIBRARY
from ulna.errors import UlnaError
from ulna.files import make_folder, write_atomically

TARGETS = ("aarch64-linux", "x86_64-linux")
SOURCES = LIBRARY.with_name("source")


@dataclass(frozen=True)
class Build:
    target: str
    files: list[str]


def build(
    target: str, output: Path, toolchain: Path | None = None, progress: Callable[[str], None] = lambda _: None
) -> Build:
    """With a CMake `toolchain` file, that file decides the compiler and the target."""
    if toolchain is None and target not in TARGETS:
        raise UlnaError(f"there is no target {target!r}; choose {' or '.join(TARGETS)}, or give --toolchain")
    if missing := [name for name in ("cmake", "ninja", "ziglang") if not importlib.util.find_spec(name)]:
        raise UlnaError(f"building needs {', '.join(missing)}: install Ulna with its 'build' extra")
    import ninja

    make_folder(output)
    settings = {
        "CMAKE_MAKE_PROGRAM": Path(ninja.BIN_DIR, "ninja"),
        "Python_EXECUTABLE": sys.executable,
        **({"CMAKE_TOOLCHAIN_FILE": toolchain.absolute()} if toolchain else {"ULNA_TARGET": target}),
    }
    with tempfile.TemporaryDirectory() as work:
        _cmake(progress, "-S", str(SOURCES), "-B", work, "-GNinja", *(f"-D{k}={v}" for k, v in settings.items()))
        _cmake(progress, "--build", work)
        files = [Path(work, "libulna.so"), SOURCES / "delegate" / "ulna.h"]
        for file in files:
            write_atomically(output / file.name, [file.read_bytes()])
    return Build(str(toolchain or target), [str(output / file.name) for file in files])


def _cmake(progress: Callable[[str], None], *arguments: str) -> None:
    lines = []
    command = [sys.executable, "-m", "cmake", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            lines.append(line.strip())
            progress(lines[-1])
    if process.returncode:
        first = next((i for i, line in enumerate(lines) if "error:" in line or "CMake Error" in line), -3)
        raise UlnaError(f"the build failed: {' '.join(lines[first:][:3])}")
