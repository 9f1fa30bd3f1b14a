"""The native backend: rewrite, lower, schedule, plan memory, and encode a program for the runtime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ulna import ops
from ulna.backends.native.encode import encode
from ulna.backends.native.lower import LOWERINGS, lower
from ulna.backends.native.memory import place_in_arena, place_windows
from ulna.backends.native.schedule import schedule, whole_stage
from ulna.backends.native.step import Step
from ulna.backends.native.target import TARGETS
from ulna.ir import Graph, Layer
from ulna.ops import sizes
from ulna.optimizer.rewrites import NATIVE_PASSES
from ulna.optimizer.rewrites.rule import apply_passes

__all__ = ["TIERS", "Program", "StepInfo", "compile_graph", "refusal"]

TIERS = tuple(TARGETS)


class StepInfo(NamedTuple):
    layer: str
    op: str
    kernel: str
    macs: int
    # Steps of one stage run together, band by band.
    stage: int


@dataclass(frozen=True)
class Program:
    code: bytes
    arena_bytes: int
    packed_bytes: int
    steps: list[StepInfo]


def refusal(layer: Layer) -> str | None:
    """Why the backend does not take a layer, or None if it does."""
    if reason := ops.refusal(layer):
        return reason
    if layer.op not in LOWERINGS and ops.OPERATORS[layer.op] not in sizes.OPERATORS:
        return "the operator has no kernel"
    for tensor in (*layer.present_inputs(), *layer.outputs):
        quantization = tensor.quantization
        if (
            quantization
            and tensor.dtype.name != "FLOAT32"
            and not tensor.is_constant
            and not quantization.scale.min() > 0
        ):
            return "a scale is not positive"
    return None


def _needed(steps: Sequence[Step], kinds: tuple[str, ...]) -> list[Step]:
    """The steps that lead to a buffer of one of the kinds."""
    read, kept = set[object](), []
    for step in reversed(steps):
        written = [operand.buffer for position in step.writes if (operand := step.operands[position])]
        if step.loop or any(buffer.kind in kinds or buffer in read for buffer in written):
            kept.append(step)
            read.update(operand.buffer for operand in step.operands if operand)
    return kept[::-1]


def compile_graph(graph: Graph, tier: str) -> Program:
    """Compiles a graph whose shapes are inferred. The graph is rewritten on the way."""
    target = TARGETS[tier]
    apply_passes(graph, NATIVE_PASSES)
    context = lower(graph, target)
    load_steps = _needed(context.load_steps, ("PACKED",))
    stages = schedule(_needed(context.steps, ("OUTPUT", "VARIABLE")), target)
    scratch_bytes = max([0, *map(place_windows, stages)])
    arena_bytes = place_in_arena(stages)
    code = encode(
        tier,
        [whole_stage([step]) for step in load_steps],
        stages,
        tensors=len(graph.inputs) + len(graph.outputs),
        arena_bytes=arena_bytes,
        scratch_bytes=scratch_bytes,
    )
    packed = {
        operand.buffer for step in load_steps if (operand := step.operands[0]) and operand.buffer.kind == "PACKED"
    }
    steps = [
        StepInfo(
            step.layer.name if step.layer else "",
            step.layer.op if step.layer else "",
            step.kernel.lower(),
            step.macs,
            n,
        )
        for n, stage in enumerate(stages)
        for step in stage.steps
    ]
    return Program(code, arena_bytes + scratch_bytes, sum(buffer.size for buffer in packed), steps)
