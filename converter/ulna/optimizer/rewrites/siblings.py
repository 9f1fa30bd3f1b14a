"""Layers that do the same to the same inputs become one."""

from __future__ import annotations

from ulna.ir import Graph, Layer, Tensor
from ulna.ops import OPERATORS
from ulna.optimizer.rewrites.edits import merge, storage

# Lists of axes or sizes, and single numbers, are compared by value. Weights are not read.
_LARGEST_COMPARED = 12


def _identity(tensor: Tensor | None) -> object:
    if tensor is None or not tensor.is_constant or tensor.size > _LARGEST_COMPARED:
        return tensor
    if tensor.sparsity or tensor.data is None or tensor.data.size != tensor.size or tensor.block_scales:
        return tensor
    return storage(tensor), tensor.shape, tensor.values().tobytes()


def _key(layer: Layer) -> object:
    results = [(storage(tensor), tensor.shape) for tensor in layer.outputs]
    return layer.op, repr(sorted(layer.options.items())), *map(_identity, layer.inputs), *results


def merge_equal_siblings(graph: Graph) -> None:
    """One table for the whole graph, since comparing a tensor's readers in pairs would take quadratic time."""
    first_of: dict[object, Layer] = {}
    # Most layers share no input with another. They enter the table only if a merge gives them a sibling.
    alone: set[Layer] = set()
    for layer in graph.layers:
        if layer.op not in OPERATORS or layer.may_use_state:
            continue
        if not any(len(tensor.consumers) > 1 for tensor in layer.present_inputs()):
            alone.add(layer)
            continue
        first = first_of.setdefault(_key(layer), layer)
        pairs = list(zip(layer.outputs, first.outputs, strict=True))
        if first is layer or any(graph.is_output(own) and graph.is_output(kept) for own, kept in pairs):
            continue
        graph.erase(layer)
        for own, kept in pairs:
            readers = alone.intersection(kept.consumers[:1])
            merge(graph, own, kept)
            first_of.update({_key(reader): reader for reader in readers})
            alone -= readers
