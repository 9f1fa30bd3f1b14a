"""What a rewrite is, and how rewrites are applied."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ulna.errors import UlnaError
from ulna.ir import DType, Graph, Layer, Tensor
from ulna.ops import OPERATORS
from ulna.ops.codes import BUILTIN_CODES

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV", "NEG", "SQRT", "RSQRT")
_RUN_AT_LOAD = frozenset((*RESHAPES, *_ARITHMETIC, "TRANSPOSE", "BROADCAST_TO", "SLICE", "DEQUANTIZE", "DENSIFY"))
# Bounds the time that a check takes, and the work that folding adds at load.
_MOST_LOAD_TENSORS = 64
# No set of rules that makes progress needs this many replacements for each layer.
_MOST_REPLACEMENTS = 50


class Rule(NamedTuple):
    """A pattern of a layer and the producer of one of its inputs, a check, and a replacement.

    Both functions take the graph, the producer and the layer. The check returns its reason for refusing, or None.
    """

    producers: tuple[str, ...]
    consumers: tuple[str, ...]
    check: Callable[[Any, Layer, Layer], str | None]
    replace: Callable[[Any, Layer, Layer], object]

    @property
    def ops(self) -> tuple[str, ...]:
        return self.consumers

    def matches(self, layer: Layer) -> list[tuple[Layer, ...]]:
        # Later operands first: in a residual block the last to be made is the one worth joining.
        producers = dict.fromkeys([tensor.producer for tensor in reversed(layer.inputs) if tensor])
        return [(producer, layer) for producer in producers if producer and producer.op in self.producers]


class LayerRule(NamedTuple):
    """A rule whose pattern is one layer. Both functions take the graph and the layer."""

    ops: tuple[str, ...]
    check: Callable[[Any, Layer], str | None]
    replace: Callable[[Any, Layer], object]

    def matches(self, layer: Layer) -> list[tuple[Layer, ...]]:
        return [(layer,)]


# Rules that are tried together, or a function for what must see the whole graph at once.
Pass = Sequence[Rule | LayerRule] | Callable[[Any], object]


def is_fixed(tensor: Tensor) -> bool:
    """Whether a tensor is a constant, or is made from constants by a few layers that the runtime runs at load."""
    tensors = [tensor]
    for tensor in tensors:
        if not tensor.is_constant:
            layer = tensor.producer
            if layer is None or layer.op not in _RUN_AT_LOAD or len(tensors) > _MOST_LOAD_TENSORS:
                return False
            if layer.op == "SLICE" and not layer.input(1).is_constant:
                return False
            if layer.output.dtype is not DType.FLOAT32 and layer.op in _ARITHMETIC:
                return False
            tensors += layer.present_inputs()
    return True


def substitute(graph: Graph, old: Layer, *new: Layer) -> None:
    """Puts layers in another's place."""
    for layer in new:
        layer.index = old.index
        graph.insert(layer, old)
    graph.erase(old)


def _is_orphan(graph: Graph, layer: Layer) -> bool:
    if not layer.outputs or any(tensor.consumers or graph.is_output(tensor) for tensor in layer.outputs):
        return False
    # A stand-in may have effects that we do not know of. An operator that a rule made up has none.
    is_stand_in = layer.op not in OPERATORS and (layer.op in BUILTIN_CODES or layer.custom_options is not None)
    return not is_stand_in and not any(tensor.is_variable for tensor in layer.present_inputs())


def remove_orphans(graph: Graph, suspects: Iterable[Layer | None] | None = None) -> None:
    """Erases the layers whose results nothing reads, unless they keep state. `suspects` are where to start looking."""
    pending = list(graph if suspects is None else suspects)
    while pending:
        layer = pending.pop()
        if layer is not None and layer in graph and _is_orphan(graph, layer):
            graph.erase(layer)
            pending += [tensor.producer for tensor in layer.present_inputs()]


def _apply_one(graph: Graph, layer: Layer, rules: Sequence[Any]) -> tuple[bool, Layer | None]:
    """Whether a rule applied, and the layer to look at next."""
    for rule in rules:
        for match in rule.matches(layer):
            if rule.check(graph, *match) is None:
                feeding = [tensor.producer for member in match for tensor in member.present_inputs()]
                mark = graph.insert(Layer("", [], []), layer)
                try:
                    rule.replace(graph, *match)
                    # At once, so that the next check sees who really reads each tensor.
                    remove_orphans(graph, [*feeding, layer])
                    return True, graph.after(mark)
                finally:
                    graph.erase(mark)
    return False, graph.after(layer)


def apply_rules(graph: Graph, rules: Sequence[Rule | LayerRule]) -> None:
    """Goes through the layers in order. Those that a replacement puts in a layer's place come next."""
    by_op: dict[str, list[Rule | LayerRule]] = {}
    for rule in rules:
        for op in rule.ops:
            by_op.setdefault(op, []).append(rule)
    layers = graph.layers
    allowance = _MOST_REPLACEMENTS * (len(layers) + sum([len(layer.inputs) for layer in layers]))
    layer = graph.after(None)
    while layer is not None:
        applied, following = _apply_one(graph, layer, by_op.get(layer.op, ()))
        allowance -= applied
        if allowance < 0:
            raise UlnaError(f"the rules for {layer.op} never finish; a check must refuse what its replacement makes")
        layer = following


def apply_passes(graph: Graph, passes: Iterable[Pass]) -> None:
    """Rewrites a graph whose shapes are inferred, and leaves no orphans."""
    remove_orphans(graph)
    for each in passes:
        if callable(each):
            each(graph)
        else:
            apply_rules(graph, each)
    remove_orphans(graph)
