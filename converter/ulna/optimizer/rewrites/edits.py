"""Questions and edits that several rewrites have in common."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from ulna.ir import DType, Graph, Layer, Tensor

ACTIVATION = "fused_activation_function"


def storage(tensor: Tensor) -> object:
    """Equal for tensors in which the same stored numbers mean the same values."""
    quantization = tensor.quantization
    if quantization is None or tensor.dtype is DType.FLOAT32:
        return tensor.dtype
    axis = quantization.axis if quantization.per_channel else None
    return tensor.dtype, quantization.scale.tobytes(), quantization.zero_point.tobytes(), axis


def keeps_values(layer: Layer) -> bool:
    """Whether a layer that moves elements leaves their meaning alone, and may read them at any time."""
    source = layer.input(0)
    per_channel = source.quantization is not None and source.quantization.per_channel
    return storage(source) == storage(layer.output) and not per_channel and not source.is_variable


def single_float(tensor: Tensor) -> float | None:
    if tensor.is_constant and tensor.size == 1 and tensor.dtype is DType.FLOAT32 and tensor.sparsity is None:
        return float(tensor.values().item())
    return None


def indices(values: npt.ArrayLike) -> Tensor:
    return Tensor.constant(np.array(values, np.int32))


def reshape(source: Tensor, result: Tensor) -> Layer:
    return Layer("RESHAPE", [source, indices(result.shape)], [result], {"new_shape": ()})


def transpose(source: Tensor, axes: npt.ArrayLike, result: Tensor) -> Layer:
    return Layer("TRANSPOSE", [source, indices(axes)], [result])


def bypass_refusal(graph: Graph, layer: Layer, source: Tensor) -> str | None:
    """Why a tensor that equals a layer's output cannot stand for it."""
    if source.is_variable:
        return "its source is a variable"
    if graph.is_output(layer.output) and (source.producer is None or graph.is_output(source)):
        return "the graph's inputs and outputs must stay apart"
    return None


def bypass(graph: Graph, layer: Layer, source: Tensor) -> None:
    """Erases a layer whose output equals `source`. The graph's outputs stay the tensors that they are."""
    graph.erase(layer)
    merge(graph, layer.output, source)


def merge(graph: Graph, unwritten: Tensor, source: Tensor) -> None:
    """Makes one tensor of two, which the producer of `source` writes."""
    if graph.is_output(unwritten) and (producer := source.producer):
        graph.rewire(producer, outputs=[unwritten if tensor is source else tensor for tensor in producer.outputs])
        graph.redirect(source, unwritten)
    else:
        graph.redirect(unwritten, source)
