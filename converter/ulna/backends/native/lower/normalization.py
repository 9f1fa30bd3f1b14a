"""Layer and RMS normalization, which rewrites put together from their parts, and L2 normalization."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backends.native.context import Context
from ulna.backends.native.expression import real
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.step import parameters
from ulna.backends.native.view import FLOATS
from ulna.ir import DType, Layer, Tensor


def _emit(context: Context, layer: Layer, gain_and_bias: Sequence[Tensor | None], **fields: float) -> None:
    result, rows = layer.output, context.dense(layer.input(0), FLOATS)
    per_channel = [
        context.dense(tensor, FLOATS).broadcast(result.shape) if tensor else None for tensor in gain_and_bias
    ]
    output = context.output(result) if result.dtype is DType.FLOAT32 else context.allocate(result.shape)
    words = parameters("UlnaNormalize", **fields)
    context.emit("NORMALIZE", [output, rows, *per_channel], words, lead=result.rank - 1, cycles=4)
    if result.dtype is not DType.FLOAT32:
        context.define(result, real(output))


@lowers("NORMALIZE")
def _normalize(context: Context, layer: Layer) -> None:
    _emit(context, layer, layer.inputs[1:], share=1 / layer.output.shape[-1], **layer.options)


@lowers("L2_NORMALIZATION")
def _l2_normalization(context: Context, layer: Layer) -> None:
    # TFLite bounds the norm from below only for floats.
    _emit(context, layer, (None, None), share=1.0, least=1e-6 if layer.output.dtype is DType.FLOAT32 else 1e-30)
