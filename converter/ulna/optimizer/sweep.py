"""Forms partitions where there is no host to ask, by the host's own method, in linear time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ulna.ir import Layer, Model, SubgraphView
from ulna.ir.order import predecessors
from ulna.optimizer.partition import Indices, index_of
from ulna.optimizer.stability import Subgraph


def as_subgraphs(model: Model) -> list[Subgraph]:
    """Numbers a model's layers and tensors, as a host would have."""
    model.tensors = [SubgraphView.whole(graph).tensors() for graph in model.graphs]
    for graph, tensors in zip(model.graphs, model.tensors, strict=True):
        for index, layer in enumerate(graph):
            layer.index = index
        for index, tensor in enumerate(tensors):
            tensor.index = index
    return [Subgraph(dict(enumerate(graph)), frozenset(map(index_of, graph.outputs))) for graph in model.graphs]


def sweep(subgraph: Subgraph, claimed: Sequence[int]) -> list[tuple[Indices, Indices]]:
    """The nodes and outputs of each partition.

    Turns alternate between the claimed layers and the others, and each layer runs in the first turn of its side that is
    no earlier than its predecessors'. Since no edge leads to an earlier turn, the partitions cannot form a cycle.
    """
    ours, turns = set(claimed), dict[Layer, int]()
    members: dict[int, list[Layer]] = defaultdict(list)
    for layer, earlier in predecessors(subgraph.layers.values()):
        turn = max([0, *(turns[other] for other in earlier)])
        is_on_first_side = (layer.index in ours) == (0 in ours)
        turns[layer] = turn = turn + (turn % 2 == is_on_first_side)
        if layer.index in ours:
            members[turn].append(layer)

    def outputs(turn: int) -> Indices:
        made = (tensor for layer in members[turn] for tensor in layer.outputs)
        return tuple(
            index_of(tensor)
            for tensor in made
            if tensor.index in subgraph.outputs or any(turns[reader] != turn for reader in tensor.consumers)
        )

    return [(tuple(map(index_of, members[turn])), outputs(turn)) for turn in sorted(members)]
