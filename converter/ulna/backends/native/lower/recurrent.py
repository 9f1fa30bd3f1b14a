"""LSTM layers: a loop over time around a cell. The input's products are made for a block of times at once."""

from __future__ import annotations

import contextlib
import math

from ulna.backends.native.context import Context
from ulna.backends.native.expression import real, stored
from ulna.backends.native.lower.cells import Cell, IntegerCell, RealCell
from ulna.backends.native.lower.products import input_storage
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.view import Storage, View
from ulna.ir import DType, Layer
from ulna.ops import state

# The times in a block, best first. What is left over takes a second loop.
_BLOCK_SIZES = (12, 8, 9, 13, 10, 14, 11)


@lowers("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(context: Context, layer: Layer) -> None:
    source, kept, is_integer = layer.input(0), layer.input(state.OUTPUT_STATE), layer.input(0).dtype is DType.INT8
    rows = _time_first(layer, context.view(source, input_storage(context, source)))
    cell = (IntegerCell if is_integer else RealCell)(context, layer)
    (times, batch, _), width = rows.shape, layer.output.shape[-1]
    last_output = context.reshaped(context.raw(kept), (batch, width))
    outputs = context.allocate((times + 1, batch, width), input_storage(context, kept))
    _convert(context, last_output, outputs.sliced([0]))
    size = next((size for size in _BLOCK_SIZES if times % size == 0), _BLOCK_SIZES[0])
    for first, counts in ((0, (times // size, size)), (times - times % size, (1, times % size))):
        if count := math.prod(counts):
            views = (outputs.part(0, first + 1, count), outputs.part(0, first, count), rows.part(0, first, count))
            with context.loop() if times > 1 else contextlib.nullcontext():
                _blocks(context, cell, *(view.split(0, *counts) for view in views))
    _convert(context, outputs.sliced([times]), last_output)

    result = outputs.part(0, 1, times)
    result = result.sliced([0]) if layer.op == "LSTM" else _time_first(layer, result)
    if is_integer:
        # TFLite copies the state's bytes to the output, whatever its scale.
        own, shift = Storage.of(layer.output), outputs.storage.zero - last_output.storage.zero
        result = result.as_storage(Storage(result.dtype, own.scale, own.zero + shift))
    context.define(layer.output, result if result.storage == context.storage(layer.output) else real(result))


def _blocks(context: Context, cell: Cell, outputs: View, last_outputs: View, rows: View) -> None:
    pixels, width = rows.shape[:3], len(cell.gates) * cell.cells
    from_input = context.allocate((*pixels[1:], width)).broadcast((*pixels, width))
    with context.ahead():
        cell.multiply_inputs(from_input, rows)
    cell_state = context.reshaped(context.raw(cell.layer.input(state.CELL_STATE)), (pixels[2], cell.cells))
    cell.step(outputs, last_outputs, from_input, cell_state.broadcast((*pixels, cell.cells)))


def _time_first(layer: Layer, view: View) -> View:
    if len(view.shape) == 2:
        return view.sliced([None])
    return view if layer.options["time_major"] else view.transposed(1, 0, 2)


def _convert(context: Context, view: View, to: View) -> None:
    context.store(stored(view).affine(1, to.storage.zero - view.storage.zero), to)
