"""transpose(transpose(x, p), q) = transpose(x, p[q]). One that moves no axis is x, and no element a reshape."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.ir import Graph, Layer, Shape
from ulna.ops.movement import permutation
from ulna.optimizer.rewrites.edits import bypass, bypass_refusal, keeps_values, reshape, transpose
from ulna.optimizer.rewrites.rule import LayerRule, Rule, substitute

_OPS = ("TRANSPOSE",)


def moves_elements(shape: Shape, axes: Sequence[int]) -> bool:
    long_axes = [axis for axis in axes if shape[axis] != 1]
    return long_axes != sorted(long_axes)


def _check_idle(graph: Graph, layer: Layer) -> str | None:
    if permutation(layer) != tuple(range(layer.output.rank)):
        return "it moves an axis"
    return bypass_refusal(graph, layer, layer.input(0)) if keeps_values(layer) else "it changes the quantization"


def _check_pair(graph: Graph, first: Layer, second: Layer) -> str | None:
    return None if second.inputs[0] is first.output and keeps_values(first) else "the first changes the quantization"


def _merge(graph: Graph, first: Layer, second: Layer) -> None:
    axes = permutation(first)
    substitute(graph, second, transpose(first.input(0), [axes[axis] for axis in permutation(second)], second.output))


def _check_reshape(graph: Graph, layer: Layer) -> str | None:
    return "it moves elements" if moves_elements(layer.input(0).shape, permutation(layer)) else None


REMOVE = LayerRule(_OPS, _check_idle, lambda graph, layer: bypass(graph, layer, layer.input(0)))
MERGE = Rule(_OPS, _OPS, _check_pair, _merge)
# This belongs in a later pass than moving transposes, since a reshape does not move.
AS_RESHAPE = LayerRule(
    _OPS, _check_reshape, lambda graph, layer: substitute(graph, layer, reshape(layer.input(0), layer.output))
)
