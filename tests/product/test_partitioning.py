"""Which nodes are claimed, why the others are not, and that the results are right either way."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ulna
from product.support import (
    assert_close,
    converted,
    delegated,
    foreign,
    run,
    saved,
    small_network,
    split_network,
    stock,
    strict,
    weights,
)
from ulna.ir import Layer
from ulna.network import Network
from ulna.tools.inspect import inspect


@pytest.fixture
def check(tmp_path, remove_compiler, capfd):
    """Runs the feeds in turn, compiled and then converted. Returns the summary."""

    def check(net, *feeds):
        path = saved(net, tmp_path)
        summary, stored = inspect(path), converted(path)
        interpreters = [stock(path), delegated(path)]
        remove_compiler()
        interpreters.append(delegated(stored))
        for feed in feeds:
            expected, *others = (run(interpreter, *feed) for interpreter in interpreters)
            for outputs in others:
                assert_close(outputs, expected)
        assert "ulna:" not in capfd.readouterr().err
        return summary

    return check


def left(summary):
    return {node.operator: node.reason for node in summary.fallbacks}


def test_an_unknown_operator_splits_the_model(check):
    summary = check(split_network(), [weights(2, 6)])
    assert [partition.nodes for partition in summary.partitions] == [[0], [2]]
    assert left(summary) == {"REVERSE_SEQUENCE": "the operator is not supported"}


def test_a_model_with_nothing_to_claim(check):
    net = Network()
    net.output(foreign(net, net.input((2, 3))))
    assert check(net, [weights(2, 3)]).partitions == []


def test_half_precision_weights_serve_two_partitions(check):
    net = Network()
    matrix = net.dequantize(net.constant(weights(6, 6).astype(np.float16)))
    net.output(net.fully_connected(foreign(net, net.fully_connected(net.input((2, 6)), matrix)), matrix))
    summary = check(net, [weights(2, 6)])
    assert (len(summary.partitions), list(left(summary))) == (2, ["REVERSE_SEQUENCE"])


def test_a_folded_constant_still_reaches_the_interpreter_and_the_outputs(check):
    net = Network()
    for_host, for_output = (net.dequantize(net.constant(weights(2, 6, seed=n).astype(np.float16))) for n in (1, 2))
    total = net.add(net.add(net.input((2, 6)), for_host), for_output)
    net.output(total, foreign(net, for_host), for_output)
    assert [node.node for node in check(net, [weights(2, 6)]).fallbacks] == [0, 4]


def test_a_partition_of_constants_alone(check):
    net = Network()
    matrix = net.dequantize(net.constant(weights(6, 6).astype(np.float16)))
    net.output(net.fully_connected(foreign(net, net.input((2, 6))), matrix))
    assert [partition.nodes for partition in check(net, [weights(2, 6)]).partitions] == [[0], [2]]


def test_shape_arithmetic_in_another_partition_leaves_its_reader(check):
    net = Network()
    source = net.input((2, 6))
    shape = net.shape(source)
    net.output(net.tanh(net.reshape(net.transpose(foreign(net, source), [1, 0]), shape)))
    reasons = left(check(net, [weights(2, 6)]))
    assert reasons.keys() == {"REVERSE_SEQUENCE", "RESHAPE"}
    assert reasons["RESHAPE"] == "input 1 is known only at run time"


def test_a_data_dependent_tail_stays_with_the_interpreter(check, compiles):
    net = Network()
    scores = net.tanh(net.input((8,)))
    [places] = net.stand_in("WHERE", [net.greater(scores, 0)], [net.tensor((-1, 1), "int64")])
    net.output(net.mul(net.gather_nd(scores, places), 2))
    summary = check(net, *([weights(8, seed=seed)] for seed in range(5)))
    assert left(summary).keys() == {"WHERE", "GATHER_ND", "MUL"}
    assert "depend on the values" in left(summary)["MUL"]
    assert all(shapes == [(8,)] for shapes in compiles)


def list_update(step=1, shows_front=False, detour=False):
    net = Network()
    items, item, place = net.input((5, 2, 3)), net.input((1, 2, 3)), net.input((), "int32")

    def bound(number, rest):
        return net.concatenation([net.reshape(number, [1]), np.int32([rest, rest])], axis=0)

    def part(start, size):
        return net.insert(Layer("SLICE", [items, start, size], [net.tensor((-1, 2, 3))])).output

    front = part(net.constant(np.int32([0, 0, 0])), bound(place, -1))
    back = part(bound(net.add(place, step), 0), net.constant(np.int32([-1, -1, -1])))
    item = foreign(net, net.neg(item)) if detour else item
    options = {"axis": 0, "fused_activation_function": "NONE"}
    joined = net.insert(Layer("CONCATENATION", [front, item, back], [net.tensor((5, 2, 3))], options)).output
    net.output(net.tanh(joined), *[front] * shows_front)
    return net


LIST_FEEDS = [[weights(5, 2, 3), weights(1, 2, 3, seed=place), np.int32(place)] for place in (2, 1, 3)]


def test_setting_an_item_of_a_list_is_delegated(check):
    summary = check(list_update(), *LIST_FEEDS, *([*LIST_FEEDS[0][:2], np.int32(edge)] for edge in (0, 4)))
    assert (summary.fallbacks, len(summary.partitions)) == ([], 1)


@pytest.mark.parametrize("change", [{"step": 2}, {"step": 0}, {"shows_front": True}, {"detour": True}])
def test_other_joins_of_slices_are_not(check, change):
    assert {"SLICE", "CONCATENATION"} <= left(check(list_update(**change), *LIST_FEEDS)).keys()


@pytest.mark.parametrize("place", [-1, 5])
def test_an_item_beyond_a_list_is_an_error(place):
    with pytest.raises(RuntimeError, match="out of range"):
        run(delegated(list_update()), *LIST_FEEDS[0][:2], np.int32(place))


def loop(grows):
    net = Network()
    condition, body = net.subgraph(), net.subgraph()
    count, _ = condition.input((), "int32"), condition.input((2,))
    condition.output(condition.less(count, 3))
    count, state = body.input((), "int32"), body.input((2,))
    state = body.tanh(body.concatenation([state, state], axis=0) if grows else state)
    body.output(body.add(count, 1), state)
    outputs = [net.tensor((), "int32"), net.tensor((2,))]
    inputs = [net.input((), "int32"), net.input((2,))]
    _, state = net.stand_in("WHILE", inputs, outputs, cond_subgraph_index=condition, body_subgraph_index=body)
    net.output(net.mul(state, 3))
    return net


def test_a_loop_body_is_delegated(check):
    summary = check(loop(grows=False), [0, weights(2)], [2, weights(2)], [5, weights(2)])
    assert list(left(summary)) == ["WHILE"]
    assert [partition.subgraph for partition in summary.partitions] == [0, 1, 2]


def test_a_loop_whose_shapes_grow_is_not(check):
    summary = check(loop(grows=True), [0, weights(2)], [2, weights(2)])
    assert summary.partitions == []
    assert "change between calls" in left(summary)["TANH"]


@pytest.mark.parametrize("same_shape", [True, False])
def test_branches(check, same_shape):
    net = Network()
    first, second = net.subgraph(), net.subgraph()
    first.output(first.tanh(first.input((4,))))
    second.output(second.slice(second.input((4,)), [0], [4 if same_shape else 2]))
    inputs = [net.input((1,), "bool"), net.input((4,))]
    [result] = net.stand_in("IF", inputs, [net.tensor((4,))], then_subgraph_index=first, else_subgraph_index=second)
    net.output(net.mul(result, 3))
    summary = check(net, [[True], weights(4)], [[False], weights(4)])
    assert left(summary).keys() == ({"IF"} if same_shape else {"IF", "MUL"})


def test_other_partitions_than_the_stored_ones_are_compiled_again(tmp_path):
    path = converted(saved(small_network(), tmp_path))
    delegate = ulna.load_delegate(disable_tflite_runtime_fallback=True)
    interpreter = Interpreter(str(path), experimental_delegates=[delegate], experimental_preserve_all_tensors=True)
    assert_close(run(interpreter, weights(1, 9, 9, 4)), run(stock(path), weights(1, 9, 9, 4)))


def test_disabled_fallback_names_the_node():
    with pytest.raises(RuntimeError, match=r"node 1 \(REVERSE_SEQUENCE\).*not supported"):
        strict(split_network())
