"""The words in which declarations state the types that they accept.

    f32 f16 i64 i32 bool res    that type
    c64                         complex numbers of two f32
    i16 i8 u8                   plain integers
    q16 q8 qu8                  quantized, with one scale
    w8 w4                       quantized weights, with one scale or one for each channel; w4 is constant
    b4                          constant int4 weights with a scale for each block

A form lists the inputs' words, then `>`, then the outputs'. `a|b` accepts either, and the last word repeats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ulna.ir import DType, Tensor

DTYPES = {
    "f32": DType.FLOAT32,
    "f16": DType.FLOAT16,
    "c64": DType.COMPLEX64,
    "i64": DType.INT64,
    "i32": DType.INT32,
    "bool": DType.BOOL,
    "res": DType.RESOURCE,
    "i16": DType.INT16,
    "i8": DType.INT8,
    "u8": DType.UINT8,
    "q16": DType.INT16,
    "q8": DType.INT8,
    "qu8": DType.UINT8,
    "w8": DType.INT8,
    "w4": DType.INT4,
    "b4": DType.INT4,
}
_PLAIN = {dtype: word for word, dtype in DTYPES.items() if word[0] not in "qw" and word != "b4"}
_QUANTIZED = {dtype: word for word, dtype in DTYPES.items() if word[0] == "q"}

QUANTIZED = "q8 qu8 q16"
NUMBERS = f"f32 {QUANTIZED} i32 i64 i16 i8 u8"
ANY = f"{NUMBERS} bool"


def word_for(tensor: Tensor) -> str:
    """The narrowest word that describes a tensor."""
    dtype, quantization = tensor.dtype, tensor.quantization
    if dtype is DType.INT4 and tensor.is_constant and (tensor.block_scales or quantization):
        return "b4" if tensor.block_scales else "w4"
    if tensor.block_scales:
        return f"blockwise {dtype.value}"
    if quantization is None or dtype not in _QUANTIZED:
        return _PLAIN.get(dtype, str(dtype.value))
    if quantization.per_channel:
        return "w8" if dtype is DType.INT8 else f"per-channel {dtype.value}"
    return _QUANTIZED[dtype]


class Form(NamedTuple):
    """One combination of types: for each operand, the words that it may have."""

    inputs: tuple[tuple[str, ...], ...]
    outputs: tuple[tuple[str, ...], ...]

    @classmethod
    def parse(cls, text: str) -> Form:
        inputs, outputs = (tuple(tuple(words.split("|")) for words in side.split()) for side in text.split(">"))
        return cls(inputs, outputs)

    def output_words(self, position: int) -> tuple[str, ...]:
        return self.outputs[min(position, len(self.outputs) - 1)]


def matches(allowed: Sequence[tuple[str, ...]], words: Sequence[str | None]) -> bool:
    """Whether the operands that are present have the allowed words."""
    for position, word in enumerate(words):
        if word is not None:
            choices = allowed[min(position, len(allowed) - 1)]
            if word not in choices and not (word == "q8" and "w8" in choices):
                return False
    return True


def each(form: str, words: str) -> tuple[str, ...]:
    """One form for each word, which takes the place of T."""
    return tuple(form.replace("T", word) for word in words.split())
