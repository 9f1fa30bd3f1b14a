"""Packs a model's programs, constants and inputs for ulna-run. runner/main.cc describes the layout."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ulna._ffi import lib
from ulna.backends.native import TARGET_NAMES, TIERS
from ulna.ir import Array, Graph, Shape, Tensor
from ulna.optimizer.partition import Partition, index_of
from ulna.tools.recording import Recording
from ulna.tools.runner import Engine, Runner
from ulna.tools.workload import Feed, Port, Workload


@dataclass
class Job:
    data: bytes = field(repr=False)
    # What the job writes for each feed: the outputs of each of the entry point's partitions in turn.
    outputs: list[Port]
    feeds: int
    # Whether some of the entry point's work is left out.
    partial: bool
    codes: list[bytes] = field(repr=False)

    def read_outputs(self, data: bytes) -> list[list[Array]]:
        results, offset = [], 0
        for _ in range(self.feeds):
            results.append(arrays := list[Array]())
            for port in self.outputs:
                arrays.append(np.frombuffer(data, port.dtype, port.size, offset).reshape(port.shape))
                offset += arrays[-1].nbytes
        return results

    @property
    def output_bytes(self) -> int:
        return self.feeds * sum(port.size * port.dtype.itemsize for port in self.outputs)


def make_job(workload: Workload, feeds: Sequence[Feed], tiers: Sequence[str], oracle: Engine = "reference") -> Job:
    """Whatever a partition needs from the interpreter, its variable tensors included, is taken from the oracle."""
    recording = Recording([workload])
    plan, tensors = recording.plan, workload.model.tensors[workload.subgraph]
    layers = plan.model.subgraphs[workload.subgraph].layers.values()
    initializers = {layer.options["init_subgraph_index"] for layer in layers if layer.op == "CALL_ONCE"}
    runnable = [each for each in plan.partitions if any(c.program for c in recording.compiled(each))]
    first = [each for each in runnable if each.subgraph in initializers and not each.inputs and not each.outputs]
    main = [each for each in runnable if each.subgraph == workload.subgraph]
    variants = {each: recording.compiled(each)[-1].variant for each in first + main}

    pieces, codes = [_words(lib.ulna_format_version(), len(variants))], list[bytes]()
    for partition, variant in variants.items():
        host = plan.model.partition(partition)
        masks: dict[bytes, int] = {}
        for tier in tiers:
            code = variant.code if tier == variant.tier else host.compile(variant.input_shapes, tier).variant.code
            masks[code] = masks.get(code, 0) | 1 << TARGET_NAMES.index(tier) % len(TIERS)
        constants = dict(_constant_arrays(host.read(variant.input_shapes)))
        pieces += [_words(len(constants)), *(_words(*key) + _blob(array.tobytes()) for key, array in constants.items())]
        pieces += [_words(len(masks)), *(_words(mask) + _blob(code) for code, mask in masks.items())]
        codes += masks

    def outputs(partition: Partition) -> list[Port]:
        shapes: Sequence[Shape] = variants[partition].output_shapes
        return [Port(tensors[at].name, tensors[at], shape) for at, shape in zip(partition.outputs, shapes, strict=True)]

    runs = [_words(number, 0, 0) for number in range(len(first))]
    for values in _input_values(workload, feeds, [tensors[at] for each in main for at in each.inputs], oracle):
        for number, partition in enumerate(main, len(first)):
            inputs = b"".join(_blob(values[index].tobytes()) for index in partition.inputs)
            sizes = [port.size * port.dtype.itemsize for port in outputs(partition)]
            runs.append(_words(number, len(partition.inputs)) + inputs + _words(len(sizes), *sizes))
    pieces += [_words(len(runs)), *runs, _words(len(runs) - len(main))]
    partial = any(layer in plan.reasons and layer.op != "CALL_ONCE" for layer in layers)
    return Job(b"".join(pieces), [port for each in main for port in outputs(each)], len(feeds), partial, codes)


def _input_values(
    workload: Workload, feeds: Sequence[Feed], needed: Sequence[Tensor], oracle: Engine
) -> Iterator[dict[int, Array]]:
    fed = [port.tensor for port in workload.inputs]
    others = [tensor for tensor in needed if tensor not in fed]
    runner = Runner(workload, oracle, keep_tensors=True).allocate() if others else None
    for feed in feeds:
        values = dict(zip(map(index_of, fed), feed, strict=True))
        if runner:
            state = {index_of(tensor): runner.tensor(index_of(tensor)) for tensor in others if tensor.is_variable}
            runner.run(feed)
            values |= {index_of(tensor): runner.tensor(index_of(tensor)) for tensor in others} | state
        yield values


def _constant_arrays(graph: Graph) -> Iterator[tuple[tuple[int, int], Array]]:
    """Everything that a program could ask of the model, by tensor and UlnaPart."""
    for tensor in (tensor for layer in graph for tensor in layer.present_inputs()):
        for each in (tensor, *([tensor.block_scales.scales] if tensor.block_scales else [])):
            if each.data is not None:
                yield (index_of(each), lib.ULNA_PART_DATA), each.data
        if tensor.quantization:
            yield (index_of(tensor), lib.ULNA_PART_SCALES), tensor.quantization.scale
        for number, level in enumerate(tensor.sparsity.levels if tensor.sparsity else ()):
            for offset, array in enumerate(() if isinstance(level, int) else level):
                yield (index_of(tensor), lib.ULNA_PART_SPARSE + 2 * number + offset), array


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def _blob(data: bytes) -> bytes:
    return _words(len(data)) + data + bytes(-len(data) % 8)
