"""Draws a partitioned model for Graphviz."""

from __future__ import annotations

from ulna.delegate.planner import ModelPlan
from ulna.text import printable, shape_text


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def to_dot(plan: ModelPlan) -> str:
    """Each partition is a box. A node that stays with the interpreter is orange, and says why."""
    lines = ["digraph model {", "  node [shape=box, style=filled, fillcolor=white];"]
    for number, subgraph in enumerate(plan.model.subgraphs):
        for index, layer in subgraph.layers.items():
            reason = plan.reasons.get(layer)
            label = _quoted(f"{index}: {layer.op}", layer.name, *([reason] if reason else []))
            lines.append(f"  n{number}_{index} [label={label}{', fillcolor=orange' if reason else ''}];")
            lines += [
                f"  n{number}_{tensor.producer.index} -> n{number}_{index} [label={_quoted(shape_text(tensor.shape))}];"
                for tensor in layer.present_inputs()
                if tensor.producer
            ]
    for number, partition in enumerate(plan.partitions):
        nodes = " ".join(f"n{partition.subgraph}_{index};" for index in partition.nodes)
        lines.append(f'  subgraph cluster_{number} {{ label="partition {number}"; bgcolor=lightblue; {nodes} }}')
    return "\n".join([*lines, "}", ""])
