"""What a rewrite is, and how rewrites are applied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ulna.ir import Graph, Layer


class Rule(NamedTuple):
    """A pattern of a layer and the producer of one of its inputs, a check, and a replacement.

    The check returns its reason for refusing, or None.
    """

    producers: tuple[str, ...]
    consumers: tuple[str, ...]
    check: Callable[[Graph, Layer, Layer], str | None]
    replace: Callable[[Graph, Layer, Layer], None]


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
    """One pass in order suffices, since a replacement only changes what later layers see."""
    by_consumer: dict[str, list[Rule]] = {}
    for rule in rules:
        for op in rule.consumers:
            by_consumer.setdefault(op, []).append(rule)
    for layer in graph.layers:
        while layer in graph and _apply_one(graph, layer, by_consumer.get(layer.op, ())):
            pass
    remove_orphans(graph)
