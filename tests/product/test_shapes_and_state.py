"""Resizing, variables and signatures."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from product.support import (
    assert_close,
    converted,
    delegated,
    foreign,
    run,
    saved,
    small_network,
    stock,
    strict,
    weights,
)
from ulna.errors import UlnaError
from ulna.network import Network
from ulna.tools.inspect import inspect


def test_resizing_there_and_back_compiles_each_of_16_shapes_once(compiles):
    net = small_network()
    ours, reference = strict(net), stock(net)
    for size in [*range(9, 25), *range(24, 8, -1)]:
        image = weights(1, size, 9, 4)
        assert_close(run(ours, image), run(reference, image))
    assert len(compiles) == 16
    for size in (40, 9, 24):
        run(ours, weights(1, size, 9, 4))
    assert compiles[16:] == [[(1, 40, 9, 4)], [(1, 24, 9, 4)]]


def test_shape_arithmetic_follows_a_resize():
    net = Network()
    source = net.input((-1, 3, 4))
    batch = net.strided_slice(net.shape(source), [0], [1], [1])
    net.output(net.reshape(net.tanh(source), net.concatenation([batch, net.constant([12])], axis=0)), batch)
    ours = strict(net)
    for size in (1, 5, 2):
        assert_close(run(ours, weights(size, 3, 4)), run(stock(net), weights(size, 3, 4)))


@pytest.mark.parametrize(("padding", "height", "width"), [("SAME", 11, 21), ("VALID", 13, 22)])
def test_a_transposed_convolution_with_a_stored_shape_follows_a_resize_as_in_xnnpack(padding, height, width):
    net = Network()
    operands = [1, height, width, 5], weights(5, 3, 4, 8), net.input((1, 6, 7, 8)), weights(5)
    net.output(net.transpose_conv(*operands, stride_h=2, stride_w=3, padding=padding))
    ours, xnnpack = strict(net), Interpreter(model_content=net.to_tflite())
    for shape in ((1, 6, 7, 8), (4, 6, 7, 8), (1, 9, 4, 8), (1, 6, 7, 8)):
        assert_close(run(ours, weights(*shape)), run(xnnpack, weights(*shape)))


def test_a_transposed_convolution_whose_stored_shape_never_fitted_is_left_to_the_interpreter(tmp_path):
    net = Network()
    net.output(net.transpose_conv([1, 9, 9, 5], weights(5, 3, 3, 8), net.input((1, 3, 3, 8)), stride_h=2, stride_w=2))
    assert "its output shape is not one" in str(inspect(saved(net, tmp_path)))
    with pytest.raises(RuntimeError, match=r"transpose_conv\.cc"):
        delegated(net).allocate_tensors()


def test_a_mask_made_of_ranges_is_not_stored(tmp_path):
    net = Network()
    scores = net.input((600, 600))
    places = net.range(0, net.strided_slice(net.shape(scores), [0], [1], [1], shrink_axis_mask=1), 1)
    net.output(net.select_v2(net.less(net.expand_dims(places, 1), places), -9.0, scores))
    path = converted(saved(net, tmp_path))
    assert path.stat().st_size < 600 * 600 / 8
    assert_close(run(strict(path), weights(600, 600)), run(stock(net), weights(600, 600)))


def test_stored_shapes_need_no_compiler_and_others_name_the_option(tmp_path, remove_compiler):
    path = converted(saved(small_network(), tmp_path), "image=1x5x7x4", "image=3x4x4x4")
    remove_compiler()
    ours = strict(path)
    for shape in ((1, 5, 7, 4), (1, 9, 9, 4), (3, 4, 4, 4)):
        assert_close(run(ours, weights(*shape)), run(stock(path), weights(*shape)))
    with pytest.raises(RuntimeError, match=r"1x6x6x4.*--shape"):
        run(ours, weights(1, 6, 6, 4))
    assert_close(run(ours, weights(1, 5, 7, 4)), run(stock(path), weights(1, 5, 7, 4)))


def test_a_converted_model_compiles_only_new_shapes(tmp_path, compiles):
    path = converted(saved(small_network(), tmp_path))
    compiles.clear()
    ours = strict(path)
    for size in (9, 6):
        assert_close(run(ours, weights(1, size, 9, 4)), run(stock(path), weights(1, size, 9, 4)))
    assert compiles == [[(1, 6, 9, 4)]]


def test_an_impossible_shape_is_an_error_that_can_be_undone():
    net = small_network()
    ours = strict(net)
    with pytest.raises(RuntimeError, match=r"1x9x9x3.*CONV_2D"):
        run(ours, weights(1, 9, 9, 3))
    assert_close(run(ours, weights(1, 9, 9, 4)), run(stock(net), weights(1, 9, 9, 4)))


def test_placeholder_shapes_wait_for_a_resize(tmp_path, remove_compiler):
    net = Network()
    source = net.input((6,), name="x")
    net.output(net.tanh(net.reshape(source, [-1, 3])))
    source.shape, source.shape_signature = (1,), (-1,)
    path, expected = saved(net, tmp_path), [np.tanh(weights(9)).reshape(3, 3)]
    assert_close(run(strict(path), weights(9)), expected)
    with pytest.raises(UlnaError, match="--shape"):
        converted(path)
    path = converted(path, "x=9")
    remove_compiler()
    assert_close(run(strict(path), weights(9)), expected)


def account(detour=False, host_reads=False):
    """`deposit` adds to a resource variable and `peek` reads it."""
    net = Network()
    start, peek = net.subgraph(), net.subgraph()
    start.assign_variable(start.var_handle(shared_name="total"), [[10.0, 20.0]])
    net.stand_in("CALL_ONCE", [], [], init_subgraph_index=start)
    handle, amounts = net.var_handle(shared_name="total"), net.input((1, 2), name="amounts")
    total = net.add(net.read_variable(handle, shape=(1, 2)), net.sum(amounts, [0], keep_dims=True))
    total = foreign(net, total) if detour else total
    net.assign_variable(handle, total)
    net.output(net.mul(total, 2, name="doubled"))
    net.signature("deposit")
    handle = peek.var_handle(shared_name="total")
    if host_reads:
        reader = net.subgraph()
        reader.output(reader.read_variable(reader.input((), "resource"), shape=(1, 2)))
        branches = {"then_subgraph_index": reader, "else_subgraph_index": reader}
        peek.output(*peek.stand_in("IF", [[True], handle], [peek.tensor((1, 2), name="total")], **branches))
    else:
        peek.output(peek.read_variable(handle, shape=(1, 2), name="total"))
    peek.signature("peek")
    return net


def transactions(interpreter):
    results = []
    for step, rows in enumerate((1, 1, 3, 1)):
        results += run(interpreter, weights(rows, 2, seed=step))
        results += interpreter.get_signature_runner("peek")().values()
        if step == 1:
            interpreter.reset_all_variables()
    return results


@pytest.mark.parametrize("detour", [False, True])
def test_resource_variables_outlast_resizes_and_resets(tmp_path, remove_compiler, detour, capfd):
    path = saved(account(detour), tmp_path)
    assert {node.operator for node in inspect(path).fallbacks} <= {"CALL_ONCE", "REVERSE_SEQUENCE"}
    expected, stored = transactions(stock(path)), converted(path, "amounts=3x2")
    assert_close(transactions(delegated(path)), expected)
    remove_compiler()
    assert_close(transactions(delegated(stored)), expected)
    assert "ulna:" not in capfd.readouterr().err


def test_interpreters_that_share_a_delegate_keep_their_own_variables():
    first = delegated(account())
    second = delegated(account(), delegate=first._delegates[0])
    expected = transactions(stock(account()))
    assert_close(transactions(first), expected)
    assert_close(transactions(second), expected)


def test_a_variable_that_the_interpreter_reads_is_left_to_it_everywhere(tmp_path):
    path = saved(account(host_reads=True), tmp_path)
    claimed = {name for partition in inspect(path).partitions for name in partition.operators}
    assert claimed == {"ADD", "SUM", "MUL"}
    assert_close(transactions(delegated(path)), transactions(stock(path)))


def test_variable_tensors_carry_state_until_reset():
    net = Network()
    gates = [weights(4, 3, seed=n) for n in range(4)] + [weights(4, 4, seed=n) for n in range(4)]
    biases = [weights(4, seed=n) for n in range(4)]
    operands = [*gates, None, None, None, *biases, None, None, net.variable((1, 4)), net.variable((1, 4))]
    net.output(net.unidirectional_sequence_lstm(net.input((1, 2, 3)), *operands, fused_activation_function="TANH"))

    def three_runs(interpreter):
        results = run(interpreter, weights(1, 2, 3)) + run(interpreter, weights(1, 2, 3))
        interpreter.reset_all_variables()
        return results + run(interpreter, weights(1, 2, 3))

    first, second, after_reset = ours = three_runs(strict(net))
    assert_close(ours, three_runs(stock(net)))
    assert np.array_equal(first, after_reset) and not np.allclose(first, second)
