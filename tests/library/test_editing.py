"""Edits, order, printing, and users' own rules."""

import numpy as np
import pytest

import ulna
from frontend.support import run_reference
from library.support import assert_close, assert_sound, conv, network, operators

X = np.float32([[0.5, -1, 2]])


def forked():
    net = network(lambda n, x: n.add(n.neg(y := n.sin(x, name="same"), name="same"), y), X.shape)
    net.signature("main")
    return net, *net


def assert_computes(net, expected):
    assert_sound(net)
    assert_close(run_reference(net.to_tflite(), X), [np.float32(expected)])
    assert_close(net.run(X), [np.float32(expected)])
    assert [*net.model.signatures[0].outputs.values()] == [*net.outputs]


def test_insert_before_one_input():
    net, _, negation, _ = forked()
    net.insert_before(negation, 0, net.relu)
    assert operators(net) == "SIN RELU NEG ADD"
    assert_computes(net, np.minimum(np.sin(X), 0))


def test_insert_after_an_input_a_layer_and_an_output():
    net, _, negation, _ = forked()
    net.insert_after(net.inputs[0], lambda x: net.mul(x, 2))
    net.insert_after(negation.output, net.abs)
    net.insert_after(net.outputs[0], lambda x: net.sum(x, [1]))
    assert operators(net) == "MUL SIN NEG ABS ADD SUM"
    assert_computes(net, (np.abs(np.sin(2 * X)) + np.sin(2 * X)).sum(1))


def test_a_new_shape_reaches_later_layers():
    net, sine, negation, _ = forked()
    net.remove(negation)
    net.insert_after(sine.output, lambda x: net.tile(x, [2, 1]))
    assert net.outputs[0].shape == (2, 3)
    assert_computes(net, np.tile(2 * np.sin(X), (2, 1)))


def test_replace_a_subgraph():
    net, sine, negation, addition = forked()
    [result] = net.replace([negation, addition], lambda y: net.square(y))
    assert net.layers == [sine, result.producer]
    assert_computes(net, np.sin(X) ** 2)


def test_a_replacement_with_several_outputs_is_put_in_order():
    net = network(lambda n, x: n.sub(n.abs(n.sin(x)), n.cos(x)), X.shape)
    net.signature("main")
    net.replace([net.layers[0], net.layers[2]], lambda x: [net.neg(x), net.exp(x)])
    assert_computes(net, np.abs(X) - np.exp(X))


def test_connecting_to_a_later_layer_reorders():
    net = network(lambda n, x: n.sub(n.abs(x), n.cos(x)), X.shape)
    net.signature("main")
    net.connect(net.layers[0], 0, net.layers[1].output)
    assert operators(net) == "COS ABS SUB"
    assert_computes(net, np.abs(np.cos(X)) - np.cos(X))


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda n, sin, neg, add: n.connect(sin, 0, add.output), "cycle through"),
        (lambda n, sin, neg, add: n.connect(neg, 0, neg.output), "cycle through NEG"),
        (lambda n, sin, neg, add: n.insert_after(sin.output, lambda x: n.mul(x, neg.output)), "cycle"),
        (lambda n, sin, neg, add: n.replace([sin, add], lambda x, y: [n.mul(x, y), n.abs(y)]), "cycle"),
        (lambda n, sin, neg, add: n.insert_before(neg, 0, lambda x: n.tile(x, [1, 2])), "ADD .* do not broadcast"),
        (lambda n, sin, neg, add: n.insert_before(sin, 0, lambda x: n.cast(x, dtype="int32")), r"types \(int32\)"),
        (lambda n, sin, neg, add: n.insert_before(neg, 1, n.abs), "NEG has no input 1"),
        (lambda n, sin, neg, add: n.insert_after(sin.output, lambda x: n.mean(n.abs(x), [5])), "axis 5"),
        (lambda n, sin, neg, add: n.insert_after(sin.output, lambda x: None), "needs a tensor, not NoneType"),
        (lambda n, sin, neg, add: n.replace([sin, neg], n.abs), "needs 2 tensors, but was given 1"),
        (lambda n, sin, neg, add: n.remove(forked()[1]), "not in this network"),
        (lambda n, sin, neg, add: n.abs(forked()[1].output), "not of this network"),
    ],
)
def test_a_failed_edit_changes_nothing(mistake, complaint):
    net, *layers = forked()
    before = str(net)
    with pytest.raises(ulna.ModelError, match=complaint):
        mistake(net, *layers)
    assert str(net) == before
    assert_computes(net, 0 * X)


def test_damage_by_raw_edits_is_found():
    net, sine, _, addition = forked()
    net.rewire(sine, [addition.output])
    with pytest.raises(ulna.ModelError, match="cycle"):
        ulna.optimize(net)
    net.erase(sine)
    with pytest.raises(ulna.ModelError, match="nothing writes tensor 'same'"):
        ulna.optimize(net)


def test_ids_tell_layers_of_one_name_apart_and_survive_copies():
    net, sine, negation, _ = forked()
    ids = [layer.id for layer in net]
    assert sine.name == negation.name and len(set(ids)) == 3
    net.insert_before(sine, 0, net.abs)
    assert [layer.id for layer in net.copy()][1:] == [layer.id for layer in ulna.rewrite(net)][1:] == ids


def test_printing_and_drawing_keep_names_as_text():
    net = network(lambda n, x: n.leaky_relu(n.add(x, [1, 2, 3], name='a"\n\x1b'), alpha=0.5, name="b"), (1, 3))
    lines = str(net).splitlines()
    assert len(lines) == 4 and "\x1b" not in lines[1] and "= ADD(%0, float32[3], " in lines[1]
    assert lines[2:] == [f"  %2 'b': float32[1x3] = LEAKY_RELU(%1, alpha=0.5)  # {net.layers[1].id}", "  return %2"]
    assert r'a\"\\n\\x1b"' in net.to_dot() and "n0_0 -> n0_1" in net.to_dot()
    assert "fillcolor=lightblue" in ulna.optimize(net).network.to_dot()


def test_a_rule_sees_what_rules_made_and_leaves_no_orphans():
    square = ulna.LayerRule(("SQUARE",), lambda *_: None, lambda n, old: n.replace([old], lambda x: n.mul(x, x)))
    unsigned = ulna.Rule(
        ("NEG",),
        ("MUL",),
        lambda n, neg, mul: None if mul.inputs[0] is mul.inputs[1] else "the factors differ",
        lambda n, neg, mul: n.replace([mul], lambda _: n.square(neg.input(0))),
    )
    net = network(lambda n, x: n.square(n.neg(n.neg(x))), X.shape)
    net.cos(net.inputs[0])
    net.signature("main")
    result = ulna.rewrite(net, [[square, unsigned]])
    assert (operators(result), operators(net)) == ("MUL", "NEG NEG SQUARE COS")
    assert_computes(result, X * X)


def test_rewriting_needs_fixed_sizes():
    net = network(lambda n, x: n.reshape(n.reshape(conv(n, x), [-1]), [-1, 4]), (-1, 2, 2, 4))
    with pytest.raises(ulna.ModelError, match="open sizes"):
        ulna.rewrite(net)
    result = ulna.rewrite(net, shapes=[(3, 2, 2, 4)])
    assert operators(result) == "CONV_2D RESHAPE"
    assert (result.inputs[0].shape_signature, result.outputs[0].shape) == (None, (12, 4))


def test_rules_leave_alone_what_depends_on_run_time_values():
    net = ulna.Network()
    x = net.transpose(net.input((2, 2)), net.input((2,), "int32"), shape=(2, 2))
    net.output(net.reshape(net.abs(x), [2, 2]))
    net.stand_in("Unread", [x], [net.tensor((1,))])
    assert operators(ulna.rewrite(net)) == operators(net)
