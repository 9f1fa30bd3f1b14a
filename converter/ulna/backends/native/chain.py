"""Turns an expression into the instructions of the elementwise kernel."""

from __future__ import annotations

import functools

from ulna._ffi import lib
from ulna.backends.native.expression import Expression, Number
from ulna.backends.native.step import float_bits
from ulna.ir import DType

_COMMUTATIVE = ("ADD", "MUL", "EQUAL")
_CHOICES = ("LOAD", "MIN", "MAX", "EQUAL", "LESS", "LESS_EQUAL", "SELECT")
# Rough cycles for one vector. Any other operation takes one.
_CYCLES = {
    **dict.fromkeys(("SQRT", "DIV", "FLOOR_DIV", "HARD_SWISH", "FLOOR", "TRUNCATE"), 3),
    **dict.fromkeys(("RSQRT", "EXP", "LOGISTIC", "SILU", "ELU", "TANH"), 8),
    **dict.fromkeys(("GELU", "LOG", "SIN", "COS", "FLOOR_MOD", "POW"), 14),
}


@functools.cache
def _code(operation: str) -> int:
    return int(getattr(lib, f"ULNA_OP_{operation}"))


def type_code(dtype: DType) -> int:
    return int(getattr(lib, f"ULNA_TYPE_{'UINT8' if dtype is DType.BOOL else dtype.name}"))


def _stays_within_bytes(node: Expression) -> bool:
    if node.number is not None:
        return node.number in (0, 1)
    return node.operation in _CHOICES and all(map(_stays_within_bytes, node.arguments))


def narrowest_domain(root: Expression, result: DType) -> DType:
    """A chain that only compares bytes and picks among them need not widen them."""
    types = {leaf.dtype for leaf in root.leaves} | {result}
    signs = types - {DType.BOOL} or {DType.UINT8}
    return signs.pop() if signs in ({DType.INT8}, {DType.UINT8}) and _stays_within_bytes(root) else root.domain


class Chain:
    """The parameters of an elementwise step whose inputs are the expression's leaves, in order."""

    def __init__(self, root: Expression, result: DType) -> None:
        self.domain = narrowest_domain(root, result)
        self.words = [type_code(self.domain)]
        self.cycles = 1
        self._root = root
        self._evaluate(root, 0)

    def _bits(self, value: Number) -> int:
        return float_bits(value) if self.domain is DType.FLOAT32 else int(value)

    def _add(self, operation: str, a: int = 0, b: int = 0) -> None:
        self.words += (_code(operation), a, b)
        self.cycles += _CYCLES.get(operation, 1)

    def _evaluate(self, node: Expression, free: int) -> None:
        """Leaves the node's value in x, using the temporaries from `free` on."""
        operation, arguments, numbers = node.operation, node.arguments, [self._bits(value) for value in node.numbers]
        if node.view is not None:
            return self._add("LOAD", 1 + self._root.leaves.index(node.view))
        if not arguments:
            return self._add("MOVE", -1, *numbers)
        first, *others = arguments
        if len(others) == 1 and others[0].number is not None:
            self._evaluate(first, free)
            return self._add(operation, -1, self._bits(others[0].number))
        # The heavier side goes first, while no temporary is taken.
        if operation in _COMMUTATIVE and first.weight > others[0].weight:
            first, others = others[0], [first]
        deep_first = bool(others) and first.weight > 4 + sum(other.weight for other in others)
        saved = [first, *others] if deep_first else others
        for temporary, argument in enumerate(saved, free):
            self._evaluate(argument, temporary)
            self._add("SAVE", temporary)
        if deep_first:
            self._add("MOVE", free)
        else:
            self._evaluate(first, free + len(others))
        if others:
            return self._add(operation, *range(free + deep_first, free + len(saved)), *numbers)
        return self._add(operation, *numbers) if numbers else self._add(operation, -1)
