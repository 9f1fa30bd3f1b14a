"""Convolutions: ordinary, grouped, depthwise and transposed."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ulna.backends.native.builder import Margins
from ulna.backends.native.context import Context
from ulna.backends.native.lower import winograd
from ulna.backends.native.lower.dynamic import quantized_image, rounded_image, with_real_bias
from ulna.backends.native.lower.elementwise import real_weights
from ulna.backends.native.lower.finish import Finish, finishing
from ulna.backends.native.lower.products import (
    finish_output,
    input_storage,
    is_dynamic,
    multiply,
    product_output,
    readable,
)
from ulna.backends.native.lower.registry import lowers, wishes
from ulna.backends.native.lower.weights import FLOAT, HALF, QUADS, Weights, pack, zero_left
from ulna.backends.native.step import parameters
from ulna.backends.native.view import BYTES, Storage, View
from ulna.ir import DType, Layer, Shape, Tensor
from ulna.ops.window import layer_margins, padding

# The limits of the integer depthwise kernel, from call.h.
_MOST_TAPS, _WIDEST_SPAN = 8, 40
# Operators that can write their steps as floats.
_ANY_OUTPUT = ("CONV_2D", "DEPTHWISE_CONV_2D")


class _Plan(NamedTuple):
    """How a convolution wants its input."""

    source: Tensor
    storage: Storage
    margins: Margins
    winograd_tile: int = 0


def _steps(layer: Layer) -> tuple[Shape, Shape]:
    """Strides and dilations."""
    options = layer.options
    return (options["stride_h"], options["stride_w"]), (options["dilation_h_factor"], options["dilation_w_factor"])


def _is_depthwise(layer: Layer) -> bool:
    """A single input channel is an ordinary convolution, and one channel for each group a depthwise one."""
    depth = layer.input(0).shape[3]
    return depth > 1 and (layer.op == "DEPTHWISE_CONV_2D" or layer.input(1).shape[3] == 1)


def _multiplies_as_floats(context: Context, layer: Layer) -> bool:
    weights = layer.input(1)
    zero = Storage.of(weights).retyped(DType.INT8).zero if weights.dtype is DType.UINT8 else Storage.of(weights).zero
    if not _is_depthwise(layer):
        return zero != 0 and layer.op == "CONV_2D" and weights.shape[3] != layer.input(0).shape[3]
    (_, stride), (_, dilation) = _steps(layer)
    fits = max(weights.shape[1:3]) <= _MOST_TAPS and weights.shape[2] * dilation + stride < _WIDEST_SPAN
    # A zero point doubles the dot products, which is too much where they are slow.
    bad_zero = zero == -128 or (zero != 0 and context.target.dot_cycles > 1)
    return context.target.dot_depth != 4 or not fits or min(stride, dilation) > 1 or bad_zero


def _plan(context: Context, layer: Layer) -> _Plan:
    source, weights, shape = layer.input(0), layer.input(1), layer.output.shape
    margins, tile = layer_margins(layer), 0
    if layer.op == "CONV_2D" and weights.shape[1:] == (3, 3, source.shape[3]) and _steps(layer) == ((1, 1), (1, 1)):
        tile = winograd.choose_tile(context, layer)
    if tile:
        margins = tuple(
            (before, after + -size % tile) for (before, after), size in zip(margins, shape[1:3], strict=True)
        )
    storage = input_storage(
        context, source, source.dtype is not DType.FLOAT32 and _multiplies_as_floats(context, layer)
    )
    return _Plan(
        source,
        context.own_storage(source) if tile and source.dtype in BYTES else storage,
        ((0, 0), *margins, (0, 0)),
        tile,
    )


def _wish(context: Context, plan: _Plan) -> None:
    producer = plan.source.producer
    is_widened = plan.storage.dtype is DType.FLOAT32 and plan.source.dtype is not DType.FLOAT32
    if is_widened and producer and producer.op in _ANY_OUTPUT:
        # Steps that are multiplied as floats need not be narrowed and widened again on the way.
        context.wish_storage(plan.source, plan.storage)
    if plan.storage == context.storage(plan.source):
        context.wish_padding(plan.source, plan.margins)


@wishes("CONV_2D", "DEPTHWISE_CONV_2D")
def _wish_convolution(context: Context, layer: Layer) -> None:
    _wish(context, _plan(context, layer))


@lowers("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(context: Context, layer: Layer) -> None:
    plan, result = _plan(context, layer), layer.output
    image = context.padded(plan.source, plan.margins, plan.storage)
    weights = Weights.of(context, layer.input(1), layer.optional_input(2), 3 if layer.op == "DEPTHWISE_CONV_2D" else 0)
    finish = Finish.of(context, layer)
    terms = None
    if is_dynamic(plan.source, layer.input(1)) and _is_depthwise(layer):
        image = rounded_image(context, layer, image)
        weights = Weights(context.evaluate(real_weights(context, layer.input(1))), bias=weights.bias)
    elif is_dynamic(plan.source, layer.input(1)):
        (image, terms), weights = quantized_image(context, layer, image), with_real_bias(weights)
    if layer.op == "DEPTHWISE_CONV_2D":
        weights = weights.arranged(weights.values.transposed(3, 1, 2, 0))
    channels, *taps, depth = weights.values.shape
    if _is_depthwise(layer) and channels > image.shape[3]:
        repeated = image.sliced([slice(None)] * 4 + [None]).broadcast((*image.shape, channels // image.shape[3]))
        image = context.with_dense_channels(context.reshaped(repeated, (*image.shape[:3], channels)))
    # Of the kernels that read bytes, only the plain product without window sums can write its steps as floats.
    special = plan.winograd_tile or _is_depthwise(layer) or zero_left(QUADS, weights)
    only_bytes = special and image.dtype in BYTES and result.dtype in BYTES
    output = context.output(result, context.own_storage(result)) if only_bytes else product_output(context, result)
    if plan.winograd_tile:
        winograd.convolve_by_tiles(context, image, weights, finish, plan.winograd_tile, output)
    elif _is_depthwise(layer):
        _depthwise(context, output, image.windows(result.shape[1:3], tuple(taps), *_steps(layer)), weights, finish)
    else:
        windows = readable(context, image, depth).windows(result.shape[1:3], tuple(taps), *_steps(layer))
        groups = image.shape[3] // depth
        weights = _grouped(weights, groups) if groups > 1 else weights
        finish = replace(finish, slopes=_in_groups(finish.slopes, groups))
        multiply(
            context, output, windows, weights, finish, groups=groups, row_terms=terms, image=min(result.shape[1:3]) > 1
        )
    finish_output(context, result, output)


def _in_groups(view: View | None, groups: int) -> View | None:
    return view.split(0, groups, view.shape[0] // groups) if view and groups > 1 and view.shape[0] > 1 else view


def _grouped(weights: Weights, groups: int) -> Weights:
    values = weights.values.split(0, groups, weights.values.shape[0] // groups)
    bias, scales, extra = (_in_groups(view, groups) for view in (weights.bias, weights.scales, weights.extra))
    return replace(weights, values=values, bias=bias, scales=scales, extra=extra)


def _depthwise(context: Context, output: View, windows: View, weights: Weights, finish: Finish) -> None:
    _, height, width, _ = weights.values.shape
    arithmetic = {DType.FLOAT32: FLOAT, DType.FLOAT16: HALF}.get(windows.dtype, QUADS)
    weights, fields = finishing(context, weights, arithmetic, windows.storage, output.storage, finish)
    if width == 1 and arithmetic.depth == 1:
        # The kernel's inner loop runs along the window's width.
        windows, weights = windows.moved_last(4), weights.arranged(weights.values.transposed(0, 2, 1, 3))
        height, width = width, height
    by_columns = weights.arranged(weights.values.sliced([slice(None)] * 3 + [0]).transposed(0, 2, 1))
    packed = pack(context, by_columns, arithmetic, 1, windows.storage.zero)
    words = parameters(
        "UlnaConvolve",
        taps=(height, width, *windows.strides[4:]),
        arithmetic=arithmetic.code,
        weight_zero=zero_left(arithmetic, weights),
        **fields,
    )
    views = [output, windows, packed.broadcast((*output.shape[:3], packed.size))]
    cycles = width * -(-height // arithmetic.depth) * 1.2 * arithmetic.lane_cycles(context.target) + 2
    context.emit("DEPTHWISE", views, words, lead=3, image=True, cycles=cycles, macs=height * width)


class _Phase(NamedTuple):
    """Along one axis, the outputs of a transposed convolution that use the same taps. They are an ordinary one."""

    outputs: slice
    taps: slice
    size: int
    tap_count: int
    # The input under the first output's first tap. It may lie outside.
    start: int


def _phases(size: int, kernel: int, stride: int, mode: str) -> list[_Phase]:
    before, phases = padding(size, kernel, stride, 1, mode)[0], []
    for first in range(min(stride, size)):
        newest, first_tap = divmod(first + before, stride)
        taps = range(first_tap, kernel, stride)
        backwards = slice(taps[-1], None, -stride) if taps else slice(0)
        count = len(range(first, size, stride))
        phases.append(_Phase(slice(first, None, stride), backwards, count, len(taps), newest - len(taps) + 1))
    return phases


def _joined_phases(
    context: Context, columns: list[_Phase], weights: Weights, output: View
) -> tuple[Weights, View] | None:
    """Where each input makes its own few outputs along a row, those are the channels of one wider pixel."""
    channels, height, width, depth = weights.values.shape
    own_taps = [(phase.taps.start, phase.tap_count, phase.start, phase.size * width) for phase in columns]
    if channels % context.target.lanes == 0 or own_taps != [(x, 1, 0, output.shape[2]) for x in range(width)]:
        return None
    wider = output.reshaped((*output.shape[:2], columns[0].size, width * channels))
    if wider is None or not wider.has_dense_channels:
        return None
    values = context.reshaped(weights.values.transposed(2, 0, 1, 3), (width * channels, height, 1, depth))
    bias, scales, extra = (
        view and context.reshaped(view.broadcast((width, channels)), (width * channels,))
        for view in (weights.bias, weights.scales, weights.extra)
    )
    return replace(weights, values=values, bias=bias, scales=scales, extra=extra), wider


def _transposed_plan(context: Context, layer: Layer) -> tuple[_Plan, list[list[_Phase]]]:
    source, options = layer.input(2 if layer.op == "TRANSPOSE_CONV" else 0), layer.options
    sizes = zip(
        layer.output.shape[1:3], layer.input(1).shape[1:3], (options["stride_h"], options["stride_w"]), strict=True
    )
    axes = [_phases(*axis, options["padding"]) for axis in sizes]
    margins = [
        (
            max(0, *(-phase.start for phase in phases)),
            max(0, *(phase.start + phase.size + max(1, phase.tap_count) - 1 - size for phase in phases)),
        )
        for phases, size in zip(axes, source.shape[1:3], strict=True)
    ]
    return _Plan(source, input_storage(context, source), ((0, 0), *margins, (0, 0))), axes


@wishes("TRANSPOSE_CONV", "Convolution2DTransposeBias")
def _wish_transposed(context: Context, layer: Layer) -> None:
    _wish(context, _transposed_plan(context, layer)[0])


@lowers("TRANSPOSE_CONV", "Convolution2DTransposeBias")
def _transposed(context: Context, layer: Layer) -> None:
    plan, (rows, columns) = _transposed_plan(context, layer)
    image = readable(context, context.padded(plan.source, plan.margins, plan.storage), plan.source.shape[3])
    weights = Weights.of(context, layer.input(1), layer.optional_input(3 if layer.op == "TRANSPOSE_CONV" else 2))
    finish = Finish.of(context, layer)
    whole = output = product_output(context, layer.output)
    terms = None
    if is_dynamic(plan.source, layer.input(1)):
        (image, terms), weights = quantized_image(context, layer, image), with_real_bias(weights)
    _, (top, _), (left, _), _ = plan.margins
    if joined := _joined_phases(context, columns, weights, output):
        columns, weights, output = [_Phase(slice(None), slice(None), columns[0].size, 1, 0)], *joined
    for y in rows:
        for x in columns:
            values = weights.values.sliced([slice(None), y.taps, x.taps])
            if values.size == 0:
                # No tap reaches these outputs, so they are the bias alone.
                zero = context.embed_number(weights.zero, values.dtype)
                values = zero.broadcast((values.shape[0], 1, 1, values.shape[3]))
            part = image.sliced([slice(None), slice(top + y.start, None), slice(left + x.start, None)])
            windows = part.windows((y.size, x.size), values.shape[1:3], (1, 1), (1, 1))
            phase = output.sliced([slice(None), y.outputs, x.outputs])
            multiply(context, phase, windows, weights.arranged(values), finish, row_terms=terms, image=True)
    output.buffer.banding = output.shape[0], output.shape[1]
    finish_output(context, layer.output, whole)
