"""One declaration for each operator. The readers, the writer, the builder and the support table all follow from it."""

from __future__ import annotations

from ulna.ir import Layer, Tensor
from ulna.ops import elementwise, image, indexing, linear, movement, reduction, sizes, spectral, state
from ulna.ops.declaration import Operator, is_empty_list

__all__ = ["DECLARED", "FAMILIES", "OPERATORS", "Operator", "option_bytes", "option_fields", "refusal", "static_inputs"]

FAMILIES: dict[str, tuple[Operator, ...]] = {
    "Convolutions and products": linear.OPERATORS,
    "Elementwise": elementwise.OPERATORS,
    "Pooling, resizing and detection": image.OPERATORS,
    "Along an axis": reduction.OPERATORS,
    "Spectra of one axis": spectral.OPERATORS,
    "Data movement": movement.OPERATORS,
    "Indexing": indexing.OPERATORS,
    "Shapes": sizes.OPERATORS,
    "State": state.OPERATORS,
}
# A layer whose operator is not here is a stand-in, which stays with the interpreter.
OPERATORS = {operator.name: operator for family in FAMILIES.values() for operator in family}
# The operators whose options we can read and write.
DECLARED = OPERATORS | {operator.name: operator for operator in state.CONTROL_FLOW}


def refusal(layer: Layer) -> str | None:
    """Why the declarations do not cover a layer, or None if they do."""
    if layer.op in OPERATORS:
        return OPERATORS[layer.op].refusal(layer)
    return "control flow stays with the interpreter" if layer.op in DECLARED else "the operator is not supported"


def static_inputs(layer: Layer) -> list[Tensor]:
    """The inputs of this layer that must be constants or shape arithmetic."""
    positions = OPERATORS[layer.op].static_inputs
    if layer.op == "SLICE" and not movement.slice_start_may_vary(layer):
        positions = (1, *positions)
    tensors = (layer.optional_input(position) for position in positions)
    return [tensor for tensor in tensors if tensor is not None and not is_empty_list(tensor)]


def option_fields(op: str) -> list[tuple[int, int]]:
    """The offset and width of each field that we read from the host's `builtin_data`."""
    operator = DECLARED[op]
    return [] if operator.is_custom else operator.struct.fields


def option_bytes(layer: Layer) -> bytes:
    """What the host's `builtin_data` holds for a layer, at the places that `option_fields` names."""
    return DECLARED[layer.op].struct.encode(layer.options)
