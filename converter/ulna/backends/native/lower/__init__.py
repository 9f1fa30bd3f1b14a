"""Lowering: from layers to steps. Each module enters a family of operators in the registry."""

from __future__ import annotations

from ulna.backends.native.context import Context
from ulna.backends.native.lower import (  # noqa: F401
    convolution,
    elementwise,
    indexing,
    matrix,
    movement,
    normalization,
    pooling,
    ranking,
    recurrent,
    reduction,
    resize,
    sampling,
    spectral,
    variables,
    volumes,
)
from ulna.backends.native.lower.registry import LOWERINGS, WISHES
from ulna.backends.native.target import Target
from ulna.ir import Graph

__all__ = ["LOWERINGS", "lower"]


def lower(graph: Graph, target: Target) -> Context:
    context = Context(graph, target, lambda layer: layer.op in elementwise.FORMULAS)
    layers = graph.layers
    for layer in reversed(layers):
        context.layer = layer
        if layer.op in WISHES and layer.output.size:
            WISHES[layer.op](context, layer)
    for layer in layers:
        context.layer = layer
        if layer.outputs and layer.op != "VAR_HANDLE" and not any(tensor.size for tensor in layer.outputs):
            for tensor in layer.outputs:
                context.output(tensor)
        else:
            LOWERINGS[layer.op](context, layer)
    context.finish()
    return context
