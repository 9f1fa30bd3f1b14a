"""Graphs as text, and as drawings for Graphviz."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ulna.text import printable, shape_text

if TYPE_CHECKING:
    from ulna.ir.graph import Graph, Layer
    from ulna.ir.tensor import Tensor

_COLOURS = {None: "white", "native": "lightblue", "tflite": "orange"}
_OTHER_COLOURS = ("palegreen", "plum", "khaki", "salmon", "aquamarine", "lightgrey", "pink", "tan")


def to_text(graph: Graph) -> str:
    """A line for each layer. Tensors are numbered, since names may repeat."""
    numbers: dict[Tensor, int] = {}

    def used(tensor: Tensor | None) -> str:
        if tensor is None:
            return "-"
        return typed(tensor) if tensor.is_constant else f"%{numbers.setdefault(tensor, len(numbers))}"

    def typed(tensor: Tensor) -> str:
        return f"{tensor.dtype.value}[{shape_text(tensor.shape)}]"

    def declared(tensors: Iterable[Tensor]) -> str:
        return ", ".join(f"{used(tensor)} {tensor.name!r}: {typed(tensor)}" for tensor in tensors)

    lines = [f"{graph.name}({declared(graph.inputs)}):"]
    for layer in graph:
        arguments = [*map(used, layer.inputs), *(f"{name}={value}" for name, value in layer.options.items())]
        results = f"{declared(layer.outputs)} = " if layer.outputs else ""
        lines.append(f"  {results}{layer.op}({', '.join(arguments)})  # {layer.id}")
    lines.append(f"  return {', '.join(map(used, graph.outputs))}")
    return "\n".join(map(printable, lines))


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def to_dot(
    graphs: Iterable[Iterable[Layer]],
    backend_of: Callable[[Layer], str | None],
    notes: Mapping[Layer, str],
    boxes: Mapping[str, Sequence[Layer]],
) -> str:
    """Each backend has a colour. `boxes` are drawn around groups of layers, under their titles."""
    colours, spare = dict(_COLOURS), itertools.cycle(_OTHER_COLOURS)
    nodes: dict[Layer, str] = {}
    lines = ["digraph model {", "  node [shape=box, style=filled];"]
    for number, layers in enumerate(graphs):
        for place, layer in enumerate(layers):
            node, backend = nodes.setdefault(layer, f"n{number}_{place}"), backend_of(layer)
            if backend not in colours:
                colours[backend] = next(spare)
            label = _quoted(*filter(None, (f"{place}: {layer.op}", backend, layer.name, notes.get(layer))))
            lines.append(f"  {node} [label={label}, fillcolor={colours[backend]}];")
            lines += [
                f"  {nodes[tensor.producer]} -> {node} [label={_quoted(shape_text(tensor.shape))}];"
                for tensor in layer.present_inputs()
                if tensor.producer is not None and tensor.producer in nodes
            ]
    for number, (title, layers) in enumerate(boxes.items()):
        members = " ".join(f"{nodes[layer]};" for layer in layers)
        lines.append(f"  subgraph cluster_{number} {{ label={_quoted(title)}; {members} }}")
    return "\n".join([*lines, "}", ""])
