"""Writes docs/operators.md from the declarations: `python -m ulna.ops.support_table > docs/operators.md`."""

from __future__ import annotations

from ulna.ops import FAMILIES, OPERATORS, Operator
from ulna.ops.declaration import Operand
from ulna.ops.options import Option

_INTRODUCTION = f"""\
# Operators

<!-- Generated from the declarations by `python -m ulna.ops.support_table > docs/operators.md`. -->

Ulna takes these {len(OPERATORS)} operators. Any other stays with the interpreter, as do WHILE, IF and CALL_ONCE, whose
graphs are delegated in their turn. `ulna inspect MODEL` gives the reason for each node that is left.

**Inputs** are in TFLite's order, with their ranks in brackets where those are limited. `?` marks an optional input and
`…` one that repeats. A **bold** input must be a constant, or be computed from constants and shapes alone.

**Types** list the inputs, then `→`, then the outputs. The last type on a side repeats, `a/b` accepts either, and T
stands for each of the types that follow it.

| Type | Meaning |
|---|---|
| f32, f16, i64, i32, bool | That type. Weights stored as f16 or sparse arrive through DEQUANTIZE or DENSIFY. |
| c64 | Complex numbers of two f32 |
| i16, i8, u8 | Integers without quantization |
| q16, q8, qu8 | int16, int8 and uint8 with one scale |
| w8, w4 | int8 or constant int4 weights, with one scale or one for each channel |
| b4 | Constant int4 weights with a float16 scale for each block |
| res | A resource variable's handle |

**Options** have the schema's names. Where only some values are taken, they follow in brackets; "clamps" are NONE, RELU,
RELU_N1_TO_1 and RELU6, the only fused activations that TFLite's own kernels apply outside an LSTM.
"""

_CLOSING = """\
## Indices

An index out of range in GATHER, GATHER_ND, SCATTER_ND, EMBEDDING_LOOKUP or SLICE is an error from `invoke`, and the
interpreter goes on working. DYNAMIC_UPDATE_SLICE clamps its start and ONE_HOT skips the index, as TFLite's do.
A quantized SCATTER_ND starts from the zero point, as in LiteRT 2.5."""


def _operand(operand: Operand) -> str:
    text = f"**{operand.name}**" if "!" in operand.marks else operand.name
    text += "?" * ("?" in operand.marks) + "…" * ("*" in operand.marks)
    if operand.ranks is not None:
        text += f" ({'-'.join(map(str, sorted({operand.ranks[0], operand.ranks[-1]})))})"
    return text


def _types(operator: Operator) -> str:
    """Forms that differ in one type alone are written once."""
    forms = [form.replace("|", "/").replace(">", "→").split() for form in operator.types]
    columns = list(zip(*forms, strict=False))
    varying = {column for column in columns if len(set(column)) > 1}
    if len(varying) == 1 and len(set(map(len, forms))) == 1:
        pattern = " ".join("T" if column in varying else column[0] for column in columns)
        return f"{pattern}; T: {', '.join(varying.pop())}"
    return "<br>".join(map(" ".join, forms))


def _option(option: Option) -> str:
    values = ", ".join(str(getattr(value, "value", value)) for value in option.accepted)
    return option.name + (f" ({values.replace('NONE, RELU, RELU_N1_TO_1, RELU6', 'clamps')})" if values else "")


def support_table() -> str:
    lines = [_INTRODUCTION.rstrip()]
    for family, operators in FAMILIES.items():
        lines += ["", f"## {family}", "", "| Operator | Inputs | Types | Options |", "|---|---|---|---|"]
        for operator in sorted(operators, key=lambda operator: operator.name.upper()):
            name = operator.name + " (custom)" * operator.is_custom
            inputs, options = ", ".join(map(_operand, operator.operands)), ", ".join(map(_option, operator.options))
            lines.append(f"| {name} | {inputs} | {_types(operator)} | {options} |")
    return "\n".join([*lines, "", _CLOSING]) + "\n"


if __name__ == "__main__":
    print(support_table(), end="")
