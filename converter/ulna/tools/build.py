"""Builds libulna.so and the static runner for a device, from the sources that the package carries."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ulna._ffi import LIBRARY
from ulna.errors import UlnaError
from ulna.files import make_folder, write_atomically

TARGETS = ("aarch64-linux", "armv7-linux", "x86_64-linux", "aarch64-android")
SOURCES = LIBRARY.with_name("source")
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Build:
    target: str
    files: list[str]


def build(target: str, output: Path, toolchain: Path | None = None, progress: Progress = lambda _: None) -> Build:
    """With a CMake `toolchain` file, that file decides the compiler and the target, and there is no runner."""
    if toolchain is None and target not in TARGETS:
        raise UlnaError(f"there is no target {target!r}; choose one of {', '.join(TARGETS)}, or give --toolchain")
    android = _android_settings() if target == "aarch64-android" and not toolchain else None
    make_folder(output)
    if toolchain:
        files = _compile(["libulna.so"], {"CMAKE_TOOLCHAIN_FILE": str(toolchain.absolute())}, progress)
    elif android:
        files = _compile(["libulna.so"], android, progress)
        files["ulna-run"] = static_runner("aarch64-linux", progress)
        files["UlnaDelegate.java"] = (SOURCES / "java" / "ulna" / "UlnaDelegate.java").read_bytes()
    else:
        files = _compile(["libulna.so", "ulna-run"], {"ULNA_TARGET": target}, progress)
        _keep(_cached_runner(target), files["ulna-run"])
    files["ulna.h"] = (SOURCES / "delegate" / "ulna.h").read_bytes()
    for name, data in files.items():
        write_atomically(output / name, [data])
    if "ulna-run" in files:
        (output / "ulna-run").chmod(0o755)
    return Build(str(toolchain or target), [str(output / name) for name in files])


def static_runner(target: str, progress: Progress = lambda _: None) -> bytes:
    """Linked with musl, so that it runs on Android and on any Linux. It is built once for each state of the sources."""
    if (cached := _cached_runner(target)).exists():
        return cached.read_bytes()
    runner = _compile(["ulna-run"], {"ULNA_TARGET": target}, progress)["ulna-run"]
    _keep(cached, runner)
    return runner


def _cached_runner(target: str) -> Path:
    digest = hashlib.sha256()
    for file in sorted(SOURCES.rglob("*")):
        digest.update(file.read_bytes() if file.is_file() else b"")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ulna")
    return cache / f"ulna-run-{target}-{digest.hexdigest()[:16]}"


def _keep(path: Path, data: bytes) -> None:
    make_folder(path.parent)
    write_atomically(path, [data])


def _android_settings() -> dict[str, str]:
    ndk = os.environ.get("ANDROID_NDK_HOME", "")
    toolchain = Path(ndk, "build", "cmake", "android.toolchain.cmake").absolute()
    if not ndk or not toolchain.is_file():
        raise UlnaError(
            f"ANDROID_NDK_HOME {f'is {ndk!r}, which holds no NDK' if ndk else 'is not set'}; install the NDK with "
            "Android Studio's SDK Manager or from https://developer.android.com/ndk/downloads, and point to it"
        )
    return {"CMAKE_TOOLCHAIN_FILE": str(toolchain), "ANDROID_ABI": "arm64-v8a", "ANDROID_PLATFORM": "android-21"}


def _compile(files: Sequence[str], settings: dict[str, str], progress: Progress) -> dict[str, bytes]:
    if missing := [name for name in ("cmake", "ninja", "ziglang") if not importlib.util.find_spec(name)]:
        raise UlnaError(f"building needs {', '.join(missing)}: install Ulna with its 'device' extra")
    import ninja

    settings = settings | {"CMAKE_MAKE_PROGRAM": str(Path(ninja.BIN_DIR, "ninja")), "Python_EXECUTABLE": sys.executable}
    with tempfile.TemporaryDirectory() as work:
        _cmake(progress, "-S", str(SOURCES), "-B", work, "-GNinja", *(f"-D{k}={v}" for k, v in settings.items()))
        _cmake(progress, "--build", work, "--target", *files)
        return {file: Path(work, file).read_bytes() for file in files}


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
