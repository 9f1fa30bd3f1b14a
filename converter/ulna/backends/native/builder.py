"""Collects a program's steps. A step that reads only constants runs at load."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ulna.backends.native.chain import Chain
from ulna.backends.native.expression import Expression, stored
from ulna.backends.native.step import (
    Axis,
    Operand,
    Step,
    append_joined,
    divide_axes,
    joined_axes,
    operand_sets,
    parameters,
)
from ulna.backends.native.target import Target
from ulna.backends.native.view import BYTES, ELEMENT_BYTES, FLOATS, INTEGER_RANGES, Buffer, Storage, View
from ulna.ir import Array, DType, Layer, Shape

Margins = Sequence[tuple[int, int]]
# Constants of up to this many elements are worth keeping a second time, in the type that a chain computes in.
_SMALL_CONSTANT = 4096
# A step of up to this many bytes stays in the first-level cache, and is quickest as one long row.
_SMALLEST_BANDED = 4096


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.load_steps: list[Step] = []
        self.steps: list[Step] = []
        # What the steps are reported under.
        self.layer: Layer | None = None
        self._loop: object = None
        self._embedded: dict[bytes, Buffer] = {}

    def allocate(self, shape: Shape, storage: Storage = FLOATS, constant: bool = False) -> View:
        """Working memory. If `constant`, every step that writes it must read constants alone."""
        size = math.prod(shape) * ELEMENT_BYTES[storage.dtype]
        return View.whole(Buffer("PASSING" if constant else "ARENA", size), storage, shape)

    def allocate_like(self, view: View, storage: Storage) -> View:
        """Working memory in a view's shape. Where the view has one place for a whole axis, so does this."""
        shape = tuple(size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True))
        return self.allocate(shape, storage).broadcast(view.shape)

    def embed(self, values: Array, storage: Storage | None = None) -> View:
        content = values.tobytes()
        buffer = self._embedded.setdefault(content, Buffer("EMBEDDED", len(content), content=content))
        return View.whole(buffer, storage or Storage(DType(values.dtype.name)), values.shape)

    @property
    def in_loop(self) -> bool:
        return self._loop is not None

    def embed_number(self, value: float, dtype: DType) -> View:
        return self.embed(np.array(value).astype(dtype.value), Storage(dtype))

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """Steps emitted inside run together, one time after the other. Their views are [block, time in it, ...]."""
        self._loop, start = object(), len(self.steps)
        yield
        self._loop = None
        # Weights that arrive at run time are packed once, before the loop.
        self.steps[start:] = sorted(self.steps[start:], key=lambda step: step.loop is not None)

    @contextlib.contextmanager
    def ahead(self) -> Iterator[None]:
        """In a loop, steps emitted inside do a whole block at its first time."""
        start = len(self.steps)
        yield
        for step in self.steps[start:]:
            step.is_ahead = True

    def emit(
        self,
        kernel: str,
        views: Sequence[View | None],
        words: Sequence[int] = (),
        *,
        lead: int,
        outer: int = 0,
        image: bool = False,
        channels: int | None = None,
        cycles: float = 1,
        macs: int = 0,
        **traits: Any,
    ) -> None:
        """Emits a step whose kernel does something for each index of the views' first `lead` axes, its pixels.

        Those axes have the same sizes in all views. Axis `lead` is a view's channels, and later axes cover whatever
        else the kernel touches. The first `outer` axes never become rows or columns. With `image`, the last two of the
        leading axes are the rows and columns. `cycles` is for a pixel and vector of channels, and `macs` for an
        element. `traits` are fields of Step.
        """
        present = [view for view in views if view is not None]
        if 0 in present[0].shape:
            return
        inner: list[Axis | None]
        if image:
            axes = joined_axes(present, 0, lead - 2)
            inner = [(present[0].shape[i], tuple([view.strides[i] for view in present])) for i in (lead - 2, lead - 1)]
        elif self.in_loop and not present[0].buffer.is_constant:
            axes, inner = _in_time(present, joined_axes(present, 2, lead), 1)
        else:
            axes, rest = self._banded(present, joined_axes(present, 0, outer), joined_axes(present, outer, lead), 1)
            inner = [*rest, None, None][:2]
        if channels is None:
            channels = present[0].shape[lead] if len(present[0].shape) > lead else 1
        for extents, operands in operand_sets(present, axes, inner, lead):
            given = iter(operands)
            every = [None if view is None else next(given) for view in views]
            self._add(kernel, (*extents, channels), every, words, cycles, macs, traits)

    def _banded(
        self, views: Sequence[View], outer: list[Axis], axes: list[Axis], within_row: int
    ) -> tuple[list[Axis], list[Axis | None]]:
        """Divides axes into outer ones, and rows followed by at most `within_row` more."""
        shape, items = views[0].shape, math.prod([size for size, _ in outer])
        wishes = [view.buffer.banding for view in views[1:] if view.buffer.banding and view.size * view.element > 256]
        if len(shape) == 4 and shape[1] > 1 and shape[2] > 1:
            wishes.append((shape[0], shape[1]))
        if within_row == 2 and shape:
            wishes.append((1, math.prod(shape[:-1])))
        for wished_items, wished_rows in wishes:
            first = divide_axes(axes, wished_items // items) if wished_items % items == 0 and wished_rows > 1 else None
            second = first and divide_axes(first[1], wished_rows)
            if first and second and len(second[0]) == 1 and within_row - 1 <= len(second[1]) <= within_row:
                return outer + first[0], [*second[0], *second[1]]
        if within_row == 1 and len(outer) + len(axes) <= 2:
            return outer + axes[:-1] if outer else [], list(axes[-1:] if outer else axes)
        if within_row == 2 and len(axes) == 1:
            # One long axis still needs rows, for threads to share.
            rows = axes[0][0] // math.gcd(axes[0][0], 2048)
            pieces = divide_axes(axes, rows) if axes[0][0] // rows >= 256 else None
            return outer, [*pieces[0], *pieces[1]] if pieces else list(axes)
        return outer + axes[: -1 - within_row], list(axes[-1 - within_row :])

    def _add(
        self,
        kernel: str,
        extents: Shape,
        operands: list[Operand | None],
        words: Sequence[int],
        cycles: float,
        macs: int,
        traits: dict[str, Any],
    ) -> None:
        pixels, channels = math.prod(extents[:5]), extents[5]
        cycles *= pixels * self.target.vectors(channels)
        step = Step(
            kernel, extents[:3], extents[3], extents[4], channels, operands, words, self.layer, cycles, **traits
        )
        step.macs, step.loop = macs * pixels * channels, None if kernel == "PACK" else self._loop
        assert operands[0] is not None
        written = operands[0].buffer
        if written.is_constant:
            self.load_steps.append(step)
            return
        for operand in operands:
            if operand is not None and operand.buffer.kind == "PASSING":
                operand.buffer.kind = "PACKED"
        if kernel != "BORDER":
            written.banding = (math.prod(step.outer), step.rows)
        self.steps.append(step)

    def _map(
        self, kernel: str, views: Sequence[View], words: Sequence[int], cycles: float, table: View | None = None
    ) -> None:
        """Emits a step that makes each element of the first view from the same element of the others."""
        shape = views[0].shape
        if 0 in shape:
            return
        repeats = self.in_loop and not views[0].buffer.is_constant
        axes = joined_axes(views, 2 * repeats, len(shape))
        ordered: list[Axis] = []
        for axis in sorted(axes, key=lambda axis: -abs(axis[1][0])):
            append_joined(ordered, *axis)
        if kernel == "COPY":
            ordered = _ordered_for_copy(ordered, views[0].element)
        outer: list[Axis] = []
        inner: list[Axis | None] = [*ordered]
        if repeats:
            outer, inner = _in_time(views, ordered, 2)
        elif len(ordered) > 3 or views[0].size * max(view.element for view in views) > _SMALLEST_BANDED:
            outer, inner = self._banded(views, outer, ordered, 2)
        if len(inner) < 3:
            inner = [None, None, *inner][-3:] if len(inner) == 1 else [*inner[:1], None, *inner[1:], None, None][:3]
        for extents, operands in operand_sets(views, outer, inner, len(shape)):
            fixed_operands = [Operand(table.buffer, table.dtype, 0, (0,) * 6, 0, 256)] if table else []
            self._add(kernel, extents, [*operands, *fixed_operands], words, cycles, 0, {})

    def copy(self, source: View, to: View) -> None:
        """Moves elements as they are."""
        source = source.broadcast(to.shape).as_storage(to.storage)
        if source != to:
            self._map("COPY", [to, source], (), to.element / 4)

    def store(self, expression: Expression, to: View) -> None:
        """Writes an expression's numbers. Floats are rounded and saturated for 8-bit and 16-bit integers."""
        if expression.view is not None and expression.view.dtype is to.dtype:
            return self.copy(expression.view, to)
        if expression.number == 0 and math.copysign(1, expression.number) > 0:
            return self.copy(self.embed_number(0, to.dtype), to)
        if not to.buffer.is_constant:
            moving = (leaf for leaf in expression.leaves if not leaf.buffer.is_constant)
            in_halves = self.target.in_halves and all(view.dtype is DType.FLOAT16 for view in (to, *moving))
            expression = self._with_constants_folded(expression, self._repeated_shape(expression, to), in_halves)
        chain, leaves = Chain(expression, to.dtype, self.target.in_halves), expression.leaves
        by_table = chain.cycles > self.target.table_cycles
        if (
            len(leaves) == 1
            and leaves[0].dtype in BYTES
            and to.dtype in BYTES
            and by_table
            and not to.buffer.is_constant
        ):
            keys = self.embed(np.arange(256, dtype=np.uint8), leaves[0].storage)
            table = self.allocate((256,), to.storage, constant=True)
            self.store(_rounded_as_tflite(expression.with_views({leaves[0]: keys}), to.storage), table)
            return self._map("LOOKUP", [to, leaves[0].broadcast(to.shape)], (), self.target.table_cycles, table)
        return self._map("ELEMENTWISE", [to, *[leaf.broadcast(to.shape) for leaf in leaves]], chain.words, chain.cycles)

    def evaluate(self, expression: Expression, storage: Storage | None = None, shape: Shape | None = None) -> View:
        """An expression's numbers in a new buffer."""
        if shape is None:
            shape = np.broadcast_shapes(*[leaf.shape for leaf in expression.leaves])
        result = self.allocate(shape, storage or Storage(expression.domain), expression.is_constant)
        self.store(expression, result)
        return result

    def gathered(self, view: View) -> View:
        """A dense copy."""
        result = self.allocate(view.shape, view.storage, view.buffer.is_constant)
        self.copy(view, result)
        return result

    def reshaped(self, view: View, shape: Shape) -> View:
        return view.reshaped(shape) or View.whole(self.gathered(view).buffer, view.storage, shape)

    def with_dense_channels(self, view: View) -> View:
        return view if view.has_dense_channels else self.gathered(view)

    def fill_margins(self, view: View, margins: Margins) -> None:
        """Makes the elements within the margins of a view's edges stand for zero."""
        if view.size == 0:
            return
        zero = self.embed_number(view.storage.zero, view.dtype)
        bits = int.from_bytes(zero.buffer.content, "little", signed=True)
        margins = list(margins)
        if len(margins) == 4 and any(margins[1] + margins[2]) and view.has_dense_channels:
            (top, bottom), (left, right) = margins[1:3]
            words = parameters("UlnaBorder", top=top, bottom=bottom, left=left, right=right, value=bits)
            self.emit("BORDER", [view], words, lead=3, image=True, cycles=0.1)
            view = view.part(1, top, view.shape[1] - top - bottom).part(2, left, view.shape[2] - left - right)
            margins[1:3] = [(0, 0)] * 2
        self.copy_to_margins(zero, view, margins)

    def copy_to_margins(self, element: View, view: View, margins: Margins) -> None:
        for axis, (before, after) in enumerate(margins):
            if before or after:
                size = view.shape[axis]
                self.copy(element, view.part(axis, 0, before))
                self.copy(element, view.part(axis, size - after, after))
                view = view.part(axis, before, size - before - after)

    def _repeated_shape(self, expression: Expression, to: View) -> Shape | None:
        """Constants for channels that fill no whole vectors are repeated along a row, which then is one long axis."""
        row = to.shape[-2:]
        if len(row) < 2 or row[1] % self.target.lanes == 0 or math.prod(row) > 4 * _SMALL_CONSTANT or self.in_loop:
            return None
        moving = [to, *(leaf.broadcast(to.shape) for leaf in expression.leaves if not leaf.buffer.is_constant)]
        return row if len(joined_axes(moving, len(to.shape) - 2, len(to.shape))) == 1 else None

    def _with_constants_folded(self, node: Expression, row: Shape | None, in_halves: bool) -> Expression:
        """Moves the parts that read only small constants to load time."""
        if not any(leaf.buffer.is_constant for leaf in node.leaves):
            return node
        if node.is_constant and all(leaf.size <= _SMALL_CONSTANT for leaf in node.leaves):
            shape = np.broadcast_shapes(*[leaf.shape for leaf in node.leaves])
            dtype = DType.FLOAT16 if in_halves and node.domain is DType.FLOAT32 else node.domain
            if row and shape[-1:] == row[1:] == (math.prod(shape),):
                shape = (*shape[:-2], *row)
            elif node.view is not None and node.view.dtype is dtype:
                return node
            return stored(self.evaluate(node, Storage(dtype), shape), node.domain)
        arguments = tuple(self._with_constants_folded(argument, row, in_halves) for argument in node.arguments)
        return Expression(node.operation, node.domain, arguments, node.numbers, node.view)


def _in_time(views: Sequence[View], axes: list[Axis], within_row: int) -> tuple[list[Axis], list[Axis | None]]:
    """The outer axes and the others of a step in a loop. Its rows are the times in a block."""
    if len(axes) > within_row:
        raise ValueError("a step in a loop has too many axes")
    times = (views[0].shape[1], tuple([view.strides[1] for view in views]))
    return joined_axes(views, 0, 1), [times, *[None] * (within_row - len(axes)), *axes]


def _rounded_as_tflite(expression: Expression, storage: Storage) -> Expression:
    if expression.domain is not DType.FLOAT32 or storage.dtype not in INTEGER_RANGES:
        return expression
    return expression.affine(1, -storage.zero).apply("ROUND_AWAY").affine(1, storage.zero)


def _ordered_for_copy(axes: list[Axis], element: int) -> list[Axis]:
    """Puts the axis along which the source is dense next to the channels, where the kernel can transpose it."""
    if len(axes) < 2 or axes[-1][1][1] in (element, 0):
        return axes
    dense = [axis for axis in axes[:-1] if axis[1][1] == element]
    if dense and dense[0][0] >= 4:
        return [*(axis for axis in axes[:-1] if axis is not dense[0]), dense[0], axes[-1]]
    return [*axes[:-2], axes[-1], axes[-2]] if axes[-1][0] < min(8, axes[-2][0]) else axes
