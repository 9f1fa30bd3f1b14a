"""Operators whose results follow from shapes alone. Shape inference evaluates them, so they never run."""

from __future__ import annotations

import math

import numpy as np

from ulna.ir import DType, Layer, Shape
from ulna.ops.declaration import Operator, require
from ulna.ops.options import Option
from ulna.ops.types import ANY, each


def _range_shape(layer: Layer) -> Shape:
    start, limit, step = (tensor.values()[()] for tensor in layer.present_inputs())
    leads = (step > 0 and start <= limit) or (step < 0 and start >= limit)
    require(leads, f"steps of {step} do not lead from {start} to {limit}")
    if layer.output.dtype is not DType.FLOAT32:
        return (-((int(start) - int(limit)) // int(step)),)
    # Counted in float32, as TFLite counts.
    with np.errstate(all="ignore"):
        return (math.ceil(np.fmin((limit - start) / step, 2**31)),)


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
    Operator("RANGE", "start!:0 limit!:0 delta!:0", each("T > T", "f32 i32 i64"), _range_shape),
    Operator(
        "BROADCAST_ARGS",
        "left!:1 right!:1",
        each("T > T", "i32 i64"),
        lambda layer: (max(layer.input(0).size, layer.input(1).size),),
    ),
)
