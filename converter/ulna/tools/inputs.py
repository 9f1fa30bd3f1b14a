"""Turns a user's files into a model's inputs, and says what was done to them."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ulna.errors import UlnaError
from ulna.ir import Array
from ulna.text import shape_text
from ulna.tools.workload import Feed, Port, Workload, input_names

_IMAGE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class LoadedInputs:
    # Resized to the arrays, where the model leaves their sizes open.
    workload: Workload
    feeds: list[Feed]
    notes: list[str]


def load_inputs(
    workload: Workload, arguments: Sequence[str], pixels: tuple[float, float] | None = None
) -> LoadedInputs:
    """Each argument is `[NAME=]FILE`. Unnamed files go to the inputs in turn, and further rounds make further feeds.

    `pixels` are the real values that black and white become.
    """
    given: list[list[Array]] = [[] for _ in workload.inputs]
    notes = []
    for argument in arguments:
        name, _, file = (
            ("", "", argument) if "=" not in argument or Path(argument).exists() else argument.partition("=")
        )
        path = Path(file)
        try:
            arrays = _read_archive(path) if path.suffix.lower() == ".npz" else {name: None}
            for key, array in arrays.items():
                position = _position(workload, name if name and len(arrays) == 1 else key, given)
                port = workload.inputs[position]
                values, steps = _read(path, port, pixels) if array is None else _fit(array, port)
                given[position].append(values)
                notes.append(f"{port.name}: {', '.join([path.name, *steps])}")
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, Image.DecompressionBombError) as error:
            raise UlnaError(f"cannot read {file!r}: {getattr(error, 'strerror', None) or error}") from None

    count = max(map(len, given), default=1)
    for port, values_given in zip(workload.inputs, given, strict=True):
        if len(values_given) != count or not values_given:
            raise UlnaError(f"input {port.name!r} lacks a value; give it as --input {port.name}=FILE")
        if len({values.shape for values in values_given}) > 1:
            raise UlnaError(f"the values for input {port.name!r} differ in shape")
    resized = workload.with_shapes({position: values[0].shape for position, values in enumerate(given)})
    return LoadedInputs(resized, [[values[n] for values in given] for n in range(count)], notes)


def given_or_generated(
    workload: Workload, arguments: Sequence[str], pixels: tuple[float, float] | None = None, runs: int = 4
) -> LoadedInputs:
    return (
        load_inputs(workload, arguments, pixels) if arguments else LoadedInputs(workload, workload.generate(runs), [])
    )


def _position(workload: Workload, name: str, given: list[list[Array]]) -> int:
    if not name and given:
        return min(range(len(given)), key=lambda position: len(given[position]))
    # NumPy names the arrays that were saved without names arr_0, arr_1 and so on.
    for candidate in (name, name.removeprefix("arr_")):
        if (position := workload.find_input(candidate)) is not None:
            return position
    raise UlnaError(f"the model has no input {name!r}; the inputs are {input_names([workload])}")


def _read_archive(path: Path) -> dict[str, Array | None]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return {key: np.asarray(archive[key]) for key in archive.files}


def _read(path: Path, port: Port, pixels: tuple[float, float] | None) -> tuple[Array, list[str]]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return _fit(np.lib.format.read_array(file), port)
    if path.suffix.lower() not in (".raw", ".bin") and path.suffix.lower() in Image.registered_extensions():
        return _read_image(path, port, pixels)
    expected = port.size * port.dtype.itemsize
    if (size := path.stat().st_size) != expected:
        wanted = f"{shape_text(port.shape)} {port.dtype} takes {expected}"
        raise UlnaError(f"{str(path)!r} is not .npy, .npz or an image, and has {size} raw bytes where {wanted}")
    return np.fromfile(path, port.dtype).reshape(port.shape), [f"read as raw {port.dtype}"]


def _fit(values: Array, port: Port) -> tuple[Array, list[str]]:
    steps = []
    if values.dtype.kind not in "biuf":
        raise UlnaError(f"input {port.name!r} takes numbers, not {values.dtype}")
    declared = port.tensor.shape_signature or port.shape
    if values.shape != port.shape:
        if [size for size in values.shape if size != 1] == [size for size in port.shape if size != 1]:
            values = values.reshape(port.shape)
            steps.append(f"reshaped to {shape_text(port.shape)}")
        elif values.ndim == len(declared) and all(a in (-1, b) for a, b in zip(declared, values.shape, strict=True)):
            steps.append(f"input resized to {shape_text(values.shape)}")
        else:
            raise UlnaError(f"input {port.name!r} takes {shape_text(declared)}, not {shape_text(values.shape)}")
    if values.dtype.kind == "f" and port.dtype.kind in "iu" and (quantization := port.tensor.quantization):
        scale, zero_point = float(quantization.scale[0]), int(quantization.zero_point[0])
        limits = np.iinfo(port.dtype.name)
        values = np.clip(np.rint(values.astype(np.float64) / scale) + zero_point, limits.min, limits.max)
        steps.append(f"quantized to {port.dtype} with scale {scale:.4g} and zero point {zero_point}")
    elif values.dtype != port.dtype:
        steps.append(f"cast from {values.dtype} to {port.dtype}")
    with np.errstate(invalid="ignore"):
        stored = values.astype(port.dtype, order="C")
    if port.dtype.kind != "f" and not np.array_equal(stored, values):
        raise UlnaError(f"the values for input {port.name!r} do not fit {port.dtype}")
    return stored, steps


def _read_image(path: Path, port: Port, pixels: tuple[float, float] | None) -> tuple[Array, list[str]]:
    shape = port.shape[1:] if len(port.shape) == 4 and port.shape[0] == 1 else port.shape
    if len(shape) != 3 or not {shape[0], shape[2]} & _IMAGE_MODES.keys() or 0 in shape:
        raise UlnaError(f"input {port.name!r} is {shape_text(port.shape)}, which is not the shape of one image")
    channels_first = shape[2] not in _IMAGE_MODES
    height, width, channels = (*shape[1:], shape[0]) if channels_first else shape
    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
    steps = [f"{image.width}x{image.height} {image.mode} resized to {width}x{height} {_IMAGE_MODES[channels]}"]
    if image.mode.startswith("I;16"):
        # Pillow would clip these rather than scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGBA").convert(_IMAGE_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    brightness = np.asarray(image, np.float64).reshape(height, width, channels) / 255
    if channels_first:
        brightness = brightness.transpose(2, 0, 1)

    low, high = pixels or port.value_range()
    values = (low + brightness * (high - low)).reshape(port.shape)
    steps.append(f"scaled to [{low:g}, {high:g}]")
    if port.dtype.kind == "f":
        return values.astype(port.dtype), steps
    if not pixels:
        return np.rint(values).astype(port.dtype), steps
    stored, fitting = _fit(values if port.tensor.quantization else np.rint(values), port)
    return stored, steps + fitting
