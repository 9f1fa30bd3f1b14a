"""Dynamic-range products beyond the plain matrix: convolutions, and weights of four bits."""

from __future__ import annotations

from dataclasses import replace

from ulna.backends.native.context import Context
from ulna.backends.native.expression import stored
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.products import multiply, quantized_rows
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


def multiply_by_nibbles(
    context: Context, layer: Layer, output: View, rows: View, weights: Weights, finish: Finish
) -> None:
    """FULLY_CONNECTED with int4 weights, which stay at four bits. Each block that has a scale of its own is a tap."""
    (units, depth), blocks = layer.input(1).shape, layer.input(1).block_scales
    size = blocks.size if blocks else depth
    asymmetric = bool(blocks) or layer.options["asymmetric_quantize_inputs"]
    steps, terms = quantized_rows(context, context.with_dense_channels(rows), asymmetric)
    weights = replace(
        with_real_bias(weights),
        values=weights.values.split(1, 1, depth // size, size),
        tap_scales=context.reshaped(context.raw(blocks.scales), (units, depth // size)) if blocks else None,
        nibbles=True,
    )
    windows = steps.restrided((*steps.shape[:-1], size, 1, depth // size), (*steps.strides, 0, size * steps.element))
    multiply(context, output, windows, weights, finish, row_terms=terms)


def with_real_bias(weights: Weights) -> Weights:
    """TFLite takes dynamic-range weights to be symmetric. The bias is real, so it is added after the scales."""
    return replace(weights, zero=0, bias=None, extra=weights.bias)
