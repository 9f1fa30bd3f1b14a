"""A model's entry point, with the shapes and the ranges of the inputs to give it."""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ulna import limits
from ulna.errors import UlnaError
from ulna.ir import Array, DType, Model, Shape, Tensor
from ulna.tflite.reader import read_model

# A value for each input, in order.
Feed = list[Array]


@dataclass(frozen=True)
class Port:
    """An input or an output. `name` is the signature's name for it, where there is one, or else the tensor's."""

    name: str
    tensor: Tensor
    shape: Shape
    # The least and the greatest stored value that the input expects, if known.
    range: tuple[float, float] | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.tensor.dtype in (DType.OTHER, DType.RESOURCE, DType.INT4):
            raise UlnaError(f"this command cannot handle the type of {self.name!r}")
        return np.dtype(str(self.tensor.dtype.value))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def value_range(self) -> tuple[float, float]:
        if self.range:
            return self.range
        if self.dtype.kind == "f":
            return (-1, 1)
        if self.dtype.kind in "iu" and (self.tensor.quantization or self.dtype.itemsize == 1):
            limits = np.iinfo(self.dtype.name)
            return (limits.min, limits.max)
        # Plain integers may be indices, for which little else is safe.
        return (0, 1)

    def generate(self, random: np.random.Generator) -> Array:
        low, high = self.value_range()
        if self.dtype.kind == "f":
            return np.asarray(random.uniform(low, high, self.shape), self.dtype)
        return np.asarray(random.integers(int(low), int(high), self.shape, endpoint=True), self.dtype)

    def real_values(self, stored: Array) -> Array:
        quantization = self.tensor.quantization
        if quantization is None or quantization.per_channel or stored.dtype.kind == "f":
            return stored.astype(np.float64)
        return np.asarray((stored.astype(np.float64) - quantization.zero_point[0]) * quantization.scale[0])


@dataclass(frozen=True)
class Workload:
    path: Path
    model: Model
    signature: str | None
    subgraph: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @classmethod
    def entry_points(cls, path: Path) -> list[Workload]:
        """Every signature at the file's own shapes. The first is the subgraph that `invoke` runs."""
        model = read_model(path)
        limits.check_nesting(model.graphs)
        if not model.graphs:
            raise UlnaError(f"{str(path)!r} holds no subgraph")
        entries = [(entry.graph, entry.key, entry.inputs | entry.outputs) for entry in model.signatures]
        entries.sort(key=lambda entry: entry[0])
        unnamed: list[tuple[int, None, dict[str, Tensor]]] = [] if entries and entries[0][0] == 0 else [(0, None, {})]
        workloads = []
        for subgraph, key, tensors in (*unnamed, *entries):
            names = {tensor: name for name, tensor in tensors.items()}
            graph = model.graphs[subgraph]
            inputs, outputs = (
                tuple(Port(names.get(tensor, tensor.name), tensor, tensor.shape) for tensor in side)
                for side in (graph.inputs, graph.outputs)
            )
            workloads.append(cls(path, model, key, subgraph, inputs, outputs))
        return workloads

    @classmethod
    def open(cls, path: Path, signature: str | None = None, shapes: Sequence[str] = ()) -> Workload:
        """What is not given comes from a manifest.json beside the model, if that lists it, or else from the model."""
        entries = cls.entry_points(path)
        listed_signature, listed_inputs = _manifest_entry(path)
        signature = signature or listed_signature
        workload = next((entry for entry in entries if signature in (None, entry.signature)), None)
        if workload is None:
            keys = ", ".join(repr(entry.signature) for entry in entries if entry.signature) or "none"
            raise UlnaError(f"the model has no signature {signature!r}; it has {keys}")
        inputs = []
        for port in workload.inputs:
            shape, values = listed_inputs.get(port.tensor.name) or listed_inputs.get(port.name) or (None, None)
            inputs.append(replace(port, shape=port.shape if shape is None else shape, range=values))
        workload = replace(workload, inputs=tuple(inputs))
        resized = resize([workload], shapes)
        if len(resized) > 1:
            raise UlnaError("this command takes one --shape for each input")
        return resized[0][0] if resized else workload

    @property
    def resized(self) -> bool:
        return any(port.shape != port.tensor.shape for port in self.inputs)

    def find_input(self, name: str) -> int | None:
        """An input's position, from either of its names or from the position itself."""
        for position, port in enumerate(self.inputs):
            if name in (port.name, port.tensor.name):
                return position
        return int(name) if name.isdecimal() and int(name) < len(self.inputs) else None

    def with_shapes(self, shapes: dict[int, Shape]) -> Workload:
        inputs = (replace(port, shape=shapes.get(position, port.shape)) for position, port in enumerate(self.inputs))
        return replace(self, inputs=tuple(inputs))

    def generate(self, count: int) -> list[Feed]:
        random = np.random.default_rng(0)
        return [[port.generate(random) for port in self.inputs] for _ in range(count)]


def input_names(entries: Sequence[Workload]) -> str:
    return ", ".join(dict.fromkeys(repr(port.name) for entry in entries for port in entry.inputs)) or "none"


def resize(entries: Sequence[Workload], arguments: Sequence[str]) -> list[list[Workload]]:
    """The entry points once for each set of `[NAME=]1x128` shapes. A name's nth mention belongs to the nth set."""
    mentions: dict[tuple[int, int], list[Shape]] = defaultdict(list)
    for argument in arguments:
        name, _, sizes = argument.rpartition("=")
        if not re.fullmatch(r"[0-9]{1,9}([x,][0-9]{1,9})*", sizes):
            raise UlnaError(f"{argument!r} is not a shape; write it as NAME=1x128")
        if not name and any(len(entry.inputs) != 1 for entry in entries):
            raise UlnaError(f"--shape {argument} needs a name in front; the inputs are {input_names(entries)}")
        found = [(i, at) for i, entry in enumerate(entries) if (at := entry.find_input(name or "0")) is not None]
        if not found:
            raise UlnaError(f"the model has no input {name!r}; the inputs are {input_names(entries)}")
        for place in found:
            mentions[place].append(tuple(map(int, re.split("[x,]", sizes))))
    return [
        [
            entry.with_shapes({at: shapes[: n + 1][-1] for (owner, at), shapes in mentions.items() if owner == i})
            for i, entry in enumerate(entries)
        ]
        for n in range(max(map(len, mentions.values()), default=0))
    ]


def _manifest_entry(path: Path) -> tuple[str | None, dict[str, tuple[Shape | None, tuple[float, float] | None]]]:
    manifest = path.with_name("manifest.json")
    if not manifest.is_file():
        return None, {}
    try:
        models = json.loads(manifest.read_bytes())
        entry = models[path.name] if path.name in models else {}  # noqa: SIM401  # Other tools' manifests may be lists.
        inputs = {
            name: (
                tuple(map(int, spec["shape"])) if "shape" in spec else None,
                (float(spec["range"][0]), float(spec["range"][1])) if "range" in spec else None,
            )
            for name, spec in entry.get("inputs", {}).items()
        }
        return entry.get("signature"), inputs
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise UlnaError(f"cannot use {str(manifest)!r}: {error}") from None
