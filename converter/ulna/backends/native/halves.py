"""What half precision covers: products with constant weights, and the harmless layers between them.

Whatever needs range, such as a norm, a softmax, an exponential or a sum over an image, stays in float32.
"""

from __future__ import annotations

from ulna.ir import DType, Graph, Layer, Tensor
from ulna.optimizer.rewrites.rule import is_fixed

_PRODUCTS = frozenset(
    {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "Convolution2DTransposeBias", "FULLY_CONNECTED"}
)
# These cannot make a value much larger than their inputs are, or are as likely to overflow as a product is.
_PASSING = frozenset(
    """ADD SUB MUL MAXIMUM MINIMUM RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 PRELU LEAKY_RELU HARD_SWISH LOGISTIC TANH
    MAX_POOL_2D AVERAGE_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR PAD CONCATENATION RESHAPE SQUEEZE EXPAND_DIMS
    TRANSPOSE SLICE STRIDED_SLICE SPLIT SPLIT_V""".split()  # noqa: SIM905
)
# A longer sum would lose too much of each term.
_LONGEST_SUM = 8192


def multiplies_halves(layer: Layer) -> bool:
    if layer.op not in _PRODUCTS:
        return False
    weights = layer.input(1)
    channels = weights.shape[3 if layer.op == "DEPTHWISE_CONV_2D" else 0]
    is_float = weights.dtype is layer.output.dtype is DType.FLOAT32
    return is_float and is_fixed(weights) and weights.size <= _LONGEST_SUM * channels


def tensors_in_halves(graph: Graph) -> set[Tensor]:
    halves: set[Tensor] = set()
    for layer in graph:
        inputs = layer.present_inputs()
        squares = layer.op == "MUL" and inputs[0] is inputs[1]
        passes = layer.op in _PASSING and not squares
        for tensor in layer.outputs:
            if tensor.dtype is not DType.FLOAT32 or graph.is_output(tensor) or is_fixed(tensor):
                continue
            feeds_products = all(map(multiplies_halves, tensor.consumers))
            if multiplies_halves(layer) or (passes and (feeds_products or not halves.isdisjoint(inputs))):
                halves.add(tensor)
    return halves
