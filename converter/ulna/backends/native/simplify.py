"""Shortens the chains of quantized operators, whose factors can be gathered: the result is rounded far more coarsely.

(q - zero) * s         a load that counts from the zero point, times s
(a * s) * (b * t)      a * b * (s * t); likewise for squares and PRELU
clamp(a * s) * t       clamp(a * (s * t)) between other bounds
"""

from __future__ import annotations

from ulna.backends.native.expression import Expression, Number
from ulna.backends.native.view import BYTES, INTEGER_RANGES
from ulna.ir import DType

_EXACT_ROUNDING = 2**22


def simplified(root: Expression, result: DType) -> Expression:
    quantized = result in INTEGER_RANGES or any(leaf.storage.scale for leaf in root.leaves)
    if root.domain is not DType.FLOAT32 or not quantized:
        return root
    root = _simplified(root)
    if root.operation == "CLAMP" and result in INTEGER_RANGES:
        (low, high), (least, most) = root.numbers, INTEGER_RANGES[result]
        # Storing saturates anyway.
        if low < least + 0.49 and high > most - 0.49:
            return root.arguments[0]
    return root


def _factored(node: Expression) -> tuple[Expression, Number]:
    inner, scale, shift = node.as_affine()
    return (node, 1) if shift else (inner, scale)


def _affine(inner: Expression, scale: Number, shift: Number) -> Expression:
    if inner.view and inner.view.dtype in BYTES and not inner.numbers and abs(shift) < 512 * abs(scale):
        zero = round(-shift / scale)
        if zero and abs(zero + shift / scale) < 1e-9:
            return Expression("LOAD", inner.domain, numbers=(zero,), view=inner.view).affine(scale)
    if inner.operation == "CLAMP" and scale > 0:
        return inner.arguments[0].affine(scale, shift).clamp(*(bound * scale + shift for bound in inner.numbers))
    return inner.affine(scale, shift)


def _simplified(node: Expression) -> Expression:
    if not node.arguments:
        return node
    operation, (first, *others) = node.operation, map(_simplified, node.arguments)
    inner, scale = _factored(first)
    if operation == "AFFINE":
        return _affine(first, *node.numbers)
    if operation == "MUL" and others[0].number is None:
        other, its_scale = _factored(others[0])
        return inner.apply("MUL", other).affine(scale * its_scale)
    if operation == "SQUARE":
        return inner.apply("SQUARE").affine(scale * scale)
    if operation == "PRELU" and scale > 0:
        return inner.apply("PRELU", *others).affine(scale)
    if operation == "CLAMP" and first.operation == "CLAMP":
        low, high = node.numbers
        return first.arguments[0].clamp(*(min(max(bound, low), high) for bound in first.numbers))
    if operation == "ROUND_AWAY" and first.operation == "CLAMP" and max(map(abs, first.numbers)) < _EXACT_ROUNDING:
        return Expression("ROUND_BETWEEN", node.domain, first.arguments, first.numbers)
    return Expression(operation, node.domain, (first, *others), node.numbers)
