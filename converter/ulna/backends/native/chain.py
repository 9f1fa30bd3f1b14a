"""Turns an expression into the instructions of the elementwise kernel."""

from __future__ import annotations

import functools
import math

from ulna._ffi import lib
from ulna.backends.native.expression import Expression, Number
from ulna.backends.native.simplify import simplified
from ulna.backends.native.step import float_bits
from ulna.backends.native.view import BYTES
from ulna.ir import DType

_COMMUTATIVE = ("ADD", "MUL", "EQUAL")
_CHOICES = ("LOAD", "MIN", "MAX", "EQUAL", "LESS", "LESS_EQUAL", "SELECT")
_STORED_AS = {DType.BOOL: DType.UINT8, DType.COMPLEX64: DType.INT64}
_IN_HALVES = (
    *("LOAD", "MOVE", "ADD", "SUB", "MUL", "MIN", "MAX", "PRELU", "AFFINE", "CLAMP", "ADD_SCALED", "ABS"),
    *("HARD_SWISH", "LOGISTIC", "SILU"),
)
# Rough cycles for one vector. Any other operation takes one.
_CYCLES = {
    **dict.fromkeys(("SQRT", "DIV", "FLOOR_DIV", "HARD_SWISH", "SIGN", "ROUND_BETWEEN"), 3),
    **dict.fromkeys(("RSQRT", "EXP", "LOGISTIC", "SILU", "ELU", "TANH", "GELU", "LOG"), 8),
    **dict.fromkeys(("SIN", "COS", "FLOOR_MOD", "POW"), 14),
}


@functools.cache
def _code(operation: str) -> int:
    return int(getattr(lib, f"ULNA_OP_{operation}"))


def type_code(dtype: DType) -> int:
    return int(getattr(lib, f"ULNA_TYPE_{_STORED_AS.get(dtype, dtype).name}"))


def _only_chooses(node: Expression) -> bool:
    if node.number is not None:
        return node.number in (0, 1)
    return node.operation in _CHOICES and all(map(_only_chooses, node.arguments))


def _suits_halves(node: Expression) -> bool:
    normal = all(value == 0 or math.isinf(value) or 2**-14 <= abs(value) <= 65504 for value in node.numbers)
    return normal and node.operation in _IN_HALVES and all(map(_suits_halves, node.arguments))


def narrowest_domain(root: Expression, result: DType, in_halves: bool) -> DType:
    """A chain that only compares narrow integers and picks among them need not widen them."""
    inputs = {leaf.dtype for leaf in root.leaves}
    types = inputs | {result}
    if in_halves and types == {DType.FLOAT16} and _suits_halves(root):
        return DType.FLOAT16
    if inputs == {DType.INT16} and result in (DType.INT16, DType.BOOL) and _only_chooses(root):
        return DType.INT16
    signs = types - {DType.BOOL} or {DType.UINT8}
    return signs.pop() if signs in ({DType.INT8}, {DType.UINT8}) and _only_chooses(root) else root.domain


class Chain:
    """The parameters of an elementwise step whose inputs are the expression's leaves, in order.

    With `in_halves`, a chain from float16 to float16 may compute in float16.
    """

    def __init__(self, root: Expression, result: DType, in_halves: bool = False) -> None:
        self.domain = narrowest_domain(root, result, in_halves)
        self.words = [type_code(self.domain)]
        self.cycles = 1
        self._leaves = root.leaves
        root = simplified(root, result)
        # The kernel does a last AFFINE as it stores bytes.
        self._kept_whole = root if result in BYTES and root.operation == "AFFINE" else None
        self._evaluate(root, 0)

    def _bits(self, value: Number) -> int:
        return float_bits(value) if self.domain in (DType.FLOAT32, DType.FLOAT16) else int(value)

    def _add(self, operation: str, a: int = -1, b: int = 0) -> None:
        self.words += (_code(operation), a, b)
        self.cycles += _CYCLES.get(operation, 1)

    def _place(self, node: Expression) -> int:
        assert node.view is not None
        return int(lib.ULNA_TEMPORARIES) + 1 + self._leaves.index(node.view)

    def _is_at_hand(self, node: Expression, operation: str) -> bool:
        """Whether an operation can read a node where it lies."""
        if node.view is None:
            return False
        if self.domain is DType.FLOAT32 and node.view.dtype in BYTES:
            return operation == "MUL" or (operation == "ADD_SCALED" and not node.numbers)
        return node.view.dtype is self.domain or self.domain in BYTES

    def _evaluate(self, node: Expression, free: int) -> None:
        """Leaves the node's value in x, using the temporaries from `free` on."""
        node = node if node is self._kept_whole else _in_cheapest_form(node)
        operation, arguments, numbers = node.operation, node.arguments, [self._bits(value) for value in node.numbers]
        if node.view is not None:
            return self._add("LOAD", self._place(node), *numbers)
        if not arguments:
            return self._add("MOVE", -1, *numbers)
        first, *others = arguments
        if len(others) == 1 and others[0].number is not None:
            self._evaluate(first, free)
            return self._add(operation, -1, self._bits(others[0].number))
        may_swap = operation in _COMMUTATIVE and not self._is_at_hand(others[0], operation)
        # The heavier side goes first, while no temporary is taken.
        if may_swap and (self._is_at_hand(first, operation) or first.weight > others[0].weight):
            first, others = others[0], [first]
        pending = [other for other in others if not self._is_at_hand(other, operation)]
        deep_first = bool(pending) and first.weight > 4 + sum(other.weight for other in pending)
        saved = [first, *pending] if deep_first else pending
        for temporary, argument in enumerate(saved, free):
            self._evaluate(argument, temporary)
            self._add("SAVE", temporary)
        if deep_first:
            self._add("MOVE", free)
        else:
            self._evaluate(first, free + len(pending))
        temporaries, places = iter(range(free + deep_first, free + len(saved))), []
        for other in others:
            at_hand = self._is_at_hand(other, operation)
            places += [self._place(other), *map(self._bits, other.numbers)] if at_hand else [next(temporaries)]
        return self._add(operation, *places, *numbers)


def _in_cheapest_form(node: Expression) -> Expression:
    """Half of an AFFINE or of a CLAMP often does nothing."""
    if node.operation == "AFFINE":
        (inner,), (scale, shift) = node.arguments, node.numbers
        return inner.apply("MUL", scale) if shift == 0 else inner.apply("ADD", shift) if scale == 1 else node
    if node.operation == "CLAMP" and node.numbers[1] == math.inf:
        return node.arguments[0].apply("MAX", node.numbers[0])
    return node
