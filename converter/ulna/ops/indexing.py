"""Operators that are steered by indices, which may be known only at run time."""

from __future__ import annotations

from ulna.ir import Layer, Shape
from ulna.ops.declaration import Operator, integer, integers, normalize_axis, require
from ulna.ops.linear import weights_along
from ulna.ops.options import AXIS, Option
from ulna.ops.types import ANY, each


def gather_axes(layer: Layer) -> tuple[int, int]:
    """GATHER's axis and its number of batch axes, neither negative."""
    axis, batch_axes = normalize_axis(layer.options["axis"], layer.input(0).rank), layer.options["batch_dims"]
    batch_axes += layer.input(1).rank if batch_axes < 0 else 0
    require(0 <= batch_axes <= min(axis, layer.input(1).rank), f"batch_dims {batch_axes} does not fit axis {axis}")
    return axis, batch_axes


def _gather_shape(layer: Layer) -> Shape:
    source, indices, (axis, batch_axes) = layer.input(0).shape, layer.input(1).shape, gather_axes(layer)
    require(source[:batch_axes] == indices[:batch_axes], f"{list(source)} and {list(indices)} differ in their batch")
    return (*source[:axis], *indices[batch_axes:], *source[axis + 1 :])


def _indexed_shape(whole: Shape, indices: Shape) -> Shape:
    require(indices[-1] <= len(whole), f"indices of length {indices[-1]} do not fit rank {len(whole)}")
    return (*indices[:-1], *whole[indices[-1] :])


def _scatter_shape(layer: Layer) -> Shape:
    shape, updates = tuple(integers(layer, 2)), layer.input(1).shape
    expected = _indexed_shape(shape, layer.input(0).shape)
    require(updates == expected, f"its updates have shape {list(updates)}, not {list(expected)}")
    return shape


def _one_hot_shape(layer: Layer) -> Shape:
    shape = layer.input(0).shape
    axis = normalize_axis(layer.options["axis"], len(shape) + 1)
    require(layer.input(2).size == layer.input(3).size == 1, "its on and off values are not scalars")
    return (*shape[:axis], integer(layer, 1), *shape[axis:])


def _update_shape(layer: Layer) -> Shape:
    whole, update, start = (tensor.shape for tensor in layer.present_inputs())
    fits = len(update) == len(whole) == start[0] and all(part <= size for part, size in zip(update, whole, strict=True))
    require(fits, f"an update of shape {list(update)} at {start[0]} indices does not fit {list(whole)}")
    return whole


def _check_embedding(layer: Layer) -> str | None:
    quantization = layer.input(1).quantization
    if layer.output.dtype is not layer.input(1).dtype and quantization and quantization.zero_point.any():
        return "its table is not symmetric"
    return weights_along(0)(layer)


OPERATORS = (
    Operator(
        "GATHER",
        "input:1-8 indices",
        (*each("T i32|i64 > T", ANY), *each("T i16 > T", ANY)),
        _gather_shape,
        "Gather",
        (AXIS, Option("batch_dims", 0)),
        keeps=0,
    ),
    Operator(
        "GATHER_ND",
        "input:1-8 indices:1-8",
        (*each("T i32|i64 > T", ANY), *each("T i16 > T", ANY)),
        lambda layer: _indexed_shape(layer.input(0).shape, layer.input(1).shape),
        keeps=0,
    ),
    Operator(
        "SCATTER_ND",
        "indices:1-8 updates shape!:1",
        each("i32 T i32 > T", "f32 q8 qu8 i32 i64 i8 u8 bool"),
        _scatter_shape,
        keeps=1,
    ),
    Operator(
        "EMBEDDING_LOOKUP",
        "indices:1 table:2-8",
        (*each("i32 T > T", ANY), "i32 w8|w4|b4 > f32"),
        lambda layer: (layer.input(0).shape[0], *layer.input(1).shape[1:]),
        check=_check_embedding,
        keeps=1,
    ),
    Operator(
        "ONE_HOT",
        "indices depth! on_value off_value",
        each("i32|i64 i32 T T > T", "f32 q8 qu8 i32 i64 i8 u8 bool"),
        _one_hot_shape,
        "OneHot",
        [Option("axis", -1)],
    ),
    Operator(
        "DYNAMIC_UPDATE_SLICE",
        "input:1-6 update:1-6 start:1",
        each("T T i32|i64 > T", ANY),
        _update_shape,
        keeps=0,
    ),
)
