"""Offers a model's layers to one backend, and puts precompiled layers in the place of those that it takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ulna.backends.backend import Backend, Outcome, Precompiled, Substitution
from ulna.backends.precompiled import make_layer
from ulna.errors import UlnaError
from ulna.ir import Graph, Layer, Model, SubgraphView, Tensor
from ulna.ir.graph import new_layer_id
from ulna.ir.order import in_order
from ulna.network import Network
from ulna.optimizer.partition import Partition, Partitioner
from ulna.optimizer.rewrites.rule import remove_orphans
from ulna.optimizer.sweep import as_subgraphs, sweep

_UNTOUCHED = "the backend left it untouched"


@dataclass
class Findings:
    """What the backends said. The keys are the ids of the layers of the network that was given."""

    # Each layer's backend.
    assignments: dict[int, str] = field(default_factory=dict)
    # Why each backend that was asked did not take a layer.
    refusals: dict[int, dict[str, str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Faults of a backend. The layers concerned went on to the next, so the network still runs.
    errors: list[str] = field(default_factory=list)


class _Replacement(NamedTuple):
    """The layers that will stand for a partition, and the tensors of the model that theirs are copies of."""

    layers: Sequence[Layer]
    originals: Mapping[Tensor, Tensor]


class Offer:
    def __init__(self, model: Model, backend: Backend, doubts: Mapping[int, str], findings: Findings) -> None:
        self._model, self._backend, self._doubts, self._findings = model, backend, doubts, findings
        self._subgraphs = subgraphs = as_subgraphs(model)
        self._partitioner = Partitioner(subgraphs, lambda graph, nodes: sweep(subgraphs[graph], nodes), self._refusal)
        self._replacements: dict[Partition, _Replacement] = {}

    def carry_out(self) -> None:
        by_graph: list[list[Partition]] = [[] for _ in self._subgraphs]
        for partition in self._partitioner.settle(self._compile):
            by_graph[partition.subgraph].append(partition)
        for layer, reason in self._partitioner.reasons.items():
            if not layer.precompiled_for:
                self._note(layer, reason)
        for graph, partitions in zip(self._model.graphs, by_graph, strict=True):
            self._splice(graph, partitions)

    def _note(self, layer: Layer, reason: str) -> None:
        self._findings.refusals.setdefault(layer.id, {})[self._backend.name] = reason

    def _refusal(self, layer: Layer) -> str | None:
        if layer.precompiled_for:
            return "it is precompiled"
        try:
            return self._doubts.get(layer.id) or self._backend.refusal(layer)
        except Exception as error:
            return self._fault(error, [layer])

    def _fault(self, error: Exception, layers: Sequence[Layer]) -> str:
        reason = str(error) if isinstance(error, UlnaError) else f"{type(error).__name__}: {error}"
        self._findings.errors.append(f"{self._backend.name} failed on {_describe(layers)}: {reason}")
        return reason

    def _layers(self, partition: Partition, nodes: Sequence[int]) -> list[Layer]:
        return [self._subgraphs[partition.subgraph].layers[index] for index in nodes]

    def _compile(self, partition: Partition) -> bool:
        """Whether the partition stands. If not, some of its layers have been refused."""
        if partition in self._replacements:
            return True
        own, tensors = self._layers(partition, partition.nodes), self._model.tensors[partition.subgraph]
        borders = [[tensors[index] for index in side] for side in (partition.inputs, partition.outputs)]
        graph = Network()
        copies = SubgraphView(self._layers(partition, partition.borrowed) + own, *borders).copy_into(graph)
        remove_orphans(graph)
        before = {layer: _state(layer) for layer in graph}
        try:
            self._backend.rewrite(graph)
            ends = [*graph.inputs, *graph.outputs]
            if len(set(ends)) != len(ends) or not all(tensor.producer for tensor in graph.outputs):
                raise UlnaError("its rewrites left an output without a layer of its own")
            outcome = self._backend.compile(graph) if graph.layers else Outcome()
            layers = self._answer(graph, outcome)
        except Exception as error:
            self._partitioner.refuse(own, self._fault(error, own))
            return False

        left = dict.fromkeys(outcome.untouched, _UNTOUCHED)
        for failed, reason in outcome.failed:
            left.update(dict.fromkeys(failed, reason))
            self._findings.warnings.append(f"{self._backend.name} could not compile {_describe(failed)}: {reason}")
        by_index = {layer.index: layer for layer in own}
        # What a backend has rewritten may mean nothing to the next, and a variable cannot be shared with it.
        is_intact = all(before.get(layer) == _state(layer) and not layer.may_use_state for layer in left)
        if left and not (outcome.substituted and is_intact):
            known = [layer for layer in left if layer.index in by_index]
            for layer in known:
                self._partitioner.refuse([by_index[layer.index]], left[layer])
            self._partitioner.refuse(() if known and outcome.substituted else own, next(iter(left.values())))
            return False

        for layer, reason in left.items():
            self._note(layer, reason)
            if layer.index not in by_index:
                layer.id = new_layer_id()
        originals = {copy: tensor for tensor, copy in copies.items() if tensor.is_constant and copy.data is tensor.data}
        originals.update(zip(ends, [*borders[0], *borders[1]], strict=True))
        self._replacements[partition] = _Replacement(layers, originals)
        return True

    def _answer(self, graph: Graph, outcome: Outcome) -> list[Layer]:
        """The layers that an outcome stands for, in running order. Raises UlnaError if it makes no sense."""
        left = [*outcome.untouched, *(layer for failure in outcome.failed for layer in failure.layers)]
        groups: list[Sequence[Layer]] = [part.view.layers for part in outcome.substituted]
        groups += [[layer] for layer in left]
        if not all(groups) or Counter(layer for group in groups for layer in group) != Counter(graph.layers):
            raise UlnaError("its answer must name each layer of the subgraph once")
        made = {part.view.layers[0]: self._precompiled(graph, part) for part in outcome.substituted}
        return [made.get(group[0], group[0]) for group in in_order(groups, graph)]

    def _precompiled(self, graph: Graph, part: Substitution) -> Layer:
        view, least = part.view, SubgraphView.of(graph, part.view.layers)
        made = {tensor for layer in view.layers for tensor in layer.outputs}
        if not (set(least.inputs) <= set(view.inputs) and set(least.outputs) <= set(view.outputs) <= made):
            raise UlnaError("a substituted view must have the inputs and the outputs of its layers")
        if not isinstance(part.payload, bytes) or not all(tensor.is_constant for tensor in part.constants):
            raise UlnaError("a substitution takes its payload as bytes, and only constants beside it")
        layouts = ["NHWC"] * len(view.inputs), ["NHWC"] * len(view.outputs)
        return make_layer(self._backend.name, Precompiled(part.payload, *view[1:], part.constants, *layouts))  # type: ignore[arg-type]

    def _splice(self, graph: Graph, partitions: Sequence[Partition]) -> None:
        old = {partition: self._layers(partition, partition.nodes) for partition in partitions}
        firsts = {layers[0]: partition for partition, layers in old.items()}
        taken = {layer for layers in old.values() for layer in layers}
        groups = [
            old[firsts[layer]] if layer in firsts else [layer]
            for layer in graph
            if layer in firsts or layer not in taken
        ]
        graph.arrange([layer for group in in_order(groups, graph) for layer in group])
        for partition, layers in old.items():
            new, originals = self._replacements[partition]
            kept = {layer.id for layer in new}
            # The tensors still know their readers in the copy of the subgraph.
            for tensor in SubgraphView(new, (), ()).tensors():
                tensor.consumers = [reader for reader in tensor.consumers if reader in graph]
            for layer in new:
                layer.inputs = [tensor and originals.get(tensor, tensor) for tensor in layer.inputs]
                layer.outputs = [originals.get(tensor, tensor) for tensor in layer.outputs]
                graph.insert(layer, layers[0])
            for layer in layers:
                graph.erase(layer)
                if layer.id not in kept and layer.id in self._findings.assignments:
                    self._findings.assignments[layer.id] = self._backend.name


def _state(layer: Layer) -> object:
    return layer.op, list(layer.inputs), list(layer.outputs), repr(layer.options)


def _describe(layers: Sequence[Layer]) -> str:
    first = f"{layers[0].op} {layers[0].name!r}" if layers else "nothing"
    return f"{first} and {len(layers) - 1} more" if len(layers) > 1 else first
