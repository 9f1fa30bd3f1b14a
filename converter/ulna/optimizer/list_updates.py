"""Finds the way in which TensorFlow's converter sets one item of a list, as every recurrent loop from Keras does.

concatenate(list[:i], item, list[i + 1:]) = DYNAMIC_UPDATE_SLICE(list, item, [i, 0...]), with the option "whole_item"

The two slices have other shapes at each step, so neither can be claimed alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ulna.ir import DType, Graph, Layer, Tensor
from ulna.optimizer.rewrites.edits import ACTIVATION, indices, storage
from ulna.optimizer.rewrites.rule import remove_orphans, substitute


class ListUpdate(NamedTuple):
    join: Layer
    slices: tuple[Layer, Layer]
    # The layers that make the slices' bounds. The first makes [i, -1...].
    bounds: tuple[Layer, ...]

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (self.join, *self.slices, *self.bounds)


def _is_all(tensor: Tensor, value: int) -> bool:
    return tensor.is_constant and tensor.dtype is DType.INT32 and bool((tensor.values() == value).all())


def _is_plain(layer: Layer | None, op: str, inputs: int) -> bool:
    if layer is None or layer.op != op or len(layer.inputs) != inputs or None in layer.inputs:
        return False
    return bool(layer.options.get(ACTIVATION, "NONE") == "NONE" and layer.options.get("axis", 0) == 0)


def _makers(bound: Tensor, rest: int) -> tuple[Layer, Layer] | None:
    """The layers that make [number, rest...] of a scalar."""
    join = bound.producer
    if not (join and _is_plain(join, "CONCATENATION", 2) and _is_all(join.input(1), rest)):
        return None
    reshape = join.input(0).producer
    return (join, reshape) if reshape and reshape.op == "RESHAPE" and reshape.input(0).rank == 0 else None


def _match(join: Layer, is_output: Callable[[Tensor], bool]) -> ListUpdate | None:
    if not _is_plain(join, "CONCATENATION", 3):
        return None
    front, back = join.input(0).producer, join.input(2).producer
    if not (front and back and _is_plain(front, "SLICE", 3) and _is_plain(back, "SLICE", 3)):
        return None
    if any(part.output.consumers != [join] or is_output(part.output) for part in (front, back)):
        return None
    whole = front.input(0)
    if back.input(0) is not whole or any(
        storage(each) != storage(whole) for each in (*join.present_inputs(), join.output)
    ):
        return None
    size, start = _makers(front.input(2), -1), _makers(back.input(1), 0)
    if not (size and start and _is_all(front.input(1), 0) and _is_all(back.input(2), -1)):
        return None
    place, add = size[1].input(0), start[1].input(0).producer
    if not (add and _is_plain(add, "ADD", 2) and add.input(0) is place and _is_all(add.input(1), 1)):
        return None
    return None if place.is_constant else ListUpdate(join, (front, back), (*size, *start, add))


def list_updates(layers: Iterable[Layer], is_output: Callable[[Tensor], bool]) -> Iterator[ListUpdate]:
    return (update for layer in layers if (update := _match(layer, is_output)))


def replace_list_updates(graph: Graph) -> None:
    for join, slices, (size, *_) in list(list_updates(graph, graph.is_output)):
        whole, start = slices[0].input(0), Tensor(DType.INT32, (size.input(1).size + 1,))
        substitute(
            graph,
            join,
            Layer("CONCATENATION", [size.input(0), indices([0] * size.input(1).size)], [start], dict(size.options)),
            Layer("DYNAMIC_UPDATE_SLICE", [whole, join.input(1), start], join.outputs, {"whole_item": True}),
        )
        remove_orphans(graph, slices)
