"""Some of a graph's layers, with the tensors that cross their border."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ulna.ir.graph import Graph, Layer
from ulna.ir.tensor import BlockScales, Tensor


class SubgraphView(NamedTuple):
    layers: Sequence[Layer]
    # What the layers read at run time, and what they make for others. Constants are in neither.
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    @classmethod
    def of(cls, graph: Graph, layers: Iterable[Layer]) -> SubgraphView:
        """Inputs and outputs come in the order in which the layers first name them."""
        members = dict.fromkeys(layers)
        read = (tensor for layer in members for tensor in layer.present_inputs())
        inputs = dict.fromkeys(tensor for tensor in read if not tensor.is_constant and tensor.producer not in members)
        outputs = [
            tensor
            for layer in members
            for tensor in layer.outputs
            if graph.is_output(tensor) or any(reader not in members for reader in tensor.consumers)
        ]
        return cls(list(members), list(inputs), outputs)

    @classmethod
    def whole(cls, graph: Graph) -> SubgraphView:
        return cls(graph.layers, graph.inputs, graph.outputs)

    def tensors(self) -> list[Tensor]:
        """Every tensor that the view names, once."""
        tensors = list(self.inputs)
        for layer in self.layers:
            tensors += [*layer.present_inputs(), *layer.intermediates, *layer.outputs]
        tensors += self.outputs
        tensors += [tensor.block_scales.scales for tensor in tensors if tensor.block_scales]
        return list(dict.fromkeys(tensors))

    def copy_into(self, graph: Graph) -> dict[Tensor, Tensor]:
        """Fills an empty graph, and returns each tensor's copy. Layers keep their ids, and constants their memory."""
        copies = {tensor: copy.copy(tensor) for tensor in self.tensors()}
        for tensor in copies.values():
            tensor.producer, tensor.consumers = None, []
            if blocks := tensor.block_scales:
                tensor.block_scales = BlockScales(copies[blocks.scales], blocks.size)
        for original in self.layers:
            layer = copy.copy(original)
            layer.options = dict(layer.options)
            layer.inputs = [tensor and copies[tensor] for tensor in layer.inputs]
            layer.outputs = [copies[tensor] for tensor in layer.outputs]
            layer.intermediates = [copies[tensor] for tensor in layer.intermediates]
            graph.insert(layer)
        graph.inputs = [copies[tensor] for tensor in self.inputs]
        graph.outputs = [copies[tensor] for tensor in self.outputs]
        return copies
