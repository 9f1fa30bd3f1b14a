"""LSTM cells: float, dynamic-range and integer.

All gates share one matrix. The input's products are made for every time at once, so a time step is one product with
the last output and two elementwise chains. The integer cell is computed in floats, and rounded where it keeps state.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

from ulna.backends.native.context import Context, whole_steps
from ulna.backends.native.expression import Expression, real, stored
from ulna.backends.native.lower.matrix import multiply_rows
from ulna.backends.native.lower.products import Finish, Weights, input_storage, is_dynamic
from ulna.backends.native.lower.reduction import reduced
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.view import FLOATS, Storage, View
from ulna.ir import DType, Layer, Tensor
from ulna.ops import state
from ulna.ops.options import activation_range

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_PEEPHOLE_OF = {_INPUT: state.PEEPHOLES, _FORGET: state.PEEPHOLES + 1, _OUTPUT: state.PEEPHOLES + 2}
# The integer cell's gates saturate here: they are 16 bits with 12 behind the point.
_GATE_LIMIT = 8.0
_HIDDEN = 4


@lowers("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(context: Context, layer: Layer) -> None:
    _Lstm(context, layer).lower()


class _Lstm:
    """Its views are [time, batch, element]. Those with no stride in time are overwritten at each step."""

    def __init__(self, context: Context, layer: Layer) -> None:
        self.context, self.layer, self.options = context, layer, layer.options
        source = layer.input(0)
        self.is_integer = source.dtype is DType.INT8
        self.has_norms = layer.optional_input(state.LAYER_NORMS + _FORGET) is not None
        dynamic = is_dynamic(source, layer.input(state.INPUT_WEIGHTS + _FORGET))
        self.asymmetric = self.options["asymmetric_quantize_inputs"] if dynamic else None
        self.gates = [gate for gate in range(4) if layer.optional_input(state.INPUT_WEIGHTS + gate)]
        self.cells, self.width = layer.input(state.RECURRENT_WEIGHTS + _OUTPUT).shape
        self.rows = self._time_first(context.view(source, input_storage(context, source)))
        self.times, self.batch, _ = self.rows.shape

    def lower(self) -> None:
        context, layer, width = self.context, self.layer, len(self.gates) * self.cells
        bounds = Finish(-_GATE_LIMIT, _GATE_LIMIT) if self.is_integer and not self.has_norms else Finish()
        from_input = context.allocate((self.times, self.batch, width))
        bias = None if self.has_norms else self._joined(state.BIASES)
        self._multiply(from_input, self.rows, replace(self._weights(state.INPUT_WEIGHTS), bias=bias), bounds)

        last_output, last_cell = (
            context.raw(layer.input(position)).reshaped((self.batch, size))
            for position, size in ((state.OUTPUT_STATE, self.width), (state.CELL_STATE, self.cells))
        )
        assert last_output is not None and last_cell is not None
        storage = input_storage(context, layer.input(state.OUTPUT_STATE))
        outputs = context.allocate((self.times + 1, self.batch, self.width), storage)
        cell, sums = self._scratch(self.cells), self._scratch(width)
        self._convert(last_output, outputs.sliced([0]))
        context.store(real(last_cell), cell.sliced([0]))
        recurrent = self._weights(state.RECURRENT_WEIGHTS)
        projection = layer.optional_input(state.PROJECTION)
        projector = projection and Weights.of(context, projection, layer.optional_input(state.PROJECTION_BIAS))
        # Whatever the loop reads of its other operands must be ready before it.
        for tensor in layer.present_inputs()[1:]:
            context.raw(tensor)

        with context.loop() if self.times > 1 else contextlib.nullcontext():
            self._multiply(sums, outputs.part(0, 0, self.times), recurrent, replace(bounds, residual=from_input))
            context.store(self._next_cell(sums, cell, last_cell.storage), cell)
            hidden = self._gate(_OUTPUT, sums, cell).apply("LOGISTIC") * self._activated(stored(cell))
            self._project(hidden, projector, outputs.part(0, 1, self.times), last_output.storage)

        self._convert(outputs.sliced([self.times]), last_output)
        context.store(stored(cell.sliced([0])).affine(1 / (last_cell.storage.scale or 1)), last_cell)
        result = outputs.part(0, 1, self.times)
        result = result.sliced([0]) if layer.op == "LSTM" else self._time_first(result)
        if self.is_integer:
            # TFLite copies the state's bytes to the output, whatever its scale.
            own = Storage.of(layer.output)
            result = result.as_storage(
                Storage(result.dtype, own.scale, own.zero + storage.zero - last_output.storage.zero)
            )
        context.define(layer.output, result if result.storage == context.storage(layer.output) else real(result))

    def _time_first(self, view: View) -> View:
        if len(view.shape) == 2:
            return view.sliced([None])
        return view if self.options["time_major"] else view.transposed(1, 0, 2)

    def _scratch(self, size: int, storage: Storage = FLOATS) -> View:
        return self.context.allocate((1, self.batch, size), storage).broadcast((self.times, self.batch, size))

    def _convert(self, view: View, to: View) -> None:
        self.context.store(stored(view).affine(1, to.storage.zero - view.storage.zero), to)

    def _multiply(self, output: View, rows: View, weights: Weights, finish: Finish) -> None:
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

    def _weights(self, first: int) -> Weights:
        scales = [scale for tensor in self._operands(first) if (scale := Storage.of(tensor).scale) is not None]
        if not scales:
            return Weights(self._joined(first))
        each_channel = self.context.allocate((len(scales) * self.cells,), constant=True)
        for place, scale in enumerate(scales):
            part = each_channel.part(0, place * self.cells, self.cells)
            self.context.copy(self.context.embed_number(scale, DType.FLOAT32), part)
        return Weights(self._joined(first), scales=each_channel, largest_scale=max(scales))

    def _gate(self, gate: int, sums: View, cell: View) -> Expression:
        """What goes into a gate's activation."""
        context, layer = self.context, self.layer
        value = stored(sums.part(2, self.gates.index(gate) * self.cells, self.cells))
        peephole = layer.optional_input(_PEEPHOLE_OF[gate]) if gate in _PEEPHOLE_OF else None
        if peephole:
            value += stored(cell) * context.real(peephole)
        if self.has_norms:
            value = self._normalized(gate, value)
        return value.clamp(-_GATE_LIMIT, _GATE_LIMIT) if self.is_integer and (peephole or self.has_norms) else value

    def _normalized(self, gate: int, value: Expression) -> Expression:
        context, layer = self.context, self.layer

        def kept(value: Expression) -> View:
            view = self._scratch(self.cells)
            context.store(value, view)
            return view

        def mean(view: View) -> Expression:
            return stored(reduced(context, view, [2], "SUM")).affine(1 / self.cells)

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

    def _next_cell(self, sums: View, cell: View, storage: Storage) -> Expression:
        forget, fresh = (
            self._gate(_FORGET, sums, cell).apply("LOGISTIC"),
            self._activated(self._gate(_CELL, sums, cell)),
        )
        admit = self._gate(_INPUT, sums, cell).apply("LOGISTIC") if _INPUT in self.gates else forget.affine(-1, 1)
        value = forget * stored(cell) + admit * fresh
        if clip := self.options["cell_clip"]:
            clip -= clip % storage.scale if storage.scale else 0
            value = value.clamp(-clip, clip) if clip else value
        return whole_steps(value, storage).affine(storage.scale) if storage.scale else value

    def _project(self, hidden: Expression, projector: Weights | None, output: View, own: Storage) -> None:
        """Writes the step's output. `own` is the storage of the state tensor that it ends up in."""
        context, clip = self.context, self.options["proj_clip"]
        if not self.is_integer:
            if projector is None:
                return context.store(hidden, output)
            rows = self._scratch(self.cells)
            context.store(hidden, rows)
            return self._multiply(output, rows, projector, Finish(-clip, clip) if clip else Finish())

        quantization = self.layer.intermediates[_HIDDEN].quantization
        assert quantization is not None and own.scale is not None
        # Before a projection, TFLite gives the zero point the other sign.
        inner = Storage(
            DType.INT8, float(quantization.scale[0]), int(quantization.zero_point[0]) * (-1 if projector else 1)
        )
        steps = whole_steps(hidden, inner).affine(1, inner.zero)
        if projector is not None:
            rows, products = self._scratch(self.cells, inner.retyped(output.dtype)), self._scratch(self.width)
            context.store(steps.affine(1, rows.storage.zero - inner.zero), rows)
            self._multiply(products, rows, projector, Finish())
            steps = whole_steps(stored(products), own).affine(1, own.zero)
            if limit := min(127, int(clip / own.scale)):
                steps = steps.clamp(-limit, limit)
        return context.store(steps.affine(1, output.storage.zero - own.zero), output)
