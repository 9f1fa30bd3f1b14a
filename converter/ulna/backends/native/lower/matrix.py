"""Matrix products."""

from __future__ import annotations

from dataclasses import replace

from ulna.backends.native.context import Context
from ulna.backends.native.lower.dynamic import multiply_by_nibbles, with_real_bias
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.normalization import undivided_softmax
from ulna.backends.native.lower.products import (
    as_taps,
    as_windows,
    finish_output,
    input_storage,
    is_dynamic,
    multiply,
    product_output,
    quantized_rows,
    readable,
)
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.lower.weights import Weights
from ulna.backends.native.view import View
from ulna.ir import DType, Layer


def multiply_rows(
    context: Context,
    output: View,
    rows: View,
    weights: Weights,
    finish: Finish = Finish(),  # noqa: B008  It is frozen.
    asymmetric: bool | None = None,
    terms: View | None = None,
) -> None:
    """output[..., channel] = rows[..., element] times weights[matrix..., channel, element].

    Unless `asymmetric` is None, the rows are floats that are first quantized in that way. `terms` are row terms.
    """
    rows = context.with_dense_channels(rows)
    if asymmetric is not None:
        rows, terms = quantized_rows(context, rows, asymmetric)
        weights = with_real_bias(weights)
    rows = readable(context, rows, rows.shape[-1]).broadcast((*output.shape[:-1], rows.shape[-1]))
    multiply(context, output, as_windows(rows), weights.arranged(as_taps(weights.values)), finish, row_terms=terms)


@lowers("FULLY_CONNECTED")
def _fully_connected(context: Context, layer: Layer) -> None:
    source, matrix, result = layer.input(0), layer.input(1), layer.output
    rows = context.reshaped(context.view(source, input_storage(context, source)), (*result.shape[:-1], matrix.shape[1]))
    asymmetric = layer.options["asymmetric_quantize_inputs"] if is_dynamic(source, matrix) else None
    weights, finish = Weights.of(context, matrix, layer.optional_input(2)), Finish.of(context, layer)
    output = product_output(context, result)
    if asymmetric is not None and matrix.dtype is DType.INT4 and matrix.shape[1] % 2 == 0:
        multiply_by_nibbles(context, layer, output, rows, weights, finish)
    else:
        multiply_rows(context, output, rows, weights, finish, asymmetric)
    finish_output(context, result, output)


def _swapped(view: View) -> View:
    return view.moved_last(-1, -2)


@lowers("BATCH_MATMUL")
def _batch_matmul(context: Context, layer: Layer) -> None:
    left, right, result = layer.input(0), layer.input(1), layer.output
    weights, terms = Weights.of(context, right, channel_axis=None), None
    if "softmax" in layer.options:
        rows, terms = undivided_softmax(context, left, layer.options["softmax"])
    else:
        rows = context.view(left, input_storage(context, left))
    weights = replace(weights, multiplier=weights.multiplier * layer.options.get("scale", 1.0))
    columns = weights.values if layer.options["adj_y"] else _swapped(weights.values)
    if columns.size == columns.shape[-2] * columns.shape[-1]:
        columns = columns.sliced([0] * (right.rank - 2))
    else:
        columns = columns.sliced([None] * (result.rank - right.rank))
    asymmetric = layer.options["asymmetric_quantize_inputs"] if is_dynamic(left, right) else None
    finish, output = Finish.of(context, layer), product_output(context, result)
    if rows.shape[-2 if layer.options["adj_x"] else -1] == 0:
        context.copy(context.embed_number(output.storage.zero, output.dtype), output)
    else:
        rows = _swapped(rows) if layer.options["adj_x"] else rows
        multiply_rows(context, output, rows, weights.arranged(columns), finish, asymmetric, terms)
    finish_output(context, result, output)
