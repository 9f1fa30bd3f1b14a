"""A precompiled layer is a custom operator, named for its backend, whose options are a FlexBuffer map."""

from __future__ import annotations

import struct

from flatbuffers import flexbuffers

from ulna.backends.backend import Precompiled
from ulna.errors import ModelError
from ulna.ir import Layer
from ulna.ir.graph import PRECOMPILED_PREFIX


def encode_options(content: Precompiled) -> bytes:
    layouts = {"input_layouts": list(content.input_layouts), "output_layouts": list(content.output_layouts)}
    return bytes(flexbuffers.Dumps({"payload": content.payload, **layouts}))


def make_layer(backend: str, content: Precompiled) -> Layer:
    inputs = [*content.inputs, *content.constants]
    return Layer(PRECOMPILED_PREFIX + backend, [*inputs], list(content.outputs), custom_options=encode_options(content))


def read_layer(layer: Layer) -> Precompiled:
    try:
        options = flexbuffers.GetRoot(layer.custom_options or b"").AsMap
        # Each is read by its type, so that a damaged file cannot make the reader follow vectors within vectors.
        inputs, outputs = (
            [entry.AsString for entry in options[name].AsVector] for name in ("input_layouts", "output_layouts")
        )
        payload, tensors = bytes(options["payload"].AsBlob), layer.present_inputs()
        if len(inputs) > len(tensors) or len(outputs) != len(layer.outputs):
            raise ValueError
    except (ValueError, TypeError, LookupError, AssertionError, struct.error):
        raise ModelError(f"the precompiled layer {layer.name!r} is damaged") from None
    return Precompiled(payload, tensors[: len(inputs)], layer.outputs, tensors[len(inputs) :], inputs, outputs)
