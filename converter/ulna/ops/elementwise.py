"""Operators that compute each element from the elements at the same place."""

from __future__ import annotations

from ulna.ir import Layer, Shape
from ulna.ops.declaration import Operator, broadcast, common_shape, require, same_shape
from ulna.ops.options import ACTIVATION, Option
from ulna.ops.types import ANY, NUMBERS, QUANTIZED, each


def _broadcast_shape(layer: Layer) -> Shape:
    return broadcast(*(tensor.shape for tensor in layer.present_inputs()))


def _select_shape(layer: Layer) -> Shape:
    """SELECT's condition is a scalar, has the values' shape, or picks along their first axis."""
    condition, left, right = (tensor.shape for tensor in layer.present_inputs())
    require(left == right, f"shapes {list(left)} and {list(right)} differ")
    require(condition in (left, (), left[:1]), f"a condition of shape {list(condition)} does not fit {list(left)}")
    return left


def _unary(name: str, words: str, table: str = "", *options: Option) -> Operator:
    return Operator(name, "input", each("T > T", words), same_shape, table, options)


def _binary(name: str, words: str, table: str = "", *options: Option, keeps: int | None = None) -> Operator:
    return Operator(name, "left:0-6 right:0-6", each("T T > T", words), _broadcast_shape, table, options, keeps=keeps)


def _comparison(name: str, words: str) -> Operator:
    return Operator(name, "left:0-6 right:0-6", each("T T > bool", words), _broadcast_shape)


_POWER_OF_TWO_SCALES = Option("pot_scale_int16", False)
_ORDERED = "f32 q8 qu8 q16 i32 i64 i16"
_CASTABLE = "f32|f16|i32|i64|i16|i8|u8|bool|q8|qu8|q16"
_SELECT_INPUTS = "condition:0-6 if_true:0-6 if_false:0-6"

OPERATORS = (
    _binary("ADD", f"f32 {QUANTIZED} i32 i64 i16", "Add", ACTIVATION, _POWER_OF_TWO_SCALES),
    _binary("SUB", f"f32 {QUANTIZED} i32 i64", "Sub", ACTIVATION, _POWER_OF_TWO_SCALES),
    _binary("MUL", f"f32 {QUANTIZED} i32 i64", "Mul", ACTIVATION),
    _binary("DIV", f"f32 {QUANTIZED} i32", "Div", ACTIVATION),
    _binary("FLOOR_DIV", "f32 i32 i16 i8"),
    _binary("FLOOR_MOD", "f32 i32 i64 i16 i8"),
    _binary("POW", "f32 i32"),
    _binary("MAXIMUM", NUMBERS, keeps=0),
    _binary("MINIMUM", NUMBERS, keeps=0),
    _binary("SQUARED_DIFFERENCE", "f32 q8 i32"),
    _binary("LOGICAL_AND", "bool"),
    _binary("LOGICAL_OR", "bool"),
    Operator("PRELU", "input:0-6 alpha:0-6", each("T T > T", f"f32 {QUANTIZED}"), _broadcast_shape),
    _comparison("EQUAL", "f32 q8 qu8 i32 i64 i16 bool"),
    _comparison("NOT_EQUAL", "f32 q8 qu8 i32 i64 bool"),
    _comparison("LESS", _ORDERED),
    _comparison("LESS_EQUAL", _ORDERED),
    _comparison("GREATER", _ORDERED),
    _comparison("GREATER_EQUAL", _ORDERED),
    Operator("SELECT", _SELECT_INPUTS, each("bool T T > T", ANY), _select_shape, keeps=1),
    Operator("SELECT_V2", _SELECT_INPUTS, each("bool T T > T", ANY), _broadcast_shape, keeps=1),
    Operator("ADD_N", "first others*", each("T > T", "f32 i32"), common_shape),
    _unary("ABS", "f32 q8 q16 i32 i16"),
    _unary("NEG", "f32 i32 i64 i16 i8"),
    _unary("SIGN", "f32 i32"),
    _unary("CEIL", "f32"),
    _unary("FLOOR", "f32"),
    _unary("ROUND", "f32"),
    _unary("SIN", "f32"),
    _unary("COS", "f32"),
    _unary("EXP", "f32 q8 q16"),
    _unary("LOG", "f32 q8 q16"),
    _unary("SQRT", "f32 q8 q16"),
    _unary("RSQRT", "f32 q8 q16"),
    _unary("SQUARE", "f32"),
    _unary("LOGICAL_NOT", "bool"),
    _unary("RELU", f"f32 {QUANTIZED}"),
    _unary("RELU6", f"f32 {QUANTIZED}"),
    _unary("RELU_N1_TO_1", "f32 q8 qu8"),
    _unary("RELU_0_TO_1", "f32 q8 qu8"),
    _unary("LEAKY_RELU", f"f32 {QUANTIZED}", "LeakyRelu", Option("alpha", 0.2)),
    _unary("ELU", "f32 q8"),
    _unary("GELU", f"f32 {QUANTIZED}", "Gelu", Option("approximate", False)),
    _unary("HARD_SWISH", "f32 q8 qu8"),
    _unary("LOGISTIC", f"f32 {QUANTIZED}"),
    _unary("TANH", f"f32 {QUANTIZED}"),
    # The tensors say what CAST does; its options repeat them, and are often left out.
    Operator("CAST", "input", [f"{_CASTABLE} > {_CASTABLE}"], same_shape),
    Operator("QUANTIZE", "input", ["f32|q8|qu8 > q8|qu8|q16", "q16 > q8|q16"], same_shape),
    Operator(
        "DEQUANTIZE",
        "input",
        ["f16|q8|qu8|q16|w8|w4 > f32"],
        same_shape,
    ),
    Operator(
        "DENSIFY",
        "input~",
        each("T > T", "f32 f16 w8 i8"),
        same_shape,
        check=lambda layer: None if layer.input(0).sparsity and layer.input(0).is_constant else "its input is dense",
        keeps=0,
    ),
)
