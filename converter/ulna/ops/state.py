"""Operators that keep state between runs: recurrent cells and resource variables."""

from __future__ import annotations

from ulna.ir import DType, Layer, Shape
from ulna.ops.declaration import Operator, require
from ulna.ops.options import ASYMMETRIC_INPUTS, CELL_ACTIVATION, Option
from ulna.ops.types import ANY, each

# Where an LSTM's operands start. Groups of four are in the order of GATES; the peepholes skip the cell gate.
GATES = ("input", "forget", "cell", "output")
INPUT_WEIGHTS, RECURRENT_WEIGHTS, PEEPHOLES, BIASES = 1, 5, 9, 12
PROJECTION, PROJECTION_BIAS, OUTPUT_STATE, CELL_STATE, LAYER_NORMS = 16, 17, 18, 19, 20
# Of an integer cell's state, by the bits that they leave before the point.
CELL_SCALES = [2.0 ** (bits - 15) for bits in range(7)]


def _per_gate(name: str, rank: int) -> str:
    # Without an input gate, the cell couples it to the forget gate.
    return " ".join(f"{gate}_{name}{'?' if gate == 'input' else ''}:{rank}" for gate in GATES)


_CELL_INPUTS = (
    f"{_per_gate('weights', 2)} {_per_gate('recurrent_weights', 2)}"
    f" input_peephole?:1 forget_peephole?:1 output_peephole?:1 {_per_gate('bias', 1)}"
    " projection?:2 projection_bias?:1 output_state cell_state"
    " input_norm?:1 forget_norm?:1 cell_norm?:1 output_norm?:1"
)
_CELL_TYPES = (
    "f32 > f32",
    f"f32 {'q8 ' * 11}{'f32 ' * 4}q8 f32 > f32",
    f"q8 {'q8 ' * 8}{'q16 ' * 3}{'i32 ' * 4}q8 i32 q8 q16 > q8",
)
_CELL_OPTIONS = (CELL_ACTIVATION, Option("cell_clip", 0.0, minimum=0), Option("proj_clip", 0.0, minimum=0))


def _lstm_shape(layer: Layer) -> Shape:
    shape = layer.input(0).shape
    batch = shape[1] if layer.options.get("time_major") else shape[0]
    cells, width = layer.input(RECURRENT_WEIGHTS + 3).shape
    expected: list[Shape] = [
        *[(cells, shape[-1])] * 4,
        *[(cells, width)] * 4,
        *[(cells,)] * 7,
        (width, cells),
        (width,),
    ]
    for position, sizes in [*enumerate(expected, 1), *enumerate([(cells,)] * 4, LAYER_NORMS)]:
        tensor = layer.optional_input(position)
        if tensor is not None:
            require(tensor.shape == sizes, f"input {position} has shape {list(tensor.shape)}, not {list(sizes)}")
    require(layer.optional_input(PROJECTION) or width == cells, "its output is narrower than its cell, unprojected")
    states = (layer.input(OUTPUT_STATE).size, layer.input(CELL_STATE).size)
    require(states == (batch * width, batch * cells), f"its state does not fit a batch of {batch}")
    return (*shape[:-1], width)


def _check_lstm(layer: Layer) -> str | None:
    def present(*positions: int) -> set[bool]:
        return {layer.optional_input(position) is not None for position in positions}

    if not (layer.input(OUTPUT_STATE).is_variable and layer.input(CELL_STATE).is_variable):
        return "its state is not held in variable tensors"
    first = 0 if layer.optional_input(INPUT_WEIGHTS) else 1
    groups = (
        present(INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES),
        present(*range(PEEPHOLES + first, BIASES)),
        present(*range(LAYER_NORMS + first, LAYER_NORMS + 4)),
    )
    if any(len(group) > 1 for group in groups):
        return "only some of its gates have an optional operand"
    if layer.input(0).dtype is DType.INT8 and not (
        len(layer.intermediates) == 5 and layer.intermediates[4].quantization
    ):
        return "only the integer cell with 16-bit gates is supported"
    if layer.input(0).dtype is DType.INT8:
        cell = layer.input(CELL_STATE).quantization
        if cell is None or cell.scale[0] not in CELL_SCALES:
            return "its cell state's scale is not a power of two from 2^-15 to 2^-9"
        cells, width = layer.input(RECURRENT_WEIGHTS + 3).shape
        if groups[1] == {True} and width != cells:
            return "TFLite misplaces an integer cell's peepholes where a projection changes its width"
        if groups[2] == {True} and not all(gate.quantization for gate in layer.intermediates[first:4]):
            return "its gates have no scales for their layer norms"
    return None


OPERATORS = (
    Operator(
        "LSTM",
        f"input:2 {_CELL_INPUTS}",
        _CELL_TYPES,
        _lstm_shape,
        "LSTM",
        (*_CELL_OPTIONS, Option("kernel_type", "FULL", ("FULL", "BASIC"), accepted=("FULL",)), ASYMMETRIC_INPUTS),
        check=_check_lstm,
        keeps=OUTPUT_STATE,
    ),
    Operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        f"input:3 {_CELL_INPUTS}",
        _CELL_TYPES,
        _lstm_shape,
        "UnidirectionalSequenceLSTM",
        (
            *_CELL_OPTIONS,
            Option("time_major", False),
            ASYMMETRIC_INPUTS,
            Option("diagonal_recurrent_tensors", False, accepted=(False,)),
        ),
        check=_check_lstm,
        keeps=OUTPUT_STATE,
    ),
    Operator(
        "VAR_HANDLE",
        "",
        ["> res"],
        lambda layer: layer.output.shape,
        "VarHandle",
        (Option("container", ""), Option("shared_name", "")),
    ),
    # Only the model knows a variable's shape, which may have been assigned in another graph.
    Operator("READ_VARIABLE", "handle", each("res > T", ANY), lambda layer: layer.output.shape),
    Operator("ASSIGN_VARIABLE", "handle value", each("res T >", ANY), lambda layer: [], outputs=0),
)

# These stay with the interpreter. They are declared so that readers and the writer know which graphs they call.
CONTROL_FLOW = tuple(
    Operator(name, "inputs?*", (), lambda layer: [], table, [Option(f"{role}_subgraph_index", 0) for role in roles])
    for name, table, roles in (
        ("WHILE", "While", ("cond", "body")),
        ("IF", "If", ("then", "else")),
        ("CALL_ONCE", "CallOnce", ("init",)),
    )
)
