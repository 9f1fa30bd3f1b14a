"""f(transpose(x)) = transpose(f(x)), with f's axes renamed. So a transpose travels on until it meets its inverse.

A model exported channels-first has one on each side of every convolution. These cancel, and leave one at each end.
"""

from __future__ import annotations

import itertools

from ulna.ir import Graph, Layer, Shape, Tensor
from ulna.ops import elementwise
from ulna.ops.declaration import integer, normalize_axis
from ulna.ops.movement import permutation
from ulna.ops.reduction import reduced_axes
from ulna.optimizer.rewrites.edits import indices, keeps_values, reshape, transpose
from ulna.optimizer.rewrites.rule import Rule, is_fixed, substitute
from ulna.optimizer.rewrites.transposes import moves_elements

# SELECT's condition may pick along the first axis.
_ELEMENTWISE = tuple(operator.name for operator in elementwise.OPERATORS if operator.name not in ("SELECT", "DENSIFY"))
_REDUCTIONS = (
    "MEAN",
    "SUM",
    "REDUCE_PROD",
    "REDUCE_MAX",
    "REDUCE_MIN",
    "REDUCE_ANY",
    "REDUCE_ALL",
    "ARG_MAX",
    "ARG_MIN",
)
# The inputs that have an entry for each axis.
_LISTS = {"PAD": (1,), "PADV2": (1,), "MIRROR_PAD": (1,), "TILE": (1,), "SLICE": (1, 2), "STRIDED_SLICE": (1, 2, 3)}
# The input that names an axis.
_SPLITS = {"SPLIT": 0, "SPLIT_V": 2}
_MOVABLE = frozenset((*_ELEMENTWISE, *_REDUCTIONS, *_LISTS, *_SPLITS, "CONCATENATION"))
# How many layers ahead the inverse is looked for.
_SIGHT = 64


def _inverse(axes: Shape) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _puts_channels_first(axes: Shape) -> bool:
    """Channels are best last in any case, so such a transpose is put off for as long as that costs nothing."""
    return len(axes) > 3 and axes == (0, len(axes) - 1, *range(1, len(axes) - 1))


def _data_positions(layer: Layer) -> range:
    if layer.op in _ELEMENTWISE or layer.op == "CONCATENATION":
        return range(len(layer.inputs))
    return range(1, 2) if layer.op == "SPLIT" else range(1)


def _untransposed(tensor: Tensor, axes: Shape) -> Tensor | None:
    layer = tensor.producer
    is_same = layer and layer.op == "TRANSPOSE" and permutation(layer) == axes and keeps_values(layer)
    return layer.input(0) if layer and is_same else None


def _at_rank(tensor: Tensor, rank: int) -> Shape:
    return (1,) * (rank - tensor.rank) + tensor.shape


def _is_free(tensor: Tensor, axes: Shape) -> bool:
    """Whether an operand can be had in the earlier order without moving elements at run time."""
    moves = moves_elements(_at_rank(tensor, len(axes)), _inverse(axes))
    return not moves or _untransposed(tensor, axes) is not None or is_fixed(tensor)


def _meets_inverse(layer: Layer, axes: Shape) -> bool:
    inverse, reached = _inverse(axes), [layer]
    for layer in reached:
        if layer.op == "TRANSPOSE" and permutation(layer) == inverse:
            return True
        if layer.op in _MOVABLE and layer.output.rank == len(axes):
            readers = (reader for tensor in layer.outputs for reader in tensor.consumers)
            new = [reader for reader in itertools.islice(readers, _SIGHT) if reader not in reached]
            reached += new[: _SIGHT - len(reached)]
    return False


def _check(graph: Graph, moving: Layer, layer: Layer) -> str | None:
    axes, operands = permutation(moving), [layer.input(position) for position in _data_positions(layer)]
    if moving.output not in operands or is_fixed(moving.output):
        return "the transpose is of a constant"
    if not keeps_values(moving) or any(t.quantization and t.quantization.per_channel for t in operands):
        return "the quantization changes, or runs along an axis"
    if any(tensor.rank > len(axes) for tensor in operands):
        return "the layer broadcasts to more axes"
    lists = [layer.input(position) for position in _LISTS.get(layer.op, ())]
    if any(layer.options.get(f"{name}_mask") for name in ("ellipsis", "new_axis", "shrink_axis")) or not all(
        tensor.is_constant and tensor.shape[0] == len(axes) for tensor in lists
    ):
        return "the layer does not name each axis"
    puts_channels_first = _puts_channels_first(axes)
    is_free = all(_is_free(tensor, axes) for tensor in operands)
    if (puts_channels_first and is_free) or ((puts_channels_first or is_free) and _meets_inverse(layer, axes)):
        return None
    return "no inverse is in sight" if is_free else "another operand would have to be transposed"


def _in_earlier_order(tensor: Tensor, axes: Shape, layers: list[Layer]) -> Tensor:
    if source := _untransposed(tensor, axes):
        return source
    if tensor.size == 1:
        return tensor
    shape, inverse = _at_rank(tensor, len(axes)), _inverse(axes)
    result = tensor.like(tuple(shape[axis] for axis in inverse))
    if not moves_elements(shape, inverse):
        layers.append(reshape(tensor, result))
        return result
    if shape != tensor.shape:
        layers.append(reshape(tensor, tensor.like(shape)))
        tensor = layers[-1].output
    layers.append(transpose(tensor, inverse, result))
    return result


def _rename_axes(layer: Layer, moved: Layer, axes: Shape) -> Shape:
    """Gives `moved` the layer's axes in the earlier order. Returns the transpose that its outputs then need."""
    rank = len(axes)
    for position in _LISTS.get(layer.op, ()):
        moved.inputs[position] = Tensor.constant(layer.input(position).values()[list(_inverse(axes))])
    if layer.op == "STRIDED_SLICE":
        for mask in ("begin_mask", "end_mask"):
            moved.options[mask] = sum(1 << axes[axis] for axis in range(rank) if layer.options[mask] >> axis & 1)
    elif layer.op == "CONCATENATION":
        moved.options["axis"] = axes[normalize_axis(layer.options["axis"], rank)]
    elif layer.op in _SPLITS:
        moved.inputs[_SPLITS[layer.op]] = indices(axes[normalize_axis(integer(layer, _SPLITS[layer.op]), rank)])
    elif layer.op in _REDUCTIONS:
        reduced = sorted(axes[axis] for axis in reduced_axes(layer))
        moved.inputs[1] = indices(reduced)
        if not layer.options.get("keep_dims"):
            return _inverse(_inverse(tuple(axis for axis in axes if axis not in reduced)))
    return axes


def _replace(graph: Graph, moving: Layer, layer: Layer) -> None:
    axes, moved = permutation(moving), Layer(layer.op, list(layer.inputs), [], dict(layer.options))
    before: list[Layer] = []
    for position in _data_positions(layer):
        moved.inputs[position] = _in_earlier_order(layer.input(position), axes, before)
    axes = _rename_axes(layer, moved, axes)
    moved.outputs = [tensor.like(tuple(tensor.shape[axis] for axis in _inverse(axes))) for tensor in layer.outputs]
    after = [transpose(source, axes, result) for source, result in zip(moved.outputs, layer.outputs, strict=True)]
    substitute(graph, layer, *before, moved, *after)


def _check_pad(graph: Graph, pad: Layer, moving: Layer) -> str | None:
    reader = graph.sole_consumer(moving.output)
    if reader is None or "padding" not in reader.options or graph.sole_consumer(pad.output) is not moving:
        return "the padding is not for one convolution or pool"
    if _puts_channels_first(permutation(moving)):
        return "the transpose is on its way in the other direction"
    return None if keeps_values(pad) and keeps_values(moving) else "the quantization changes"


def _pad_afterwards(graph: Graph, pad: Layer, moving: Layer) -> None:
    source, axes = pad.input(0), permutation(moving)
    moved, pairs = source.like(tuple(source.shape[axis] for axis in axes)), pad.input(1).values()[list(axes)]
    later = Layer(pad.op, [moved, Tensor.constant(pairs), *pad.inputs[2:]], moving.outputs)
    substitute(graph, moving, transpose(source, axes, moved), later)


RULE = Rule(("TRANSPOSE",), tuple(_MOVABLE), _check, _replace)
# The first layer's padding has no transpose before it to cancel with. This brings it next to the layer.
BEFORE_PAD = Rule(("PAD", "PADV2"), ("TRANSPOSE",), _check_pad, _pad_afterwards)
