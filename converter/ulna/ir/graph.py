"""Layers and the graph that wires them together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ulna.ir.tensor import Tensor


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


class Graph:
    """Layers in an order in which they can run. Every edit takes constant time and keeps the links in step."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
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

    def sole_consumer(self, tensor: Tensor) -> Layer | None:
        """The layer that alone reads a tensor, provided that the tensor does not leave the graph."""
        readers = tensor.consumers
        if not readers or any(reader is not readers[0] for reader in readers) or tensor in self.outputs:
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
            tensor.consumers.remove(layer)
        for tensor in layer.outputs:
            if tensor.producer is layer:
                tensor.producer = None
