"""Infers a whole model's shapes without an interpreter, and finds the layers for which that cannot be done."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Sequence

from ulna import ops
from ulna.errors import ModelError
from ulna.ir import Graph, Layer, Model, Shape, Tensor
from ulna.ops.declaration import require
from ulna.optimizer.shapes import infer_and_fold
from ulna.optimizer.stability import unstable_layers
from ulna.optimizer.sweep import as_subgraphs

_UNKNOWN = "only the interpreter knows the shapes of its inputs"


def fix_shapes(model: Model, entry: Graph, shapes: Sequence[Sequence[int]] | None, others: bool) -> dict[Layer, str]:
    """Gives `entry` these input shapes, or its own, and turns shape arithmetic into constants.

    With `others`, the model's other entry points are fixed at their own shapes. Returns the layers whose shapes may not
    be those that they have, each with the reason.
    """
    for graph in model.graphs:
        graph.sort()
        _require_sources(graph)
    doubts = unstable_layers(as_subgraphs(model))
    declared = {tensor: tensor.shape for tensors in model.tensors for tensor in tensors}
    _resize(entry, [tensor.shape for tensor in entry.inputs] if shapes is None else shapes)

    callers = _callers(model)
    doubtful: set[Tensor] = set()
    for graph in _callers_first(callers):
        calls = [call for _, call in callers[graph]]
        if not all(call not in doubts and _passes_declared_shapes(call, graph) for call in calls) or not (
            calls or others or graph is entry
        ):
            doubts.update(dict.fromkeys(graph, _UNKNOWN))
            continue
        static: set[Tensor] = set()
        for layer in graph.layers:
            if not doubtful.isdisjoint(layer.present_inputs()):
                doubts.setdefault(layer, _UNKNOWN)
            elif layer in doubts:
                pass
            elif not is_inferable(layer):
                doubtful.update(() if _keeps_declared_shapes(layer, declared) else layer.outputs)
            else:
                try:
                    infer_and_fold(graph, layer, static)
                except ModelError as error:
                    # A file gives 1 for each size that it leaves open, and the layers need not accept that.
                    if graph is entry:
                        raise
                    doubts[layer] = str(error)
            doubtful.update(layer.outputs if layer in doubts else ())
        for tensor in () if calls else graph.inputs:
            tensor.shape_signature = None
    return doubts


def is_inferable(layer: Layer) -> bool:
    """Whether a declaration covers the layer, and its output shapes follow from what is known."""
    return ops.refusal(layer) is None and all(tensor.is_constant for tensor in ops.static_inputs(layer))


def _require_sources(graph: Graph) -> None:
    inputs = set(graph.inputs)
    for tensor in (*graph.outputs, *(tensor for layer in graph for tensor in layer.present_inputs())):
        require(tensor in inputs or graph.provides(tensor), f"nothing writes tensor {tensor.name!r}")


def _resize(graph: Graph, shapes: Sequence[Sequence[int]]) -> None:
    require(len(shapes) == len(graph.inputs), f"the network has {len(graph.inputs)} inputs, not {len(shapes)}")
    for tensor, given in zip(graph.inputs, shapes, strict=True):
        shape, allowed = tuple(map(int, given)), tensor.shape_signature or tensor.shape
        fits = len(shape) == tensor.rank and all(a >= 0 and b in (-1, a) for a, b in zip(shape, allowed, strict=True))
        require(fits, f"input {tensor.name!r} has shape {list(allowed)}, not {list(shape)}")
        tensor.shape = shape


def _callers(model: Model) -> dict[Graph, list[tuple[Graph, Layer]]]:
    callers: dict[Graph, list[tuple[Graph, Layer]]] = {graph: [] for graph in model.graphs}
    for graph in model.graphs:
        for layer in graph:
            for index in layer.callees:
                require(0 <= index < len(model.graphs), f"{layer.op} calls graph {index}, which does not exist")
                callers[model.graphs[index]].append((graph, layer))
    return callers


def _callers_first(callers: dict[Graph, list[tuple[Graph, Layer]]]) -> Collection[Graph]:
    try:
        return [*graphlib.TopologicalSorter({g: [c for c, _ in calls] for g, calls in callers.items()}).static_order()]
    except graphlib.CycleError:
        raise ModelError("the model's graphs call each other in a cycle") from None


def _passes_declared_shapes(call: Layer, callee: Graph) -> bool:
    operands = call.present_inputs()[call.op == "IF" :]
    return [tensor.shape for tensor in operands] == [tensor.shape for tensor in callee.inputs]


def _keeps_declared_shapes(layer: Layer, declared: dict[Tensor, Shape]) -> bool:
    """Whether a stand-in gets the shapes that its outputs' were declared for, and leaves no further size open."""

    def open_sizes(tensors: Sequence[Tensor]) -> int:
        return max([0, *((tensor.shape_signature or ()).count(-1) for tensor in tensors)])

    inputs = layer.present_inputs()
    return all(t.shape == declared[t] for t in inputs) and open_sizes(layer.outputs) <= open_sizes(inputs)
