"""The builder's composite layers, and running on arrays."""

import numpy as np
import pytest

import ulna
from frontend.support import run_reference
from library.support import BYTES, assert_close, conv, feed, network, operators, weights


def results(net, *inputs):
    """From Ulna's kernels, once they agree with the stock interpreter on the saved file."""
    optimized = ulna.optimize(ulna.Network.load(net.to_tflite()))
    assert optimized.warnings == optimized.errors == []
    assert_close(outputs := optimized.run(*inputs), run_reference(net.to_tflite(), *inputs))
    return outputs


@pytest.mark.parametrize("axis", [1, -1])
def test_normalizations(axis):
    mean, variance, scale, offset = (weights(4, low=0.5, high=high) for high in (1, 2, 3, 4))
    net = network(
        lambda n, x: [
            n.batch_norm(x, mean, variance, scale, offset, 0.1, axis),
            n.instance_norm(x, scale, offset, 0.1, axis),
        ],
        (2, 4, 5, 4),
    )
    [image] = feed(net)
    x = np.moveaxis(image, axis, -1)
    statistics = [(mean, variance), (x.mean((1, 2), keepdims=True), x.var((1, 2), keepdims=True))]
    expected = [np.moveaxis((x - m) / np.sqrt(v + 0.1) * scale + offset, -1, axis) for m, v in statistics]
    assert_close(results(net, image), expected)


def test_a_quantized_batch_norm():
    net = network(
        lambda n, x: n.batch_norm(x, 0, 4, epsilon=0, quantization=ulna.Quantization.of(0.025, 3)), dtype="int8"
    )
    np.testing.assert_array_equal(results(net, *feed(net)), feed(net))


@pytest.mark.parametrize("coupled", [False, True])
@pytest.mark.parametrize("shape", [(2, 5), (2, 3, 5)])
def test_a_quantized_lstm_follows_the_equations_and_keeps_state(shape, coupled):
    forward, recurrent, biases = weights(4, 6, 5) / 4, weights(4, 6, 6) / 2, weights(4, 6)
    given = [[None, *gates[1:]] if coupled else gates for gates in (forward, recurrent, biases)]
    net = network(lambda n, x: n.quantized_lstm(x, *given), shape, "int8")
    [steps] = feed(net)
    results(net, steps)

    optimized, hidden, cell = ulna.optimize(net), np.zeros((2, 6)), 0
    for _ in range(3):
        found = optimized.run(steps)[0].reshape(2, -1, 6) / 128
        for time, x in enumerate(((steps.reshape(2, -1, 5) - 3.0) * 0.05).swapaxes(0, 1)):
            sums = x @ forward.swapaxes(1, 2) + hidden @ recurrent.swapaxes(1, 2) + biases[:, None]
            let_in, keep, _, let_out = 1 / (1 + np.exp(-sums))
            cell = keep * cell + (1 - keep if coupled else let_in) * np.tanh(sums[2])
            hidden = let_out * np.tanh(cell)
            np.testing.assert_allclose(found[:, time], hidden, atol=0.02)


def test_conditionals_nest_and_are_saved_as_if():
    def inner(net, x, y):
        return [net.cond(net.greater(net.sum(x, [0]), 5), lambda n, x: n.neg(x), lambda n, x: x, x), net.abs(y)]

    net = ulna.Network()
    flag, x, y = net.input((), "bool"), net.input((2,)), net.input((2,))
    first, second = net.cond(flag, inner, lambda n, x, y: [n.add(x, y), n.mul(x, y)], x, y)
    net.output(net.sub(first, second))
    assert operators(net) == "IF SUB"
    for flag, x, expected in ((True, [1, 2], [-2, -2]), (True, [3, 3], [-6, -7]), (False, [1, 2], [1, -2])):
        assert results(net, flag, x, [-3, 4])[0].tolist() == expected


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda n, x, flag: n.batch_norm(x, [0, 0], 1), "batch_norm: its mean has 2 values for 3 channels"),
        (lambda n, x, flag: n.batch_norm(x, 0, -1), "must be positive"),
        (lambda n, x, flag: n.batch_norm(n.input((3,), "int8", BYTES), 0, 1), "give the output's quantization"),
        (lambda n, x, flag: n.instance_norm(x), "needs axes"),
        (lambda n, x, flag: n.quantized_lstm(x, [], [], []), "quantized int8"),
        (lambda n, x, flag: n.quantized_lstm(n.input((1, 3), "int8", BYTES), [], [], []), "four gates"),
        (lambda n, x, flag: n.cond(x, None, None), "single bool"),
        (lambda n, x, flag: n.cond(flag, lambda b, x: x, lambda b, x: b.sum(x, [0]), x), r"other float32\[3\]"),
        (lambda n, x, flag: n.cond(flag, lambda b: b.abs(x), lambda b: b.neg(x)), "not of this network"),
    ],
)
def test_a_mistake_in_a_composite_adds_nothing(mistake, complaint):
    net = ulna.Network()
    with pytest.raises(ulna.ModelError, match=complaint):
        mistake(net, net.input((2, 3)), net.input((), "bool"))
    assert net.layers == [] and net.model.graphs == [net]


def test_run_follows_open_sizes_and_takes_any_array():
    net = network(conv, (1, -1, -1, 4))
    for image in (weights(1, 5, 6, 4), weights(1, 4, 9, 8).astype(">f8").T[::2].T.transpose(0, 2, 3, 1)[..., :4]):
        assert_close(net.run(image), run_reference(network(conv, image.shape).to_tflite(), image))


def test_empty_constant_and_repeated_outputs():
    net = ulna.Network()
    x = net.input((-1, 2))
    net.output(x, y := net.neg(x), y, net.shape(x), net.constant([7]))
    assert [values.tolist() for values in net.run([[1, 2]])] == [[[1, 2]], [[-1, -2]], [[-1, -2]], [1, 2], [7]]
    assert [values.shape for values in net.run(np.zeros((0, 2)))][:3] == [(0, 2)] * 3


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ([], "has 1 inputs, not 0"),
        ([[1, 2, 3]], r"has shape \[2\], not \[3\]"),
        ([[0.5, 1]], "takes int8, which these float64 values are not"),
        ([[300, 1]], "takes int8"),
    ],
)
def test_wrong_inputs(inputs, complaint):
    net = network(lambda n, x: n.dequantize(x), (2,), "int8")
    for runner in (net, ulna.optimize(net)):
        with pytest.raises(ulna.ModelError, match=complaint):
            runner.run(*inputs)


def test_an_operator_that_nothing_runs_is_named():
    net = network(lambda n, x: n.stand_in("Missing", [n.sin(x)], [n.tensor((2,))]), (2,))
    with pytest.raises(ulna.UlnaError, match="unresolved custom op: Missing"):
        net.run([1, 2])
