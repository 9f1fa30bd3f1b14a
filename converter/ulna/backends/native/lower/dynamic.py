"""Dynamic-range products beyond the plain matrix: convolutions, and weights with a scale for each block."""

from __future__ import annotations

from dataclasses import replace

from ulna.backends.native.context import Context
from ulna.backends.native.expression import stored
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.products import as_taps, as_windows, multiply, quantized_rows
from ulna.backends.native.lower.weights import Weights
from ulna.backends.native.view import FLOATS, View
from ulna.ir import DType, Layer


def _is_asymmetric(layer: Layer) -> bool:
    """TFLite keeps a symmetric input only for an ungrouped convolution whose weights have one scale."""
    weights = layer.input(1)
    assert weights.quantization is not None
    plain = layer.op == "CONV_2D" and weights.shape[3] == layer.input(0).shape[3]
    return not plain or bool((weights.quantization.scale != weights.quantization.scale[0]).any())


def quantized_image(context: Context, layer: Layer, image: View, dtype: DType | None = None) -> tuple[View, View]:
    """Each padded image of a batch in its own 8-bit range, and row terms to broadcast over its pixels."""
    rows = context.with_dense_channels(context.reshaped(image, (image.shape[0], image.size // image.shape[0])))
    steps, terms = quantized_rows(context, rows, _is_asymmetric(layer), dtype)
    return context.reshaped(steps, image.shape), terms.sliced([slice(None), None, None])


def rounded_image(context: Context, layer: Layer, image: View) -> View:
    """Floats as quantizing them leaves them, for kernels that take no row terms."""
    steps, terms = quantized_image(context, layer, image, DType.FLOAT32)
    return context.evaluate(stored(steps) * stored(terms.part(3, 1, 1).as_storage(FLOATS)))


def multiply_by_blocks(context: Context, layer: Layer, output: View, rows: View, finish: Finish) -> None:
    """FULLY_CONNECTED with blockwise weights: each block's product is scaled and added to the sum so far."""
    matrix, bias, (units, depth) = layer.input(1), layer.optional_input(2), layer.input(1).shape
    assert matrix.block_scales is not None
    size, count = matrix.block_scales.size, rows.size // depth
    blocks = depth // size
    steps, terms = quantized_rows(context, context.with_dense_channels(context.reshaped(rows, (count, depth))), True)
    scales = context.reshaped(context.raw(matrix.block_scales.scales), (units, blocks)).transposed(1, 0)
    values = context.raw(matrix).split(1, blocks, size).transposed(1, 0, 2)
    weights = Weights(as_taps(values), scales=context.evaluate(stored(scales)))
    total = context.allocate((count, units))
    context.copy(context.view(bias, FLOATS) if bias else context.embed_number(0, DType.FLOAT32), total)
    sums, windows = (
        total.broadcast((blocks, count, units)),
        as_windows(steps.split(1, blocks, size).transposed(1, 0, 2)),
    )
    with context.loop():
        multiply(context, sums, windows, weights, Finish(residual=sums), row_terms=terms)
    value = stored(context.reshaped(total, output.shape))
    context.store(
        (value + stored(finish.residual) if finish.residual else value).clamp(finish.low, finish.high), output
    )


def with_real_bias(weights: Weights) -> Weights:
    """TFLite takes dynamic-range weights to be symmetric. The bias is real, so it is added after the scales."""
    return replace(weights, zero=0, bias=None, extra=weights.bias)
