"""The step that convolutions and matrix products share, and the forms of its input and output."""

from __future__ import annotations

from ulna.backends.native.context import Context
from ulna.backends.native.expression import real
from ulna.backends.native.lower.finish import Finish, finishing
from ulna.backends.native.lower.unpacked import is_better_unpacked, keeps_shorts, multiply_unpacked
from ulna.backends.native.lower.weights import (
    MATRICES,
    Weights,
    arithmetic_for,
    dot_type,
    lane_depth,
    pack,
    panel_vectors,
    zero_left,
)
from ulna.backends.native.step import parameters
from ulna.backends.native.view import BYTES, HALVES, Storage, View
from ulna.ir import DType, Shape, Tensor

ROW_TERMS = Storage(DType.INT32)


def is_dynamic(source: Tensor, weights: Tensor) -> bool:
    """Whether a layer quantizes its float input as it runs."""
    return source.dtype is DType.FLOAT32 and weights.dtype is not DType.FLOAT32


def input_storage(context: Context, tensor: Tensor, as_floats: bool = False) -> Storage:
    """The form in which a tier multiplies a tensor."""
    storage = Storage.of(tensor)
    if context.layer and context.is_in_halves(context.layer):
        return HALVES
    if keeps_shorts(context):
        return storage
    return storage.retyped(dot_type(context) if storage.dtype in BYTES and not as_floats else DType.FLOAT32)


def _has_declared_width(context: Context) -> bool:
    assert context.layer is not None
    result = context.layer.output
    return (result.shape_signature or result.first_shape)[2:3] == result.shape[2:3]


def multiply(
    context: Context,
    output: View,
    windows: View,
    weights: Weights,
    finish: Finish = Finish(),  # noqa: B008  It is frozen.
    *,
    groups: int = 1,
    row_terms: View | None = None,
    image: bool = False,
) -> None:
    """output[pixel..., channel] = the product of windows[pixel..., element, tap row, tap column] and the weights.

    The weights' leading axes, if any, belong to the first axes of the pixels. With groups, they are the groups instead,
    and the output's channels and the windows' elements are divided among them. The output may have spare channels, up
    to a whole vector.
    """
    target, lead = context.target, len(output.shape) - 1
    *matrices, channels, height, width, run = weights.values.shape
    rows = windows.moved_last(lead).reshaped((*output.shape[:-1], height * width * run)) if groups == 1 else None
    matrix = rows and weights.values.reshaped((*matrices, channels, height * width * run))
    if rows and matrix and is_better_unpacked(context, output, rows, weights.arranged(matrix)):
        return multiply_unpacked(context, output, rows, weights.arranged(matrix), finish, row_terms, image)
    group_input, written = run * windows.element, output.shape[-1] // groups
    windows = windows.split(lead, groups, run).moved_last(lead)
    row_stride, column_stride = windows.strides[-3:-1]
    # Taps that touch each other are one longer run.
    if column_stride == run * windows.element and not weights.tap_scales:
        width, run = 1, width * run
    # Rows touch only at one width of the input. Packing for it costs other widths a second copy of the weights, so it
    # is done only where the file declares that width and a dot product would be left part empty.
    rows_touch = width == 1 and row_stride == run * windows.element
    if rows_touch and run % lane_depth(target, windows.dtype) and _has_declared_width(context):
        height, run = 1, height * run

    arithmetic = arithmetic_for(target, windows.dtype, weights.values, run)
    context.uses_matrices |= arithmetic is MATRICES
    weights, fields = finishing(context, weights, arithmetic, windows.storage, output.storage, finish)
    values = context.reshaped(weights.values, (*matrices, channels, height * width, run))
    vectors = panel_vectors(target, arithmetic, channels)
    packed = pack(context, weights.arranged(values), arithmetic, vectors, windows.storage.zero)
    if rows_touch and run % arithmetic.depth == 0:
        height, run = 1, height * run
    taps = (height, width, row_stride, column_stride)
    if groups > 1:
        packed, matrices = context.reshaped(packed, (packed.size,)), []
    pixels = output.shape[:lead]
    packed = packed.sliced([slice(None)] * len(matrices) + [None] * (lead - len(matrices))).broadcast(
        (*pixels, packed.shape[-1])
    )

    outer = len(matrices)
    if zero := zero_left(arithmetic, weights):
        assert output.dtype in BYTES, "the kernel takes a float output's row terms to be dynamic-range ones"
        row_terms = context.allocate((*pixels, 2), ROW_TERMS)
        words = parameters("UlnaWindowSums", taps=taps, multiplier=-zero)
        context.emit(
            "WINDOW_SUMS",
            [row_terms, windows],
            words,
            lead=lead,
            outer=outer,
            image=image,
            channels=run,
            cycles=height * width,
        )
    words = parameters(
        "UlnaConvolve",
        taps=taps,
        run=run,
        groups=groups,
        group_channels=written,
        group_input_stride=group_input,
        arithmetic=arithmetic.code,
        panel_vectors=vectors,
        nibbles=weights.nibbles,
        **fields,
    )
    vector_cycles = height * width * -(-run // arithmetic.depth) * arithmetic.lane_cycles(target) + 2
    context.emit(
        "CONVOLVE",
        [output, windows, packed, finish.residual, row_terms and row_terms.broadcast((*pixels, 2)), finish.gains],
        words,
        lead=lead,
        outer=outer,
        image=image,
        channels=written,
        cycles=groups * vector_cycles * target.lanes / arithmetic.channels(target),
        macs=groups * height * width * run,
        panel=vectors * arithmetic.channels(target),
        tile=target.tile_height,
    )
    return None


def readable(context: Context, view: View, run: int) -> View:
    """A dot product reads whole lanes, which may end past a buffer. Only working memory has room for that."""
    if run % lane_depth(context.target, view.dtype) == 0 or view.buffer.kind == "ARENA":
        return view
    copy = context.allocate(view.shape, view.storage)
    context.copy(view, copy)
    return copy


def product_output(context: Context, tensor: Tensor) -> View:
    """Where a product's kernel writes. Then call `finish_output`."""
    if context.layer and context.is_in_halves(context.layer):
        return context.output(tensor, HALVES)
    if context.storage(tensor).dtype is DType.INT16 and not keeps_shorts(context):
        return context.allocate(tensor.shape)
    return context.output(tensor)


def finish_output(context: Context, tensor: Tensor, written: View) -> None:
    """A quantized result that was made as real values is quantized by whatever reads it."""
    if written.storage.scale is None and Storage.of(tensor).scale is not None:
        context.define(tensor, real(written))


def as_windows(rows: View) -> View:
    """Rows, or a matrix of weights [..., channel, element], with a window of one tap."""
    return rows.restrided((*rows.shape, 1, 1), (*rows.strides, 0, 0))


def as_taps(matrix: View) -> View:
    return matrix.sliced([slice(None)] * (len(matrix.shape) - 1) + [None, None])


def quantized_rows(context: Context, rows: View, asymmetric: bool, dtype: DType | None = None) -> tuple[View, View]:
    """Each row of floats in its own 8-bit range, and the row terms that say which."""
    dtype = dtype or dot_type(context)
    key = (rows, asymmetric, dtype)
    if key in context.quantized_rows and not context.in_loop:
        return context.quantized_rows[key]
    steps = context.allocate(rows.shape, Storage(dtype))
    pixels: Shape = rows.shape[:-1]
    terms = context.allocate((*pixels, 2), ROW_TERMS)
    words = parameters("UlnaQuantizeRows", asymmetric=asymmetric)
    context.emit("QUANTIZE_ROWS", [steps, rows, terms], words, lead=len(pixels), cycles=5, writes=(0, 2))
    if rows.buffer.kind in ("ARENA", "INPUT"):
        context.quantized_rows[key] = steps, terms
    return steps, terms
