"""Elementwise operators: each is a formula on real values."""

from __future__ import annotations

import math
from collections.abc import Callable

from ulna.backends.native import expression
from ulna.backends.native.context import Context
from ulna.backends.native.expression import Expression, domain_for, scaled_sum, stored
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.view import BYTES, INTEGER_RANGES, Storage
from ulna.ir import DType, Layer, Tensor
from ulna.ops.options import activation_range

Formula = Callable[..., Expression]


def _operation(name: str) -> Formula:
    return lambda layer, first, *others: first.apply(name, *others)


def _add(layer: Layer, left: Expression, right: Expression) -> Expression:
    return scaled_sum(left, right) if Storage.of(layer.output).scale else left + right


def _subtract(layer: Layer, left: Expression, right: Expression) -> Expression:
    return scaled_sum(left, -right) if Storage.of(layer.output).scale else left - right


def _gelu(layer: Layer, x: Expression) -> Expression:
    if not layer.options["approximate"]:
        return x.apply("GELU")
    factor = 2 * math.sqrt(2 / math.pi)
    return x * (x * x.apply("SQUARE").affine(0.044715 * factor, factor)).apply("LOGISTIC")


def _clamp(layer: Layer, x: Expression) -> Expression:
    return x.clamp(*activation_range(layer.op))


def _power(layer: Layer, base: Expression, exponent: Expression) -> Expression:
    if exponent.number in (2, 3):
        return base * base if exponent.number == 2 else base * base * base
    return base.apply("POW", exponent)


FORMULAS: dict[str, Formula] = {
    "ADD": _add,
    "SUB": _subtract,
    "MUL": lambda layer, left, right: left * right,
    "SQUARED_DIFFERENCE": lambda layer, left, right: _subtract(layer, left, right).apply("SQUARE"),
    "POW": _power,
    "MAXIMUM": _operation("MAX"),
    "MINIMUM": _operation("MIN"),
    "LOGICAL_OR": _operation("MAX"),
    "LOGICAL_AND": _operation("MIN"),
    "LOGICAL_NOT": lambda layer, x: x.apply("EQUAL", 0),
    "NOT_EQUAL": lambda layer, left, right: left.apply("EQUAL", right).apply("EQUAL", 0),
    "GREATER": lambda layer, left, right: right.apply("LESS", left),
    "GREATER_EQUAL": lambda layer, left, right: right.apply("LESS_EQUAL", left),
    "NEG": lambda layer, x: -x,
    "LEAKY_RELU": lambda layer, x: x.apply("PRELU", layer.options["alpha"]),
    "GELU": _gelu,
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), _clamp),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), lambda layer, x: x),
    **{name: _operation(name) for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "PRELU", "EQUAL", "LESS", "LESS_EQUAL")},
    **{
        name: _operation(name)
        for name in ("ABS", "SQUARE", "FLOOR", "ROUND", "SQRT", "RSQRT", "EXP", "LOG", "SIN", "COS")
    },
    **{name: _operation(name) for name in ("CEIL", "SIGN", "TANH", "ELU", "LOGISTIC", "HARD_SWISH")},
}


def activated(layer: Layer, value: Expression) -> Expression:
    """A value after the layer's fused activation."""
    low, high = activation_range(layer.options.get("fused_activation_function", "NONE"))
    if value.domain is not DType.FLOAT32 and high == math.inf and low != -math.inf:
        return value.apply("MAX", low)
    return value.clamp(low, high)


def in_domain(context: Context, tensor: Tensor, domain: DType) -> Expression:
    """A tensor's stored numbers, converted to the type that an expression is computed in."""
    storage = Storage.of(tensor)
    if storage.scale is None and (value := context.real(tensor)).domain is domain:
        return value
    return stored(context.view(tensor, storage), domain)


def _as_compared(context: Context, tensor: Tensor) -> Expression:
    """TFLite compares quantized values after rounding them, twice, to 256ths."""
    mantissa, exponent = math.frexp(Storage.of(tensor).scale or 1)
    steps = in_domain(context, tensor, DType.FLOAT32).affine(1, -Storage.of(tensor).zero)
    return steps.apply("MUL", 256 * mantissa).apply("ROUND_AWAY").affine(2.0**exponent).apply("ROUND_AWAY")


def _operand(context: Context, layer: Layer, tensor: Tensor) -> Expression:
    if layer.output.dtype is DType.BOOL and (scale := Storage.of(tensor).scale):
        alike = Storage.of(layer.input(0)) == Storage.of(layer.input(1)) and scale > 1 / 128
        # TFLite compares 16-bit numbers as they are stored, whatever their scales.
        as_stored = alike or tensor.dtype is DType.INT16
        return in_domain(context, tensor, DType.FLOAT32) if as_stored else _as_compared(context, tensor)
    # A truth value may have been computed in any type.
    return in_domain(context, tensor, DType.INT32) if tensor.dtype is DType.BOOL else context.real(tensor)


def define_integers(context: Context, tensor: Tensor, value: Expression) -> None:
    """Defines a tensor by its stored numbers, which wrap where its type is narrow."""
    if tensor.dtype in INTEGER_RANGES or (
        tensor.dtype is not DType.BOOL and value.domain is not domain_for(tensor.dtype)
    ):
        context.store(value, context.output(tensor, Storage.of(tensor)))
    else:
        context.define(tensor, value)


@lowers(*FORMULAS)
def _formula(context: Context, layer: Layer) -> None:
    value = activated(
        layer, FORMULAS[layer.op](layer, *(_operand(context, layer, tensor) for tensor in layer.present_inputs()))
    )
    if value.domain is DType.FLOAT32:
        context.define(layer.output, value)
    else:
        define_integers(context, layer.output, value)


@lowers("MAXIMUM", "MINIMUM")
def _extreme(context: Context, layer: Layer) -> None:
    """TFLite compares quantized operands as they are stored."""
    result = layer.output
    if result.dtype not in BYTES:
        return _formula(context, layer)
    output = context.output(result)
    operands = (context.view(tensor, Storage.of(tensor).retyped(output.dtype)) for tensor in layer.present_inputs())
    return context.store(FORMULAS[layer.op](layer, *(stored(view, DType.INT32) for view in operands)), output)


def real_weights(context: Context, tensor: Tensor) -> Expression:
    """The real values of a tensor that may have a scale for each channel."""
    quantization = tensor.quantization
    if quantization is None or not (quantization.per_channel or tensor.dtype is DType.INT4):
        return context.real(tensor)
    shape = (quantization.scale.size,) + (1,) * (tensor.rank - quantization.axis - 1) * quantization.per_channel
    steps = stored(context.raw(tensor))
    if quantization.zero_point.any():
        steps -= stored(context.embed(quantization.zero_point.astype("float32").reshape(shape)))
    scales = context.scales(tensor) if tensor.is_constant else context.embed(quantization.scale)
    return steps * stored(context.reshaped(scales, shape))


@lowers("DEQUANTIZE")
def _dequantize(context: Context, layer: Layer) -> None:
    source = layer.input(0)
    if source.dtype is DType.FLOAT16 and (source.size > 1 or not source.is_constant):
        # Most kernels read float16 as it is.
        context.define(layer.output, context.raw(source))
    else:
        context.define(layer.output, real_weights(context, source))


@lowers("DENSIFY")
def _densify(context: Context, layer: Layer) -> None:
    context.define(layer.output, context.raw(layer.input(0)))


@lowers("CAST")
def _cast(context: Context, layer: Layer) -> None:
    source, result = layer.input(0), layer.output
    if result.dtype is DType.FLOAT32:
        return context.define(result, in_domain(context, source, DType.FLOAT32))
    if result.dtype is DType.FLOAT16:
        # Stored at once, since a chain would go on with the digits that the cast drops.
        return context.store(in_domain(context, source, DType.FLOAT32), context.output(result, Storage.of(result)))
    if source.dtype in (DType.BOOL, *BYTES) and result.dtype in (*BYTES, source.dtype):
        return context.define(result, context.view(source, Storage.of(source)).as_storage(Storage.of(result)))
    if result.dtype is DType.BOOL:
        value = in_domain(context, source, domain_for(source.dtype))
        return context.define(result, value.apply("EQUAL", 0).apply("EQUAL", 0))
    return define_integers(context, result, in_domain(context, source, domain_for(result.dtype)))


@lowers("SELECT", "SELECT_V2")
def _select(context: Context, layer: Layer) -> None:
    condition, *choices = layer.present_inputs()
    result = layer.output
    domain = domain_for(result.dtype)
    if layer.op == "SELECT" and 0 < condition.rank < result.rank:
        test = stored(context.reshaped(context.view(condition), condition.shape + (1,) * (result.rank - 1)), domain)
    else:
        test = in_domain(context, condition, domain)
    define_integers(context, result, test.apply("SELECT", *(in_domain(context, choice, domain) for choice in choices)))


@lowers("ADD_N")
def _add_n(context: Context, layer: Layer) -> None:
    first, *others = layer.present_inputs()
    total = context.real(first)
    for tensor in others:
        if len(total.leaves) > 6 or total.weight > 40:
            total = expression.real(context.evaluate(total))
        total += context.real(tensor)
    context.define(layer.output, total)


@lowers("ZEROS_LIKE")
def _zeros_like(context: Context, layer: Layer) -> None:
    context.define(layer.output, expression.number(0, domain_for(layer.output.dtype)))
