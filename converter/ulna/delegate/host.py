"""The interpreter's subgraphs, as the partitioner and the compiler need them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ulna import limits
from ulna._ffi import ffi, lib
from ulna.backends.native import Program, compile_graph
from ulna.delegate.plan import Guards, Variant, option_mask_words
from ulna.errors import UlnaError
from ulna.ir import Graph, Layer, Shape, Tensor
from ulna.ops import DECLARED, option_fields
from ulna.optimizer.list_updates import replace_list_updates
from ulna.optimizer.partition import SHARED_OPERATORS, Indices, Partition, index_of
from ulna.optimizer.shapes import infer_shapes
from ulna.optimizer.stability import Subgraph
from ulna.tflite.host import HostReader

# The library finds these options itself, since they are pointers.
_UNMASKED = "VAR_HANDLE"


def _indices(array: Any) -> Indices:
    return tuple(ffi.unpack(array.data, array.size)) if array else ()


def _check(status: int, action: str) -> None:
    if status != lib.kTfLiteOk:
        raise UlnaError(f"the interpreter could not {action}")


def _node_order(context: Any) -> Indices:
    order = ffi.new("TfLiteIntArray**")
    _check(context.GetExecutionPlan(context, order), "list its nodes")
    return _indices(order[0])


def _read_layer(reader: HostReader, copy: Any) -> Layer:
    return reader.layer(copy.index, ffi.addressof(copy, "node"), ffi.addressof(copy, "registration"))


def _read_graph(reader: HostReader, nodes: Iterable[Any]) -> Graph:
    graph = Graph()
    for copy in sorted(nodes, key=lambda copy: copy.index):
        graph.insert(_read_layer(reader, copy))
    return graph


@dataclass(frozen=True)
class Compiled:
    variant: Variant
    # None if the partition holds nothing but constants and handles for other partitions.
    program: Program | None


@dataclass(frozen=True)
class HostPartition:
    """A partition's nodes, which can be compiled as long as the interpreter lives."""

    context: Any
    # UlnaNodeCopy structs.
    nodes: Sequence[Any]
    inputs: Indices
    outputs: Indices

    def present_shapes(self) -> tuple[Shape, ...]:
        return tuple(_indices(self.context.tensors[index].dims) for index in self.inputs)

    def read(self, shapes: Sequence[Shape]) -> Graph:
        """A graph of its own for each compile, since compiling consumes it."""
        reader = HostReader(self.context)
        graph = _read_graph(reader, self.nodes)
        graph.inputs = [reader.tensor(index) for index in self.inputs]
        graph.outputs = [reader.tensor(index) for index in self.outputs]
        for tensor, shape in zip(graph.inputs, shapes, strict=True):
            tensor.shape = shape
        for layer in reversed(graph.layers):
            if layer.op in SHARED_OPERATORS and not layer.output.consumers and not graph.is_output(layer.output):
                graph.erase(layer)
        return graph

    def compile(self, shapes: tuple[Shape, ...], tier: str) -> Compiled:
        graph = self.read(shapes)
        if not graph.layers:
            return Compiled(Variant(tier, shapes, (), b"", {}), None)
        constants = {index_of(tensor): tensor for tensor in _constants(graph)}
        replace_list_updates(graph)
        infer_shapes(graph)
        for tensor in (tensor for layer in graph for tensor in (*layer.present_inputs(), *layer.outputs)):
            limits.check_tensor(tensor)
        output_shapes = tuple(tensor.shape for tensor in graph.outputs)
        program = compile_graph(graph, tier)
        hashes = {index: self._hash(index) for index, tensor in constants.items() if tensor.values_were_read}
        return Compiled(Variant(tier, shapes, output_shapes, program.code, hashes), program)

    def _hash(self, index: int) -> int:
        tensor = self.context.tensors[index]
        return int(lib.ulna_hash(tensor.data, tensor.bytes, 0))


def _constants(graph: Graph) -> list[Tensor]:
    tensors = [tensor for layer in graph for tensor in layer.present_inputs() if tensor.is_constant]
    return tensors + [tensor.block_scales.scales for tensor in tensors if tensor.block_scales]


class HostModel:
    """Every subgraph of an interpreter. It can be built and previewed only during the delegate's Prepare."""

    def __init__(self, contexts: Sequence[Any]) -> None:
        self._contexts = contexts
        limits.check_counts(len(contexts), (len(_node_order(context)) for context in contexts))
        self._nodes = [self._copy_nodes(context) for context in contexts]
        self.subgraphs = [self._read(number) for number in range(len(contexts))]

    def preview(self, subgraph: int, claimed: Sequence[int]) -> list[tuple[Indices, Indices]]:
        context = self._contexts[subgraph]
        nodes = ffi.new("TfLiteIntArray*", [len(claimed), list(claimed)])
        found, count = ffi.new("TfLiteDelegateParams**"), ffi.new("int*")
        _check(context.PreviewDelegatePartitioning(context, nodes, found, count), "partition the model")
        return [(_indices(found[0][i].nodes_to_replace), _indices(found[0][i].output_tensors)) for i in range(count[0])]

    def partition(self, partition: Partition) -> HostPartition:
        nodes = [self._nodes[partition.subgraph][index][0] for index in partition.borrowed + partition.nodes]
        return HostPartition(self._contexts[partition.subgraph], nodes, partition.inputs, partition.outputs)

    def guards(self) -> Guards:
        used = {layer.op for subgraph in self.subgraphs for layer in subgraph.layers.values()}
        masks = {DECLARED[op].code: mask for op in used & DECLARED.keys() - {_UNMASKED} if (mask := _option_mask(op))}
        words = ffi.from_buffer("int32_t[]", option_mask_words(masks))
        return Guards(masks, tuple(lib.ulna_fingerprint(context, words, len(words)) for context in self._contexts))

    @staticmethod
    def _copy_nodes(context: Any) -> Mapping[int, Any]:
        node, registration = ffi.new("TfLiteNode**"), ffi.new("TfLiteRegistration**")
        copies = {}
        for index in _node_order(context):
            _check(context.GetNodeAndRegistration(context, index, node, registration), f"show node {index}")
            copies[index] = ffi.new("UlnaNodeCopy*", [index, node[0][0], registration[0][0]])
        return copies

    def _read(self, number: int) -> Subgraph:
        nodes = self._nodes[number]
        reader, graph = HostReader(self._contexts[number]), Graph()
        layers = {index: graph.insert(_read_layer(reader, copy[0])) for index, copy in nodes.items()}
        outputs = frozenset(index for _, outputs in self.preview(number, list(nodes)) for index in outputs)
        return Subgraph(layers, outputs)


def _option_mask(op: str) -> int:
    return sum({1 << byte for offset, width in option_fields(op) for byte in range(offset, offset + width)})
