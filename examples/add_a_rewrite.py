"""Adds a rewrite to the built-in ones: 1 / sqrt(x) = rsqrt(x)."""

import numpy as np

import ulna


def check(net: ulna.Network, root: ulna.Layer, division: ulna.Layer) -> str | None:
    numerator = division.input(0)
    if not numerator.is_constant or numerator.values().tolist() != 1:
        return "the numerator is not 1"
    if division.options["fused_activation_function"] != "NONE":
        return "the division is clamped"
    return None


def replace(net: ulna.Network, root: ulna.Layer, division: ulna.Layer) -> None:
    # The square root goes by itself, unless something else reads it.
    net.replace([division], lambda _: net.rsqrt(root.input(0)))


RECIPROCAL_ROOT = ulna.Rule(("SQRT",), ("DIV",), check, replace)

net = ulna.Network()
net.output(net.minimum(net.maximum(net.div(1, net.sqrt(net.input((4,)))), 0), 6))
rewritten = ulna.rewrite(net, [[RECIPROCAL_ROOT], *ulna.REWRITES])
print(" ".join(layer.op for layer in net), "->", " ".join(layer.op for layer in rewritten))

values = [0.01, 0.25, 1, 4]
np.testing.assert_allclose(rewritten.run(values)[0], net.run(values)[0], rtol=1e-5)
print(rewritten.run(values)[0].round(3).tolist())
