"""softmax(a) @ b = a @ b with the option "softmax", which holds beta. The product divides its results by the sums."""

from __future__ import annotations

from ulna.ir import DType, Graph, Layer
from ulna.optimizer.rewrites.rule import Rule, substitute


def _check(graph: Graph, softmax: Layer, product: Layer) -> str | None:
    weights = softmax.output
    if graph.sole_consumer(weights) is not product or product.inputs.count(weights) > 1:
        return "the softmax is used elsewhere too"
    if product.inputs[0] is not weights or product.options["adj_x"] or "softmax" in product.options:
        return "the softmax does not give the product's rows"
    if any(tensor.dtype is not DType.FLOAT32 for tensor in (softmax.input(0), *product.present_inputs())):
        return "the product is not a float one"
    return None if product.output.size < weights.size else "there are no fewer results to divide"


def _replace(graph: Graph, softmax: Layer, product: Layer) -> None:
    options = {**product.options, "softmax": softmax.options["beta"]}
    substitute(graph, product, Layer(product.op, [softmax.input(0), *product.inputs[1:]], product.outputs, options))


RULE = Rule(("SOFTMAX",), ("BATCH_MATMUL",), _check, _replace)
