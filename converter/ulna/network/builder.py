"""Adds tensors and layers to a graph, with shapes inferred and mistakes reported at the call that made them."""

from __future__ import annotations

import dataclasses
import difflib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from ulna import ops
from ulna.errors import ModelError
from ulna.ir import BlockScales, DType, Graph, Layer, Model, Quantization, Signature, Tensor
from ulna.ops.codes import BUILTIN_CODES
from ulna.ops.declaration import describe_types, require
from ulna.ops.options import Option
from ulna.ops.types import DTYPES
from ulna.optimizer.shapes import evaluate, infer_layer, is_shape_arithmetic
from ulna.tflite.sparse import compress
from ulna.tflite.storage import open_signature, pack_int4

_METHODS = {name.lower(): name for name in ops.OPERATORS}
TypeLike = DType | npt.DTypeLike
Results = Tensor | Sequence[Tensor]
_Self = TypeVar("_Self", bound="Builder")


class Builder(Graph):
    def __init__(self, name: str = "main") -> None:
        super().__init__(name)
        self.model = Model([self])
        self._tensor_count = 0
        # The results of shape arithmetic, as constants, for the layers whose shapes depend on them.
        self._evaluated: dict[Tensor, Tensor] = {}
        # New layers go in front of this one, or last.
        self._cursor: Layer | None = None
        # What takes back the call under way.
        self._undo: list[Callable[[], object]] | None = None

    @property
    def index(self) -> int:
        """The number by which control flow refers to this graph."""
        return self.model.graphs.index(self)

    def subgraph(self: _Self, name: str = "") -> _Self:
        """Starts another graph of the same model."""
        network = type(self)(name or f"graph_{len(self.model.graphs)}")
        network.model = self.model
        self.model.graphs.append(network)
        self._on_failure(functools.partial(self._drop_graphs_from, network))
        return network

    def signature(self, key: str) -> None:
        """Makes this graph an entry point, under its present inputs' and outputs' names."""
        inputs, outputs = ({tensor.name: tensor for tensor in side} for side in (self.inputs, self.outputs))
        self.model.signatures.append(Signature(key, self.index, inputs, outputs))

    def tensor(
        self,
        shape: Sequence[int],
        dtype: TypeLike = DType.FLOAT32,
        quantization: Quantization | None = None,
        name: str = "",
    ) -> Tensor:
        """A tensor that nothing writes yet. A size of -1 is left open, and starts as 1."""
        sizes = tuple(map(int, shape))
        require(min(sizes, default=0) >= -1, f"{list(sizes)} is not a shape")
        self._tensor_count += 1
        tensor = Tensor(_dtype(dtype), tuple(map(abs, sizes)), name or f"tensor_{self._tensor_count}", quantization)
        tensor.shape_signature = open_signature(sizes)
        if quantization is not None and quantization.per_channel:
            channels = tensor.shape[quantization.axis : quantization.axis + 1]
            require(channels == quantization.scale.shape, f"{quantization.scale.size} scales do not fit {list(sizes)}")
        return tensor

    def input(
        self,
        shape: Sequence[int],
        dtype: TypeLike = DType.FLOAT32,
        quantization: Quantization | None = None,
        name: str = "",
    ) -> Tensor:
        self.inputs.append(self.tensor(shape, dtype, quantization, name or f"input_{len(self.inputs)}"))
        return self.inputs[-1]

    def output(self, *tensors: Tensor) -> None:
        self._require_tensors(tensors)
        self.outputs += tensors

    def variable(
        self,
        shape: Sequence[int],
        dtype: TypeLike = DType.FLOAT32,
        quantization: Quantization | None = None,
        name: str = "",
    ) -> Tensor:
        """State that the interpreter keeps between runs, such as an LSTM's."""
        return dataclasses.replace(self.tensor(shape, dtype, quantization, name), is_variable=True)

    def constant(
        self,
        values: npt.ArrayLike,
        quantization: Quantization | None = None,
        name: str = "",
        dtype: TypeLike | None = None,
    ) -> Tensor:
        """Stored values. Python's integers become int32, and floats float32. With dtype "int4" they are packed."""
        array = np.asarray(values)
        if dtype is None and not isinstance(values, (np.ndarray, np.generic)) and array.dtype.kind != "b":
            dtype = DType.FLOAT32 if array.dtype.kind == "f" and array.size else DType.INT32
        elif dtype is None:
            dtype = DType.FLOAT32 if array.dtype == np.float64 else array.dtype
        tensor = self.tensor(array.shape, dtype, quantization, name)
        if tensor.dtype is DType.INT4:
            require(((array >= -8) & (array <= 7)).all(), "int4 values must lie between -8 and 7")
            tensor.data = pack_int4(array)
        else:
            tensor.data = array.astype(tensor.dtype.value, copy=False).reshape(-1)
            require(
                tensor.data.dtype.kind == "f" or (tensor.data == array.reshape(-1)).all(), "values do not fit the type"
            )
        return tensor

    def blockwise_constant(self, values: npt.ArrayLike, scales: npt.ArrayLike, name: str = "") -> Tensor:
        """A matrix of int4 values, with a matrix of scales that divides each row into equal blocks."""
        tensor, block_scales = self.constant(values, None, name, DType.INT4), self.constant(scales, dtype=DType.FLOAT16)
        fits = tensor.rank == block_scales.rank == 2 and tensor.shape[0] == block_scales.shape[0]
        require(fits and block_scales.size and tensor.size % block_scales.size == 0, "the scales do not fit the values")
        tensor.block_scales = BlockScales(block_scales, tensor.size // block_scales.size)
        return tensor

    def sparse_constant(
        self, values: npt.ArrayLike, quantization: Quantization | None = None, name: str = "", block: Sequence[int] = ()
    ) -> Tensor:
        """Dense values, stored without their zeros; or without their all-zero blocks, given a size for each axis."""
        tensor = self.constant(values, quantization, name)
        tensor.data, tensor.sparsity = compress(tensor.values(), block)
        return tensor

    def stand_in(
        self,
        op: str,
        inputs: Sequence[Any],
        outputs: Sequence[Tensor],
        options_table: str = "",
        custom_options: bytes | None = None,
        **options: Any,
    ) -> list[Tensor]:
        """Adds any operator, unchecked, with outputs made by `tensor`. A graph may be given for its index."""
        declared = ops.DECLARED.get(op)
        options = {name: value.index if isinstance(value, Builder) else value for name, value in options.items()}
        layer = Layer(op, self._operands(inputs), list(outputs), _options(declared, options) if declared else options)
        layer.options_table = options_table
        layer.custom_options = custom_options if op in BUILTIN_CODES else custom_options or b""
        self._require_tensors(layer.present_inputs())
        return self._add(layer).outputs

    def apply(
        self,
        op: str,
        *inputs: Any,
        dtype: TypeLike | None = None,
        quantization: Quantization | None = None,
        shape: Sequence[int] | None = None,
        name: str = "",
        intermediates: Sequence[Tensor] = (),
        **options: Any,
    ) -> Any:
        """Adds a declared operator. Returns its output, or the list of them if it can have another number.

        Inputs that are not tensors become constants. `dtype` and `quantization` describe the output where the inputs
        do not settle them, and `shape` where it depends on run-time values.
        """
        require(op in ops.OPERATORS, f"there is no operator {op!r}{_suggestion(op, list(ops.OPERATORS))}")
        operator = ops.OPERATORS[op]
        if operator.is_variadic and len(inputs) == 1 and isinstance(inputs[0], (list, tuple)):
            inputs = tuple(inputs[0])
        with self._atomically(op):
            layer = Layer(op, self._operands(inputs, operator), [], _options(operator, options))
            self._require_tensors(layer.present_inputs())
            layer.intermediates = list(intermediates)
            _raise_if(operator.input_fault(layer))
            for option in operator.options:
                if option.derive is not None and option.name not in options:
                    layer.options[option.name] = option.derive(layer)
            self._add_outputs(layer, dtype, quantization, shape or (), name)
            _raise_if(operator.refusal(layer))
            self._infer(layer, shape)
        self._add(layer)
        return layer.output if operator.outputs == 1 else layer.outputs

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method not in _METHODS:
            raise AttributeError(f"Network has no method {method!r}{_suggestion(method, list(_METHODS))}")
        return functools.partial(self.apply, _METHODS[method])

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_METHODS]

    def _add(self, layer: Layer) -> Layer:
        self._on_failure(functools.partial(self.erase, layer))
        return self.insert(layer, self._cursor)

    def _drop_graphs_from(self, first: Builder) -> None:
        del self.model.graphs[first.index :]

    def _on_failure(self, undo: Callable[[], object]) -> None:
        if self._undo is not None:
            self._undo.append(undo)

    @contextmanager
    def _atomically(self, name: str) -> Iterator[None]:
        """Takes back all that was done inside if it fails, and puts the call's name in front of a ModelError."""
        outer = self._undo
        self._undo = own = list[Callable[[], object]]()
        try:
            yield
        except Exception as error:
            for undo in reversed(own):
                undo()
            if isinstance(error, ModelError):
                raise ModelError(f"{name}: {error}") from None
            raise
        finally:
            self._undo = outer
        if outer is not None:
            outer += own

    def _require_tensors(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            require(isinstance(tensor, Tensor), f"it needs a tensor, not {type(tensor).__name__}")
            require(self.provides(tensor), f"tensor {tensor.name!r} is not of this network")

    def _operands(self, inputs: Sequence[Any], operator: ops.Operator | None = None) -> list[Tensor | None]:
        operands = [value if isinstance(value, Tensor | None) else self.constant(value) for value in inputs]
        if operator is None:
            return operands
        # A plain Python number takes the type that the other inputs call for, so that `add(x, 1)` works for floats.
        given = [
            tensor if isinstance(value, (Tensor, np.ndarray)) else None
            for tensor, value in zip(operands, inputs, strict=True)
        ]
        for form in operator.forms_for_inputs(Layer(operator.name, given, []))[:1] if any(given) else ():
            for position, value in enumerate(inputs):
                words = form.inputs[min(position, len(form.inputs) - 1)]
                if isinstance(value, (int, float, list, tuple)) and words in (("f32",), ("i64",)):
                    operands[position] = self.constant(value, dtype=DTYPES[words[0]])
        return operands

    def _add_outputs(
        self, layer: Layer, dtype: TypeLike | None, quantization: Quantization | None, shape: Sequence[int], name: str
    ) -> None:
        operator = ops.OPERATORS[layer.op]
        forms = operator.forms_for_inputs(layer)
        require(forms, f"input types {describe_types(layer.inputs)} are not supported")
        dtype = dtype or next((value for value in layer.options.values() if isinstance(value, DType)), None)
        require(dtype or layer.op != "CAST", "give the output's dtype")
        count = operator.output_count(layer)
        for position in range(count):
            words = [word for form in forms for word in form.output_words(position)]
            element = _dtype(dtype) if dtype and position == 0 else DTYPES[words[0]]
            scaled = [word[0] in "qw" for word in words if DTYPES[word] is element]
            kept = None if operator.keeps is None else layer.input(operator.keeps).quantization
            scale = (quantization or kept) if any(scaled) else None
            require(scale or not (scaled and all(scaled)), "give the output's quantization")
            label = f"{name}_{position}" if name and count > 1 else name
            layer.outputs.append(dataclasses.replace(self.tensor(shape, element, name=label), quantization=scale))

    def _infer(self, layer: Layer, shape: Sequence[int] | None) -> None:
        known = dataclasses.replace(layer, inputs=[t and self._evaluated.get(t, t) for t in layer.inputs])
        if layer.op == "READ_VARIABLE" or not all(tensor.is_constant for tensor in ops.static_inputs(known)):
            require(shape is not None, "the output's shape depends on run-time values, so give it as `shape`")
            return
        infer_layer(known)
        if is_shape_arithmetic(known, set(self._evaluated.values())):
            for tensor, values in zip(layer.outputs, evaluate(known), strict=True):
                self._evaluated[tensor] = Tensor(tensor.dtype, tensor.shape, data=values)


def as_tensors(results: Results) -> list[Tensor]:
    return list(results) if isinstance(results, (list, tuple)) else [results]  # type: ignore[list-item]


def _dtype(dtype: TypeLike) -> DType:
    try:
        return DType(dtype if isinstance(dtype, str) else np.dtype(dtype).name)
    except (TypeError, ValueError):
        raise ModelError(f"{dtype!r} is not a supported type") from None


def _options(operator: ops.Operator, given: dict[str, Any]) -> dict[str, Any]:
    names = [option.name for option in operator.options]
    for name in given:
        require(name in names, f"there is no option {name!r}{_suggestion(name, names)}")
    return {option.name: _option_value(option, given.get(option.name, option.default)) for option in operator.options}


def _option_value(option: Option, value: Any) -> Any:
    kind = type(option.default)
    if kind is DType:
        return _dtype(value)
    try:
        converted: Any = tuple(map(int, value)) if kind is tuple else kind(value)
        exact = converted == (tuple(value) if kind is tuple else value)
    except (TypeError, ValueError):
        exact = False
    require(exact, f"{option.name} must be {kind.__name__}, not {value!r}")
    return float(np.float32(converted)) if kind is float else converted


def _raise_if(reason: str | None) -> None:
    require(reason is None, reason or "")


def _suggestion(word: str, choices: list[str]) -> str:
    return "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(word, choices, 1))
