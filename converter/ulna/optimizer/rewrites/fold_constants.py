"""Layers that read only constants become constants.

This is for networks that are saved. A program refers to the model's own weights, and runs such layers at load.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ulna.ir import Array, Graph, Layer, SubgraphView, Tensor
from ulna.ops import OPERATORS

# Folded, a layer may add this many elements to the file.
_MOST_GROWTH = 1024


def _constant_layers(graph: Graph) -> list[Layer]:
    layers: dict[Layer, None] = {}
    for layer in graph:
        inputs = layer.present_inputs()
        if layer.op not in OPERATORS or layer.may_use_state or not inputs:
            continue
        if not all(tensor.is_constant or tensor.producer in layers for tensor in inputs):
            continue
        sizes = [tensor.size for tensor in layer.outputs]
        # A file has no way to tell an empty constant from a run-time tensor.
        if all(sizes) and sum(sizes) <= sum(tensor.size for tensor in inputs) + _MOST_GROWTH:
            layers[layer] = None
    return list(layers)


def _is_compressed(tensor: Tensor) -> bool:
    layer = tensor.producer
    return layer is not None and layer.op in ("DEQUANTIZE", "DENSIFY")


def fold_constants(graph: Graph, evaluate: Callable[[SubgraphView], Sequence[Array]]) -> None:
    """`evaluate` runs layers that have no inputs. Compressed weights stay so. The folded layers become orphans."""
    view = SubgraphView.of(graph, _constant_layers(graph))
    results = [tensor for tensor in view.outputs if not _is_compressed(tensor) and not graph.is_output(tensor)]
    if results:
        for tensor, values in zip(results, evaluate(view._replace(outputs=results)), strict=True):
            graph.redirect(tensor, Tensor.constant(values, tensor.quantization, tensor.name))
