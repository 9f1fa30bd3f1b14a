"""Partitions an interpreter's model and compiles each partition before any node is claimed."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from typing import Any

from ulna._ffi import lib
from ulna.backends.native import TARGET_NAMES, refusal
from ulna.delegate.host import Compiled, HostModel
from ulna.delegate.plan import Guards
from ulna.errors import ModelError, UlnaError
from ulna.ir import Layer, Shape
from ulna.ops import DECLARED, OPERATORS
from ulna.optimizer.list_updates import list_updates
from ulna.optimizer.partition import Partition, Partitioner, index_of
from ulna.text import printable


@dataclass(frozen=True)
class ModelPlan:
    model: HostModel
    guards: Guards
    # None for a partition that waits for the model to be resized.
    partitions: dict[Partition, Compiled | None]
    # Why each of the other layers stays with the interpreter.
    reasons: dict[Layer, str]


def log(options: Any, severity: int, text: str) -> None:
    lib.ulna_log(options, severity, printable(text).encode())


def describe_fault(options: Any, error: Exception) -> str:
    """One line for the user. The traceback is logged for those who ask for everything."""
    for line in "".join(traceback.format_exception(error)).splitlines():
        log(options, lib.ULNA_LOG_DEBUG, line)
    return str(error) if isinstance(error, UlnaError) else f"the compiler failed ({type(error).__name__}: {error})"


def describe_fallbacks(plan: ModelPlan) -> list[str]:
    """Control flow does not count, since its subgraphs are delegated."""
    return [
        f"node {index} ({layer.op}) of subgraph {number} is left to the interpreter: {plan.reasons[layer]}"
        for number, subgraph in enumerate(plan.model.subgraphs)
        for index, layer in subgraph.layers.items()
        if layer in plan.reasons and (layer.op in OPERATORS or layer.op not in DECLARED)
    ]


def plan_model(model: HostModel, options: Any) -> ModelPlan:
    return _Planner(model, options).plan()


class _Planner:
    def __init__(self, model: HostModel, options: Any) -> None:
        self._model = model
        self._options = options
        updates = [update for each in model.subgraphs for update in list_updates(each.layers.values(), each.is_output)]
        self._partitioner = Partitioner(model.subgraphs, model.preview, refusal, updates)
        # Kept across attempts, so that one partition's failure does not recompile the others.
        self._compiled: dict[Partition, Compiled | None] = {}
        # The shapes that our partitions give, by subgraph and tensor. They are truer than the file's.
        self._shapes: dict[tuple[int, int], Shape] = {}
        self._has_failed = False

    def plan(self) -> ModelPlan:
        for subgraph in self._model.subgraphs:
            chosen = range(self._options.first_node, self._options.last_node + 1)
            others = (layer for layer in subgraph.layers.values() if index_of(layer) not in chosen)
            self._partitioner.refuse(others, "the options leave it out")
        compiled = {partition: self._compiled[partition] for partition in self._partitioner.settle(self._compile)}
        return ModelPlan(self._model, self._model.guards(), compiled, self._partitioner.reasons)

    def _compile(self, partition: Partition) -> bool:
        if partition in self._compiled:
            return True
        host = self._model.partition(partition)
        shapes = tuple(
            self._shapes.get((partition.subgraph, index), shape)
            for index, shape in zip(partition.inputs, host.present_shapes(), strict=True)
        )
        try:
            compiled = host.compile(shapes, TARGET_NAMES[self._options.target])
        except Exception as error:
            if isinstance(error, ModelError) and self._has_placeholder_shapes(partition):
                self._compiled[partition] = None
                return True
            self._refuse(partition, describe_fault(self._options, error))
            return False
        self._compiled[partition] = compiled
        for index, shape in zip(partition.outputs, compiled.variant.output_shapes, strict=True):
            self._shapes[partition.subgraph, index] = shape
        return True

    def _layers(self, partition: Partition) -> list[Layer]:
        return [self._model.subgraphs[partition.subgraph].layers[index] for index in partition.nodes]

    def _has_placeholder_shapes(self, partition: Partition) -> bool:
        """A file gives 1 for each size that it leaves open, and the layers need not accept that."""
        tensors = (tensor for layer in self._layers(partition) for tensor in layer.present_inputs())
        return any(tensor.index in partition.inputs and -1 in (tensor.shape_signature or ()) for tensor in tensors)

    def _refuse(self, partition: Partition, reason: str) -> None:
        self._partitioner.refuse(self._layers(partition), reason)
        if not self._has_failed and not self._options.forbid_fallback:
            nodes = f"{len(partition.nodes)} nodes of subgraph {partition.subgraph}"
            log(self._options, lib.ULNA_LOG_WARNING, f"the interpreter runs {nodes}: {reason}")
        self._has_failed = True
