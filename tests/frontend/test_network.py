"""The builder and the writer."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from frontend.support import describe_layer, doubling_network, each_corpus_model, run_reference
from ulna.errors import ModelError
from ulna.ir import Quantization
from ulna.network import Network


@each_corpus_model
def test_a_loaded_model_is_written_back_the_same(path):
    original = Network.load(path)
    data = original.to_tflite()
    Interpreter(model_content=data).allocate_tensors()
    before, after = original.model, Network.load(data).model
    for old, new in zip(before.graphs, after.graphs, strict=True):
        assert [*map(describe_layer, old)] == [*map(describe_layer, new)]
    assert before.metadata == after.metadata
    assert [(s.key, [*s.inputs]) for s in before.signatures] == [(s.key, [*s.inputs]) for s in after.signatures]


@pytest.mark.parametrize("weights_outside", [False, True])
def test_a_network_may_be_saved_over_its_own_file(tmp_path, weights_outside):
    path = tmp_path / "model.tflite"
    doubling_network().save(path, weights_outside)
    net = Network.load(path)
    net.output(net.add(net.outputs[0], 1))
    net.save(path, weights_outside)
    assert [output.tolist() for output in run_reference(path, [[1, 2, 3]])] == [[[2, 4, 6]], [[3, 5, 7]]]
    assert list(tmp_path.iterdir()) == [path]


def test_while_loop():
    net = Network()
    condition, body = net.subgraph(), net.subgraph()
    condition.output(condition.less(condition.input(()), 100))
    body.output(body.mul(body.input(()), 3))
    loop = {"cond_subgraph_index": condition, "body_subgraph_index": body}
    net.output(*net.stand_in("WHILE", [net.input(())], [net.tensor(())], **loop))
    assert run_reference(net.to_tflite(), 2) == [162]


def test_signatures_share_a_resource_variable():
    net = Network()
    start, peek = net.subgraph(), net.subgraph()
    start.assign_variable(start.var_handle(shared_name="total"), [10.0])
    net.stand_in("CALL_ONCE", [], [], init_subgraph_index=start)
    handle = net.var_handle(shared_name="total")
    total = net.add(net.read_variable(handle, shape=(1,)), net.input((1,), name="amount"))
    net.assign_variable(handle, total)
    net.output(total)
    net.signature("deposit")
    peek.output(peek.read_variable(peek.var_handle(shared_name="total"), shape=(1,), name="total"))
    peek.signature("peek")
    interpreter = Interpreter(model_content=net.to_tflite())
    for _ in range(2):
        interpreter.get_signature_runner("deposit")(amount=np.float32([4]))
    assert interpreter.get_signature_runner("peek")()["total"] == [18]


def test_an_undeclared_operator_keeps_its_options():
    net = Network()
    inputs, options = [net.input((1, 3)), [2]], {"seq_dim": 1, "batch_dim": 0}
    net.output(*net.stand_in("REVERSE_SEQUENCE", inputs, [net.tensor((1, 3))], "ReverseSequenceOptions", **options))
    again = Network.load(net.to_tflite()).to_tflite()
    assert run_reference(again, [[1, 2, 3]])[0].tolist() == [[2, 1, 3]]


@pytest.mark.parametrize("block", [(), (1, 4), (2, 2)])
def test_sparse_constants(block):
    random = np.random.default_rng(0)
    values = np.float32(random.normal(size=(6, 8)) * (random.random((6, 8)) < 0.2))
    net = Network()
    sparse = net.sparse_constant(values, block=block)
    net.output(net.densify(sparse))
    assert sparse.data.size < values.size
    np.testing.assert_array_equal(run_reference(net.to_tflite())[0], values)


def test_int4_and_blockwise_constants():
    values, scales = np.arange(128).reshape(2, 64) % 15 - 7, np.array([[1, 0.5], [2, 4]])
    net = Network()
    net.output(net.dequantize(net.constant(values[:, :3], Quantization.of(0.5), dtype="int4")))
    net.output(net.embedding_lookup([1, 0], net.blockwise_constant(values, scales)))
    plain, blockwise = run_reference(net.to_tflite())
    np.testing.assert_array_equal(plain, values[:, :3] / 2)
    np.testing.assert_array_equal(blockwise, (values * scales.repeat(32, axis=1))[::-1])


def test_a_shape_may_be_computed():
    net = Network()
    assert net.reshape(net.input((6,)), net.shape(net.input((2, 3)))).shape == (2, 3)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda net, x: net.conv_2d(x, np.ones((4, 3, 3, 2))), "CONV_2D: its input has 3 channels"),
        (lambda net, x: net.conv_2d(x, np.ones((4, 3))), "filter has rank 2, not 4"),
        (lambda net, x: net.conv_2d(x), "filter is missing"),
        (lambda net, x: net.max_pool_2d(x, strid_w=2), "did you mean 'stride_w'"),
        (lambda net, x: net.max_pool_2d(x, stride_w=0), "stride_w is 0"),
        (lambda net, x: net.max_pool_2d(x, stride_w=1.5), "stride_w must be int"),
        (lambda net, x: net.max_pool_2d(x, padding="FULL"), "padding FULL"),
        (lambda net, x: net.add(x, np.ones(5)), "do not broadcast"),
        (lambda net, x: net.add(x, np.ones(3, np.int32)), r"types \(float32, int32\)"),
        (lambda net, x: net.quantize(x), "give the output's quantization"),
        (lambda net, x: net.cast(x), "give the output's dtype"),
        (lambda net, x: net.mean(x, [4]), "axis 4 does not exist"),
        (lambda net, x: net.reshape(x, net.input((2,), "int32")), "depends on run-time values"),
        (lambda net, x: net.input((1,), "float128"), "not a supported type"),
        (lambda net, x: net.constant([300], dtype="int8"), "do not fit"),
        (lambda net, x: net.constant([1, 2], Quantization.of([1, 2, 3]), dtype="int8"), "3 scales"),
    ],
)
def test_a_mistake_is_reported_at_the_call_and_adds_nothing(mistake, complaint):
    net = Network()
    image = net.input((1, 8, 8, 3))
    with pytest.raises(ModelError, match=complaint):
        mistake(net, image)
    assert net.layers == image.consumers == []


def test_a_misspelt_operator_gets_a_suggestion():
    with pytest.raises(AttributeError, match="did you mean 'conv_2d'"):
        Network().conv2d()
