"""Writes output files so that a failure leaves nothing half written."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ulna.errors import UlnaError


def write_atomically(path: str | os.PathLike[str], pieces: Iterable[bytes | memoryview]) -> None:
    """The pieces may be views of the file that they replace."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".ulna-{os.urandom(6).hex()}.partial"
    try:
        # A device or a pipe is written to, never replaced.
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as file:
                file.writelines(pieces)
            return
        with partial.open("xb") as file:
            try:
                file.writelines(pieces)
                file.flush()
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise UlnaError(f"cannot write {os.fspath(path)!r}: {error.strerror}") from None


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UlnaError(f"cannot create {str(path)!r}: {error.strerror}") from None
