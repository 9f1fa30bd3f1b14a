"""What the front end's tests share."""

import os
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ulna.network import Network

_MODELS = sorted(Path(os.environ["ULNA_MODELS"]).glob("*.tflite")) if os.environ.get("ULNA_MODELS") else []
_ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="ULNA_MODELS does not name a folder of models"))
each_corpus_model = pytest.mark.parametrize("path", [pytest.param(path, id=path.stem) for path in _MODELS] or [_ABSENT])


def run_reference(model, *inputs):
    source = {"model_path": str(model)} if isinstance(model, Path) else {"model_content": model}
    interpreter = Interpreter(**source, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], np.asarray(values, details["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def doubling_network():
    net = Network()
    net.output(net.fully_connected(net.input((1, 3)), 2 * np.eye(3), name="doubled"))
    net.signature("double")
    net.model.metadata["note"] = b"kept"
    return net


def describe_tensor(tensor):
    """Everything that a reader knows of a tensor but its index, as comparable values."""
    if tensor is None:
        return None
    quantization, blocks, sparsity = tensor.quantization, tensor.block_scales, tensor.sparsity
    return (
        (tensor.name, tensor.dtype, tensor.shape, tensor.is_variable),
        hash(tensor.data.tobytes()) if tensor.is_constant else tensor.shape_signature,
        quantization and (quantization.scale.tobytes(), quantization.zero_point.tobytes(), quantization.axis),
        blocks and (describe_tensor(blocks.scales), blocks.size),
        sparsity and (sparsity.traversal_order, sparsity.block_map),
        sparsity and [level if isinstance(level, int) else [*map(list, level)] for level in sparsity.levels],
    )


def describe_layer(layer):
    tensors = [[*map(describe_tensor, side)] for side in (layer.inputs, layer.outputs, layer.intermediates)]
    return layer.op, {} if layer.options_table else layer.options, tensors
