"""Writes the IR as a .tflite file."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

from ulna.ir import Array, DType, Graph, Layer, Model, Sparsity, SubgraphView, Tensor
from ulna.ops import DECLARED, Operator
from ulna.ops.codes import BUILTIN_CODES, CUSTOM_CODE, CUSTOM_PREFIX
from ulna.ops.declaration import require
from ulna.tflite.schema import FILE_IDENTIFIER, FILE_TYPE_CODES, SCHEMA_VERSION, attribute_name, schema

_ALIGNMENT = 64
# A flatbuffer ends at 2 GB. Weights that would bring it near go behind it.
_LARGEST_INLINE_BYTES = 2**30


def write_model(model: Model, weights_outside: bool = False) -> list[bytes | memoryview]:
    """The file, in pieces to be joined. `weights_outside` puts even small weights behind the flatbuffer."""
    writer = _FileWriter()
    root = writer.root(model)
    weights = [buffer for buffer in root.buffers[: writer.weight_count] if buffer.content.size]
    if not (weights_outside or sum(buffer.content.size for buffer in weights) > _LARGEST_INLINE_BYTES):
        return [_pack(root)]
    # Offsets have a fixed width, so a first packing with placeholders gives the flatbuffer's length.
    for buffer in weights:
        buffer.offset = 1
    end = len(_pack(root))
    pieces: list[bytes | memoryview] = []
    for buffer in weights:
        gap = -end % _ALIGNMENT
        pieces += [bytes(gap), buffer.content.data]
        buffer.offset, end = end + gap, end + gap + buffer.content.size
    return [_pack(root), *pieces]


def _pack(root: Any) -> bytes:
    builder = flatbuffers.Builder(1024)
    builder.Finish(root.Pack(builder), FILE_IDENTIFIER)
    return bytes(builder.Output())


def _table(kind: str, **fields: Any) -> Any:
    table = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        require(hasattr(table, attribute_name(name)), f"{kind} has no field {name!r}")
        setattr(table, attribute_name(name), value)
    return table


class _Buffer:
    """Takes the place of the object API's buffer, which does not align its data."""

    def __init__(self, content: Array | bytes = b"") -> None:
        self.content = np.frombuffer(content if isinstance(content, bytes) else content.ravel().data, np.uint8)
        self.offset = 0

    def Pack(self, builder: Any) -> Any:
        if self.offset or not self.content.size:
            return _table("Buffer", offset=self.offset, size=self.content.size).Pack(builder)
        builder.Prep(16, self.content.size)
        return _table("Buffer", data=self.content).Pack(builder)


class _FileWriter:
    def __init__(self) -> None:
        self._buffers = [_Buffer()]
        self._codes: dict[tuple[str, int], int] = {}
        self.weight_count = 0

    def root(self, model: Model) -> Any:
        places = [_number_tensors(graph) for graph in model.graphs]
        graphs = [self._graph(graph, place) for graph, place in zip(model.graphs, places, strict=True)]
        # The host does not look for metadata behind the flatbuffer.
        self.weight_count = len(self._buffers)

        def named(tensors: dict[str, Tensor], graph: int) -> list[Any]:
            return [_table("TensorMap", name=key, tensor_index=places[graph][value]) for key, value in tensors.items()]

        return _table(
            "Model",
            version=SCHEMA_VERSION,
            description=model.description,
            subgraphs=graphs,
            operator_codes=[_operator_code(op, version) for op, version in self._codes],
            metadata=[_table("Metadata", name=key, buffer=self._store(data)) for key, data in model.metadata.items()],
            buffers=self._buffers,
            signature_defs=[
                _table(
                    "SignatureDef",
                    signature_key=signature.key,
                    subgraph_index=signature.graph,
                    inputs=named(signature.inputs, signature.graph),
                    outputs=named(signature.outputs, signature.graph),
                )
                for signature in model.signatures
            ],
        )

    def _store(self, content: Array | bytes) -> int:
        self._buffers.append(_Buffer(content))
        return len(self._buffers) - 1

    def _graph(self, graph: Graph, places: dict[Tensor, int]) -> Any:
        return _table(
            "SubGraph",
            name=graph.name,
            tensors=[self._tensor(tensor, places) for tensor in places],
            inputs=_indices(graph.inputs, places),
            outputs=_indices(graph.outputs, places),
            operators=[self._operator(layer, places) for layer in graph],
        )

    def _tensor(self, tensor: Tensor, places: dict[Tensor, int]) -> Any:
        type_code = FILE_TYPE_CODES.get(tensor.dtype, tensor.other_type)
        require(type_code is not None, f"tensor {tensor.name!r} has a type that cannot be written")
        table = _table(
            "Tensor",
            name=tensor.name,
            type=type_code,
            shape=list(tensor.shape),
            has_rank=True,
            shape_signature=tensor.shape_signature and list(tensor.shape_signature),
            is_variable=tensor.is_variable,
            buffer=0 if tensor.data is None or not tensor.data.size else self._store(tensor.data),
            sparsity=tensor.sparsity and _sparsity(tensor.sparsity),
        )
        if blocks := tensor.block_scales:
            table.quantization = _table(
                "QuantizationParameters",
                details_type=schema.QuantizationDetails.BlockwiseQuantization,
                details=_table(
                    "BlockwiseQuantization", scales=places[blocks.scales], zero_points=-1, block_size=blocks.size
                ),
            )
        elif quantization := tensor.quantization:
            table.quantization = _table(
                "QuantizationParameters",
                scale=np.array(quantization.scale, np.float32),
                zero_point=np.array(quantization.zero_point, np.int64),
                quantized_dimension=quantization.axis,
            )
        return table

    def _operator(self, layer: Layer, places: dict[Tensor, int]) -> Any:
        operator = DECLARED.get(layer.op)
        version = layer.version or (operator.version if operator else 1)
        table = _table(
            "Operator",
            opcode_index=self._codes.setdefault((layer.op, version), len(self._codes)),
            inputs=_indices(layer.inputs, places),
            outputs=_indices(layer.outputs, places),
            intermediates=_indices(layer.intermediates, places) or None,
        )
        kind, fields, custom = layer.options_table, layer.options, layer.custom_options
        if operator and operator.is_custom:
            custom = _custom_options(operator, layer)
        elif operator and operator.table:
            kind, fields = f"{operator.table}Options", _schema_fields(operator, layer)
        if custom:
            table.customOptions = np.frombuffer(custom, np.uint8)
        elif hasattr(schema.BuiltinOptions, kind):
            table.builtinOptionsType, table.builtinOptions = (
                getattr(schema.BuiltinOptions, kind),
                _table(kind, **fields),
            )
        elif kind:
            require(hasattr(schema.BuiltinOptions2, kind), f"the schema has no options table {kind!r}")
            table.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            table.builtinOptions2 = _table(kind, **fields)
        return table


def _number_tensors(graph: Graph) -> dict[Tensor, int]:
    return {tensor: index for index, tensor in enumerate(SubgraphView.whole(graph).tensors())}


def _indices(tensors: Iterable[Tensor | None], places: dict[Tensor, int]) -> list[int]:
    return [-1 if tensor is None else places[tensor] for tensor in tensors]


def _operator_code(op: str, version: int) -> Any:
    code = BUILTIN_CODES.get(op, CUSTOM_CODE)
    return _table(
        "OperatorCode",
        builtin_code=code,
        deprecated_builtin_code=min(code, BUILTIN_CODES["PLACEHOLDER_FOR_GREATER_OP_CODES"]),
        custom_code=op.removeprefix(CUSTOM_PREFIX) if code == CUSTOM_CODE else None,
        version=version,
    )


def _schema_fields(operator: Operator, layer: Layer) -> dict[str, Any]:
    fields = {}
    for option in operator.options:
        value = layer.options[option.name]
        if option.names:
            require(value in option.names, f"{layer.op} has no {option.name} {value!r}")
            value = option.names.index(value)
        elif isinstance(option.default, DType):
            value = FILE_TYPE_CODES[value]
        elif isinstance(option.default, tuple):
            value = list(value)
        fields[option.name] = value
    bias = layer.inputs[-1] if operator.table in ("Conv2D", "FullyConnected", "TransposeConv") else None
    if bias is not None and bias.dtype is DType.INT32 and layer.output.dtype is DType.INT16:
        fields["quantized_bias_type"] = FILE_TYPE_CODES[DType.INT32]
    return fields


def _custom_options(operator: Operator, layer: Layer) -> bytes:
    if operator.table != "flexbuffer":
        return operator.struct.encode(layer.options)
    builder = flexbuffers.Builder()
    with builder.Map():
        for name, value in layer.options.items():
            builder.Key(name)
            (builder.TypedVectorFromElements if isinstance(value, tuple) else builder.Add)(value)
    return bytes(builder.Finish())


def _sparsity(sparsity: Sparsity) -> Any:
    def level(layout: int | tuple[Array, Array]) -> Any:
        if isinstance(layout, int):
            return _table("DimensionMetadata", format=schema.DimensionType.DENSE, dense_size=layout)
        segments, indices = (_table("Int32Vector", values=np.array(array, np.int32)) for array in layout)
        return _table(
            "DimensionMetadata",
            format=schema.DimensionType.SPARSE_CSR,
            array_segments_type=schema.SparseIndexVector.Int32Vector,
            array_segments=segments,
            array_indices_type=schema.SparseIndexVector.Int32Vector,
            array_indices=indices,
        )

    return _table(
        "SparsityParameters",
        traversal_order=list(sparsity.traversal_order),
        block_map=list(sparsity.block_map),
        dim_metadata=[level(layout) for layout in sparsity.levels],
    )
