"""Draws a partitioned model for Graphviz."""

from __future__ import annotations

from ulna.delegate.planner import ModelPlan
from ulna.ir import display


def to_dot(plan: ModelPlan) -> str:
    """Each partition is a box. A node that stays with the interpreter is orange, and says why."""
    subgraphs = plan.model.subgraphs
    boxes = {
        f"partition {number}": [subgraphs[partition.subgraph].layers[index] for index in partition.nodes]
        for number, partition in enumerate(plan.partitions)
    }
    graphs = [subgraph.layers.values() for subgraph in subgraphs]
    return display.to_dot(graphs, lambda layer: "tflite" if layer in plan.reasons else "native", plan.reasons, boxes)
