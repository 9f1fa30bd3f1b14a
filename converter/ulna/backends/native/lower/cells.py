"""One time step of an LSTM, in floats or in TFLite's exact integers.

Views are [block, time in it, batch, element]. Those with no stride in time are overwritten at each step.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulna.backends.native.context import Context
from ulna.backends.native.expression import Expression, stored
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.matrix import multiply_rows
from ulna.backends.native.lower.products import is_dynamic
from ulna.backends.native.lower.reduction import reduce_channels
from ulna.backends.native.lower.weights import Weights
from ulna.backends.native.step import parameters
from ulna.backends.native.view import FLOATS, Storage, View
from ulna.ir import DType, Layer, Tensor
from ulna.ops import state
from ulna.ops.options import activation_range

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_PEEPHOLE_OF = {_INPUT: state.PEEPHOLES, _FORGET: state.PEEPHOLES + 1, _OUTPUT: state.PEEPHOLES + 2}
_HIDDEN = 4
# An integer gate has this many bits behind the point.
_GATE_BITS = 12


class Cell(abc.ABC):
    """Whatever a step reads of the layer's operands is made here, before any loop."""

    def __init__(self, context: Context, layer: Layer) -> None:
        self.context, self.layer, self.options = context, layer, layer.options
        self.gates = [gate for gate in range(4) if layer.optional_input(state.INPUT_WEIGHTS + gate)]
        self.cells = layer.input(state.RECURRENT_WEIGHTS + _OUTPUT).shape[0]
        self.has_norms = layer.optional_input(state.LAYER_NORMS + _FORGET) is not None
        for tensor in layer.present_inputs()[1:]:
            context.raw(tensor)
        self.input_weights = self.weights(self.operands(state.INPUT_WEIGHTS))
        if not self.has_norms:
            self.input_weights = replace(self.input_weights, bias=self.joined(self.operands(state.BIASES)))
        self.recurrent_weights = self.weights(self.operands(state.RECURRENT_WEIGHTS))
        self.projector = None
        if projection := layer.optional_input(state.PROJECTION):
            bias = layer.optional_input(state.PROJECTION_BIAS)
            self.projector = replace(self.weights([projection]), bias=context.raw(bias) if bias else None)

    @abc.abstractmethod
    def multiply_inputs(self, sums: View, rows: View) -> None:
        """Makes the part of the gates' sums that does not depend on earlier times."""

    @abc.abstractmethod
    def step(self, output: View, last_output: View, from_input: View, cell: View) -> None: ...

    def operands(self, first: int) -> list[Tensor]:
        return [self.layer.input(first + gate) for gate in self.gates]

    def peephole(self, gate: int) -> Tensor | None:
        return self.layer.optional_input(_PEEPHOLE_OF[gate]) if gate in _PEEPHOLE_OF else None

    def scratch(self, like: View, size: int, storage: Storage = FLOATS) -> View:
        return self.context.allocate((like.shape[2], size), storage).broadcast((*like.shape[:3], size))

    def joined(self, tensors: Sequence[Tensor]) -> View:
        """One below the other."""
        parts = [self.context.raw(tensor) for tensor in tensors]
        (rows, *rest), constant = parts[0].shape, all(part.buffer.is_constant for part in parts)
        whole = self.context.allocate((len(parts) * rows, *rest), Storage(tensors[0].dtype), constant)
        for place, (tensor, part) in enumerate(zip(tensors, parts, strict=True)):
            value = stored(part, DType.INT32 if part.dtype is DType.INT32 else DType.FLOAT32)
            shift = Storage.of(tensor).zero - part.storage.zero
            self.context.store(value.affine(1, shift), whole.part(0, place * rows, rows))
        return whole

    def weights(self, matrices: Sequence[Tensor]) -> Weights:
        """The interpreter keeps no copy of these, so neither do we where the model has them as they are needed."""
        parts = tuple(self.context.raw(matrix) for matrix in matrices)
        are_stored = all(part.buffer.kind in ("MODEL", "EMBEDDED") and part.has_dense_channels for part in parts)
        return Weights(self.joined(matrices), parts=parts if are_stored else ())


class RealCell(Cell):
    """Its weights may be dynamic-range ones."""

    def weights(self, matrices: Sequence[Tensor]) -> Weights:
        context, weights, rows = self.context, super().weights(matrices), matrices[0].shape[0]
        if matrices[0].dtype is DType.FLOAT32:
            return weights
        scales = context.allocate((len(matrices) * rows,), constant=True)
        for place, matrix in enumerate(matrices):
            context.copy(context.embed_number(float(_scale(matrix)), DType.FLOAT32), scales.part(0, place * rows, rows))
        return replace(weights, scales=scales)

    def multiply_inputs(self, sums: View, rows: View) -> None:
        self._multiply(sums, rows, self.input_weights, Finish())

    def step(self, output: View, last_output: View, from_input: View, cell: View) -> None:
        sums = self.scratch(cell, from_input.shape[3])
        self._multiply(sums, last_output, self.recurrent_weights, Finish(residual=from_input))
        forget = self._gate(_FORGET, sums, cell).apply("LOGISTIC")
        fresh = self._activated(self._gate(_CELL, sums, cell))
        admit = self._gate(_INPUT, sums, cell).apply("LOGISTIC") if _INPUT in self.gates else forget.affine(-1, 1)
        cell_clip, output_clip = (self.options[name] or math.inf for name in ("cell_clip", "proj_clip"))
        self.context.store((forget * stored(cell) + admit * fresh).clamp(-cell_clip, cell_clip), cell)
        hidden = self.scratch(cell, self.cells) if self.projector else output
        self.context.store(self._gate(_OUTPUT, sums, cell).apply("LOGISTIC") * self._activated(stored(cell)), hidden)
        if self.projector:
            self._multiply(output, hidden, self.projector, Finish(-output_clip, output_clip))

    def _multiply(self, output: View, rows: View, weights: Weights, finish: Finish) -> None:
        dynamic = is_dynamic(self.layer.input(0), self.layer.input(state.INPUT_WEIGHTS + _FORGET))
        asymmetric = self.options["asymmetric_quantize_inputs"] if dynamic else None
        multiply_rows(self.context, output, rows, weights, finish, asymmetric)

    def _gate(self, gate: int, sums: View, cell: View) -> Expression:
        """What goes into a gate's activation."""
        value = stored(sums.part(3, self.gates.index(gate) * self.cells, self.cells))
        if peephole := self.peephole(gate):
            value += stored(cell) * self.context.real(peephole)
        return self._normalized(gate, value, cell) if self.has_norms else value

    def _normalized(self, gate: int, value: Expression, cell: View) -> Expression:
        context = self.context

        def kept(value: Expression) -> View:
            view = self.scratch(cell, self.cells)
            context.store(value, view)
            return view

        def mean(view: View) -> Expression:
            sums = self.scratch(cell, 1)
            reduce_channels(context, sums.sliced([slice(None)] * 3 + [0]), view, "SUM")
            return stored(sums).affine(1 / self.cells)

        gain, bias = (context.real(self.layer.input(first + gate)) for first in (state.LAYER_NORMS, state.BIASES))
        values = kept(value)
        centred = stored(values) - mean(values)
        spread = mean(kept(centred.apply("SQUARE"))).affine(1, 1e-8).apply("RSQRT")
        return stored(kept(centred * spread * gain + bias))

    def _activated(self, value: Expression) -> Expression:
        name = self.options["fused_activation_function"]
        return value.apply("TANH") if name == "TANH" else value.clamp(*activation_range(name))


class IntegerCell(Cell):
    """Its kernels take the products' bare sums. Their factors are worked out in float32, as TFLite does."""

    def __init__(self, context: Context, layer: Layer) -> None:
        super().__init__(context, layer)
        self.extras: list[View | None] = [None] * 3
        if forget := self.peephole(_FORGET):
            # The cell gate has none. Its place is filled, and its factor is zero.
            self.extras[0] = self.joined([self.peephole(gate) or forget for gate in self.gates])
        if self.has_norms:
            self.extras[1:] = (self.joined(self.operands(first)) for first in (state.LAYER_NORMS, state.BIASES))

    def multiply_inputs(self, sums: View, rows: View) -> None:
        self._multiply(sums, rows, self.input_weights)

    def step(self, output: View, last_output: View, from_input: View, cell: View) -> None:
        layer, sums = self.layer, self.scratch(cell, from_input.shape[3])
        self._multiply(sums, last_output, self.recurrent_weights)
        quantization, own = layer.intermediates[_HIDDEN].quantization, Storage.of(layer.input(state.OUTPUT_STATE))
        assert quantization is not None and cell.storage.scale is not None
        hidden, scale, zero, shift = (
            output,
            quantization.scale[0],
            int(quantization.zero_point[0]),
            output.storage.zero - own.zero,
        )
        if self.projector:
            # Before a projection, TFLite gives the zero point the other sign.
            hidden = self.scratch(
                cell, self.cells, Storage(DType.INT8, float(scale), zero := -zero).retyped(output.dtype)
            )
            shift = hidden.storage.zero - zero
        words = parameters(
            "UlnaIntegerCell",
            gates=[word for gate in range(4) for word in self._gate_words(gate)],
            hidden=parameters(
                "UlnaRescale", by=_multiplier(2**-30 / float(scale)), zero=zero, low=-128, high=127, shift=shift
            ),
            coupled=_INPUT not in self.gates,
            whole_bits=state.CELL_SCALES.index(cell.storage.scale),
            clip=int(min(self.options["cell_clip"] / cell.storage.scale, 32767)),
        )
        workspace = self.scratch(cell, sums.shape[3], Storage(DType.INT16))
        views = [
            hidden,
            from_input,
            sums,
            cell,
            workspace,
            *(view and view.broadcast(sums.shape) for view in self.extras),
        ]
        self.context.emit("INTEGER_CELL", views, words, lead=3, cycles=120, writes=(0, 3, 4), is_serial=True)
        if self.projector:
            self._project(output, hidden, self.projector, scale)

    def _multiply(self, sums: View, rows: View, weights: Weights) -> None:
        multiply_rows(self.context, sums, rows.as_storage(rows.storage._replace(scale=1.0)), weights)

    def _gate_words(self, gate: int) -> list[int]:
        layer = self.layer
        factors, least_variance = dict.fromkeys(("input", "recurrent", "peephole", "gain"), np.float32(0)), 0
        if gate in self.gates:
            own = _scale(layer.intermediates[gate]) if self.has_norms else np.float32(2.0**-_GATE_BITS)
            for name, first, source in (
                ("input", state.INPUT_WEIGHTS, 0),
                ("recurrent", state.RECURRENT_WEIGHTS, state.OUTPUT_STATE),
            ):
                factors[name] = _scale(layer.input(first + gate)) * _scale(layer.input(source)) / own
            if peephole := self.peephole(gate):
                factors["peephole"] = _scale(peephole) * _scale(layer.input(state.CELL_STATE)) / own
            if self.has_norms:
                gain = _scale(layer.input(state.LAYER_NORMS + gate))
                factors["gain"], least_variance = gain * np.float32(2**_GATE_BITS), int(np.clip(10000 * gain, 1, 2**30))
        multipliers = {name: _multiplier(float(factor)) for name, factor in factors.items()}
        return parameters("UlnaGate", least_variance=least_variance, **multipliers)

    def _project(self, output: View, hidden: View, projector: Weights, hidden_scale: np.float32) -> None:
        own, sums = self.layer.input(state.OUTPUT_STATE), self.scratch(output, output.shape[3])
        self._multiply(sums, hidden, projector)
        limit, zero = int(min(127, float(np.float32(self.options["proj_clip"]) / _scale(own)))), Storage.of(own).zero
        words = parameters(
            "UlnaRescale",
            by=_multiplier(float(_scale(self.layer.input(state.PROJECTION)) * hidden_scale / _scale(own))),
            zero=zero,
            low=-limit or -128,
            high=limit or 127,
            shift=output.storage.zero - zero,
        )
        self.context.emit("RESCALE_SUMS", [output, sums], words, lead=3, cycles=8)


def _scale(tensor: Tensor) -> np.float32:
    assert tensor.quantization is not None
    return np.float32(tensor.quantization.scale[0])


def _multiplier(value: float) -> tuple[int, int]:
    """A UlnaMultiplier. TFLite rounds the factor to float32 first, which the mantissa then holds exactly."""
    mantissa, exponent = math.frexp(np.float32(value))
    return (int(mantissa * 2**31), min(exponent, 30)) if exponent >= -31 else (0, 0)
