"""Shape inference, and the evaluation of the arithmetic that models do on shapes."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import Any

import numpy as np

from ulna import limits, ops
from ulna.errors import ModelError
from ulna.ir import Array, DType, Graph, Layer, Tensor
from ulna.ops import elementwise
from ulna.ops.declaration import broadcast, require
from ulna.ops.movement import strided_slice_index
from ulna.ops.reduction import reduced_axes

# A longer constant is a weight, which stays in the model rather than being copied into programs.
_LARGEST_CONSTANT = 64
_INTEGERS = (DType.INT32, DType.INT64, DType.BOOL)
_READ_ONLY_THE_SHAPE = ("SHAPE", "RANK")

_Evaluator = Callable[..., Any]


def _plain(function: Callable[..., Any]) -> _Evaluator:
    return lambda layer, *values: function(*values)


def _reducing(function: Callable[..., Any]) -> _Evaluator:
    return lambda layer, values, axes: function(values, axis=reduced_axes(layer))


def _same_elements(layer: Layer, values: Array, *others: Array) -> Array:
    return values


def _sliced(layer: Layer, values: Array, *others: Array) -> Any:
    return values[strided_slice_index(layer)]


def _divide(left: Array, right: Array) -> Any:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _range(layer: Layer, start: Array, limit: Array, step: Array) -> Array:
    """TFLite adds the step again and again, which rounds otherwise than multiplying it."""
    steps = np.full(layer.output.size, step)
    steps[:1] = start
    return np.cumsum(steps, dtype=steps.dtype)


def _gather(layer: Layer, values: Array, indices: Array) -> Any:
    axis = layer.options["axis"]
    require(((indices >= 0) & (indices < values.shape[axis])).all(), "an index is out of range")
    return np.take(values, indices, axis)


# Each result is cast and reshaped to fit its output, so many operators need say little.
_EVALUATORS: dict[str, _Evaluator] = {
    "SHAPE": lambda layer: layer.input(0).shape,
    "RANK": lambda layer: layer.input(0).rank,
    "RANGE": _range,
    "BROADCAST_ARGS": lambda layer, left, right: broadcast(tuple(left.tolist()), tuple(right.tolist())),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST"), _same_elements),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _sliced),
    "GATHER": _gather,
    "PACK": lambda layer, *values: np.stack(values, layer.options["axis"]),
    "UNPACK": lambda layer, values: np.moveaxis(values, layer.options["axis"], 0),
    "CONCATENATION": lambda layer, *values: np.concatenate([np.atleast_1d(v) for v in values], layer.options["axis"]),
    "SUM": _reducing(np.sum),
    "REDUCE_PROD": _reducing(np.prod),
    "ADD": _plain(np.add),
    "SUB": _plain(np.subtract),
    "MUL": _plain(np.multiply),
    "DIV": _plain(_divide),
    "FLOOR_DIV": _plain(lambda left, right: np.floor(left / right) if left.dtype.kind == "f" else left // right),
    "FLOOR_MOD": _plain(np.mod),
    "MAXIMUM": _plain(np.maximum),
    "MINIMUM": _plain(np.minimum),
    "NEG": _plain(np.negative),
    "FLOOR": _plain(np.floor),
    "CEIL": _plain(np.ceil),
    "EQUAL": _plain(np.equal),
    "NOT_EQUAL": _plain(np.not_equal),
    "LESS": _plain(np.less),
    "GREATER": _plain(np.greater),
    "SELECT_V2": _plain(np.where),
    "SELECT": _plain(lambda condition, left, right: np.where(condition.T, left.T, right.T).T),
}


_BROADCASTING = {operator.name for operator in elementwise.OPERATORS}


def _makes_a_table(operands: list[Tensor]) -> bool:
    """An attention mask made of two ranges grows with the square of a size, so programs compute it at load."""
    ranks = [tensor.rank for tensor in operands if tensor.rank]
    return len(ranks) > 1 and max(ranks) > 1


def is_shape_arithmetic(layer: Layer, static: Set[Tensor]) -> bool:
    """Whether `infer_shapes` evaluates a layer, given the outputs of the layers that it evaluated before."""
    if layer.op not in _EVALUATORS:
        return False
    if layer.op not in _READ_ONLY_THE_SHAPE:
        inputs = layer.present_inputs()
        derived = [tensor for tensor in inputs if tensor in static and (tensor.index is None or not tensor.is_constant)]
        if not all(tensor in derived or (tensor.is_constant and tensor.size <= _LARGEST_CONSTANT) for tensor in inputs):
            return False
        if layer.op in _BROADCASTING and _makes_a_table(derived):
            return False
        # Sizes pass through floats to be scaled. Arithmetic on float constants alone is not about shapes.
        allowed = (*_INTEGERS, DType.FLOAT32) if derived or layer.op == "RANGE" else _INTEGERS
        if any(tensor.dtype not in allowed for tensor in (*inputs, *layer.outputs)):
            return False
        if layer.options.get("fused_activation_function", "NONE") != "NONE" or layer.options.get("batch_dims"):
            return False
    return ops.refusal(layer) is None


def evaluate(layer: Layer) -> list[Array]:
    """The flat values of the outputs of shape arithmetic whose inputs are constant and whose shapes are inferred."""
    limits.check(layer.output.size, limits.MOST_EVALUATED_ELEMENTS, "its shape arithmetic", "elements")
    inputs = [] if layer.op in _READ_ONLY_THE_SHAPE else [tensor.values() for tensor in layer.present_inputs()]
    try:
        with np.errstate(divide="raise", invalid="raise", over="ignore"):
            result = np.asarray(_EVALUATORS[layer.op](layer, *inputs)).astype(layer.output.dtype.value)
    except FloatingPointError:
        raise ModelError("its shape arithmetic divides by zero or overflows") from None
    return list(result.reshape(len(layer.outputs), layer.output.size))


def infer_layer(layer: Layer) -> None:
    """Sets the shapes of a declared layer's outputs. Its static inputs must be constant."""
    operator = ops.OPERATORS[layer.op]
    count = operator.output_count(layer)
    require(len(layer.outputs) == count, f"it has {len(layer.outputs)} outputs, not {count}")
    for tensor, shape in zip(layer.outputs, operator.output_shapes(layer), strict=True):
        tensor.shape = shape


def infer_shapes(graph: Graph) -> None:
    """Sets every shape from those of the graph's inputs, and turns shape arithmetic into constants.

    The outputs of stand-ins, and of layers whose shapes depend on run-time values, keep the shapes that they have.
    """
    static: set[Tensor] = set()
    for layer in graph.layers:
        if layer.op in ops.OPERATORS and all(tensor.is_constant for tensor in ops.static_inputs(layer)):
            infer_and_fold(graph, layer, static)


def infer_and_fold(graph: Graph, layer: Layer, static: set[Tensor]) -> None:
    """One step of `infer_shapes`. `static` collects the outputs of shape arithmetic."""
    try:
        infer_layer(layer)
        if is_shape_arithmetic(layer, static):
            for tensor, values in zip(layer.outputs, evaluate(layer), strict=True):
                tensor.data, tensor.index = values, None
            static.update(layer.outputs)
            graph.erase(layer)
    except ModelError as error:
        raise ModelError(f"{layer.op} {layer.name!r}: {error}") from None
