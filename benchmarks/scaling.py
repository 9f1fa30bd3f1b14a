"""How the time to optimize grows with the number of layers: python benchmarks/scaling.py [KIND]..."""

import gc
import sys
import time

import numpy as np

import ulna

FILTERS, BIAS = np.full((8, 3, 3, 8), 0.01, np.float32), np.zeros(8, np.float32)


def residual(net, x):
    return net.add(net.relu(net.conv_2d(x, FILTERS, BIAS)), x)


def channels_first(net, x):
    x = net.relu(net.batch_norm(net.transpose(x, [0, 3, 1, 2]), BIAS, BIAS + 1, axis=1))
    return net.conv_2d(net.transpose(x, [0, 2, 3, 1]), FILTERS, BIAS)


def elementwise(net, x):
    return net.tanh(net.add(net.mul(x, 0.5), BIAS))


def views(net, x):
    return net.reverse_v2(net.slice(net.concatenation([x, net.inputs[0]], axis=3), [0] * 4, x.shape), [1])


def partitions(net, x):
    """Every other layer stays with the interpreter."""
    return net.stand_in("ATAN2", [net.sin(x), x], [net.tensor(x.shape)])[0]


def fan_out(net, x):
    """Every layer reads the input, and is an output."""
    net.output(net.add(x, len(net.outputs)))
    return x


def fan_in(net, x):
    """All results are alive at once, until they are joined."""
    net.output(net.softmax(net.inputs[0], beta=float(len(net.outputs))))
    return x


KINDS = {block.__name__: block for block in (residual, channels_first, elementwise, views, partitions, fan_out, fan_in)}


def build(kind, layers):
    net = ulna.Network()
    x = KINDS[kind](net, net.input((1, 8, 8, 8)))
    for _ in range(layers // len(net.layers) - 1):
        x = KINDS[kind](net, x)
    if kind == "fan_in":
        x, net.outputs = net.concatenation(net.outputs), ()
    net.output(x)
    return net


def seconds(kind, layers, repeats):
    net, times = build(kind, layers), []
    for _ in range(repeats):
        gc.collect()
        start = time.process_time()
        errors = ulna.optimize(net).errors
        times.append(time.process_time() - start)
        assert not errors, errors
    return sum(times) / repeats


if __name__ == "__main__":
    # The first use imports modules. Both sizes are then timed for equally long, so that noise hits them alike.
    seconds("residual", 10, 1)
    print("| Graph | 1,000 layers | 10,000 layers | Ratio |\n|---|--:|--:|--:|")
    for kind in sys.argv[1:] or KINDS:
        small, large = seconds(kind, 1000, 10), seconds(kind, 10_000, 1)
        print(f"| {kind} | {small:.2f} s | {large:.1f} s | {large / small:.1f} |", flush=True)
