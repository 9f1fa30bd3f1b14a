"""Topological order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ulna.errors import ModelError

if TYPE_CHECKING:
    from ulna.ir.graph import Layer


def predecessors(layers: Iterable[Layer]) -> Iterator[tuple[Layer, list[Layer]]]:
    """Each layer with those that must run before it: its inputs' producers, and the last user of state."""
    stateful: list[Layer] = []
    for layer in layers:
        earlier = [tensor.producer for tensor in layer.present_inputs() if tensor.producer]
        if layer.may_use_state:
            earlier, stateful = earlier + stateful, [layer]
        yield layer, earlier


def in_order(groups: Sequence[Sequence[Layer]], layers: Iterable[Layer] | None = None) -> list[Sequence[Layer]]:
    """Orders groups of layers so that each can run as a whole. Groups that are in order stay so.

    `layers` are all of them in their present order, where that is not the groups' own.
    """
    numbers = {layer: number for number, group in enumerate(groups) for layer in group}
    needs: list[list[int]] = [[] for _ in groups]
    for layer, earlier in predecessors(numbers if layers is None else layers):
        own = numbers[layer]
        needs[own] += [numbers[e] for e in earlier if e in numbers and (numbers[e] != own or e is layer)]

    ordered = []
    # False while a group waits on the stack for those before it.
    placed: dict[int, bool] = {}
    for first in range(len(groups)):
        stack = [] if first in placed else [first]
        while stack:
            number = stack[-1]
            placed[number] = not needs[number]
            if placed[number]:
                ordered.append(groups[stack.pop()])
            elif (needed := needs[number].pop()) not in placed:
                stack.append(needed)
            elif not placed[needed]:
                layer = groups[needed][0]
                raise ModelError(f"the graph has a cycle through {layer.op} {layer.name!r}")
    return ordered
