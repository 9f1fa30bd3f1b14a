"""Layers and the graph that wires them together."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ulna.ir.display import to_text
from ulna.ir.order import in_order
from ulna.ir.tensor import DType, Tensor

# The start of the name of a custom operator that holds a backend's compiled code. The backend's name follows.
PRECOMPILED_PREFIX = "Ulna."
new_layer_id = itertools.count().__next__


@dataclass(eq=False)
class Layer:
    """One use of an operator. `op` is TFLite's builtin name, or a custom operator's own."""

    op: str
    inputs: list[Tensor | None] = field(repr=False)
    outputs: list[Tensor] = field(repr=False)
    options: dict[str, Any] = field(default_factory=dict)
    # The place in the model's subgraph.
    index: int | None = None
    intermediates: list[Tensor] = field(default_factory=list, repr=False)
    # What a model file says beyond the options, kept so that a stand-in can be written out again.
    version: int | None = field(default=None, repr=False)
    options_table: str = field(default="", repr=False)
    custom_options: bytes | None = field(default=None, repr=False)
    # Names may repeat, and places move. This stays the same through edits and in copies of the graph.
    id: int = field(default_factory=new_layer_id, repr=False)

    @property
    def name(self) -> str:
        return self.outputs[0].name if self.outputs else self.op

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def input(self, position: int) -> Tensor:
        tensor = self.optional_input(position)
        if tensor is None:
            raise ValueError(f"{self.op} lacks input {position}")
        return tensor

    def optional_input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def present_inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def callees(self) -> list[int]:
        """The places in the model of the graphs that control flow runs."""
        return [index for name, index in self.options.items() if name.endswith("subgraph_index")]

    @property
    def precompiled_for(self) -> str | None:
        """The name of the backend whose compiled code the layer holds, if it holds any."""
        return self.op.removeprefix(PRECOMPILED_PREFIX) if self.op.startswith(PRECOMPILED_PREFIX) else None

    @property
    def may_use_state(self) -> bool:
        """Such layers keep their order among themselves, though no tensor may link them."""
        holds_state = any(t.is_variable or t.dtype is DType.RESOURCE for t in self.present_inputs())
        return holds_state or bool(self.precompiled_for or self.callees)


class Graph:
    """Layers in an order in which they can run. Edits keep the links in step, and take no longer in a larger graph."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.inputs: list[Tensor] = []
        self.outputs = ()
        # A ring through None, which stands before the first layer and after the last.
        self._next: dict[Layer | None, Layer | None] = {None: None}
        self._previous: dict[Layer | None, Layer | None] = {None: None}

    def __iter__(self) -> Iterator[Layer]:
        layer = self._next[None]
        while layer is not None:
            yield layer
            layer = self._next[layer]

    def __contains__(self, layer: Layer) -> bool:
        return layer in self._next

    def __str__(self) -> str:
        return to_text(self)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._outputs

    @outputs.setter
    def outputs(self, tensors: Iterable[Tensor]) -> None:
        self._outputs = tuple(tensors)
        self._output_set: frozenset[Tensor] | None = None

    def is_output(self, tensor: Tensor) -> bool:
        if self._output_set is None:
            self._output_set = frozenset(self._outputs)
        return tensor in self._output_set

    def provides(self, tensor: Tensor) -> bool:
        """Whether a tensor has values for this graph's layers to read. An empty one needs none."""
        if tensor.producer is not None:
            return tensor.producer in self
        return tensor.is_constant or tensor.is_variable or tensor in self.inputs or tensor.size == 0

    @property
    def layers(self) -> list[Layer]:
        return list(self)

    def after(self, layer: Layer | None) -> Layer | None:
        """The next layer, or the first after None. None follows the last."""
        return self._next[layer]

    def insert(self, layer: Layer, before: Layer | None = None) -> Layer:
        """Adds a layer in front of another, or last."""
        after = self._previous[before]
        self._next[after], self._next[layer] = layer, before
        self._previous[before], self._previous[layer] = layer, after
        self._connect(layer)
        return layer

    def erase(self, layer: Layer) -> None:
        after, before = self._previous.pop(layer), self._next.pop(layer)
        self._next[after], self._previous[before] = before, after
        self._disconnect(layer)

    def rewire(
        self, layer: Layer, inputs: Sequence[Tensor | None] | None = None, outputs: Sequence[Tensor] | None = None
    ) -> None:
        self._disconnect(layer)
        layer.inputs = list(layer.inputs if inputs is None else inputs)
        layer.outputs = list(layer.outputs if outputs is None else outputs)
        self._connect(layer)

    def redirect(self, old: Tensor, new: Tensor, readers: Iterable[Layer] | None = None) -> None:
        """Makes a tensor's readers, or some of them, read another."""
        for layer in dict.fromkeys(old.consumers if readers is None else readers):
            self.rewire(layer, [new if tensor is old else tensor for tensor in layer.inputs])

    def sort(self) -> None:
        """Puts each layer after those that feed it, moving as little as it can. Raises ModelError for a cycle."""
        self.arrange([layer for (layer,) in in_order([[layer] for layer in self])])

    def arrange(self, layers: Sequence[Layer]) -> None:
        """Puts all of the graph's layers in the given order."""
        self._next = dict(zip([None, *layers], [*layers, None], strict=True))
        self._previous = {after: before for before, after in self._next.items()}

    def sole_consumer(self, tensor: Tensor) -> Layer | None:
        """The layer that alone reads a tensor, provided that the tensor does not leave the graph."""
        readers = tensor.consumers
        if not readers or any(reader is not readers[0] for reader in readers) or self.is_output(tensor):
            return None
        return readers[0]

    @staticmethod
    def _connect(layer: Layer) -> None:
        for tensor in layer.present_inputs():
            tensor.consumers.append(layer)
        for tensor in layer.outputs:
            tensor.producer = layer

    @staticmethod
    def _disconnect(layer: Layer) -> None:
        for tensor in layer.present_inputs():
            # Passes go forwards or backwards, so the layer is mostly at one end of a long list.
            if tensor.consumers[-1] is layer:
                tensor.consumers.pop()
            else:
                tensor.consumers.remove(layer)
        for tensor in layer.outputs:
            if tensor.producer is layer:
                tensor.producer = None
