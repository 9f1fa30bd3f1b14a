"""Products that read their weights where they lie, because packing them would not pay."""

from __future__ import annotations

import math

from ulna.backends.native.context import Context
from ulna.backends.native.expression import Expression, stored
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.reduction import reduce_channels
from ulna.backends.native.lower.weights import Weights, is_plain_constant
from ulna.backends.native.step import parameters
from ulna.backends.native.view import BYTES, FLOATS, HALVES, Storage, View
from ulna.ir import DType

# Beyond these, packing weights that arrive at run time pays for itself.
_MOST_ROWS = 16
# The channels of the kernel's tile, and what it spends on each of them besides multiplying, in operations.
_TILE_CHANNELS, _SUMMING = 4, 4
# With fewer weights, a single row would feel the further step that requantizes it.
_LEAST_BYTES = 16 << 10
# The products of 16 bits by 8 that a lane can sum.
_MOST_IN_A_LANE = 510


def keeps_shorts(context: Context) -> bool:
    """Whether the layer at hand multiplies its int16 input as it is. Packing would make floats of its weights."""
    layer, target = context.layer, context.target
    if layer is None or layer.op not in ("CONV_2D", "FULLY_CONNECTED"):
        return False
    source, weights = layer.input(0), layer.input(1)
    if source.dtype is not DType.INT16 or weights.dtype is not DType.INT8 or not is_plain_constant(weights):
        return False
    run = weights.shape[-1]
    is_matrix = layer.op == "FULLY_CONNECTED" or weights.shape[1:] == (1, 1, source.shape[3])
    fits = (target.has_masks or run >= 2 * target.lanes) and run <= _MOST_IN_A_LANE * target.lanes
    return is_matrix and fits and not Storage.of(weights).zero and 2 * weights.size > source.size + layer.output.size


def is_better_unpacked(context: Context, output: View, rows: View, weights: Weights) -> bool:
    """`weights.values` are [matrix..., channel, element]."""
    target, values = context.target, weights.values
    *matrices, channels, run = values.shape
    pixels, vectors = math.prod(output.shape[:-1]), run * rows.element / (4 * target.lanes)
    if not rows.has_dense_channels:
        return False
    if not values.buffer.is_constant:
        few = pixels <= _MOST_ROWS * math.prod(matrices) and not context.in_loop
        readable = (vectors >= 1 or target.has_masks) if values.strides[-1] == 4 else values.strides[-2] == 4
        return few and readable and output.storage == rows.storage == values.storage == FLOATS
    if keeps_shorts(context):
        return True
    if vectors < 1 or weights.zero or weights.nibbles or matrices or output.buffer.is_constant:
        return False
    if weights.parts:
        return True
    if not values.has_dense_channels or values.dtype is DType.UINT8:
        return False
    if rows.storage in (FLOATS, HALVES) and channels <= _TILE_CHANNELS:
        return _TILE_CHANNELS * (math.ceil(vectors) + _SUMMING) < 0.85 * run
    as_stored = values.buffer.kind == "MODEL" and values.dtype is DType.INT8 and rows.storage.scale is not None
    return pixels == 1 and as_stored and values.size >= _LEAST_BYTES


def multiply_unpacked(
    context: Context, output: View, rows: View, weights: Weights, finish: Finish, terms: View | None, image: bool
) -> None:
    """The kernel makes the sums. Whatever else there is to do takes a further step."""
    reals = HALVES if rows.dtype is DType.FLOAT16 else FLOATS
    parts = [
        part if part.dtype in (DType.INT8, reals.dtype) else context.evaluate(stored(part), reals)
        for part in weights.parts or [weights.values]
    ]
    sums, residual = context.allocate_like(output, reals), finish.residual
    start = _start(context, parts, weights.bias, rows.storage, reals)
    value = _scaled(context, stored(sums), parts, weights, rows, terms)
    if residual and value.view and not (start or finish.gains or rows.dtype in BYTES):
        start = residual
    elif residual:
        value += stored(residual) * (stored(finish.gains) if finish.gains else 1)
    if finish.slopes:
        value = value.apply("PRELU", stored(finish.slopes))
    value = value.clamp(finish.low, finish.high)
    if output.storage.scale is not None and output.dtype is DType.FLOAT32:
        value = value.affine(1 / output.storage.scale).apply("ROUND")
    elif output.storage.scale is not None:
        value = value.affine(1 / output.storage.scale, output.storage.zero)
    is_bare = value.view is not None and output.dtype is reals.dtype
    pixels = output.shape[:-1]
    for place, part in enumerate(parts):
        *matrices, channels, run = part.shape
        own = [
            view and view.broadcast(output.shape).part(-1, place * channels, channels)
            for view in (output if is_bare else sums, start)
        ]
        spread = part.sliced([slice(None)] * len(matrices) + [None] * (len(pixels) - len(matrices)))
        context.emit(
            "MULTIPLY_UNPACKED",
            [own[0], rows, spread.broadcast((*pixels, channels, run)), own[1]],
            parameters("UlnaUnpacked", run=run, element_stride=part.strides[-1]),
            lead=len(pixels),
            outer=len(matrices),
            image=image,
            cycles=(run * rows.element / 4 + _SUMMING * context.target.lanes) / 2,
            macs=run,
            panel=4 * context.target.lanes,
            tile=_TILE_CHANNELS,
        )
    if not is_bare:
        context.store(value, output)


def _weight_sums(context: Context, parts: list[View]) -> View:
    channels = parts[0].shape[0]
    sums = context.allocate((len(parts) * channels,), Storage(DType.INT32), constant=True)
    for place, part in enumerate(parts):
        reduce_channels(context, sums.part(0, place * channels, channels), part, "SUM")
    return sums


def _start(context: Context, parts: list[View], bias: View | None, source: Storage, reals: Storage) -> View | None:
    """The bias, in the type of the kernel's sums, less what the input's zero point adds to them."""
    storage = Storage(DType.INT32) if source.dtype in BYTES else reals
    if not source.zero:
        if bias and bias.dtype is not storage.dtype:
            return context.evaluate(stored(bias), storage)
        return bias and context.with_dense_channels(bias)
    domain = DType.INT32 if source.dtype in BYTES else DType.FLOAT32
    start = stored(_weight_sums(context, parts), domain).affine(-source.zero)
    return context.evaluate(start + stored(bias, domain) if bias else start, storage)


def _scaled(
    context: Context, value: Expression, parts: list[View], weights: Weights, rows: View, terms: View | None
) -> Expression:
    """Sums as real values."""
    if terms:
        term, scale = (stored(terms.part(-1, place, 1).as_storage(FLOATS)) for place in range(2))
        # Inputs that are wider than bytes have no zero point left.
        value = (value + term * stored(_weight_sums(context, parts)) if rows.dtype in BYTES else value) * scale
    if weights.scales:
        value *= stored(weights.scales)
    value = value.affine(weights.multiplier * (rows.storage.scale or 1.0))
    return value + stored(weights.extra) if weights.extra else value
