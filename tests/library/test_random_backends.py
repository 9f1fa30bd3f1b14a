"""Random graphs, divided among backends with random support, formats and answers."""

import zlib

import numpy as np
import pytest

import ulna
from frontend.support import run_reference
from library.support import assert_close, assert_sound, conv, feed, weights
from library.toy import Toy, substitution
from ulna.backends.edges import add_conversions
from ulna.backends.precompiled import read_layer
from ulna.optimizer.rewrites import PORTABLE_PASSES


def random_network(random):
    def pick(choices):
        return choices[random.integers(len(choices))]

    net = ulna.Network()
    tensors = [net.input((1, 3, 5, 4)) for _ in range(random.integers(1, 4))]
    shared = net.dequantize(np.float16(weights(4)))
    steps = [
        lambda x: net.apply(pick(["SIN", "TANH", "ABS", "RELU"]), x),
        lambda x: net.apply(pick(["ADD", "SUB", "MAXIMUM"]), x, pick(tensors)),
        lambda x: net.add_n([x, pick(tensors), pick(tensors)]),
        lambda x: net.mul(x, shared),
        lambda x: net.mul(conv(net, x), 0.5),
        lambda x: net.concatenation(net.split(3, x, num_splits=2)[::-1], axis=3),
        lambda x: net.reshape(net.reshape(x, [15, 4]), net.shape(x)),
    ]
    for _ in range(random.integers(1, 24)):
        tensors.append(pick(steps)(pick(tensors[-6:])))
    net.output(*(tensor for tensor in tensors if not tensor.consumers or random.random() < 0.1))
    return net


def random_answer(random, graph):
    """Cuts the running order into stretches, which therefore form no cycle."""
    outcome, layers = ulna.Outcome([], [], []), graph.layers
    while layers:
        count, fate = random.integers(1, 8), random.random()
        stretch, layers = layers[:count], layers[count:]
        if fate < 0.7:
            outcome.substituted.append(substitution(graph, stretch))
        elif fate < 0.85:
            outcome.failed.append(ulna.Failure(stretch, "by chance"))
        else:
            outcome.untouched.extend(stretch)
    return outcome


def random_backend(random, name, rewrites):
    share = random.uniform(0.2, 1)
    return Toy(
        name,
        lambda layer: zlib.crc32(f"{name}{layer.name}".encode()) < share * 2**32,
        lambda graph: random_answer(random, graph),
        layouts=[("NHWC",), ("NCHW",), ("NCHW", "NHWC")][random.integers(3)],
        rewrites=rewrites,
    )


@pytest.mark.parametrize("seed", range(150))
def test_layers_are_assigned_once_without_cycles_and_results_stay(seed):
    random, rewrites = np.random.default_rng(seed), PORTABLE_PASSES if seed % 2 else ()
    net = random_network(random)
    toys = {name: random_backend(random, name, rewrites) for name in "abc"[: random.integers(1, 4)]}
    result = ulna.optimize(net, [*toys.values(), *[["native"], ["reference"], []][seed % 3]])

    assert [error for error in result.errors if "left an output" not in error] == []
    assert result.assignments.keys() == {layer.id for layer in net}
    assert_sound(result.network)
    # The toys' payloads say which layers they really hold. Only the expansion of a constant may be repeated.
    places = {layer.name: [] for layer in net}
    for layer in result.network:
        if layer.precompiled_for in toys and not rewrites:
            for inner in ulna.Network.load(read_layer(layer).payload):
                places[inner.name].append(layer.precompiled_for)
        elif layer.id in result.assignments:
            places[layer.name].append("tflite")
    for layer in net:
        backend = result.assignments[layer.id]
        assert backend not in toys or toys[backend].refusal(layer) is None
        if layer.op != "DEQUANTIZE":
            is_visible = backend == "tflite" or (backend in toys and not rewrites)
            assert places[layer.name] == [backend] * is_visible

    inputs = feed(net, seed)
    assert_close(result.run(*inputs), run_reference(net.to_tflite(), *inputs))
    once = str(result.network)
    add_conversions(result.network, toys)
    assert str(result.network) == once
