"""Finds the layers whose shapes depend on the values of the model's inputs. Claimed, they would recompile each call."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from ulna.ir import Layer, Tensor
from ulna.ops import OPERATORS, static_inputs

# Stand-ins, with the inputs whose values decide their outputs' shapes.
_SHAPING_INPUTS = {
    "MULTINOMIAL": (1,),
    "NON_MAX_SUPPRESSION_V4": (2,),
    "NON_MAX_SUPPRESSION_V5": (2,),
    "RANDOM_STANDARD_NORMAL": (0,),
    "RANDOM_UNIFORM": (0,),
    "SEGMENT_SUM": (1,),
    "SKIP_GRAM": (0,),
    "SPARSE_TO_DENSE": (1,),
    "UNIQUE": (0,),
    "UNSORTED_SEGMENT_MAX": (2,),
    "UNSORTED_SEGMENT_MIN": (2,),
    "UNSORTED_SEGMENT_PROD": (2,),
    "UNSORTED_SEGMENT_SUM": (2,),
    "WHERE": (0,),
}


@dataclass(frozen=True)
class Subgraph:
    """A subgraph as a delegate sees it."""

    # By node index, in the order of execution.
    layers: dict[int, Layer]
    # The tensors that leave it. The host tells neither their order nor which tensors enter.
    outputs: frozenset[int]

    def is_output(self, tensor: Tensor) -> bool:
        return tensor.index in self.outputs

    def results(self) -> list[Tensor]:
        return [tensor for layer in self.layers.values() for tensor in layer.outputs if self.is_output(tensor)]


def unstable_layers(subgraphs: Sequence[Subgraph], harmless: Set[Layer] = frozenset()) -> dict[Layer, str]:
    """Those layers, each with its reason. The shapes that `harmless` layers give do not vary beyond their readers."""
    reasons: dict[Layer, str] = {}
    unstable_callees: set[int] = set()
    for subgraph in subgraphs:
        # Tensors whose shapes vary, and tensors whose values follow from constants and shapes alone.
        varying: set[Tensor] = set()
        settled: set[Tensor] = set()
        for layer in subgraph.layers.values():
            inputs = layer.present_inputs()
            settled.update(tensor for tensor in inputs if tensor.is_constant)
            callees = _callees(layer, len(subgraphs))
            if not varying.isdisjoint(inputs):
                reasons[layer] = "the shapes of its inputs depend on the values of the model's inputs"
                unstable_callees.update(callees)
            elif layer in harmless:
                continue
            elif len(callees) == 2 and _call_varies(layer, subgraphs[callees[0]], subgraphs[callees[1]]):
                unstable_callees.update(callees if layer.op == "WHILE" else ())
            elif all(tensor in settled for tensor in _shaping_inputs(layer)) or _is_sliding_window(layer):
                if layer.op in ("SHAPE", "RANK") or (inputs and settled.issuperset(inputs)):
                    settled.update(layer.outputs)
                continue
            varying.update(layer.outputs)

    pending = list(unstable_callees)
    while pending:
        callee = subgraphs[pending.pop()]
        reasons.update(dict.fromkeys(callee.layers.values(), "the shapes in its subgraph change between calls"))
        nested = {index for layer in callee.layers.values() for index in _callees(layer, len(subgraphs))}
        pending += nested - unstable_callees
        unstable_callees |= nested
    return reasons


def _shaping_inputs(layer: Layer) -> list[Tensor]:
    if layer.op in OPERATORS:
        return static_inputs(layer)
    return [tensor for position in _SHAPING_INPUTS.get(layer.op, ()) if (tensor := layer.optional_input(position))]


def _callees(layer: Layer, subgraphs: int) -> list[int]:
    """A WHILE's condition and body, or an IF's branches."""
    return [
        index for name, index in layer.options.items() if name.endswith("_subgraph_index") and 0 <= index < subgraphs
    ]


def _unknown_sizes(tensor: Tensor) -> int:
    return (tensor.shape_signature or ()).count(-1)


def _is_sliding_window(layer: Layer) -> bool:
    """A slice at a computed position, which the model declares to have one size wherever it falls."""
    return layer.op == "STRIDED_SLICE" and _unknown_sizes(layer.output) <= _unknown_sizes(layer.input(0))


def _fits(result: Tensor, carried: Tensor) -> bool:
    declared = result.shape_signature or result.shape
    return (
        result.dtype is carried.dtype
        and len(declared) == carried.rank
        and all(size in (-1, expected) for size, expected in zip(declared, carried.shape, strict=True))
    )


def _call_varies(call: Layer, first: Subgraph, second: Subgraph) -> bool:
    if call.op == "IF":
        return not all(
            any(_fits(result, output) for output in call.outputs) for result in first.results() + second.results()
        )
    carried = call.present_inputs()
    if any(
        _unknown_sizes(after) > _unknown_sizes(before) for before, after in zip(carried, call.outputs, strict=False)
    ):
        return True
    return not all(any(_fits(result, tensor) for tensor in carried) for result in second.results())
