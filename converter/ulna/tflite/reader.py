"""Reads a .tflite file into the IR. Weights stay in the mapped file."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ulna import limits
from ulna.errors import ModelError
from ulna.ir import BlockScales, DType, Graph, Layer, Model, Quantization, Signature, Sparsity, Tensor
from ulna.ops import DECLARED, Operator
from ulna.ops.codes import CUSTOM_CODE, operator_name
from ulna.ops.declaration import require
from ulna.tflite.meter import metered, spend
from ulna.tflite.schema import FILE_IDENTIFIER, FILE_TYPES, SCHEMA_VERSION, attribute_name, field_name, schema
from ulna.tflite.storage import open_signature, view_elements

ModelBytes = bytes | bytearray | memoryview | mmap.mmap
Source = str | os.PathLike[str] | ModelBytes
_Item = TypeVar("_Item")


def map_file(path: str | os.PathLike[str]) -> ModelBytes:
    """A file's bytes, read only as they are touched."""
    location = Path(path)
    try:
        require(location.is_file() or not location.exists(), f"cannot read {os.fspath(path)!r}: it is not a file")
        with location.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(file.fileno()).st_size else b""
    except OSError as error:
        raise ModelError(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None


@contextmanager
def parsing(data: ModelBytes, name: str = "the file") -> Iterator[None]:
    """Checks that `data` is a model, and turns whatever goes wrong in following its offsets into a ModelError."""
    require(data[4:8] == FILE_IDENTIFIER, f"{name} is not a TFLite model")
    try:
        with metered(len(data)):
            yield
    except limits.LimitError as error:
        raise limits.LimitError(f"{name} is too large: {error}") from None
    except ModelError as error:
        raise ModelError(f"{name} is damaged or truncated: {error}") from None
    except (struct.error, LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise ModelError(f"{name} is damaged or truncated: its tables lead outside the file") from error


def read_model(source: Source, make_graph: Callable[[str], Graph] = Graph) -> Model:
    """Reads a model from a path or from bytes. Raises ModelError if it is not one."""
    if isinstance(source, (str, os.PathLike)):
        data, name = map_file(source), repr(os.fspath(source))
    else:
        data, name = source, "the file"
    with parsing(data, name):
        return _FileReader(memoryview(data).toreadonly()).model(make_graph)


class _FileReader:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        root = schema.Model.GetRootAs(data)
        count = root.SubgraphsLength()
        limits.check_counts(count, (root.Subgraphs(number).OperatorsLength() for number in range(count)))
        self._root = schema.ModelT.InitFromObj(root)

    def model(self, make_graph: Callable[[str], Graph]) -> Model:
        root = self._root
        require(root.version == SCHEMA_VERSION, f"its schema version is {root.version}, not {SCHEMA_VERSION}")
        require(root.subgraphs, "it has no graph")
        model = Model([], description=_text(root.description))
        for source in root.subgraphs:
            tensors = self._tensors(source.tensors or [])
            graph = make_graph(_text(source.name))
            graph.inputs, graph.outputs = _select(tensors, source.inputs), _select(tensors, source.outputs)
            for index, operator in enumerate(source.operators or []):
                graph.insert(self._layer(index, operator, tensors))
            model.graphs.append(graph)
            model.tensors.append(tensors)
        for source in root.signatureDefs or []:
            tensors = _item(model.tensors, source.subgraphIndex, "graph")
            inputs, outputs = (
                {_text(entry.name): _item(tensors, entry.tensorIndex, "tensor") for entry in entries or []}
                for entries in (source.inputs, source.outputs)
            )
            model.signatures.append(Signature(_text(source.signatureKey), source.subgraphIndex, inputs, outputs))
        model.metadata = {_text(entry.name): _copy(self._buffer(entry.buffer)) for entry in root.metadata or []}
        return model

    def _outside(self, offset: int, size: int) -> memoryview | bytes:
        require(offset + size <= len(self._data), f"it needs {offset + size} bytes, but has {len(self._data)}")
        return self._data[offset : offset + size]

    def _buffer(self, index: int) -> Any:
        if index == 0 and not self._root.buffers:
            return b""
        buffer = _item(self._root.buffers or [], index, "buffer")
        if buffer.offset > 1:
            return self._outside(buffer.offset, buffer.size)
        return b"" if buffer.data is None else buffer.data

    def _tensors(self, sources: list[Any]) -> list[Tensor]:
        tensors = [_describe_tensor(index, source) for index, source in enumerate(sources)]
        for tensor, source in zip(tensors, sources, strict=True):
            details = source.quantization and source.quantization.details
            if details and source.quantization.detailsType == schema.QuantizationDetails.BlockwiseQuantization:
                tensor.block_scales = BlockScales(_item(tensors, details.scales, "tensor"), details.blockSize)
            elif details and source.quantization.detailsType != schema.QuantizationDetails.CustomQuantization:
                tensor.dtype = DType.OTHER
            if source.buffer and len(buffer := self._buffer(source.buffer)):
                tensor.data = view_elements(tensor, buffer)
        return tensors

    def _layer(self, index: int, source: Any, tensors: list[Tensor]) -> Layer:
        entry = _item(self._root.operatorCodes or [], source.opcodeIndex, "operator code")
        code = max(entry.builtinCode, entry.deprecatedBuiltinCode)
        layer = Layer(
            operator_name(code, _text(entry.customCode)),
            [None if operand == -1 else _item(tensors, operand, "tensor") for operand in _integers(source.inputs)],
            _select(tensors, source.outputs),
            index=index,
            intermediates=_select(tensors, source.intermediates),
            version=entry.version,
        )
        operator, table = DECLARED.get(layer.op), source.builtinOptions or source.builtinOptions2
        if code == CUSTOM_CODE:
            if source.largeCustomOptionsOffset > 1:
                raw = self._outside(source.largeCustomOptionsOffset, source.largeCustomOptionsSize)
            else:
                raw = b"" if source.customOptions is None else source.customOptions
            layer.custom_options = _copy(raw)
            layer.options = operator.decode_custom_options(layer.custom_options) if operator else {}
        elif operator is not None:
            layer.options = _options(operator, table)
        elif table is not None:
            layer.options_table = type(table).__name__.removesuffix("T")
            layer.options = {field_name(attribute): value for attribute, value in vars(table).items()}
        return layer


def _describe_tensor(index: int, source: Any) -> Tensor:
    tensor = Tensor(
        FILE_TYPES.get(source.type, DType.OTHER),
        _integers(source.shape),
        _text(source.name),
        index=index,
        is_variable=bool(source.isVariable),
        shape_signature=open_signature(_integers(source.shapeSignature)),
        other_type=None if source.type in FILE_TYPES else source.type,
    )
    limits.check(tensor.rank, limits.MOST_RANK, f"tensor {index}", "axes")
    require(min(tensor.shape, default=0) >= 0, f"tensor {index} has a negative size")
    parameters = source.quantization
    if parameters is not None and parameters.scale is not None and len(parameters.scale):
        scale, axis = parameters.scale, parameters.quantizedDimension
        zero_point = 0 if parameters.zeroPoint is None else parameters.zeroPoint
        require(np.size(zero_point) in (1, len(scale)), f"tensor {index} has unequal numbers of scales and zero points")
        tensor.quantization = Quantization.of(scale, zero_point, axis)
    if source.sparsity is not None:
        levels = tuple(
            level.denseSize
            if level.format == schema.DimensionType.DENSE
            else (level.arraySegments.values.astype(np.int32), level.arrayIndices.values.astype(np.int32))
            for level in source.sparsity.dimMetadata
        )
        order, blocks = _integers(source.sparsity.traversalOrder), _integers(source.sparsity.blockMap)
        tensor.sparsity = Sparsity(order, blocks, levels)
    return tensor


def _options(operator: Operator, table: Any) -> dict[str, Any]:
    if type(table).__name__ != f"{operator.table}OptionsT":
        # Without its table, the host leaves the struct zeroed.
        return {option.name: "" for option in operator.options} | operator.struct.decode(b"")
    options = {}
    for option in operator.options:
        value = getattr(table, attribute_name(option.name))
        if option.names:
            value = option.name_of(value)
        elif isinstance(option.default, DType):
            value = FILE_TYPES.get(value, DType.OTHER)
        elif isinstance(option.default, str):
            value = _text(value)
        elif isinstance(option.default, tuple):
            value = _integers(value)
        options[option.name] = value
    return options


def _item(items: Sequence[_Item], index: int, kind: str) -> _Item:
    if not 0 <= index < len(items):
        raise ModelError(f"it refers to {kind} {index}, but has {len(items)}")
    return items[index]


def _select(tensors: list[Tensor], indices: Any) -> list[Tensor]:
    return [_item(tensors, index, "tensor") for index in _integers(indices) if index != -1]


def _copy(buffer: Any) -> bytes:
    spend(len(buffer))
    return bytes(buffer)


def _integers(vector: Any) -> tuple[int, ...]:
    return () if vector is None else tuple(vector.tolist())


def _text(raw: bytes | str | None) -> str:
    return raw if isinstance(raw, str) else (raw or b"").decode(errors="backslashreplace")
