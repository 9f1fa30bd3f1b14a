"""What a declaration says about an operator, and the checks that follow from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ulna.errors import ModelError
from ulna.ir import Layer, Shape, Tensor
from ulna.ops import flexbuffer
from ulna.ops.codes import BUILTIN_CODES, CUSTOM_CODE
from ulna.ops.options import Option, Struct
from ulna.ops.types import Form, matches, word_for

ShapeRule = Callable[[Layer], "Shape | list[Shape]"]
Check = Callable[[Layer], "str | None"]


class Operand(NamedTuple):
    """An input, declared as `name`, marks, and ranks such as `:4` or `:2-5`.

    The marks: `?` may be absent, `!` must be known when compiling, `*` repeats, `~` may be sparse.
    """

    name: str
    marks: str
    ranks: range | None

    @classmethod
    def parse(cls, text: str) -> Operand:
        marked, _, ranks = text.partition(":")
        name, bounds = marked.rstrip("?!*~"), ranks.split("-")
        return cls(name, marked[len(name) :], range(int(bounds[0]), int(bounds[-1]) + 1) if ranks else None)


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    inputs: str
    # The accepted forms, in the words of `ulna.ops.types`.
    types: Sequence[str]
    # One output's shape, or a list of them. Raises ModelError if the inputs do not fit together.
    shape: ShapeRule
    # The schema's options table, without "Options". A custom operator has "flexbuffer" or "struct".
    table: str = ""
    # In the order of the host's C struct.
    options: Sequence[Option] = ()
    outputs: int | Callable[[Layer], int] = 1
    # A further reason to refuse a layer. It may look at types, options, ranks and constants, but not at sizes.
    check: Check | None = None
    # The input whose scale and zero point the output shares, if the operator keeps them.
    keeps: int | None = None
    # The oldest version that hosts register.
    version: int = 1

    @property
    def code(self) -> int:
        return BUILTIN_CODES.get(self.name, CUSTOM_CODE)

    @property
    def is_custom(self) -> bool:
        return self.code == CUSTOM_CODE

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(map(Operand.parse, self.inputs.split()))

    @cached_property
    def forms(self) -> tuple[Form, ...]:
        return tuple(map(Form.parse, self.types))

    @cached_property
    def static_inputs(self) -> tuple[int, ...]:
        """The positions whose values must be known when compiling."""
        return tuple(position for position, operand in enumerate(self.operands) if "!" in operand.marks)

    @cached_property
    def struct(self) -> Struct:
        """The options as plain C data. Text, which the host holds by pointer, is not part of it."""
        return Struct([] if self.table == "flexbuffer" else [option for option in self.options if option.default != ""])

    @property
    def is_variadic(self) -> bool:
        return bool(self.operands) and "*" in self.operands[-1].marks

    def output_count(self, layer: Layer) -> int:
        return self.outputs if isinstance(self.outputs, int) else self.outputs(layer)

    def decode_custom_options(self, data: bytes) -> dict[str, Any]:
        if self.table != "flexbuffer":
            return self.struct.decode(data)
        entries = flexbuffer.read_map(data)
        return {option.name: _as_type_of(option.default, entries.get(option.name)) for option in self.options}

    def input_fault(self, layer: Layer) -> str | None:
        """What is wrong with the number of inputs, their ranks or the options. Shape rules count on this check."""
        operands = self.operands
        if self.is_variadic:
            operands += operands[-1:] * (len(layer.inputs) - len(operands))
        if len(layer.inputs) > len(operands):
            return f"it has {len(layer.inputs)} inputs, but takes at most {len(operands)}"
        for position, operand in enumerate(operands):
            tensor = layer.optional_input(position)
            if tensor is None:
                if "?" not in operand.marks:
                    return f"its {operand.name} is missing"
            elif operand.ranks is not None and tensor.rank not in operand.ranks:
                low, high = operand.ranks[0], operand.ranks[-1]
                return f"its {operand.name} has rank {tensor.rank}, not {low if low == high else f'{low} to {high}'}"
            elif tensor.sparsity is not None and "~" not in operand.marks:
                return f"its {operand.name} is sparse"
        for option in self.options:
            if reason := option.refusal(layer.options[option.name]):
                return reason
        return None

    def forms_for_inputs(self, layer: Layer) -> list[Form]:
        words = [word_for(tensor) if tensor else None for tensor in layer.inputs]
        return [form for form in self.forms if matches(form.inputs, words)]

    def refusal(self, layer: Layer) -> str | None:
        if reason := self.input_fault(layer):
            return reason
        if len(layer.outputs) != self.output_count(layer):
            return f"it has {len(layer.outputs)} outputs, not {self.output_count(layer)}"
        words = [word_for(tensor) for tensor in layer.outputs]
        if not any(matches(form.outputs, words) for form in self.forms_for_inputs(layer)):
            return f"types {describe_types(layer.inputs)} -> {describe_types(layer.outputs)} are not supported"
        return self.check(layer) if self.check else None

    def output_shapes(self, layer: Layer) -> list[Shape]:
        if reason := self.input_fault(layer):
            raise ModelError(reason)
        shapes = self.shape(layer)
        shapes = shapes if isinstance(shapes, list) else [shapes]
        for shape in shapes:
            require(all(0 <= size < 2**31 for size in shape), f"its output would have shape {list(shape)}")
        return shapes


def describe_types(tensors: Sequence[Tensor | None]) -> str:
    def describe(tensor: Tensor) -> str:
        prefix = {"q": "quantized ", "w": "per-channel "}.get(word_for(tensor)[0], "")
        return f"{'blockwise ' if tensor.block_scales else prefix}{tensor.dtype.value}"

    return f"({', '.join(describe(tensor) for tensor in tensors if tensor is not None)})"


def _as_type_of(default: Any, value: Any) -> Any:
    if isinstance(default, (int, float)) and isinstance(value, (int, float)) and abs(value) < 2**31:
        return float(np.float32(value)) if isinstance(default, float) else type(default)(value)
    return value if isinstance(value, type(default)) and isinstance(default, (str, tuple)) else default


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ModelError(complaint)


def is_empty_list(tensor: Tensor) -> bool:
    """An empty constant has no buffer, so hosts show it as a run-time tensor. Its values are known all the same."""
    return tensor.shape[:1] == (0,) and tensor.shape_signature is None


def integers(layer: Layer, position: int) -> list[int]:
    """The values of a static input, flat."""
    tensor = layer.input(position)
    return [] if is_empty_list(tensor) else [int(value) for value in tensor.values().reshape(-1).tolist()]


def integer(layer: Layer, position: int) -> int:
    values = integers(layer, position)
    require(len(values) == 1, f"input {position} must hold one value, not {len(values)}")
    return values[0]


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} does not exist at rank {rank}")
    return axis % rank


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            raise ModelError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def same_shape(layer: Layer) -> Shape:
    return layer.input(0).shape


def common_shape(layer: Layer) -> Shape:
    shape = layer.input(0).shape
    for tensor in layer.present_inputs():
        require(tensor.shape == shape, f"shapes {list(shape)} and {list(tensor.shape)} differ")
    return shape
