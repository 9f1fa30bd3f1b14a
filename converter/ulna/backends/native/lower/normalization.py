"""Operators that rescale each pixel's channels: softmax, and layer, RMS and L2 normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ulna.backends.native.context import Context
from ulna.backends.native.lower.products import ROW_TERMS, finish_output
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.step import parameters
from ulna.backends.native.view import FLOATS, View
from ulna.ir import DType, Layer, Tensor


def _real_output(context: Context, tensor: Tensor) -> View:
    return context.output(tensor) if tensor.dtype is DType.FLOAT32 else context.allocate(tensor.shape)


def _emit(context: Context, layer: Layer, gain_and_bias: Sequence[Tensor | None], **fields: float) -> None:
    result, rows = layer.output, context.dense(layer.input(0), FLOATS)
    per_channel = [
        context.dense(tensor, FLOATS).broadcast(result.shape) if tensor else None for tensor in gain_and_bias
    ]
    output = _real_output(context, result)
    words = parameters("UlnaNormalize", **fields)
    context.emit("NORMALIZE", [output, rows, *per_channel], words, lead=result.rank - 1, cycles=4)
    finish_output(context, result, output)


@lowers("NORMALIZE")
def _normalize(context: Context, layer: Layer) -> None:
    _emit(context, layer, layer.inputs[1:], share=1 / layer.output.shape[-1], **layer.options)


@lowers("L2_NORMALIZATION")
def _l2_normalization(context: Context, layer: Layer) -> None:
    # TFLite bounds the norm from below only for floats.
    _emit(context, layer, (None, None), share=1.0, least=1e-6 if layer.output.dtype is DType.FLOAT32 else 1e-30)


def _emit_softmax(
    context: Context, source: Tensor, beta: float, output: View, terms: View | None = None, logarithm: bool = False
) -> None:
    rows = context.dense(source, FLOATS) if beta >= 0 else context.evaluate(-context.real(source), shape=source.shape)
    words = parameters("UlnaSoftmax", beta=math.fabs(beta), logarithm=logarithm)
    context.emit("SOFTMAX", [output, rows, terms], words, lead=source.rank - 1, cycles=8, writes=(0, 2))


@lowers("SOFTMAX", "LOG_SOFTMAX")
def _softmax(context: Context, layer: Layer) -> None:
    result = layer.output
    output = _real_output(context, result)
    _emit_softmax(context, layer.input(0), layer.options.get("beta", 1.0), output, logarithm=layer.op == "LOG_SOFTMAX")
    finish_output(context, result, output)


def undivided_softmax(context: Context, source: Tensor, beta: float) -> tuple[View, View]:
    """The exponentials, and row terms by which a product divides its fewer results instead."""
    powers, terms = context.allocate(source.shape), context.allocate((*source.shape[:-1], 2), ROW_TERMS)
    _emit_softmax(context, source, beta, powers, terms)
    return powers, terms
