"""reshape(reshape(x)) = reshape(x), and a reshape to the same shape is x."""

from __future__ import annotations

from ulna.ir import Graph, Layer
from ulna.optimizer.rewrites.edits import bypass, bypass_refusal, keeps_values, reshape
from ulna.optimizer.rewrites.rule import RESHAPES, LayerRule, Rule, substitute


def _check_idle(graph: Graph, layer: Layer) -> str | None:
    if layer.output.shape != layer.input(0).shape:
        return "it changes the shape"
    return bypass_refusal(graph, layer, layer.input(0)) if keeps_values(layer) else "it changes the quantization"


def _check_pair(graph: Graph, first: Layer, second: Layer) -> str | None:
    if second.inputs[0] is not first.output or not keeps_values(first):
        return "the first changes the quantization"
    if graph.sole_consumer(first.output) is not second and second.output.shape != first.input(0).shape:
        return "the first is used elsewhere too"
    return None


def _merge(graph: Graph, first: Layer, second: Layer) -> None:
    substitute(graph, second, reshape(first.input(0), second.output))


REMOVE = LayerRule(RESHAPES, _check_idle, lambda graph, layer: bypass(graph, layer, layer.input(0)))
MERGE = Rule(RESHAPES, RESHAPES, _check_pair, _merge)
RULES = (REMOVE, MERGE)
