"""Layers that TFLite spells with several operators, or with many operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ulna.ir import Array, DType, Quantization, Tensor
from ulna.network.builder import Builder, Results, as_tensors
from ulna.ops.declaration import normalize_axis, require
from ulna.ops.state import GATES


class Composites(Builder):
    def batch_norm(
        self,
        source: Tensor,
        mean: npt.ArrayLike,
        variance: npt.ArrayLike,
        scale: npt.ArrayLike = 1,
        offset: npt.ArrayLike = 0,
        epsilon: float = 1e-3,
        axis: int = -1,
        quantization: Quantization | None = None,
        name: str = "",
    ) -> Tensor:
        """(source - mean) / sqrt(variance + epsilon) * scale + offset, with one value or one for each channel."""
        with self._atomically("batch_norm"):
            mean, variance, scale, offset = _per_channel(
                source, axis, mean=mean, variance=variance, scale=scale, offset=offset
            )
            require((variance + epsilon > 0).all(), "variance + epsilon must be positive")
            factor = scale / np.sqrt(variance + epsilon)
            result = self.add(self.mul(self._as_floats(source), factor), offset - mean * factor)
            return self._in_type_of(source, result, quantization, name)

    def instance_norm(
        self,
        source: Tensor,
        scale: npt.ArrayLike = 1,
        offset: npt.ArrayLike = 0,
        epsilon: float = 1e-3,
        axis: int = -1,
        quantization: Quantization | None = None,
        name: str = "",
    ) -> Tensor:
        """Normalizes each channel of each item in the batch by its own mean and variance."""
        with self._atomically("instance_norm"):
            scale, offset = _per_channel(source, axis, scale=scale, offset=offset)
            axes = [other for other in range(1, source.rank) if other != axis % source.rank]
            require(axes and axis % source.rank, "its input needs axes for the batch, the channels and space")
            values = self._as_floats(source)
            centred = self.sub(values, self.mean(values, axes, keep_dims=True))
            variance = self.mean(self.square(centred), axes, keep_dims=True)
            result = self.add(self.mul(centred, self.mul(self.rsqrt(self.add(variance, epsilon)), scale)), offset)
            return self._in_type_of(source, result, quantization, name)

    def quantized_lstm(
        self,
        source: Tensor,
        weights: Sequence[Any],
        recurrent_weights: Sequence[Any],
        biases: Sequence[Any],
        quantization: Quantization | None = None,
        cell_scale: float = 2**-11,
        name: str = "",
        **options: Any,
    ) -> Tensor:
        """An int8 LSTM with its state: one step for a source of rank 2, and a sequence for rank 3.

        Each list holds the input, forget, cell and output gates' quantized tensors, or floats to be quantized.
        With None for the input gate, it is coupled to the forget gate.
        """
        with self._atomically("quantized_lstm"):
            is_int8 = source.dtype is DType.INT8 and source.rank in (2, 3)
            require(is_int8 and source.quantization, "its input must be quantized int8, of rank 2 or 3")
            for gates in (weights, recurrent_weights, biases):
                require(len(gates) == len(GATES) and all(gate is not None for gate in gates[1:]), "it has four gates")
            require(np.frexp(cell_scale)[0] == 0.5 and cell_scale <= 2**-9, "cell_scale must be 2**-9, 2**-10, ...")
            forward, recurrent = ([*map(self._symmetric, gates)] for gates in (weights, recurrent_weights))
            sums = [self._bias(bias, source, matrix) for bias, matrix in zip(biases, forward, strict=True)]
            hidden = quantization or Quantization.of(2**-7)
            state = (source.shape[1 if options.get("time_major") else 0], sums[-1].size if sums[-1] else 0)
            states = (
                self.variable(state, DType.INT8, hidden),
                self.variable(state, "int16", Quantization.of(cell_scale)),
            )
            # TFLite reads the gates' and the hidden state's scales from these.
            inner = [self.tensor((0,), DType.INT16, Quantization.of(2**-12)) for _ in GATES]
            inner.append(self.tensor((0,), DType.INT8, hidden))
            op = "LSTM" if source.rank == 2 else "UNIDIRECTIONAL_SEQUENCE_LSTM"
            operands = (source, *forward, *recurrent, *[None] * 3, *sums, None, None, *states, *[None] * 4)
            result: Tensor = self.apply(op, *operands, intermediates=inner, name=name, **options)
            return result

    def cond(
        self, condition: Tensor, then: Callable[..., Results], otherwise: Callable[..., Results], *operands: Tensor
    ) -> Any:
        """Runs one of two branches, saved as IF. Each is built as `branch(network, *operands)`, in a graph of its own.

        Returns a tensor, or a list of them, as the branches do.
        """
        with self._atomically("cond"):
            require(condition.dtype is DType.BOOL and condition.size == 1, "the condition must be a single bool")
            branches, results = [self.subgraph(), self.subgraph()], []
            for branch, build in zip(branches, (then, otherwise), strict=True):
                inputs = [branch.input(t.shape_signature or t.shape, t.dtype, t.quantization) for t in operands]
                results.append(build(branch, *inputs))
                branch.output(*as_tensors(results[-1]))
            first, second = ([*map(_describe, branch.outputs)] for branch in branches)
            require(first == second, f"one branch gives {', '.join(first)} and the other {', '.join(second)}")
            outputs = [self.tensor(t.shape, t.dtype, t.quantization) for t in branches[0].outputs]
            callees = {"then_subgraph_index": branches[0].index, "else_subgraph_index": branches[1].index}
            self.stand_in("IF", [condition, *operands], outputs, "", None, **callees)
            return outputs[0] if isinstance(results[0], Tensor) else outputs

    def _as_floats(self, source: Tensor) -> Any:
        return source if source.dtype is DType.FLOAT32 else self.dequantize(source)

    def _in_type_of(self, source: Tensor, result: Tensor, quantization: Quantization | None, name: str) -> Tensor:
        if source.dtype is not DType.FLOAT32:
            result = self.quantize(result, dtype=source.dtype, quantization=quantization)
        result.name = name or result.name
        return result

    def _symmetric(self, weights: Any) -> Tensor | None:
        if weights is None or isinstance(weights, Tensor):
            return weights
        scale = np.abs(weights).max(initial=0) / 127 or 1
        return self.constant(np.rint(np.divide(weights, scale)), Quantization.of(scale), dtype=DType.INT8)

    def _bias(self, bias: Any, source: Tensor, weights: Tensor | None) -> Tensor | None:
        if bias is None or isinstance(bias, Tensor):
            return bias
        require(weights and weights.quantization, "a bias needs quantized weights")
        assert source.quantization and weights and weights.quantization
        scale = source.quantization.scale * weights.quantization.scale
        return self.constant(np.rint(np.divide(bias, scale)), Quantization.of(scale), dtype=DType.INT32)


def _per_channel(source: Tensor, axis: int, **given: npt.ArrayLike) -> list[Array]:
    axis = normalize_axis(axis, source.rank)
    channels = source.shape[axis]
    for name, values in given.items():
        require(np.size(values) in (1, channels), f"its {name} has {np.size(values)} values for {channels} channels")
    return [np.asarray(values, float).reshape(-1, *(1,) * (source.rank - 1 - axis)) for values in given.values()]


def _describe(tensor: Tensor) -> str:
    scale = tensor.quantization and f" by {tensor.quantization.scale} from {tensor.quantization.zero_point}"
    return f"{tensor.dtype.value}{list(tensor.shape)}{scale or ''}"
