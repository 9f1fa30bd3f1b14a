"""The native backend: rewrite, lower, schedule, plan memory, and encode a program for the runtime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ulna import ops
from ulna._ffi import lib
from ulna.backends.backend import Backend, Executor, Outcome, Precompiled, Substitution
from ulna.backends.native.encode import encode
from ulna.backends.native.halves import multiplies_halves
from ulna.backends.native.lower import LOWERINGS, lower
from ulna.backends.native.memory import place_in_arena, place_windows
from ulna.backends.native.order import with_rows_beside_products
from ulna.backends.native.schedule import schedule, whole_stage
from ulna.backends.native.step import Step
from ulna.backends.native.target import PRECISIONS, TARGETS, target_named
from ulna.backends.native.view import ELEMENT_BYTES
from ulna.errors import UlnaError
from ulna.ir import DType, Graph, Layer, SubgraphView
from ulna.ops import sizes
from ulna.optimizer.rewrites import NATIVE_PASSES
from ulna.optimizer.rewrites.rule import is_fixed

if TYPE_CHECKING:
    from ulna.network import Network

__all__ = [
    "TARGET_NAMES",
    "TIERS",
    "NativeBackend",
    "Program",
    "ReferenceBackend",
    "StepInfo",
    "compile_graph",
    "current_tier",
    "refusal",
]

# In the order of UlnaTier.
TIERS = tuple(TARGETS)
# By their bit in a plan.
TARGET_NAMES = tuple(tier + precision for precision in PRECISIONS for tier in TIERS)


def current_tier() -> str:
    """The best of this CPU, within ULNA_ISA."""
    if (tier := lib.ulna_best_tier()) == lib.ULNA_TIER_COUNT:
        raise UlnaError(f"ULNA_ISA names no tier; the tiers are {', '.join(TIERS)}")
    return TIERS[int(tier)]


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
    # The choices of precision that would give another program.
    depends_on: frozenset[str]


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


def _build_program(graph: Graph, tier: str) -> Program:
    target = target_named(tier)
    context = lower(graph, target)
    load_steps = _needed(context.load_steps, ("PACKED",))
    stages = schedule(with_rows_beside_products(_needed(context.steps, ("OUTPUT", "VARIABLE"))), target)
    results = (tensor for layer in graph for tensor in layer.outputs if not is_fixed(tensor))
    largest = max((tensor.size * ELEMENT_BYTES.get(tensor.dtype, 0) for tensor in results), default=0)
    made = {operand.buffer for step in load_steps if (operand := step.operands[0])}
    packed_bytes = sum(buffer.size for buffer in made if buffer.kind == "PACKED")
    scratch_bytes = max((place_windows(stage, largest + packed_bytes) for stage in stages), default=0)
    arena_bytes = place_in_arena(stages)
    # Without matrix products, a program for i8mm is the one for dotprod, and a converted model stores it once.
    code = encode(
        "dotprod" if target.has_matrices and not context.uses_matrices else target.name,
        [whole_stage([step]) for step in load_steps],
        stages,
        tensors=len(graph.inputs) + len(graph.outputs),
        arena_bytes=arena_bytes,
        scratch_bytes=scratch_bytes,
    )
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
    inexact = any(
        step.kernel == "WINOGRAD_INPUT" and (points := step.operands[0]) and points.dtype is not DType.INT16
        for step in context.steps
    )
    choices = {"direct": inexact, "fp16": target.has_halves and any(map(multiplies_halves, graph))}
    depends_on = frozenset(choice for choice, matters in choices.items() if matters)
    return Program(code, arena_bytes + scratch_bytes, packed_bytes, steps, depends_on)


class NativeBackend(Backend):
    """Compiles for the best tier of this CPU, unless another is named."""

    name = "native"
    rewrites = NATIVE_PASSES

    def __init__(self, tier: str | None = None, threads: int = 1) -> None:
        tier = current_tier() if tier is None else tier
        if tier not in TARGET_NAMES:
            raise UlnaError(f"{tier!r} names no tier; the tiers are {', '.join(TIERS)}")
        if threads < 1:
            raise UlnaError(f"threads must be at least 1, not {threads}")
        self.tier, self.threads = tier, threads

    def refusal(self, layer: Layer) -> str | None:
        return refusal(layer)

    def compile(self, graph: Network) -> Outcome:
        # Loaded here, since the delegate has its own runtime and no use for payloads.
        from ulna.backends.native.executor import make_payload

        view = SubgraphView.whole(graph)
        weights = [tensor for tensor in view.tensors() if tensor.is_constant and tensor.index is not None]
        for place, tensor in enumerate(weights):
            tensor.index = place
        program = _build_program(graph, self.tier)
        steps = [f"{step.op} {step.layer}: {step.kernel}" for step in program.steps]
        payload = make_payload(program.code, steps, [*view.inputs, *view.outputs, *weights])
        return Outcome([Substitution(view, payload, weights)])

    def load_all(self, layers: Sequence[Precompiled]) -> list[Executor]:
        from ulna.backends.native.executor import NativeExecutor, Runtime

        runtime = Runtime(self.threads)
        return [NativeExecutor(runtime, layer) for layer in layers]


class ReferenceBackend(NativeBackend):
    """For debugging: the portable tier without rewrites. It stores each layer's result, so nothing is fused."""

    name = "reference"
    rewrites = ()

    def __init__(self) -> None:
        super().__init__("portable")

    def compile(self, graph: Network) -> Outcome:
        inner = (tensor for layer in graph for tensor in layer.outputs if not graph.is_output(tensor))
        graph.outputs += tuple(
            tensor for tensor in inner if tensor.dtype is not DType.RESOURCE and not is_fixed(tensor)
        )
        return super().compile(graph)


def compile_graph(graph: Graph, tier: str) -> Program:
    """The backend's program for a host's graph, whose shapes are inferred and whose weights stay in the host."""
    NativeBackend(tier).rewrite(graph)
    return _build_program(graph, tier)
