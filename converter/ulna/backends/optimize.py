"""The compiler as a library: rewriting a network, and dividing it among backends."""

from __future__ import annotations

import functools
import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from ulna.backends.backend import Backend, Event, Fallback
from ulna.backends.edges import add_conversions
from ulna.backends.offer import Findings, Offer
from ulna.backends.registry import resolve_backend
from ulna.errors import UlnaError
from ulna.ir import Array, DType, Layer, Tensor, display
from ulna.network import Network
from ulna.ops.declaration import require
from ulna.optimizer.fix_shapes import fix_shapes

if TYPE_CHECKING:
    from ulna.backends.session import Session

Shapes = Sequence[Sequence[int]]
# Stands for the backend of a layer that only computed a shape, and so is gone.
FOLDED = "folded"


class Optimized(Findings):
    """A network divided among backends, ready to run at one set of input shapes."""

    def __init__(self, source: Network, backends: Mapping[str, Backend]) -> None:
        super().__init__()
        self._source = source.copy()
        self._backends = backends
        # Precompiled layers, conversions between them, and the layers that are left to the interpreter.
        self.network = source.copy()

    @functools.cached_property
    def _session(self) -> Session:
        from ulna.backends.session import Session

        return Session(self.network, self._backends)

    def run(self, *inputs: npt.ArrayLike, signature: str | None = None) -> list[Array]:
        """Takes and returns arrays in the order of the graph's inputs and outputs. State lasts from run to run."""
        return self._run(inputs, signature, None)

    def profile(self, *inputs: npt.ArrayLike, signature: str | None = None) -> list[Event]:
        """Runs once. Each precompiled layer gives its backend's own events, and then one for all of it."""
        events: list[Event] = []
        self._run(inputs, signature, events)
        return events

    def save(self, path: str | os.PathLike[str]) -> None:
        """Precompiled layers become custom operators, so the file needs their backends to run."""
        self.network.save(path)

    def to_dot(self) -> str:
        """The network that was given, for Graphviz, with each layer in the colour of its backend."""
        graphs = self._source.model.graphs
        notes = {layer: self._explain(layer) for graph in graphs for layer in graph}
        return display.to_dot(graphs, lambda layer: self.assignments[layer.id], notes, {})

    def _explain(self, layer: Layer) -> str:
        return "; ".join(f"{name}: {reason}" for name, reason in self.refusals.get(layer.id, {}).items())

    def _run(self, inputs: Sequence[npt.ArrayLike], signature: str | None, events: list[Event] | None) -> list[Array]:
        model = self.network.model
        entries = {None: self.network.index} | {entry.key: entry.graph for entry in model.signatures}
        require(signature in entries, f"there is no signature {signature!r}; there are {[*entries][1:]}")
        tensors = model.graphs[entries[signature]].inputs
        require(len(inputs) == len(tensors), f"the network has {len(tensors)} inputs, not {len(inputs)}")
        return self._session.run(entries[signature], [*map(_as_input, inputs, tensors)], events)


def _as_input(given: npt.ArrayLike, tensor: Tensor) -> Array:
    values = np.asarray(given)
    require(
        values.shape == tensor.shape, f"input {tensor.name!r} has shape {list(tensor.shape)}, not {list(values.shape)}"
    )
    if tensor.dtype in (DType.OTHER, DType.RESOURCE, DType.INT4) or values.dtype.name == tensor.dtype.value:
        return values
    kinds = "biuf" if tensor.dtype in (DType.FLOAT32, DType.FLOAT16) else "biu"
    complaint = f"input {tensor.name!r} takes {tensor.dtype.value}, which these {values.dtype.name} values are not"
    require(values.dtype.kind in kinds or not values.size, complaint)
    converted = values.astype(tensor.dtype.value)
    require("f" in kinds or (converted == values).all(), complaint)
    return converted


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes many objects and little garbage. On a large graph, searching them takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def optimize(
    network: Network, backends: Sequence[str | Backend] = ("native",), shapes: Shapes | None = None
) -> Optimized:
    """Offers a copy of the network's layers to each backend in turn. What none takes stays with the interpreter.

    `shapes` are the inputs', where the network leaves sizes open.
    """
    chosen = [resolve_backend(each) for each in ([backends] if isinstance(backends, str | Backend) else backends)]
    by_name = {backend.name: backend for backend in chosen}
    if len(by_name) < len(chosen):
        raise UlnaError("a backend may be named only once")
    result = Optimized(network, by_name)
    model = result.network.model
    result.assignments = {layer.id: FOLDED for graph in model.graphs for layer in graph}
    doubts = {layer.id: reason for layer, reason in fix_shapes(model, result.network, shapes, others=True).items()}
    result.assignments |= {layer.id: layer.precompiled_for or Fallback.name for g in model.graphs for layer in g}
    for backend in chosen:
        if isinstance(backend, Fallback):
            break
        Offer(model, backend, doubts, result).carry_out()
    else:
        result.warnings += [
            f"{layer.op} {layer.name!r} is left to the interpreter ({result._explain(layer)})"
            for graph in model.graphs
            for layer in graph
            if layer.id in result.refusals and not layer.callees
        ]
    for graph in model.graphs:
        add_conversions(graph, by_name)
    return result
