"""(a @ b) * c = a @ b with the option "scale", for a float product and a single constant c."""

from __future__ import annotations

from ulna.ir import DType, Graph, Layer, Tensor
from ulna.optimizer.rewrites.rule import Rule, substitute


def _factor(product: Layer, scaling: Layer) -> Tensor:
    return scaling.input(int(scaling.inputs[0] is product.output))


def _check(graph: Graph, product: Layer, scaling: Layer) -> str | None:
    factor = _factor(product, scaling)
    if not factor.is_constant or factor.size != 1 or scaling.output.shape != product.output.shape:
        return "the factor is not a single constant"
    if any(tensor.dtype is not DType.FLOAT32 for tensor in product.present_inputs()) or len(product.inputs) > 2:
        return "the product is not a plain float one"
    if product.options.get("fused_activation_function", "NONE") != "NONE":
        return "the product is already clamped"
    return None if graph.sole_consumer(product.output) is scaling else "the product is used elsewhere too"


def _replace(graph: Graph, product: Layer, scaling: Layer) -> None:
    scale = product.options.get("scale", 1.0) * float(_factor(product, scaling).values().item())
    graph.erase(product)
    substitute(
        graph,
        scaling,
        Layer(product.op, product.inputs, scaling.outputs, {**product.options, **scaling.options, "scale": scale}),
    )


RULE = Rule(("BATCH_MATMUL",), ("MUL",), _check, _replace)
