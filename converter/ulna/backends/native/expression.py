"""Elementwise expressions over views. They stay lazy until stored, so that neighbouring operators share one step."""

from __future__ import annotations

import math
from typing import NamedTuple

from ulna.backends.native.view import View
from ulna.ir import DType

Number = float | int
_COMMUTATIVE = ("ADD", "MUL", "MIN", "MAX", "EQUAL")


class Expression:
    """A node named after a UlnaOperation. `domain` is the type that it is computed in: float32, int32 or int64."""

    __slots__ = ("arguments", "domain", "leaves", "numbers", "operation", "view", "weight")

    def __init__(
        self,
        operation: str,
        domain: DType,
        arguments: tuple[Expression, ...] = (),
        numbers: tuple[Number, ...] = (),
        view: View | None = None,
    ) -> None:
        self.operation, self.domain, self.arguments, self.numbers = operation, domain, arguments, numbers
        self.view = view
        # The distinct views that it reads, and its number of nodes.
        self.leaves: tuple[View, ...] = (view,) if view else arguments[0].leaves if arguments else ()
        for argument in arguments[1:]:
            self.leaves += tuple(leaf for leaf in argument.leaves if leaf not in self.leaves)
        self.weight: int = 1 + sum([argument.weight for argument in arguments])

    @property
    def number(self) -> Number | None:
        return self.numbers[0] if self.operation == "MOVE" else None

    @property
    def is_constant(self) -> bool:
        return all(leaf.buffer.is_constant for leaf in self.leaves)

    def like(self, value: Expression | Number) -> Expression:
        return value if isinstance(value, Expression) else number(value, self.domain)

    def apply(self, operation: str, *others: Expression | Number) -> Expression:
        arguments = (self, *map(self.like, others))
        if operation in _COMMUTATIVE and self.number is not None:
            arguments = arguments[::-1]
        return Expression(operation, self.domain, arguments)

    def affine(self, scale: Number, shift: Number = 0) -> Expression:
        if self.number is not None and self.domain is DType.FLOAT32:
            return self.like(self.number * scale + shift)
        if scale == 1 and shift == 0:
            return self
        inner, own_scale, own_shift = self.as_affine()
        joined = (own_scale * scale, own_shift * scale + shift)
        may_join = inner is not self and self.domain is DType.FLOAT32 and all(map(_is_moderate, joined))
        if may_join and not _may_cancel(inner, own_scale, own_shift):
            return inner.affine(*joined)
        return Expression("AFFINE", self.domain, (self,), (scale, shift))

    def as_affine(self) -> Affine:
        if self.operation == "AFFINE":
            return Affine(self.arguments[0], *self.numbers)
        return Affine(self, 1, 0)

    def clamp(self, low: Number, high: Number) -> Expression:
        if low == -math.inf and high == math.inf:
            return self
        return Expression("CLAMP", self.domain, (self,), (low, high))

    def __add__(self, other: Expression | Number) -> Expression:
        other = self.like(other)
        if other.number is not None:
            return self.affine(1, other.number)
        return other + self if self.number is not None else self.apply("ADD", other)

    def __sub__(self, other: Expression | Number) -> Expression:
        other = self.like(other)
        if self.number is not None or (other.number is not None and self.domain is DType.FLOAT32):
            return self + -other
        return self.apply("SUB", other)

    def __mul__(self, other: Expression | Number) -> Expression:
        other = self.like(other)
        if other.number is not None:
            return self.affine(other.number)
        if self.number is not None:
            return other * self
        for value, gate in ((self, other), (other, self)):
            if gate.operation == "LOGISTIC" and gate.arguments[0].same_as(value):
                return value.apply("SILU")
        return self.apply("SQUARE") if self.same_as(other) else self.apply("MUL", other)

    def __truediv__(self, other: Expression | Number) -> Expression:
        return self.apply("DIV", other)

    def __neg__(self) -> Expression:
        return self.affine(-1)

    def same_as(self, other: Expression) -> bool:
        return self is other or (
            (self.operation, self.numbers, self.view, self.weight)
            == (other.operation, other.numbers, other.view, other.weight)
            and all(a.same_as(b) for a, b in zip(self.arguments, other.arguments, strict=True))
        )

    def with_views(self, views: dict[View, View]) -> Expression:
        arguments = tuple(argument.with_views(views) for argument in self.arguments)
        return Expression(self.operation, self.domain, arguments, self.numbers, self.view and views[self.view])


class Affine(NamedTuple):
    inner: Expression
    scale: Number
    shift: Number


def _is_moderate(value: Number) -> bool:
    """Whether joining factors cannot have overflowed or vanished where the separate ones would not."""
    return value == 0 or 1e-20 < abs(value) < 1e20


def _may_cancel(inner: Expression, scale: Number, shift: Number) -> bool:
    """Whether floats are centred on so large a number that rounding it again could swamp what remains."""
    return abs(shift) > 256 * abs(scale) and all(leaf.dtype is DType.FLOAT32 for leaf in inner.leaves)


def domain_for(dtype: DType, quantized: bool = False) -> DType:
    if quantized or dtype in (DType.FLOAT32, DType.FLOAT16):
        return DType.FLOAT32
    return DType.INT64 if dtype is DType.INT64 else DType.INT32


def number(value: Number, domain: DType = DType.FLOAT32) -> Expression:
    return Expression("MOVE", domain, numbers=(value,))


def stored(view: View, domain: DType = DType.FLOAT32) -> Expression:
    """The numbers in a view as they are, whatever its scale and zero point."""
    return Expression("LOAD", domain, view=view)


def real(view: View) -> Expression:
    """The values that a view stands for."""
    dtype, scale, zero = view.storage
    if scale is None:
        return stored(view, domain_for(dtype))
    return stored(view).affine(scale, -zero * scale)


def scaled_sum(left: Expression, right: Expression) -> Expression:
    """A sum whose terms' factors merge with those that follow. For quantized values, since it rounds otherwise."""
    (a, a_scale, a_shift), (b, b_scale, b_shift) = left.as_affine(), right.as_affine()
    if a.number is not None or b.number is not None or a_scale == 0:
        return left + right
    return Expression("ADD_SCALED", left.domain, (a, b), (b_scale / a_scale,)).affine(a_scale, a_shift + b_shift)
