"""Says what runs where, and why."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ulna._ffi import ffi, lib
from ulna.backends.native import current_tier
from ulna.delegate.dot import to_dot
from ulna.files import write_atomically
from ulna.ir import Layer
from ulna.optimizer.partition import Partition
from ulna.tools.recording import Recording
from ulna.tools.workload import Port, Workload, resize


@dataclass(frozen=True)
class TensorSummary:
    name: str
    dtype: str
    # -1 marks a size that the model leaves open.
    shape: list[int]
    scale: float | None
    zero_point: int | None


@dataclass(frozen=True)
class EntrySummary:
    signature: str | None
    subgraph: int
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]


@dataclass(frozen=True)
class PartitionSummary:
    subgraph: int
    nodes: list[int]
    operators: dict[str, int]
    # How many steps run each kernel. Fewer steps than nodes means that the rest were fused, folded or became views.
    kernels: dict[str, int]
    # The operators for which no step of their own remains.
    fused: dict[str, int]
    arena_bytes: int
    weight_bytes: int


@dataclass(frozen=True)
class Fallback:
    subgraph: int
    node: int
    operator: str
    name: str
    reason: str


@dataclass(frozen=True)
class Summary:
    model: str
    tier: str
    converted: bool
    programs_current: bool
    programs: str
    entries: list[EntrySummary]
    nodes: int
    delegated_nodes: int
    macs: int
    delegated_macs: int
    # The lesser of the shares of nodes and of MACs that are delegated.
    coverage: float
    partitions: list[PartitionSummary]
    fallbacks: list[Fallback]


def inspect(path: Path, shapes: Sequence[str] = (), dot: Path | None = None) -> Summary:
    entries = Workload.entry_points(path)
    recording = Recording([entries, *resize(entries, shapes)][-1])
    if dot:
        write_atomically(dot, [to_dot(recording.plan).encode()])
    return summarize(entries, recording)


def summarize(entries: Sequence[Workload], recording: Recording) -> Summary:
    plan, stored = recording.plan, recording.recorder.stored
    layers = [layer for subgraph in plan.model.subgraphs for layer in subgraph.layers.values()]
    delegated = [layer for layer in layers if layer not in plan.reasons]
    macs, delegated_macs = (sum(map(multiply_accumulates, chosen)) for chosen in (layers, delegated))
    return Summary(
        model=str(entries[0].path),
        tier=current_tier(),
        converted=stored != lib.ULNA_PLAN_ABSENT,
        programs_current=stored == lib.ULNA_PLAN_CURRENT,
        programs=describe_programs(stored),
        entries=[
            EntrySummary(entry.signature, entry.subgraph, _tensors(entry.inputs), _tensors(entry.outputs))
            for entry in entries
        ],
        nodes=len(layers),
        delegated_nodes=len(delegated),
        macs=macs,
        delegated_macs=delegated_macs,
        coverage=min(len(delegated) / len(layers) if layers else 1.0, delegated_macs / macs if macs else 1.0),
        partitions=[_partition(recording, partition) for partition in plan.partitions],
        fallbacks=[
            Fallback(number, index, layer.op, layer.name, plan.reasons[layer])
            for number, subgraph in enumerate(plan.model.subgraphs)
            for index, layer in subgraph.layers.items()
            if layer in plan.reasons
        ],
    )


def describe_programs(status: int) -> str:
    return str(ffi.string(lib.ulna_plan_status_text(status)).decode())


def multiply_accumulates(layer: Layer) -> int:
    """By the operator's definition, at the file's own shapes."""
    first, weights = layer.optional_input(0), layer.optional_input(1)
    if layer.op in ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM") and first:
        return math.prod(first.shape[:-1]) * sum(
            tensor.size for tensor in layer.inputs[1:18] if tensor and tensor.rank == 2
        )
    if not first or not weights or not layer.outputs:
        return 0
    if layer.op in ("TRANSPOSE_CONV", "Convolution2DTransposeBias"):
        image = layer.optional_input(2) if layer.op == "TRANSPOSE_CONV" else first
        return math.prod(image.shape[:-1]) * weights.size if image else 0
    depths = {
        "CONV_2D": weights.shape[1:],
        "CONV_3D": weights.shape[:-1],
        "DEPTHWISE_CONV_2D": weights.shape[:-1],
        "FULLY_CONNECTED": weights.shape[-1:],
        "BATCH_MATMUL": first.shape[-2:-1] if layer.options.get("adj_x") else first.shape[-1:],
    }
    return layer.output.size * math.prod(depths[layer.op]) if layer.op in depths else 0


def _tensors(ports: Sequence[Port]) -> list[TensorSummary]:
    summaries = []
    for port in ports:
        tensor, quantization = port.tensor, port.tensor.quantization
        scale = (float(quantization.scale[0]), int(quantization.zero_point[0])) if quantization else (None, None)
        summaries.append(
            TensorSummary(port.name, tensor.dtype.value, list(tensor.shape_signature or tensor.shape), *scale)
        )
    return summaries


def _partition(recording: Recording, partition: Partition) -> PartitionSummary:
    layers = recording.plan.model.subgraphs[partition.subgraph].layers
    operators = Counter(layers[index].op for index in partition.nodes)
    program = next((compiled.program for compiled in recording.compiled(partition)), None)
    steps = program.steps if program else []
    kept = Counter(op for op, _ in {(step.op, step.layer) for step in steps})
    return PartitionSummary(
        subgraph=partition.subgraph,
        nodes=list(partition.nodes),
        operators=dict(operators.most_common()),
        kernels=dict(Counter(step.kernel for step in steps).most_common()),
        fused=dict((operators - kept).most_common()) if program else {},
        arena_bytes=program.arena_bytes if program else 0,
        weight_bytes=program.packed_bytes if program else 0,
    )
