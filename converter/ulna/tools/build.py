"""Builds libulna.so and the static runner for a device, from the sources that the package carries."""

from __future__ import annotations

import hashlib
import importlib.util
import os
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
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Build:
    target: str
    files: list[str]


def build(target: str, output: Path, toolchain: Path | None = None, progress: Progress = lambda _: None) -> Build:
    """With a CMake `toolchain` file, that file decides the compiler and the target, and there is no runner."""
    if toolchain is None and target not in TARGETS:
        raise UlnaError(f"there is no target {target!r}; choose {' or '.join(TARGETS)}, or give --toolchain")
    make_folder(output)
    settings = {"CMAKE_TOOLCHAIN_FILE": str(toolchain.absolute())} if toolchain else {"ULNA_TARGET": target}
    files = {
        "libulna.so": _compile("libulna.so", settings, progress),
        "ulna.h": (SOURCES / "delegate" / "ulna.h").read_bytes(),
        **({} if toolchain else {"ulna-run": static_runner(target, progress).read_bytes()}),
    }
    for name, data in files.items():
        write_atomically(output / name, [data])
    if not toolchain:
        (output / "ulna-run").chmod(0o755)
    return Build(str(toolchain or target), [str(output / name) for name in files])


def static_runner(target: str, progress: Progress = lambda _: None) -> Path:
    """Linked with musl, so that it runs on Android and on any Linux. It is built once for each state of the sources."""
    digest = hashlib.sha256()
    for file in sorted(SOURCES.rglob("*")):
        digest.update(file.read_bytes() if file.is_file() else b"")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ulna")
    runner = cache / f"ulna-run-{target}-{digest.hexdigest()[:16]}"
    if not runner.exists():
        make_folder(cache)
        write_atomically(runner, [_compile("ulna-run", {"ULNA_TARGET": target, "ULNA_LIBC": "musl"}, progress)])
    return runner


def _compile(file: str, settings: dict[str, str], progress: Progress) -> bytes:
    if missing := [name for name in ("cmake", "ninja", "ziglang") if not importlib.util.find_spec(name)]:
        raise UlnaError(f"building needs {', '.join(missing)}: install Ulna with its 'device' extra")
    import ninja

    settings = settings | {"CMAKE_MAKE_PROGRAM": str(Path(ninja.BIN_DIR, "ninja")), "Python_EXECUTABLE": sys.executable}
    with tempfile.TemporaryDirectory() as work:
        _cmake(progress, "-S", str(SOURCES), "-B", work, "-GNinja", *(f"-D{k}={v}" for k, v in settings.items()))
        _cmake(progress, "--build", work, "--target", file)
        return Path(work, file).read_bytes()


def _cmake(progress: Progress, *arguments: str) -> None:
    lines = []
    command = [sys.executable, "-m", "cmake", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            lines.append(line.strip())
            progress(lines[-1])
    if process.returncode:
        first = next((i for i, line in enumerate(lines) if "error:" in line or "CMake Error" in line), -3)
        raise UlnaError(f"the build failed: {' '.join(lines[first:][:3])}")
