"""The Fourier transform as two matrix products.

With n = a * b, sample j1 * b + j2 and frequency k1 + a * k2, the first product sums over j1 for each k1. The second
sums over j2, with a matrix for each k1 that has the twiddle factors in it.
"""

from __future__ import annotations

import math

import numpy as np

from ulna.backends.native.context import Context
from ulna.backends.native.expression import Expression, stored
from ulna.backends.native.lower.matrix import multiply_rows
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.lower.weights import Weights
from ulna.backends.native.view import FLOATS, Storage, View
from ulna.ir import DType, Layer
from ulna.ops.declaration import integers

_COMPLEX = Storage(DType.COMPLEX64)


def _parts(numbers: View) -> View:
    """Complex numbers, with a last axis for the real and the imaginary part."""
    return numbers.as_storage(FLOATS).restrided((*numbers.shape, 2), (*numbers.strides, 4))


def _counting(context: Context, count: int, later_axes: int) -> Expression:
    return stored(context.embed(np.arange(count, dtype=np.float32).reshape(count, *(1,) * later_axes)))


def _rotations(context: Context, steps: Expression, period: int, quarter_turns: Expression) -> View:
    """Cosines, made at load. Whole turns are taken off while the numbers are still exact."""
    turns = steps.apply("FLOOR_MOD", period) * (1 / period) + quarter_turns * 0.25
    return context.evaluate((turns * math.tau).apply("COS"))


def _product(context: Context, rows: View, matrices: View) -> View:
    """Complex results, from matrices whose rows give real and imaginary parts in turn."""
    result = context.allocate((*rows.shape[:-1], matrices.shape[-2] // 2), _COMPLEX)
    multiply_rows(context, _joined_parts(context, result), rows, Weights(matrices))
    return result


def _joined_parts(context: Context, numbers: View) -> View:
    return context.reshaped(_parts(numbers), (*numbers.shape[:-1], 2 * numbers.shape[-1]))


def _signals(context: Context, layer: Layer, length: int) -> View:
    """The first row of each image, cut or filled with zeros to the length."""
    images = context.view(layer.input(0), FLOATS)
    rows = images.sliced([slice(None)] * (len(images.shape) - 2) + [0, slice(length)])
    if missing := length - rows.shape[-1]:
        margins = ((0, 0),) * (len(rows.shape) - 1) + ((0, missing),)
        whole, inside = context.allocate_padded(rows.shape, margins, FLOATS)
        context.copy(rows, inside)
        rows = whole
    return context.reshaped(rows, (rows.size // length, length))


@lowers("RFFT2D")
def _transform(context: Context, layer: Layer) -> None:
    length = integers(layer, 1)[1]
    a = 2 ** (length.bit_length() // 2)
    b, kept = length // a, length // a // 2 + 1

    def count(size: int, later_axes: int) -> Expression:
        return _counting(context, size, later_axes)

    # [k1, part, j1], and [k1, k2, part of the result, j2, part of the input]
    first = _rotations(context, count(a, 2) * count(a, 0), a, count(2, 1))
    second = _rotations(context, (count(a, 4) + count(kept, 3) * a) * count(b, 1), length, count(2, 2) - count(2, 0))

    samples = context.gathered(_signals(context, layer, length).split(1, a, b).transposed(0, 2, 1))
    halfway = context.gathered(_product(context, samples, context.reshaped(first, (2 * a, a))).transposed(2, 0, 1))
    spectra = _product(context, _joined_parts(context, halfway), context.reshaped(second, (a, 2 * kept, 2 * b)))
    spectra = context.reshaped(spectra.transposed(1, 2, 0), (*layer.output.shape[:-1], kept * a))
    context.define(layer.output, spectra.part(-1, 0, layer.output.shape[-1]))


@lowers("COMPLEX_ABS")
def _magnitude(context: Context, layer: Layer) -> None:
    parts, axes = _parts(context.view(layer.input(0))), [slice(None)] * layer.output.rank
    real, imaginary = (stored(parts.sliced([*axes, part])) for part in (0, 1))
    context.define(layer.output, (real * real + imaginary * imaginary).apply("SQRT"))
