"""Turns a short description of an operator's use into a network with fitting inputs and quantization."""

from dataclasses import dataclass, field

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ulna import ops
from ulna.ir import DType, Quantization, Tensor
from ulna.network import Network
from ulna.ops.types import DTYPES


@dataclass(frozen=True)
class Values:
    """An operand of random values. In a `Use`, a bare shape stands for `Values(shape)`."""

    shape: tuple
    low: float = -3.0
    high: float = 4.0
    constant: bool = False
    # For a divisor: the least magnitude.
    away_from_zero: float = 0.0
    sparse_block: tuple | None = None
    whole: bool = False


@dataclass(frozen=True)
class Given:
    """An operand with these values that arrives at run time. In a `Use`, a bare list or number is a constant."""

    values: object


def const(*shape, **more):
    return Values(shape, **{"low": -1.0, "high": 1.0, "constant": True, **more})


def index(shape, limit, constant=False):
    return Values(shape, 0, limit - 1, constant, whole=True)


class Use:
    """Operands and options. `only` and `never` hold type words, of which a combination needs one or may have none."""

    def __init__(self, *operands, only="", never="", **options):
        self.operands = [Values(operand) if isinstance(operand, tuple) else operand for operand in operands]
        self.only, self.never, self.options = set(only.split()), set(never.split()), options

    def suits(self, words):
        return not (self.never & set(words)) and (not self.only or bool(self.only & set(words)))

    def __repr__(self):
        return f"Use({', '.join([*map(repr, self.operands), *(f'{k}={v!r}' for k, v in self.options.items())])})"


@dataclass
class Sample:
    """A network, its inputs, and what is needed to judge its outputs."""

    network: Network
    inputs: list
    # Whether the outputs must equal the oracle's in every bit.
    exact: bool = False
    # The real-valued function at the inputs, for 16-bit outputs.
    real_outputs: list = field(default_factory=list)
    # Another network for the oracle to run, for operators that the reference kernels lack.
    equivalent: Network | None = None
    oracle: OpResolverType = OpResolverType.BUILTIN_REF
    # More than one where there is state.
    runs: int = 1


def invoke(interpreter, inputs):
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        if values.size:
            interpreter.set_tensor(details["index"], values)
    interpreter.invoke()
    return [
        interpreter.get_tensor(details["index"])
        if details["shape"].all()
        else np.empty(details["shape"], details["dtype"])
        for details in interpreter.get_output_details()
    ]


def run_stock(network, inputs, resolver=OpResolverType.BUILTIN_REF, runs=1):
    """The outputs of every run, in one list."""
    interpreter = Interpreter(model_content=network.to_tflite(), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return [output for _ in range(runs) for output in invoke(interpreter, inputs)]


def quantization_for(word, low, high):
    low, high = min(float(low), 0.0), max(float(high), 1e-3)
    if word == "q16":
        return Quantization.of(max(-low, high) / 32767)
    scale = (high - low) / 255
    return Quantization.of(scale, round(-low / scale) - (128 if word == "q8" else 0))


# TFLite's kernels fix these outputs' ranges.
_UNIT = {"q8": (2**-8, -128), "qu8": (2**-8, 0), "q16": (2**-15, 0)}
_SIGNED_UNIT = {"q8": (2**-7, 0), "qu8": (2**-7, 128), "q16": (2**-15, 0)}
_FIXED_OUTPUTS = {
    "LOGISTIC": _UNIT,
    "SOFTMAX": _UNIT,
    "TANH": _SIGNED_UNIT,
    "L2_NORMALIZATION": _SIGNED_UNIT,
    "LOG_SOFTMAX": {"q8": (2**-4, 127), "qu8": (2**-4, 255)},
}


class Sketch:
    """A network under construction that knows the real values of its tensors, and calibrates outputs from them."""

    def __init__(self, seed=0, chained=False):
        # Where layers feed layers, every result's real values are needed.
        self.chained = chained
        self.net, self.random = Network(), np.random.default_rng(seed)
        self.inputs, self.real = [], {}

    def sample(self, outputs, **more):
        self.net.output(*outputs)
        return Sample(self.net, self.inputs, real_outputs=[self.real.get(tensor) for tensor in outputs], **more)

    def draw(self, spec, word):
        if word == "bool":
            return self.random.random(spec.shape) < 0.5
        if spec.whole:
            return self.random.integers(spec.low, spec.high, spec.shape, endpoint=True)
        values = self.random.uniform(spec.low, spec.high, spec.shape)
        values = np.where(abs(values) < spec.away_from_zero, spec.high, values)
        if word == "c64":
            return values + 1j * self.random.uniform(spec.low, spec.high, spec.shape)
        if word[0] in "iu":
            # 64-bit values exceed 32 bits, but their products fit.
            values = np.trunc(values * {"i32": 1000, "i64": 7e8}.get(word, 25))
            return abs(values) if word == "u8" else values
        if spec.sparse_block is not None:
            block = spec.sparse_block or (1,) * len(spec.shape)
            kept = self.random.random([size // step for size, step in zip(spec.shape, block, strict=True)]) < 0.4
            values = values * np.kron(kept, np.ones(block))
        return values

    def tensor(self, spec, word, quantization=None, axis=0):
        """An input or constant of a type. `axis` is where per-channel scales run."""
        if isinstance(spec, Values):
            real = self.draw(spec, word if quantization is None else "f32")
            constant, bounds = spec.constant or word in ("w4", "b4"), (spec.low, spec.high)
        else:
            real, constant = np.asarray(spec.values if isinstance(spec, Given) else spec), not isinstance(spec, Given)
            bounds = (real.min(initial=0), real.max(initial=0))
        real = np.asarray(real)
        if word == "b4":
            return self._blockwise(real)
        stored, dtype = real, DTYPES[word]
        if word[0] == "w":
            others = tuple(other for other in range(real.ndim) if other != axis)
            real = real * self.random.uniform(0.3, 1, real.sum(others, keepdims=True).shape)
            quantization = Quantization.of(
                np.maximum(abs(real).max(others), 0.01) / (127 if word == "w8" else 7), 0, axis
            )
        elif word[0] == "q" and quantization is None:
            quantization = quantization_for(word, *bounds)
        if quantization is not None:
            sizes = [-1 if other == quantization.axis else 1 for other in range(real.ndim)]
            scale, zero = (np.reshape(array, sizes) for array in (quantization.scale, quantization.zero_point))
            limits = np.iinfo("int8" if word == "w4" else dtype.value)
            stored = np.clip(np.rint(real / scale) + zero, limits.min + (word == "q16"), limits.max)
            real = (stored - zero) * scale
        stored = np.asarray(stored).astype("int8" if word == "w4" else dtype.value)
        if getattr(spec, "sparse_block", None) is not None:
            tensor = self.net.sparse_constant(stored, quantization, block=spec.sparse_block)
        elif constant:
            tensor = self.net.constant(stored, quantization, dtype=dtype)
        else:
            tensor = self.net.input(stored.shape, dtype, quantization)
            self.inputs.append(stored)
        self.real[tensor] = stored if quantization is None else np.asarray(real, np.float32)
        return tensor

    def _blockwise(self, real):
        blocks = real.reshape(len(real), -1, 32) * self.random.uniform(0.3, 1, (len(real), real.shape[1] // 32, 1))
        scales = (abs(blocks).max(2, keepdims=True) / 7).astype(np.float16)
        stored = np.rint(blocks / scales).clip(-7, 7)
        tensor = self.net.blockwise_constant(stored.reshape(real.shape).astype(np.int8), scales[..., 0])
        self.real[tensor] = np.float32(stored * scales).reshape(real.shape)
        return tensor

    def operands(self, op, use, words):
        """The tensors for a `Use`, which may hold tensors already. The last word repeats."""
        operator, tensors, shared = ops.OPERATORS[op], [], None
        for position, spec in enumerate(use.operands):
            word = words[min(position, len(words) - 1)]
            role = operator.operands[min(position, len(operator.operands) - 1)].name
            quantization = shared if word[0] == "q" and operator.keeps is not None else None
            if spec is None or isinstance(spec, Tensor):
                tensors.append(spec)
            elif role == "bias" and word != "f32":
                source, weights = (tensor.quantization for tensor in tensors[-2:])
                tensors.append(self.tensor(spec, word, Quantization.of(source.scale * weights.scale)))
            else:
                if word == "q8" and position == 1 and words[0] in ("f32", "i32") and operator.keeps != 0:
                    # Weights for float arithmetic are symmetric.
                    quantization = Quantization.of(max(-spec.low, spec.high) / 127)
                tensors.append(self.tensor(spec, word, quantization, 3 if op == "DEPTHWISE_CONV_2D" else 0))
            if word[0] == "q" and shared is None and tensors[-1]:
                shared = tensors[-1].quantization
        return tensors

    def apply(self, op, use, words, output_word):
        """Adds a layer, and returns its outputs."""
        operator, options = ops.OPERATORS[op], dict(use.options)
        tensors = self.operands(op, use, words)
        options |= {
            option.name: DTYPES[output_word] for option in operator.options if isinstance(option.default, DType)
        }
        quantization = options.pop("quantization", None)
        real = self._real_outputs(op, tensors, options) if output_word[0] == "q" or self.chained else []
        if output_word[0] != "q" or operator.keeps is not None:
            quantization = None
        elif op == "SOFTMAX" and output_word == "q16" and words[0] != "q16":
            quantization = Quantization.of(2**-16, -32768)
        elif op in _FIXED_OUTPUTS:
            quantization = Quantization.of(*_FIXED_OUTPUTS[op][output_word])
        elif quantization is None:
            # A little too narrow, so that saturation is tested too.
            quantization = quantization_for(output_word, 0.95 * real[0].min(initial=0), 0.95 * real[0].max(initial=0))
        self.net.apply(op, *tensors, dtype=DTYPES[output_word], quantization=quantization, **options)
        outputs = self.net.layers[-1].outputs
        self.real.update(zip(outputs, real, strict=False))
        return outputs

    def _real_outputs(self, op, tensors, options):
        """Runs the layer in floats on the reference kernels."""
        values = [None if tensor is None else self.real[tensor] for tensor in tensors]
        if op in ("QUANTIZE", "DEQUANTIZE", "CAST", "DENSIFY"):
            return [np.float32(values[0])]
        if ops.OPERATORS[op].keeps is not None and not self.chained:
            return []
        if op == "CONV_2D" and values[2] is None:
            values[2] = np.zeros(len(values[1]), np.float32)
        twin = Network()
        twin.apply(op, *(None if array is None else twin.constant(array) for array in values), **options)
        twin.output(*twin.layers[0].outputs)
        return run_stock(twin, [])
