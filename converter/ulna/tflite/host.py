"""Reads tensors and layers from a running interpreter's context."""

from __future__ import annotations

from typing import Any

import numpy as np

from ulna._ffi import ffi
from ulna.ir import Array, BlockScales, DType, Layer, Quantization, Sparsity, Tensor
from ulna.ops import DECLARED, Operator
from ulna.ops.codes import CUSTOM_CODE, operator_name
from ulna.ops.options import HOST_TYPES
from ulna.tflite.storage import open_signature, view_elements

_READ_ONLY_ALLOCATION = 1
_UNQUANTIZED, _AFFINE, _BLOCKWISE = 0, 1, 2
_DENSE_LEVEL = 0


class HostReader:
    """Constants are views of the host's memory, so they last only as long as its model."""

    def __init__(self, context_pointer: Any) -> None:
        self._context: Any = ffi.cast("TfLiteContext *", context_pointer)
        self._tensors: dict[int, Tensor] = {}

    def tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            self._read_tensor(index)
        return self._tensors[index]

    def layer(self, index: int, node_pointer: Any, registration_pointer: Any) -> Layer:
        """A layer that is not yet in any graph."""
        node: Any = ffi.cast("TfLiteNode *", node_pointer)
        registration: Any = ffi.cast("TfLiteRegistration *", registration_pointer)
        is_custom = registration.builtin_code == CUSTOM_CODE
        op = operator_name(registration.builtin_code, _text(registration.custom_name) if is_custom else "")
        layer = Layer(
            op,
            [self.tensor(operand) if operand >= 0 else None for operand in _integers(node.inputs)],
            [self.tensor(operand) for operand in _integers(node.outputs) if operand >= 0],
            index=index,
            intermediates=[self.tensor(operand) for operand in _integers(node.intermediates) if operand >= 0],
        )
        if is_custom:
            layer.custom_options = _bytes(node.custom_initial_data, node.custom_initial_data_size)
        if op in DECLARED:
            layer.options = _options(DECLARED[op], node, layer.custom_options)
        return layer

    def _read_tensor(self, index: int) -> None:
        if not 0 <= index < self._context.tensors_size:
            raise IndexError(f"the host has no tensor {index}")
        source = self._context.tensors[index]
        tensor = self._tensors[index] = Tensor(
            HOST_TYPES.get(source.type, DType.OTHER),
            _integers(source.dims),
            _text(source.name),
            index=index,
            is_variable=bool(source.is_variable),
            shape_signature=open_signature(_integers(source.dims_signature)),
        )
        kind, parameters = source.quantization.type, source.quantization.params
        if kind == _AFFINE and parameters:
            tensor.quantization = _affine(ffi.cast("TfLiteAffineQuantization *", parameters))
        elif kind == _BLOCKWISE:
            blocks: Any = ffi.cast("TfLiteBlockwiseQuantization *", parameters)
            tensor.block_scales = BlockScales(self.tensor(blocks.scale), blocks.blocksize)
        elif kind != _UNQUANTIZED:
            tensor.dtype = DType.OTHER
        if source.sparsity:
            tensor.sparsity = _sparsity(source.sparsity)
        if source.allocation_type == _READ_ONLY_ALLOCATION and source.data:
            tensor.data = view_elements(tensor, ffi.buffer(source.data, source.bytes))
            tensor.data.flags.writeable = False


def _options(operator: Operator, node: Any, custom_options: bytes | None) -> dict[str, Any]:
    if custom_options is not None:
        return operator.decode_custom_options(custom_options)
    if operator.name == "VAR_HANDLE":
        names: Any = ffi.cast("TfLiteVarHandleParams *", node.builtin_data)
        return {option.name: _text(getattr(names, option.name)) if names else "" for option in operator.options}
    return operator.struct.decode(_bytes(node.builtin_data, operator.struct.size))


def _affine(source: Any) -> Quantization | None:
    if not source.scale or not source.scale.size:
        return None
    scale, zero_point = _array(source.scale, np.float32), _array(source.zero_point, np.int32).astype(np.int64)
    if zero_point.size != scale.size:
        zero_point = np.full(scale.size, zero_point[0] if zero_point.size else 0, np.int64)
    return Quantization(scale, zero_point, source.quantized_dimension)


def _sparsity(source: Any) -> Sparsity:
    levels = tuple(
        level.dense_size
        if level.format == _DENSE_LEVEL
        else (_array(level.array_segments, np.int32), _array(level.array_indices, np.int32))
        for level in source.dim_metadata[0 : source.dim_metadata_size]
    )
    return Sparsity(_integers(source.traversal_order), _integers(source.block_map), levels)


def _integers(array: Any) -> tuple[int, ...]:
    return tuple(ffi.unpack(array.data, array.size)) if array else ()


def _array(array: Any, element: type[np.generic]) -> Array:
    return np.frombuffer(_bytes(array.data, 4 * array.size) if array else b"", element)


def _bytes(pointer: Any, size: int) -> bytes:
    return bytes(ffi.buffer(pointer, size)) if pointer else b""


def _text(pointer: Any) -> str:
    raw: Any = ffi.string(pointer) if pointer else b""
    return str(raw.decode(errors="backslashreplace"))
