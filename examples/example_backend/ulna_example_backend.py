"""A backend for an imaginary accelerator that convolves and adds floats, channels first. NumPy plays the device.

pip install ./examples/example_backend
ulna inspect model.tflite --backends example,native
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ulna
from ulna.ir import Array
from ulna.ops.options import activation_range
from ulna.ops.window import layer_margins


class ExampleBackend(ulna.Backend):
    name = "example"
    layouts = ("NCHW",)

    def refusal(self, layer: ulna.Layer) -> str | None:
        if layer.op not in ("CONV_2D", "ADD"):
            return "it only convolves and adds"
        image, *others = layer.present_inputs()
        if image.is_constant or image.rank != 4 or any(t.dtype is not ulna.DType.FLOAT32 for t in (image, *others)):
            return "it only takes float images"
        if layer.op == "ADD":
            fits = not others[0].is_constant and others[0] is not image and others[0].shape == image.shape
            return None if fits else "it only adds two images of one shape"
        if len(others) < 2 or not all(tensor.is_constant for tensor in others):
            return "it needs constant weights and a bias"
        is_dilated = layer.options["dilation_h_factor"] * layer.options["dilation_w_factor"] > 1
        return "it has no groups or dilation" if is_dilated or others[0].shape[3] != image.shape[3] else None

    def compile(self, graph: ulna.Network) -> ulna.Outcome:
        """One command for each layer. Tensors between them stay channels first."""
        parts = []
        for layer in graph:
            command = {"op": layer.op, **layer.options}
            if layer.op == "CONV_2D":
                command["margins"] = layer_margins(layer)
            view = ulna.SubgraphView.of(graph, [layer])
            weights = [tensor for tensor in layer.present_inputs() if tensor.is_constant]
            parts.append(ulna.Substitution(view, json.dumps(command).encode(), weights))
        return ulna.Outcome(substituted=parts)

    def load(self, layer: ulna.Precompiled) -> ulna.Executor:
        command, weights = json.loads(layer.payload), [tensor.values() for tensor in layer.constants]

        def execute(inputs: Sequence[Array], profile: ulna.Profile) -> list[Array]:
            with profile.event(command["op"].lower()):
                result = inputs[0] + inputs[1] if command["op"] == "ADD" else convolve(command, inputs[0], *weights)
            return [result.clip(*activation_range(command["fused_activation_function"]))]

        return execute


def convolve(command: dict[str, Any], image: Array, weights: Array, bias: Array) -> Any:
    padded = np.pad(image, [(0, 0), (0, 0), *command["margins"]])
    windows = sliding_window_view(padded, weights.shape[1:3], (2, 3))[
        :, :, :: command["stride_h"], :: command["stride_w"]
    ]
    return np.einsum("nchwyx,oyxc->nohw", windows, weights, optimize=True) + bias.reshape(-1, 1, 1)
