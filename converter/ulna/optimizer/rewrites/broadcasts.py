"""f(broadcast(x), y) = f(x, y), where f broadcasts by itself and y has the sizes that x lacks."""

from __future__ import annotations

from ulna.ir import Graph, Layer
from ulna.ops import elementwise
from ulna.ops.declaration import broadcast
from ulna.optimizer.rewrites.edits import keeps_values
from ulna.optimizer.rewrites.rule import Rule, substitute

_BINARY = tuple(operator.name for operator in elementwise.OPERATORS if operator.inputs.startswith("left"))
# Several of TFLite's kernels broadcast no further.
_HIGHEST_RANK = 4


def _check(graph: Graph, spread: Layer, layer: Layer) -> str | None:
    source, result = spread.input(0), spread.output
    if spread.op == "TILE" and any(
        size not in (1, tiled) for size, tiled in zip(source.shape, result.shape, strict=True)
    ):
        return "it repeats more than one element"
    if not keeps_values(spread):
        return "it changes the quantization"
    if layer.output.rank > _HIGHEST_RANK:
        return "the rank is too high"
    shapes = [source.shape if tensor is result else tensor.shape for tensor in layer.present_inputs()]
    return None if broadcast(*shapes) == layer.output.shape else "the result takes its shape from the broadcast"


def _replace(graph: Graph, spread: Layer, layer: Layer) -> None:
    inputs = [spread.input(0) if tensor is spread.output else tensor for tensor in layer.inputs]
    substitute(graph, layer, Layer(layer.op, inputs, layer.outputs, layer.options))


RULE = Rule(("BROADCAST_TO", "TILE"), _BINARY, _check, _replace)
