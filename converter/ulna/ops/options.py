"""An operator's options, and how they lie in the host's C struct."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ulna.ir import DType, Layer

HOST_TYPES = {
    1: DType.FLOAT32,
    2: DType.INT32,
    3: DType.UINT8,
    4: DType.INT64,
    6: DType.BOOL,
    7: DType.INT16,
    8: DType.COMPLEX64,
    9: DType.INT8,
    10: DType.FLOAT16,
    14: DType.RESOURCE,
    18: DType.INT4,
}
UNKNOWN = "UNKNOWN"
_LIST_CAPACITY = 8
_FORMATS = {bool: "?", int: "i", float: "f", str: "i", DType: "i", tuple: f"{_LIST_CAPACITY + 1}i"}


class Option(NamedTuple):
    """One field of an operator's options. The type of `default` is the field's type."""

    name: str
    # What the builder uses when the option is not given.
    default: Any
    # An enumeration's names in the schema's order, and the C value of the first.
    names: tuple[str, ...] = ()
    first: int = 0
    # The values that we run, if not all.
    accepted: tuple[Any, ...] = ()
    minimum: int | None = None
    # Works the value out from the layer's operands, for the builder.
    derive: Callable[[Layer], Any] | None = None

    def name_of(self, number: int) -> str:
        """An enumeration's name, from the schema's number for it."""
        return self.names[number] if 0 <= number < len(self.names) else UNKNOWN

    def refusal(self, value: Any) -> str | None:
        accepted = self.accepted or self.names
        if accepted and value not in accepted:
            return f"{self.name} {value.value if isinstance(value, DType) else value} is not supported"
        if self.minimum is not None and value < self.minimum:
            return f"{self.name} is {value}, but must be at least {self.minimum}"
        return None


class Struct:
    """A C struct whose fields are the options, in order, naturally aligned."""

    def __init__(self, options: Sequence[Option]) -> None:
        self.options = options

    @cached_property
    def _placed(self) -> list[tuple[Option, int, struct.Struct]]:
        placed, end = [], 0
        for option in self.options:
            packer = struct.Struct("<" + _FORMATS[type(option.default)])
            offset = end + -end % min(packer.size, 4)
            placed.append((option, offset, packer))
            end = offset + packer.size
        return placed

    @cached_property
    def fields(self) -> list[tuple[int, int]]:
        """The offset and width of every scalar."""
        return [
            (offset + step, min(packer.size, 4))
            for _, offset, packer in self._placed
            for step in range(0, packer.size, 4)
        ]

    @cached_property
    def size(self) -> int:
        return sum(self.fields[-1]) if self.fields else 0

    def decode(self, data: bytes) -> dict[str, Any]:
        """Missing bytes count as zero, as they do in the host."""
        data = data.ljust(self.size, b"\0")
        options = {}
        for option, offset, packer in self._placed:
            numbers = packer.unpack_from(data, offset)
            value = numbers[0]
            if option.names:
                value = option.name_of(value - option.first)
            elif isinstance(option.default, DType):
                value = HOST_TYPES.get(value, DType.OTHER)
            elif isinstance(option.default, tuple):
                value = numbers[: numbers[-1]]
            options[option.name] = value
        return options

    def encode(self, options: Mapping[str, Any]) -> bytes:
        data = bytearray(self.size)
        for option, offset, packer in self._placed:
            value = options[option.name]
            numbers = [value]
            if option.names:
                numbers = [option.names.index(value) + option.first]
            elif isinstance(option.default, DType):
                numbers = [code for code, dtype in HOST_TYPES.items() if dtype is value]
            elif isinstance(option.default, tuple):
                numbers = [*value, *[0] * (_LIST_CAPACITY - len(value)), len(value)]
            packer.pack_into(data, offset, *numbers)
        return bytes(data)


def positive(*names: str) -> tuple[Option, ...]:
    return tuple(Option(name, 1, minimum=1) for name in names)


def flags(*names: str) -> tuple[Option, ...]:
    return tuple(Option(name, False) for name in names)


_CLAMPS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")
# Outside recurrent cells TFLite's kernels apply only the clamps, so no converter fuses anything else.
ACTIVATION = Option("fused_activation_function", "NONE", (*_CLAMPS, "TANH", "SIGN_BIT"), accepted=_CLAMPS)
NO_ACTIVATION = ACTIVATION._replace(accepted=("NONE",))
CELL_ACTIVATION = ACTIVATION._replace(default="TANH", accepted=(*_CLAMPS, "TANH"))
PADDING = Option("padding", "SAME", ("SAME", "VALID"), first=1)
STRIDES = positive("stride_w", "stride_h")
AXIS = Option("axis", 0)
ASYMMETRIC_INPUTS = Option("asymmetric_quantize_inputs", False)


_ACTIVATION_RANGES = {
    "NONE": (-float("inf"), float("inf")),
    "RELU": (0.0, float("inf")),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def activation_range(name: str | tuple[float, float]) -> tuple[float, float]:
    """The bounds of a fused activation, or of the operator of the same name. A rewrite may give the bounds instead."""
    return _ACTIVATION_RANGES[name] if isinstance(name, str) else name
