"""Operators that combine the elements along axes: reductions, normalizations, scans and rankings."""

from __future__ import annotations

from ulna.ir import DType, Layer, Shape
from ulna.ops.declaration import Operator, integer, integers, normalize_axis, replaced, require, same_shape
from ulna.ops.options import NO_ACTIVATION, Option, flags
from ulna.ops.types import NUMBERS, QUANTIZED, each


def reduced_axes(layer: Layer) -> tuple[int, ...]:
    """The axes that a reduction, ARG_MAX, ARG_MIN or CUMSUM runs along: sorted, distinct and not negative."""
    rank = layer.input(0).rank
    return tuple(sorted({normalize_axis(axis, rank) for axis in integers(layer, 1)})) if rank else ()


def _reduced_shape(layer: Layer) -> Shape:
    axes, shape = reduced_axes(layer), layer.input(0).shape
    if layer.options["keep_dims"]:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _arg_shape(layer: Layer) -> Shape:
    shape = layer.input(0).shape
    return replaced(shape, normalize_axis(integer(layer, 1), len(shape)))


def _cumsum_shape(layer: Layer) -> Shape:
    normalize_axis(integer(layer, 1), layer.input(0).rank)
    return same_shape(layer)


def _top_k_shapes(layer: Layer) -> list[Shape]:
    shape, count = layer.input(0).shape, integer(layer, 1)
    require(count <= shape[-1], f"k is {count}, but the last axis has {shape[-1]} elements")
    return [(*shape[:-1], count)] * 2


def _reduction(name: str, words: str, keeps: int | None = None) -> Operator:
    types = each("T i32 > T", words)
    return Operator(name, "input axes!:0-1", types, _reduced_shape, "Reducer", flags("keep_dims"), keeps=keeps)


def _arg(name: str, table: str) -> Operator:
    types = ["f32|q8|qu8|i8|u8|i32|bool i32|i64 > i32|i64"]
    option = Option("output_type", DType.INT32, accepted=(DType.INT32, DType.INT64))
    return Operator(name, "input:1-8 axis!", types, _arg_shape, table, [option])


_SUMMABLE = f"f32 {QUANTIZED} i32 i64"

OPERATORS = (
    _reduction("MEAN", _SUMMABLE),
    _reduction("SUM", _SUMMABLE),
    _reduction("REDUCE_PROD", "f32 q8 q16 i32 i64"),
    _reduction("REDUCE_MAX", NUMBERS, keeps=0),
    _reduction("REDUCE_MIN", NUMBERS, keeps=0),
    _reduction("REDUCE_ANY", "bool"),
    _reduction("REDUCE_ALL", "bool"),
    _arg("ARG_MAX", "ArgMax"),
    _arg("ARG_MIN", "ArgMin"),
    Operator(
        "CUMSUM",
        "input:1-8 axis!",
        each("T i32 > T", "f32 i32 i64"),
        _cumsum_shape,
        "Cumsum",
        flags("exclusive", "reverse"),
    ),
    Operator("TOPK_V2", "input:1-8 k!", each("T i32 > T i32", NUMBERS), _top_k_shapes, outputs=2, keeps=0),
    Operator(
        "SOFTMAX",
        "input:1-8",
        ("f32 > f32", "q8 > q8|q16", "qu8 > qu8|q16", "q16 > q16"),
        same_shape,
        "Softmax",
        [Option("beta", 1.0)],
    ),
    Operator("LOG_SOFTMAX", "input:1-8", each("T > T", "f32 q8 qu8"), same_shape),
    Operator("L2_NORMALIZATION", "input:1-4", each("T > T", "f32 q8 qu8"), same_shape, "L2Norm", [NO_ACTIVATION]),
    Operator(
        "LOCAL_RESPONSE_NORMALIZATION",
        "input:4",
        ["f32 > f32"],
        same_shape,
        "LocalResponseNormalization",
        (Option("radius", 5, minimum=0), Option("bias", 1.0), Option("alpha", 1.0), Option("beta", 0.5)),
    ),
)
