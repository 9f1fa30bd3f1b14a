"""The file reader and the host reader, against each other and against damage."""

import mmap
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers
from hypothesis import given, settings
from hypothesis import strategies as st

from frontend.support import describe_layer, doubling_network, each_corpus_model
from ulna import ops
from ulna._ffi import ffi
from ulna.errors import ModelError
from ulna.ir import DType
from ulna.network import Network
from ulna.ops import flexbuffer
from ulna.ops.codes import BUILTIN_NAMES
from ulna.tflite.host import HostReader
from ulna.tflite.reader import read_model
from ulna.tflite.schema import enum_names, schema


class Spy:
    """A delegate that claims nothing, and describes each graph that the host shows it."""

    def __init__(self):
        self.graphs = []
        self._prepare = ffi.callback("TfLiteStatus(TfLiteContext *, TfLiteDelegate *)", self._read, error=1)
        self._delegate = ffi.new("TfLiteDelegate *", {"Prepare": self._prepare, "flags": 1})

    def _get_native_delegate_pointer(self):
        return int(ffi.cast("uintptr_t", self._delegate))

    def _read(self, context, delegate):
        reader, plan = HostReader(context), ffi.new("TfLiteIntArray **")
        node, registration = ffi.new("TfLiteNode **"), ffi.new("TfLiteRegistration **")
        context.GetExecutionPlan(context, plan)
        self.graphs.append([])
        for index in ffi.unpack(plan[0].data, plan[0].size):
            context.GetNodeAndRegistration(context, index, node, registration)
            layer = reader.layer(index, node[0], registration[0])
            has_struct = layer.op in ops.DECLARED and node[0].builtin_data
            raw = ffi.buffer(node[0].builtin_data, ops.DECLARED[layer.op].struct.size)[:] if has_struct else b""
            self.graphs[-1].append(facts(layer, raw))
        return 0


def facts(layer, option_bytes):
    fields = ops.option_fields(layer.op) if layer.op in ops.DECLARED else []
    indices = [tensor and tensor.index for tensor in (*layer.inputs, *layer.outputs)]
    return layer.index, indices, describe_layer(layer), [option_bytes[at : at + width] for at, width in fields]


def assert_readers_agree(data):
    spy = Spy()
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    Interpreter(model_content=data, experimental_delegates=[spy], experimental_op_resolver_type=resolver)
    expected = [
        [facts(layer, ops.option_bytes(layer) if layer.op in ops.DECLARED else b"") for layer in graph]
        for graph in read_model(data).graphs
    ]
    assert spy.graphs == expected


@each_corpus_model
def test_both_readers_give_the_same_graph(path):
    assert_readers_agree(path.read_bytes())


@pytest.mark.parametrize("operator", [op for op in ops.DECLARED.values() if op.options], ids=lambda op: op.name)
def test_every_option_lies_where_it_is_declared(operator):
    """Changing one option at a time shows a field that is misplaced or swapped."""
    net = Network()
    source = net.input((1,))
    for option in operator.options:
        others = {bool: not option.default, int: 7, float: 0.375, tuple: (3, 1, 2), str: "text", DType: DType.INT64}
        value = option.names[-1] if option.names else others[type(option.default)]
        net.output(*net.stand_in(operator.name, [source], [net.tensor((1,))], **{option.name: value}))
    data = net.to_tflite()
    assert [layer.options for layer in read_model(data).graphs[0]] == [layer.options for layer in net]
    assert_readers_agree(data)


def test_readers_agree_on_blockwise_and_sparse_weights():
    net = Network()
    blockwise = net.blockwise_constant(np.arange(128).reshape(2, 64) % 16 - 8, [[1, 2], [3, 4]])
    net.output(net.fully_connected(net.input((1, 64)), blockwise))
    net.output(net.densify(net.sparse_constant(np.eye(8), block=(1, 4))))
    assert_readers_agree(net.to_tflite())


def test_operator_codes_are_the_schemas():
    known = enum_names(schema.BuiltinOperator)
    assert all(known.get(code, name) == name for code, name in BUILTIN_NAMES.items())


def test_a_custom_operator_is_not_taken_for_the_builtin_of_its_name():
    net = Network()
    net.output(*net.stand_in("CUSTOM:ADD", [net.input((1,))] * 2, [net.tensor((1,))]))
    (layer,) = read_model(net.to_tflite()).graphs[0]
    assert ops.refusal(layer) == "the operator is not supported"


def test_the_delegates_path_imports_numpy_and_cffi_only():
    code = "import sys, ulna.tflite.host, ulna.optimizer.shapes; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"flatbuffers", "ai_edge_litert", "pycparser"} & set(modules)


_NUMBERS = st.integers(-(2**63), 2**63 - 1)
_VALUES = _NUMBERS | st.booleans() | st.floats(-1e30, 1e30) | st.text("abc") | st.lists(_NUMBERS).map(tuple)


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text("xyz_", min_size=1), _VALUES), st.data())
def test_flexbuffer_maps(entries, data):
    encoded = bytearray(flexbuffers.Dumps(entries))
    assert flexbuffer.read_map(bytes(encoded)) == entries
    encoded[data.draw(st.integers(0, len(encoded) - 1))] = data.draw(st.integers(0, 255))
    assert isinstance(flexbuffer.read_map(bytes(encoded)), dict)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "No such file"), (b"", "not a TFLite model"), (b"plain text", "not a TFLite model")],
)
def test_what_is_not_a_model_is_named(tmp_path, content, complaint):
    path = tmp_path / "odd\nname"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=complaint) as caught:
        read_model(path)
    assert "odd\\nname" in str(caught.value)


def test_a_folder_is_not_a_model(tmp_path):
    with pytest.raises(ModelError, match="not a file"):
        read_model(tmp_path)


@pytest.mark.parametrize("weights_outside", [False, True])
def test_every_truncation_is_an_error(weights_outside):
    data = doubling_network().to_tflite(weights_outside)
    for length in range(len(data.rstrip(b"\0"))):
        with pytest.raises(ModelError):
            read_model(data[:length])


def test_damage_gives_a_model_or_one_line():
    data, random, complaints = doubling_network().to_tflite(), np.random.default_rng(0), []
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= int(random.integers(1, 256))
        try:
            for layer in read_model(damaged).graphs[0]:
                ops.refusal(layer)
        except ModelError as error:
            complaints.append(str(error))
    assert complaints
    assert not any("\n" in complaint for complaint in complaints)


def test_weights_beyond_4_gb_are_mapped_not_read(tmp_path):
    data, far = doubling_network().to_tflite(weights_outside=True), 5 << 30
    near = schema.Model.GetRootAs(data).Buffers(1).Offset()
    path = tmp_path / "hollow.tflite"
    with path.open("wb") as file:
        file.write(data[:near].replace(near.to_bytes(8, "little"), far.to_bytes(8, "little")))
        file.seek(far)
        file.write(data[near:])
    weights = read_model(path).graphs[0].layers[0].input(1)
    assert (weights.values() == 2 * np.eye(3)).all()
    assert isinstance(weights.data.base.obj, mmap.mmap)
