"""Says which backend takes each node of a model, and why the others did not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ulna.backends.optimize import optimize
from ulna.files import write_atomically
from ulna.network import Network
from ulna.tools.workload import Workload


@dataclass(frozen=True)
class NodePlacement:
    subgraph: int
    node: int
    operator: str
    name: str
    backend: str
    # By the name of each backend that was asked first.
    refusals: dict[str, str]


@dataclass(frozen=True)
class Share:
    backend: str
    operators: dict[str, int]
    precompiled_layers: int


@dataclass(frozen=True)
class Placement:
    model: str
    backends: list[Share]
    # Layers added between backends, to change a layout or a type.
    conversions: int
    nodes: list[NodePlacement]
    warnings: list[str]
    errors: list[str]


def placement(path: Path, backends: Sequence[str], shapes: Sequence[str] = (), dot: Path | None = None) -> Placement:
    workload, graphs = Workload.open(path, None, shapes), Network.load(path).model.graphs
    entry = graphs[workload.subgraph]
    assert isinstance(entry, Network)
    result = optimize(entry, backends, [port.shape for port in workload.inputs])
    if dot:
        write_atomically(dot, [result.to_dot().encode()])
    nodes = [
        NodePlacement(number, place, each.op, each.name, result.assignments[each.id], result.refusals.get(each.id, {}))
        for number, graph in enumerate(graphs)
        for place, each in enumerate(graph)
    ]
    layers = [layer for graph in result.network.model.graphs for layer in graph]
    shares = [
        Share(
            name,
            dict(Counter(node.operator for node in nodes if node.backend == name).most_common()),
            sum(layer.precompiled_for == name for layer in layers),
        )
        for name in dict.fromkeys([*backends, *(node.backend for node in nodes)])
    ]
    conversions = sum(layer.id not in result.assignments and not layer.precompiled_for for layer in layers)
    return Placement(str(path), shares, conversions, nodes, result.warnings, result.errors)
