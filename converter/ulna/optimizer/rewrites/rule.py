"""What a rewrite is, and how rewrites are applied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ulna.ir import Graph, Layer, Tensor


class Rule(NamedTuple):
    """A pattern of a layer and the producer of one of its inputs, a check, and a replacement.

    The check returns its reason for refusing, or None.
    """

    producers: tuple[str, ...]
    consumers: tuple[str, ...]
    check: Callable[[Graph, Layer, Layer], str | None]
    replace: Callable[[Graph, Layer, Layer], None]


def is_fixed(tensor: Tensor) -> bool:
    """Whether a tensor is a constant, or one that is only expanded or cut at load."""
    while tensor.producer and tensor.producer.op in ("DEQUANTIZE", "DENSIFY", "SLICE"):
        if not all(other.is_constant for other in tensor.producer.present_inputs()[1:]):
            return False
        tensor = tensor.producer.input(0)
    return tensor.is_constant


def substitute(graph: Graph, old: Layer, *new: Layer) -> None:
    """Puts layers in another's place."""
    for layer in new:
        layer.index = old.index
        graph.insert(layer, old)
    graph.erase(old)


def _apply_one(graph: Graph, layer: Layer, rules: Sequence[Rule]) -> bool:
    for rule in rules:
        # Later operands first: in a residual block the last to be made is the one worth joining.
        for tensor in reversed(layer.present_inputs()):
            producer = tensor.producer
            if producer and producer.op in rule.producers and rule.check(graph, producer, layer) is None:
                rule.replace(graph, producer, layer)
                return True
    return False


def remove_orphans(graph: Graph) -> None:
    """Erases the layers whose results nothing reads, unless they keep state."""
    outputs = set(graph.outputs)
    for layer in reversed(graph.layers):
        needed = any(tensor.consumers or tensor in outputs for tensor in layer.outputs)
        if layer.outputs and not needed and not any(tensor.is_variable for tensor in layer.present_inputs()):
            graph.erase(layer)


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> None:
    """Goes through the layers in order. Those that a replacement puts in a layer's place come next."""
    by_consumer: dict[str, list[Rule]] = {}
    for rule in rules:
        for op in rule.consumers:
            by_consumer.setdefault(op, []).append(rule)
    layer = graph.after(None)
    while layer is not None:
        following = graph.after(layer)
        if layer.op in by_consumer:
            mark = graph.insert(Layer("", [], []), layer)
            if _apply_one(graph, layer, by_consumer[layer.op]):
                following = graph.after(mark)
            graph.erase(mark)
        layer = following
    remove_orphans(graph)
