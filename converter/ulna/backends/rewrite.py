"""Rewrites a whole network into another that any interpreter runs."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ulna.backends.optimize import Shapes, optimize
from ulna.ir import Array, Layer, SubgraphView
from ulna.network import Network
from ulna.ops import OPERATORS
from ulna.ops.declaration import require
from ulna.optimizer.fix_shapes import fix_shapes, is_inferable
from ulna.optimizer.rewrites import PORTABLE_PASSES
from ulna.optimizer.rewrites.fold_constants import fold_constants
from ulna.optimizer.rewrites.rule import Pass, apply_passes


def _evaluate(view: SubgraphView) -> list[Array]:
    network = Network()
    view.copy_into(network)
    return optimize(network, ["reference"]).run()


_FOLD_CONSTANTS = functools.partial(fold_constants, evaluate=_evaluate)
# Constants are folded first so that the rules can read them, and last for the new weights that the rules describe.
REWRITES: tuple[Pass, ...] = (_FOLD_CONSTANTS, *PORTABLE_PASSES, _FOLD_CONSTANTS)


@contextmanager
def _hidden(layers: Iterable[Layer]) -> Iterator[None]:
    """Makes layers look like unknown custom operators, which no pattern names and which are never orphans."""
    saved = [(layer, layer.op, layer.custom_options) for layer in layers]
    for layer, _, _ in saved:
        layer.op, layer.custom_options = "hidden", b""
    yield
    for layer, op, custom_options in saved:
        layer.op, layer.custom_options = op, custom_options


def rewrite(network: Network, passes: Sequence[Pass] = REWRITES, shapes: Shapes | None = None) -> Network:
    """A rewritten copy. Rewrites count on shapes, so where the network leaves sizes open, `shapes` must fix them."""
    for tensor in network.inputs if shapes is None else ():
        require(tensor.shape_signature is None, f"input {tensor.name!r} has open sizes, so give `shapes`")
    result = network.copy()
    doubts = fix_shapes(result.model, result, shapes, others=False)
    for graph in result.model.graphs:
        # Rules may count on what the declarations accept, and on shapes being true.
        with _hidden(
            layer for layer in graph if layer in doubts or (layer.op in OPERATORS and not is_inferable(layer))
        ):
            apply_passes(graph, passes)
    return result
