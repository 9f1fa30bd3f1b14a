"""A float product takes over what follows it: first a residual, then slopes below zero, then a clamp.

The residual and the slopes become further inputs, whose positions the options "residual" and "slopes" hold. So do
the "gains" of a residual `x * gains + shifts`, as a normalization leaves it; its shifts join the bias.
"""

from __future__ import annotations

from ulna.ir import DType, Graph, Layer, Tensor
from ulna.optimizer.rewrites.rule import Rule, is_fixed, substitute

_PRODUCTS = ("CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_TRANSPOSED = ("TRANSPOSE_CONV", "Convolution2DTransposeBias")
_ACTIVATION = "fused_activation_function"
# Attached inputs start here, beyond every product's own.
_FIRST_FREE_INPUT = 4


def _refusal(graph: Graph, product: Layer, consumer: Layer) -> str | None:
    if graph.sole_consumer(product.output) is not consumer or consumer.inputs.count(product.output) > 1:
        return "the product is used elsewhere too"
    if product.output.dtype is not DType.FLOAT32 or consumer.output.shape != product.output.shape:
        return "the product is quantized or broadcast"
    return "the product is already clamped" if product.options.get(_ACTIVATION, "NONE") != "NONE" else None


def _absorb(graph: Graph, product: Layer, consumer: Layer, activation: str, **attached: Tensor) -> None:
    """The product moves to its consumer's place, where the attached inputs are ready."""
    graph.erase(product)
    inputs = product.inputs + [None] * (_FIRST_FREE_INPUT - len(product.inputs))
    positions = {name: position for position, name in enumerate(attached, len(inputs))}
    options = {**product.options, **positions, _ACTIVATION: activation}
    substitute(graph, consumer, Layer(product.op, [*inputs, *attached.values()], consumer.outputs, options))


def _other(product: Layer, consumer: Layer) -> Tensor:
    return consumer.input(int(consumer.inputs[0] is product.output))


def _check_residual(graph: Graph, product: Layer, add: Layer) -> str | None:
    if "residual" in product.options or "slopes" in product.options:
        return "the product already has a later part"
    if _other(product, add).shape[-1:] != add.output.shape[-1:]:
        return "the other term is broadcast over the channels"
    if product.op == "CONV_2D" and product.input(1).shape[3] == 1:
        return "the convolution may be depthwise"
    return _refusal(graph, product, add)


def _check_slopes(graph: Graph, product: Layer, prelu: Layer) -> str | None:
    slopes = prelu.input(1)
    if prelu.inputs[0] is not product.output or slopes.shape[-1:] not in ((), (slopes.size,)):
        return "the slopes do not run along the channels"
    if "slopes" in product.options or product.input(1).dtype is not DType.FLOAT32:
        return "the product has no room for slopes"
    return _refusal(graph, product, prelu)


def _scaled_residual(graph: Graph, shift: Layer, product: Layer) -> tuple[Tensor, Tensor, Tensor] | None:
    """x, the gains and the shifts."""

    def operands(layer: Layer | None, op: str, reader: Layer) -> tuple[Tensor, Tensor] | None:
        if (
            not layer
            or layer.op != op
            or layer.options[_ACTIVATION] != "NONE"
            or graph.sole_consumer(layer.output) is not reader
        ):
            return None
        moving, fixed = sorted(layer.present_inputs(), key=is_fixed)
        fits = is_fixed(fixed) and fixed.shape == product.output.shape[-1:] and moving.shape == layer.output.shape
        return (moving, fixed) if fits and not moving.is_variable else None

    outer = operands(shift, "ADD", product)
    inner = outer and operands(outer[0].producer, "MUL", shift)
    return (*inner, outer[1]) if outer and inner else None


def _check_gains(graph: Graph, shift: Layer, product: Layer) -> str | None:
    position, bias = product.options.get("residual"), product.optional_input(2)
    if position is None or product.inputs[position] is not shift.output or product.inputs.count(shift.output) > 1:
        return "the sum is not the product's residual"
    if "gains" in product.options or (bias and not (is_fixed(bias) and bias.rank == 1)):
        return "the product has no room for gains and shifts"
    return (
        None if _scaled_residual(graph, shift, product) else "the residual is not scaled and shifted channel by channel"
    )


def _take_gains(graph: Graph, shift: Layer, product: Layer) -> None:
    parts, inputs, adding = _scaled_residual(graph, shift, product), list(product.inputs), []
    assert parts is not None
    inputs[product.options["residual"]], gains, shifts = parts
    if bias := inputs[2]:
        adding = [Layer("ADD", [bias, shifts], [Tensor(DType.FLOAT32, shifts.shape)], {_ACTIVATION: "NONE"})]
    inputs[2] = adding[0].output if adding else shifts
    options = {**product.options, "gains": len(inputs)}
    substitute(graph, product, *adding, Layer(product.op, [*inputs, gains], product.outputs, options))


GAINS = Rule(("ADD",), ("FULLY_CONNECTED",), _check_gains, _take_gains)
RULES = (
    Rule(
        _PRODUCTS,
        ("ADD",),
        _check_residual,
        lambda graph, product, add: _absorb(
            graph, product, add, add.options[_ACTIVATION], residual=_other(product, add)
        ),
    ),
    Rule(
        _CONVOLUTIONS,
        ("PRELU",),
        _check_slopes,
        lambda graph, product, prelu: _absorb(graph, product, prelu, "NONE", slopes=prelu.input(1)),
    ),
    Rule(
        (*_PRODUCTS, "DEPTHWISE_CONV_2D", *_TRANSPOSED),
        ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"),
        _refusal,
        lambda graph, product, clamp: _absorb(graph, product, clamp, clamp.op),
    ),
)
