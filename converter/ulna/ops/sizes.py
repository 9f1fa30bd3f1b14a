"""Operators whose results follow from shapes alone. Shape inference evaluates them, so they never run."""

from __future__ import annotations

from ulna.ir import DType, Layer, Shape
from ulna.ops.declaration import Operator, integer, require
from ulna.ops.options import Option
from ulna.ops.types import ANY, each


def _range_shape(layer: Layer) -> Shape:
    start, limit, step = (integer(layer, position) for position in range(3))
    require(step != 0 and (limit - start) * step >= 0, f"steps of {step} do not lead from {start} to {limit}")
    return (len(range(start, limit, step)),)


_ANYTHING = ANY.replace(" ", "|") + "|f16|w8"

OPERATORS = (
    Operator(
        "SHAPE",
        "input",
        [f"{_ANYTHING} > i32|i64"],
        lambda layer: (layer.input(0).rank,),
        "Shape",
        [Option("out_type", DType.INT32, accepted=(DType.INT32, DType.INT64))],
    ),
    Operator("RANK", "input", [f"{_ANYTHING} > i32"], lambda layer: ()),
    Operator("RANGE", "start!:0 limit!:0 delta!:0", each("T > T", "i32 i64"), _range_shape),
    Operator(
        "BROADCAST_ARGS",
        "left!:1 right!:1",
        each("T > T", "i32 i64"),
        lambda layer: (max(layer.input(0).size, layer.input(1).size),),
    ),
)
