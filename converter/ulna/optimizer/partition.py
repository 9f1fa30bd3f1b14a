"""Decides which nodes to claim. The host forms the partitions, so each change to the claims is put to it again.

The delegate asks its interpreter. `ulna.optimize` has none yet, and asks `sweep`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ulna.ir import DType, Layer, Tensor
from ulna.ops import static_inputs
from ulna.optimizer.list_updates import ListUpdate
from ulna.optimizer.shapes import is_shape_arithmetic
from ulna.optimizer.stability import Subgraph, unstable_layers

# On constants these run at load, and a handle is only a name. Each partition that needs one has its own copy.
SHARED_OPERATORS = frozenset({"DEQUANTIZE", "DENSIFY", "VAR_HANDLE"})
VARIABLE_ACCESSES = frozenset({"READ_VARIABLE", "ASSIGN_VARIABLE"})

Indices = tuple[int, ...]
# Given a subgraph and the nodes claimed in it, the nodes and the output tensors of each partition that the host forms.
Preview = Callable[[int, Sequence[int]], Sequence[tuple[Indices, Indices]]]


@dataclass(frozen=True)
class Partition:
    """One delegate node, in the host's node and tensor indices."""

    subgraph: int
    nodes: Indices
    # Shared layers that the program needs and that the host has put elsewhere.
    borrowed: Indices
    host_outputs: Indices
    # What the program reads and writes at run time.
    inputs: Indices
    outputs: Indices


def index_of(item: Layer | Tensor) -> int:
    """The place in the host's subgraph, which everything read from a host has."""
    assert item.index is not None
    return item.index


class Partitioner:
    """Claims every layer that has no entry in `reasons`. Refusals only accumulate, so the search ends.

    `updates` are those that the compiler takes as a whole.
    """

    def __init__(
        self,
        subgraphs: Sequence[Subgraph],
        preview: Preview,
        refusal: Callable[[Layer], str | None],
        updates: Sequence[ListUpdate] = (),
    ) -> None:
        self._updates = updates
        self._list_slices = {layer for update in updates for layer in update.slices}
        self._subgraphs = subgraphs
        self._preview = preview
        self._layers = [layer for subgraph in subgraphs for layer in subgraph.layers.values()]
        self.reasons = {layer: reason for layer in self._layers if (reason := refusal(layer))}
        # In the subgraphs' order, so that a layer follows those that feed it.
        self._shared: dict[Layer, None] = {}
        for layer in self._layers:
            if layer.op in SHARED_OPERATORS and layer not in self.reasons and self._is_fixed_at_load(layer):
                self._shared[layer] = None
        for layer, reason in unstable_layers(subgraphs, self._list_slices).items():
            self.refuse([layer], reason)

    def refuse(self, layers: Iterable[Layer], reason: str) -> None:
        for layer in layers:
            self.reasons.setdefault(layer, reason)

    def settle(self, compiles: Callable[[Partition], bool]) -> list[Partition]:
        """Partitions that all compile. `compiles` must refuse some of the layers of a partition that does not."""
        while True:
            partitions = self.partitions()
            if all([compiles(partition) for partition in partitions]):  # noqa: C419  # Every failure at once.
                return partitions

    def partitions(self) -> list[Partition]:
        """The host's partitions for the largest set of claims that is consistent, in the order in which they run."""
        while True:
            refused = len(self.reasons)
            self._refuse_foreign_variables()
            self._refuse_constants_read_by_the_host()
            partitions: list[Partition] = []
            places: dict[Layer, int] = {}
            for number, subgraph in enumerate(self._subgraphs):
                claimed = [index for index, layer in subgraph.layers.items() if layer not in self.reasons]
                for nodes, host_outputs in self._preview(number, claimed):
                    layers = [subgraph.layers[index] for index in nodes]
                    self._refuse_late_operands([layer for layer in layers if layer not in self._list_slices])
                    places |= dict.fromkeys(layers, len(partitions))
                    partitions.append(self._describe(number, nodes, host_outputs))
            for update in self._updates:
                if len({places.get(layer) for layer in update.layers}) > 1:
                    self.refuse(
                        [update.join, *update.slices], "it sets an item of a list, but not within one partition"
                    )
            if len(self.reasons) == refused:
                return partitions

    def _is_fixed_at_load(self, layer: Layer) -> bool:
        return all(tensor.is_constant or tensor.producer in self._shared for tensor in layer.present_inputs())

    def _refuse_constants_read_by_the_host(self) -> None:
        for layer in reversed(self._shared):
            if any(reader in self.reasons for reader in layer.output.consumers):
                self.refuse([layer], "a node that stays with the interpreter reads its result")

    def _refuse_foreign_variables(self) -> None:
        """The host's store of variables is private, so a variable is either wholly ours or wholly the host's."""
        users: dict[tuple[str, str], list[Layer]] = defaultdict(list)
        escaping = set()
        for subgraph in self._subgraphs:
            for layer in subgraph.layers.values():
                if layer.op == "VAR_HANDLE":
                    name = (layer.options["container"], layer.options["shared_name"])
                    users[name] += [layer, *layer.output.consumers]
                    if layer.output.index in subgraph.outputs:
                        escaping.add(name)
        named = {layer for layers in users.values() for layer in layers}
        unnamed = (layer for layer in self._layers if layer.op in VARIABLE_ACCESSES and layer not in named)
        self.refuse(unnamed, "its variable's handle comes from another subgraph")
        if any(layer.op == "DELEGATE" for layer in self._layers):
            self.refuse(named, "another delegate may use the same variable")
        for name, layers in users.items():
            if name in escaping or any(layer in self.reasons for layer in layers):
                self.refuse(layers, "the interpreter also uses the variable")
            elif not _keeps_one_shape(layers):
                self.refuse(layers, "the variable's shape or type may change")

    def _refuse_late_operands(self, layers: Sequence[Layer]) -> None:
        static: set[Tensor] = set()
        for layer in layers:
            if late := [tensor for tensor in static_inputs(layer) if not tensor.is_constant and tensor not in static]:
                self.refuse([layer], f"input {layer.inputs.index(late[0])} is known only at run time")
            elif is_shape_arithmetic(layer, static):
                static.update(layer.outputs)

    def _describe(self, number: int, nodes: Indices, host_outputs: Indices) -> Partition:
        subgraph = self._subgraphs[number]
        layers = [subgraph.layers[index] for index in nodes]
        members, inputs = set(layers), set()
        # Borrowed layers join the list while it is walked, and bring their own producers.
        for layer in layers:
            for tensor in layer.present_inputs():
                if tensor.is_constant or tensor.producer in members:
                    continue
                if tensor.producer in self._shared:
                    assert tensor.producer is not None
                    members.add(tensor.producer)
                    layers.append(tensor.producer)
                else:
                    inputs.add(index_of(tensor))
        unwritten = {tensor.index for layer in layers if layer in self._shared for tensor in layer.outputs}
        outputs = [index for index in host_outputs if index not in unwritten or index in subgraph.outputs]
        borrowed = sorted(index_of(layer) for layer in layers[len(nodes) :])
        return Partition(number, nodes, tuple(borrowed), host_outputs, tuple(sorted(inputs)), tuple(outputs))


def _keeps_one_shape(users: Iterable[Layer]) -> bool:
    values = [
        tensor
        for layer in users
        for tensor in (*layer.present_inputs(), *layer.outputs)
        if tensor.dtype is not DType.RESOURCE
    ]
    resizable = any(-1 in (tensor.shape_signature or ()) for tensor in values)
    return not resizable and len({(tensor.dtype, tensor.shape) for tensor in values}) <= 1
