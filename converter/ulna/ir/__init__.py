"""The network IR: tensors, the layers between them, and the graph that holds both."""

from ulna.ir.graph import Graph, Layer
from ulna.ir.model import Model, Signature
from ulna.ir.tensor import Array, BlockScales, DType, Quantization, Shape, Sparsity, Tensor
from ulna.ir.view import SubgraphView

__all__ = [
    "Array",
    "BlockScales",
    "DType",
    "Graph",
    "Layer",
    "Model",
    "Quantization",
    "Shape",
    "Signature",
    "Sparsity",
    "SubgraphView",
    "Tensor",
]
