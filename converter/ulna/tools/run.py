"""Runs a model once on a user's files."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ulna.errors import UlnaError
from ulna.files import write_atomically
from ulna.ir import Array
from ulna.tools.inputs import LoadedInputs
from ulna.tools.runner import Runner
from ulna.tools.workload import Port

_SHOWN_VALUES = 8


@dataclass(frozen=True)
class Class:
    index: int
    label: str
    score: float


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    shape: list[int]
    # Dequantized. None stands for NaN or an infinity.
    first_values: list[float | None]
    top: list[Class]


@dataclass(frozen=True)
class Run:
    model: str
    notes: list[str]
    outputs: list[Output]


def run(
    inputs: LoadedInputs, labels: Path | None = None, top: int = 5, threads: int = 1, output: Path | None = None
) -> Run:
    """`output` receives every output, as stored, in an .npz archive."""
    workload, notes = inputs.workload, list(inputs.notes)
    if len(inputs.feeds) != 1:
        raise UlnaError("this command takes one value for each input")
    names = read_labels(labels) if labels else {}
    results = Runner(workload, options={}, threads=threads).allocate().run(inputs.feeds[0])
    outputs = [
        _describe(port, values, names, top, notes) for port, values in zip(workload.outputs, results, strict=True)
    ]
    if labels and not any(described.top for described in outputs):
        raise UlnaError(f"{str(labels)!r} has {max(names) + 1} labels, and no output has that many scores")
    if output:
        write_atomically(
            output, [npz_bytes({port.name: values for port, values in zip(workload.outputs, results, strict=True)})]
        )
    return Run(str(workload.path), notes, outputs)


def npz_bytes(arrays: dict[str, Array]) -> bytes:
    """Unlike `np.savez`, takes any name, "file" included."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
    return buffer.getvalue()


def read_labels(path: Path) -> dict[int, str]:
    """One label a line, by position or, if every line starts with one, by number."""
    try:
        lines = [" ".join(line.split()) for line in path.read_text(encoding="utf-8-sig").split("\n")]
    except OSError as error:
        raise UlnaError(f"cannot read {str(path)!r}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UlnaError(f"cannot read {str(path)!r}: it is not UTF-8 text") from None
    lines = [line for line in lines if line]
    if path.suffix.lower() == ".csv":
        lines = _numbered_rows(lines) or lines
    if not lines:
        raise UlnaError(f"{str(path)!r} holds no labels")
    numbered = [match for line in lines if (match := re.fullmatch(r"([0-9]{1,9})[\s:,;]+(.+)", line))]
    by_number = {int(match[1]): match[2] for match in numbered}
    return by_number if len(by_number) == len(lines) else dict(enumerate(lines))


def _numbered_rows(lines: list[str]) -> list[str]:
    """A class map's first and last columns, without its heading. Empty if the lines are not such a map."""
    rows = [row for line in lines if (row := [cell.strip() for cell in next(csv.reader([line])) if cell.strip()])]
    rows = rows if not rows or rows[0][0].isdecimal() else rows[1:]
    return [f"{row[0]} {row[-1]}" for row in rows] if all(row[0].isdecimal() and row[1:] for row in rows) else []


def _describe(port: Port, values: Array, labels: dict[int, str], top: int, notes: list[str]) -> Output:
    scores = port.real_values(values.astype(port.dtype)).reshape(-1)
    classes = []
    # ImageNet's label files and models each come with and without a first class for the background.
    extra = max(labels, default=-1) + 1 - scores.size
    counts_from_one = extra == 1 and 0 not in labels
    if labels and (extra == 0 or counts_from_one or (abs(extra) == 1 and scores.size >= 1000)):
        if counts_from_one:
            notes.append(f"{port.name}: label 1 is taken for the first score")
        elif extra:
            notes.append(f"{port.name}: the first {'label' if extra > 0 else 'score'} is taken for the background")
        ranked = [int(index) for index in np.argsort(-scores, kind="stable") if np.isfinite(scores[index])]
        classes = [
            Class(index, labels.get(index + extra, "(no label)"), float(scores[index])) for index in ranked[:top]
        ]
    shown = [float(value) if np.isfinite(value) else None for value in scores[:_SHOWN_VALUES]]
    return Output(port.name, values.dtype.name, list(values.shape), shown, classes)
