"""Shape inference, against the stock interpreter."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from frontend.support import each_corpus_model, run_reference
from ulna import ops
from ulna.errors import ModelError
from ulna.network import Network
from ulna.optimizer.shapes import infer_shapes, is_shape_arithmetic
from ulna.tflite.reader import read_model


@each_corpus_model
def test_corpus_operators_are_covered(path):
    layers = [layer for graph in read_model(path).graphs for layer in graph]
    assert {layer.op for layer in layers if ops.refusal(layer)} <= {"WHILE", "CALL_ONCE"}


@each_corpus_model
def test_inferred_shapes_are_the_interpreters(path):
    graph = read_model(path).graphs[0]
    # Only XNNPACK runs MediaPipe's operators, and it leaves the file's shapes in place.
    needs_xnnpack = any(layer.op == "Convolution2DTransposeBias" for layer in graph)
    resolver = OpResolverType.AUTO if needs_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
    for tensor in graph.inputs:
        if tensor.shape_signature and -1 in tensor.shape_signature[1:]:
            tensor.shape = (tensor.shape[0], *(13 if size < 0 else size for size in tensor.shape_signature[1:]))
            interpreter.resize_tensor_input(tensor.index, tensor.shape)
    interpreter.allocate_tensors()
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], np.ones(details["shape"], details["dtype"]))
    interpreter.invoke()
    expected = {details["index"]: tuple(details["shape"]) for details in interpreter.get_tensor_details()}

    inferred = {
        tensor.index: tensor
        for layer in graph
        if layer.op in ops.OPERATORS and layer.op not in ("READ_VARIABLE", "VAR_HANDLE")
        for tensor in layer.outputs
    }
    for tensor in inferred.values():
        tensor.shape = (99,)
    infer_shapes(graph)
    assert {index: tensor.shape for index, tensor in inferred.items()} == {index: expected[index] for index in inferred}


ARITHMETIC = {
    "slice and pack": lambda net, sizes: net.pack(net.strided_slice(sizes, [-1], [0], [1], shrink_axis_mask=1), 5),
    "unpack": lambda net, sizes: net.sub(*net.unpack(sizes)[1:]),
    "gather and join": lambda net, sizes: net.concatenation(net.gather(sizes, [2, 0]), [-1]),
    "product": lambda net, sizes: net.reduce_prod(sizes, [0], keep_dims=True),
    "division truncates": lambda net, sizes: net.div(net.neg(sizes), 2),
    "floor division": lambda net, sizes: net.add(net.floor_div(sizes, -2), net.floor_mod(sizes, -4)),
    "scaled": lambda net, sizes: net.cast(net.mul(net.cast(sizes, dtype="float32"), 1.5), dtype="int32"),
    "range": lambda net, sizes: net.range(1, net.sum(sizes, [0]), 3),
    "select": lambda net, sizes: net.select(net.less(sizes, 4), net.maximum(sizes, 3), net.minimum(sizes, 6)),
    "broadcast": lambda net, sizes: net.broadcast_args(sizes, [4, 1, 1, 1]),
    "rank": lambda net, sizes: net.expand_dims(net.rank(sizes), 0),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_shape_arithmetic_becomes_a_constant(name):
    net = Network()
    net.output(ARITHMETIC[name](net, net.shape(net.input((2, 3, 7)))))
    (expected,) = run_reference(net.to_tflite(), np.zeros((2, 3, 7)))
    graph, static = read_model(net.to_tflite()).graphs[0], set()
    for layer in graph:
        assert is_shape_arithmetic(layer, static)
        static.update(layer.outputs)
    infer_shapes(graph)
    assert graph.layers == []
    assert graph.outputs[0].index is None
    np.testing.assert_array_equal(graph.outputs[0].values(), expected, strict=True)


def test_run_time_values_and_weights_are_not_shape_arithmetic():
    net = Network()
    net.add(net.input((2,), "int32"), 1)
    net.add(np.arange(1000, dtype=np.int32), 1)
    net.add(np.ones(2, np.float32), 1)
    infer_shapes(net)
    assert len(net.layers) == 3


def test_an_impossible_resize_names_the_layer():
    net = Network()
    net.output(net.reshape(net.input((2, 6)), [-1, 4], name="rows"))
    net.inputs[0].shape = (2, 5)
    with pytest.raises(ModelError, match=r"RESHAPE 'rows': cannot reshape \[2, 5\] to \[-1, 4\]"):
        infer_shapes(net)


def test_a_slice_may_start_anywhere_unless_it_runs_to_the_end():
    net = Network()
    source, start = net.input((9,)), net.input((1,), "int32")
    assert net.slice(source, start, [4]).shape == (4,)
    net.slice(source, start, [-1], shape=(1,))
    assert [start in ops.static_inputs(layer) for layer in net] == [False, True]
