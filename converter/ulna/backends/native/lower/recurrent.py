"""LSTM cells: float, dynamic-range and integer.

The input's products are made for a block of times at once, so a time step is the products with the last output and two
elementwise chains. The integer cell has a kernel of its own instead, which is exact; with
peepholes or layer norms it is computed in floats, and rounded where it keeps state.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from ulna.backends.native.context import Context, whole_steps
from ulna.backends.native.expression import Expression, real, stored
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.matrix import multiply_rows
from ulna.backends.native.lower.products import input_storage, is_dynamic
from ulna.backends.native.lower.reduction import reduce_channels
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.lower.weights import Weights
from ulna.backends.native.step import parameters
from ulna.backends.native.view import FLOATS, Storage, View
from ulna.ir import DType, Layer, Tensor
from ulna.ops import state
from ulna.ops.options import activation_range

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_PEEPHOLE_OF = {_INPUT: state.PEEPHOLES, _FORGET: state.PEEPHOLES + 1, _OUTPUT: state.PEEPHOLES + 2}
# The integer cell's gates saturate here: they are 16 bits with 12 behind the point.
_GATE_LIMIT = 8.0
_HIDDEN = 4
# The times in a block, best first. What is left over takes a second loop.
_BLOCK_SIZES = (12, 8, 9, 13, 10, 14, 11)
# By the bits that they leave before the point.
_CELL_SCALES = [2.0 ** (bits - 15) for bits in range(7)]


@lowers("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(context: Context, layer: Layer) -> None:
    _Lstm(context, layer).lower()


class _Lstm:
    """A loop's views are [block, time in it, batch, element]. Those with no stride in time are overwritten at each step."""

    def __init__(self, context: Context, layer: Layer) -> None:
        self.context, self.layer, self.options = context, layer, layer.options
        source = layer.input(0)
        self.is_integer = source.dtype is DType.INT8
        self.has_norms = layer.optional_input(state.LAYER_NORMS + _FORGET) is not None
        extras = self.has_norms or layer.optional_input(_PEEPHOLE_OF[_FORGET])
        self.is_exact = (
            self.is_integer and not extras and Storage.of(layer.input(state.CELL_STATE)).scale in _CELL_SCALES
        )
        dynamic = is_dynamic(source, layer.input(state.INPUT_WEIGHTS + _FORGET))
        self.asymmetric = self.options["asymmetric_quantize_inputs"] if dynamic else None
        self.gates = [gate for gate in range(4) if layer.optional_input(state.INPUT_WEIGHTS + gate)]
        self.cells, self.width = layer.input(state.RECURRENT_WEIGHTS + _OUTPUT).shape
        self.rows = self._time_first(context.view(source, input_storage(context, source)))
        self.times, self.batch, _ = self.rows.shape
        bias = None if self.has_norms else self._joined(state.BIASES)
        self.input_weights = replace(self._weights(state.INPUT_WEIGHTS), bias=bias)
        self.recurrent_weights = self._weights(state.RECURRENT_WEIGHTS)
        self.projector = None
        if projection := layer.optional_input(state.PROJECTION):
            projector = Weights.of(context, projection, layer.optional_input(state.PROJECTION_BIAS))
            self.projector = replace(projector, parts=self._in_place([projection]))

    def lower(self) -> None:
        context, layer = self.context, self.layer
        last_output = context.reshaped(context.raw(layer.input(state.OUTPUT_STATE)), (self.batch, self.width))
        storage = input_storage(context, layer.input(state.OUTPUT_STATE))
        outputs = context.allocate((self.times + 1, self.batch, self.width), storage)
        self._convert(last_output, outputs.sliced([0]))
        # Whatever a loop reads of its other operands must be ready before it.
        for tensor in layer.present_inputs()[1:]:
            context.raw(tensor)
        size = next((size for size in _BLOCK_SIZES if self.times % size == 0), _BLOCK_SIZES[0])
        blocks, rest = divmod(self.times, size)
        for first, counts in ((0, (blocks, size)), (blocks * size, (1, rest))):
            if count := math.prod(counts):
                views = (self.rows.part(0, first, count), *(outputs.part(0, first + i, count) for i in range(2)))
                with context.loop() if self.times > 1 else contextlib.nullcontext():
                    self._blocks(*(view.split(0, *counts) for view in views))

        self._convert(outputs.sliced([self.times]), last_output)
        result = outputs.part(0, 1, self.times)
        result = result.sliced([0]) if layer.op == "LSTM" else self._time_first(result)
        if self.is_integer:
            # TFLite copies the state's bytes to the output, whatever its scale.
            own = Storage.of(layer.output)
            result = result.as_storage(
                Storage(result.dtype, own.scale, own.zero + storage.zero - last_output.storage.zero)
            )
        context.define(layer.output, result if result.storage == context.storage(layer.output) else real(result))

    def _blocks(self, rows: View, last_outputs: View, outputs: View) -> None:
        context, layer, width = self.context, self.layer, len(self.gates) * self.cells
        bounds = Finish(-_GATE_LIMIT, _GATE_LIMIT) if self.is_integer and not self.has_norms else Finish()
        from_input = context.allocate((*rows.shape[1:3], width)).broadcast((*rows.shape[:3], width))
        with context.ahead():
            self._gate_products(from_input, rows, self.input_weights, bounds)
        cell = context.reshaped(context.raw(layer.input(state.CELL_STATE)), (self.batch, self.cells))
        cell, sums, hidden = cell.broadcast((*rows.shape[:3], self.cells)), self._scratch(rows, width), outputs
        if self.projector:
            hidden = self._scratch(rows, self.cells, self._hidden_storage().retyped(outputs.dtype))
        self._gate_products(sums, last_outputs, self.recurrent_weights, replace(bounds, residual=from_input))
        if self.is_exact:
            self._exact_step(hidden, from_input, sums, cell)
        else:
            self._step(hidden, sums, cell)
        if self.projector:
            self._project(outputs, hidden, self.projector)

    def _time_first(self, view: View) -> View:
        if len(view.shape) == 2:
            return view.sliced([None])
        return view if self.options["time_major"] else view.transposed(1, 0, 2)

    def _scratch(self, like: View, size: int, storage: Storage = FLOATS) -> View:
        return self.context.allocate((self.batch, size), storage).broadcast((*like.shape[:3], size))

    def _convert(self, view: View, to: View) -> None:
        self.context.store(stored(view).affine(1, to.storage.zero - view.storage.zero), to)

    def _gate_products(self, output: View, rows: View, weights: Weights, finish: Finish) -> None:
        if self.is_exact:
            # Its kernel takes the bare sums.
            rows = rows.as_storage(rows.storage._replace(scale=1.0))
            weights, finish = Weights(weights.values, bias=weights.bias, parts=weights.parts), Finish()
        multiply_rows(self.context, output, rows, weights, finish, self.asymmetric)

    def _operands(self, first: int) -> list[Tensor]:
        return [self.layer.input(first + gate) for gate in self.gates]

    def _joined(self, first: int) -> View:
        """The gates' operands, one below the other."""
        tensors = self._operands(first)
        parts = [self.context.raw(tensor) for tensor in tensors]
        constant = all(part.buffer.is_constant for part in parts)
        whole = self.context.allocate(
            (len(parts) * self.cells, *parts[0].shape[1:]), Storage(tensors[0].dtype), constant
        )
        for place, part in enumerate(parts):
            shift = Storage.of(tensors[place]).zero - part.storage.zero
            value = stored(part, DType.INT32 if part.dtype is DType.INT32 else DType.FLOAT32).affine(1, shift)
            self.context.store(value, whole.part(0, place * self.cells, self.cells))
        return whole

    def _in_place(self, tensors: list[Tensor]) -> tuple[View, ...]:
        """Each time reads all the weights, and memory bounds that whether or not they are packed."""
        parts = tuple(self.context.raw(tensor) for tensor in tensors)
        return (
            parts
            if all(part.buffer.kind in ("MODEL", "EMBEDDED") and part.has_dense_channels for part in parts)
            else ()
        )

    def _weights(self, first: int) -> Weights:
        weights = Weights(self._joined(first), parts=self._in_place(self._operands(first)))
        scales = [scale for tensor in self._operands(first) if (scale := Storage.of(tensor).scale) is not None]
        if not scales:
            return weights
        each_channel = self.context.allocate((len(scales) * self.cells,), constant=True)
        for place, scale in enumerate(scales):
            part = each_channel.part(0, place * self.cells, self.cells)
            self.context.copy(self.context.embed_number(scale, DType.FLOAT32), part)
        return replace(weights, scales=each_channel, largest_scale=max(scales))

    def _gate(self, gate: int, sums: View, cell: View) -> Expression:
        """What goes into a gate's activation."""
        context, layer = self.context, self.layer
        value = stored(sums.part(3, self.gates.index(gate) * self.cells, self.cells))
        peephole = layer.optional_input(_PEEPHOLE_OF[gate]) if gate in _PEEPHOLE_OF else None
        if peephole:
            value += real(cell) * context.real(peephole)
        if self.has_norms:
            value = self._normalized(gate, value, cell)
        return value.clamp(-_GATE_LIMIT, _GATE_LIMIT) if self.is_integer and (peephole or self.has_norms) else value

    def _normalized(self, gate: int, value: Expression, cell: View) -> Expression:
        context, layer = self.context, self.layer

        def kept(value: Expression) -> View:
            view = self._scratch(cell, self.cells)
            context.store(value, view)
            return view

        def mean(view: View) -> Expression:
            sums = self._scratch(cell, 1)
            reduce_channels(context, sums.sliced([slice(None)] * 3 + [0]), view, "SUM")
            return stored(sums).affine(1 / self.cells)

        gain, bias = layer.input(state.LAYER_NORMS + gate), stored(context.raw(layer.input(state.BIASES + gate)))
        if self.is_integer:
            limit = 2**15 * (Storage.of(layer.intermediates[gate]).scale or math.inf)
            value, bias = value.clamp(-limit, limit), bias.affine((Storage.of(gain).scale or 1) / 1024)
        values = kept(value)
        centred = stored(values) - mean(values)
        spread = mean(kept(centred.apply("SQUARE"))).affine(1, 1e-8).apply("RSQRT")
        return stored(kept(centred * spread * context.real(gain) + bias))

    def _activated(self, value: Expression) -> Expression:
        name = self.options["fused_activation_function"]
        return value.apply("TANH") if self.is_integer or name == "TANH" else value.clamp(*activation_range(name))

    def _hidden_storage(self) -> Storage:
        """How the cell's result is held before any projection."""
        if not self.is_integer:
            return FLOATS
        quantization = self.layer.intermediates[_HIDDEN].quantization
        assert quantization is not None
        # Before a projection, TFLite gives the zero point the other sign.
        sign = -1 if self.layer.optional_input(state.PROJECTION) else 1
        return Storage(DType.INT8, float(quantization.scale[0]), sign * int(quantization.zero_point[0]))

    def _shift_for(self, view: View) -> int:
        """What turns an int8 output into the number that a view holds for it."""
        has_projection = self.layer.optional_input(state.PROJECTION)
        own = self._hidden_storage() if has_projection else Storage.of(self.layer.input(state.OUTPUT_STATE))
        return view.storage.zero - own.zero

    def _clip(self, cell: View) -> float:
        """The bound on the cell's stored numbers, or zero."""
        clip, scale = self.options["cell_clip"], cell.storage.scale
        return float(clip if scale is None else int(min(clip / scale, 32767)))

    def _step(self, hidden: View, sums: View, cell: View) -> None:
        forget, fresh = (
            self._gate(_FORGET, sums, cell).apply("LOGISTIC"),
            self._activated(self._gate(_CELL, sums, cell)),
        )
        admit = self._gate(_INPUT, sums, cell).apply("LOGISTIC") if _INPUT in self.gates else forget.affine(-1, 1)
        value, clip = (forget * real(cell) + admit * fresh).affine(1 / (cell.storage.scale or 1)), self._clip(cell)
        self.context.store(value.clamp(-clip, clip) if clip else value, cell)
        value = self._gate(_OUTPUT, sums, cell).apply("LOGISTIC") * self._activated(real(cell))
        if self.is_integer:
            own = self._hidden_storage()
            value = whole_steps(value, own).affine(1, own.zero + self._shift_for(hidden))
        self.context.store(value, hidden)

    def _exact_step(self, hidden: View, from_input: View, sums: View, cell: View) -> None:
        layer, own = self.layer, self._hidden_storage()
        gates = [0] * 4 * (4 - len(self.gates))
        for gate in self.gates:
            for weights, source in ((state.INPUT_WEIGHTS, 0), (state.RECURRENT_WEIGHTS, state.OUTPUT_STATE)):
                scales = (Storage.of(layer.input(position)).scale or 0 for position in (weights + gate, source))
                gates += _multiplier(math.prod(scales) * 2**15 / _GATE_LIMIT)
        assert own.scale is not None and cell.storage.scale is not None
        words = parameters(
            "UlnaIntegerCell",
            gates=gates,
            hidden=_multiplier(2**-30 / own.scale),
            coupled=_INPUT not in self.gates,
            whole_bits=_CELL_SCALES.index(cell.storage.scale),
            clip=int(self._clip(cell)),
            zero=own.zero,
            shift=self._shift_for(hidden),
        )
        views = [hidden, from_input, sums, cell]
        self.context.emit("INTEGER_CELL", views, words, lead=3, cycles=120, writes=(0, 3), is_serial=True)

    def _project(self, output: View, hidden: View, projector: Weights) -> None:
        context, clip, own = self.context, self.options["proj_clip"], Storage.of(self.layer.input(state.OUTPUT_STATE))
        if own.scale is None:
            finish = Finish(-clip, clip) if clip else Finish()
            return multiply_rows(context, output, hidden, projector, finish, self.asymmetric)
        products = self._scratch(output, self.width)
        multiply_rows(context, products, hidden, projector)
        steps = whole_steps(stored(products), own).affine(1, own.zero)
        if limit := int(min(127, clip / own.scale)):
            steps = steps.clamp(-limit, limit)
        return context.store(steps.affine(1, output.storage.zero - own.zero), output)


def _multiplier(value: float) -> tuple[int, int]:
    """A UlnaMultiplier. TFLite rounds the factor to float32 first, which the mantissa then holds exactly."""
    mantissa, exponent = math.frexp(np.float32(value))
    return (int(mantissa * 2**31), min(exponent, 30)) if exponent >= -31 else (0, 0)
