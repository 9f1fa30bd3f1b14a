"""Compares Ulna's results with the reference kernels', beside the distances of the interpreter's own engines."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ulna.backends.native import current_tier
from ulna.files import make_folder, write_atomically
from ulna.ir import DType, Layer, Model
from ulna.optimizer.partition import SHARED_OPERATORS, index_of
from ulna.tflite.reader import read_model
from ulna.tflite.writer import write_model
from ulna.tools.distance import Metric, Results, measures
from ulna.tools.run import npz_bytes
from ulna.tools.runner import Engine, InterpreterError, Runner
from ulna.tools.workload import Feed, Workload

FLOAT_FLOOR, QUANTIZED_FLOOR = 1e-4, 1e-2


@dataclass(frozen=True)
class OutputCheck:
    name: str
    metric: Metric
    distance: float
    # None where that engine cannot run the model.
    xnnpack_distance: float | None
    builtin_distance: float | None
    limit: float
    passed: bool


@dataclass(frozen=True)
class Divergence:
    """The first node whose delegation takes the outputs past their limits."""

    node: int
    operator: str
    name: str
    # That node as a model of its own, and the values that reach it.
    model: str | None
    inputs: str | None


@dataclass(frozen=True)
class Verification:
    model: str
    tier: str
    oracle: Engine
    runs: int
    passed: bool
    outputs: list[OutputCheck]
    warnings: list[str]
    divergence: Divergence | None


def run_all(runner: Runner, feeds: Sequence[Feed]) -> Results:
    """In order, on one interpreter, so that a model's state counts too."""
    runner.allocate()
    return [runner.run(feed) for feed in feeds]


class Standard:
    """What the interpreter alone gives for some inputs, and the limits that follow."""

    def __init__(self, workload: Workload, feeds: Sequence[Feed], keep_tensors: bool = False) -> None:
        """`keep_tensors` lets the workload name intermediate tensors as its outputs."""
        self._measures = measures(workload)
        self._results: dict[Engine, Results] = {"xnnpack": run_all(Runner(workload, keep_tensors=keep_tensors), feeds)}
        for engine in ("builtin", "reference"):
            # Some custom operators exist only in XNNPACK, which is then the oracle.
            with suppress(InterpreterError):
                self._results[engine] = run_all(Runner(workload, engine, keep_tensors=keep_tensors), feeds)
        self.oracle: Engine = "reference" if "reference" in self._results else "xnnpack"
        self._floor = QUANTIZED_FLOOR if _is_quantized(workload.model) else FLOAT_FLOOR

    def check(self, results: Results) -> list[OutputCheck]:
        checks, oracle = [], self._results[self.oracle]
        for measure in self._measures:
            peers = {engine: measure.distance(theirs, oracle) for engine, theirs in self._results.items()}
            distance, limit = measure.distance(results, oracle), max(self._floor, 2 * max(peers.values()))
            name, xnnpack, builtin = measure.ports[0].name, peers["xnnpack"], peers.get("builtin")
            checks.append(OutputCheck(name, measure.metric, distance, xnnpack, builtin, limit, distance <= limit))
        return checks

    def unvarying_outputs(self) -> list[str]:
        return [measure.ports[0].name for measure in self._measures if not measure.varies(self._results[self.oracle])]


def verify(
    workload: Workload,
    feeds: Sequence[Feed],
    threads: int = 1,
    save_to: Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Verification:
    """On a mismatch, the first diverging node is saved in the folder `save_to`, if one is given."""
    tier = current_tier()
    progress("running the interpreter's own kernels")
    standard = Standard(workload, feeds)
    checks = standard.check(run_all(Runner(workload, options={}, threads=threads), feeds))
    passed = all(check.passed for check in checks)
    warnings = []
    if len(feeds) > 1:
        warnings = [
            f"{name!r} is the same for every input, so its check proves little" for name in standard.unvarying_outputs()
        ]

    def fails_up_to(layer: Layer) -> bool:
        progress(f"delegating up to node {layer.index}")
        runner = Runner(workload, standard.oracle, {"last_delegate_node_index": layer.index}, threads)
        return not all(check.passed for check in standard.check(run_all(runner, feeds)))

    divergence = None
    layers = workload.model.graphs[workload.subgraph].layers
    if not passed and (place := bisect.bisect_left(layers, True, key=fails_up_to)) < len(layers):
        layer = layers[place]
        files = _save_node(workload, index_of(layer), standard.oracle, feeds[0], save_to) if save_to else (None, None)
        divergence = Divergence(index_of(layer), layer.op, layer.name, *files)
    return Verification(str(workload.path), tier, standard.oracle, len(feeds), passed, checks, warnings, divergence)


def _is_quantized(model: Model) -> bool:
    narrow = (DType.INT4, DType.INT8, DType.UINT8, DType.INT16)
    tensors = (tensor for tensors in model.tensors for tensor in tensors)
    return any(tensor.dtype in narrow and (tensor.quantization or tensor.block_scales) for tensor in tensors)


def _save_node(workload: Workload, index: int, oracle: Engine, feed: Feed, folder: Path) -> tuple[str, str]:
    runner = Runner(workload, oracle, keep_tensors=True).allocate()
    runner.run(feed)
    graph = read_model(workload.path).graphs[workload.subgraph]
    kept = [graph.layers[index]]
    graph.inputs, graph.outputs = [], kept[0].outputs
    # What turns stored weights into the node's own comes along, so that they stay constants.
    for tensor in (tensor for layer in kept for tensor in layer.present_inputs()):
        if tensor.producer and tensor.producer.op in SHARED_OPERATORS:
            kept.append(tensor.producer)
        elif not tensor.is_constant and not tensor.is_variable and tensor not in graph.inputs:
            graph.inputs.append(tensor)
    for layer in graph.layers:
        if layer not in kept:
            graph.erase(layer)
    values = {}
    for position, tensor in enumerate(graph.inputs):
        values[str(position)] = runner.tensor(index_of(tensor))
        tensor.shape = values[str(position)].shape

    make_folder(folder)
    model, inputs = (folder / f"{workload.path.stem}.node{index}{suffix}" for suffix in (".tflite", ".npz"))
    write_atomically(model, write_model(Model([graph]), False))
    write_atomically(inputs, [npz_bytes(values)])
    return str(model), str(inputs)
