"""A backend for tests. Its payload is a model of its layers, which it runs in an interpreter of its own."""

import numpy as np

import ulna
from frontend.support import run_reference
from library.support import TO_FIRST, TO_LAST


def substitution(graph, layers):
    view, part = ulna.SubgraphView.of(graph, layers), ulna.Network()
    view.copy_into(part)
    return ulna.Substitution(view, part.to_tflite())


def in_type(values, dtype):
    """Converts between twins."""
    if values.dtype != dtype and values.dtype.itemsize == 1:
        return (values.view(np.uint8) ^ 128).view(dtype)
    return values.astype(dtype)


class Toy(ulna.Backend):
    name = "toy"

    def __init__(self, name="toy", takes=lambda layer: True, answer=None, **attributes):
        vars(self).update(attributes, name=name)
        self.takes, self.answer = takes, answer
        self.offered, self.loaded = [], []

    def refusal(self, layer):
        taken = layer.op in self.takes.split() if isinstance(self.takes, str) else self.takes(layer)
        return None if taken else "not for toys"

    def compile(self, graph):
        self.offered.append(" ".join(layer.op for layer in graph))
        return self.answer(graph) if self.answer else ulna.Outcome([substitution(graph, graph)])

    def load(self, layer):
        self.loaded.append(layer)
        own = ulna.Network.load(layer.payload).inputs

        def execute(inputs, profile):
            assert [(a.shape, a.dtype.name) for a in inputs] == [(t.shape, t.dtype.value) for t in layer.inputs]
            for tensor, layout in zip(
                (*layer.inputs, *layer.outputs), (*layer.input_layouts, *layer.output_layouts), strict=True
            ):
                assert tensor.rank != 4 or layout in self.layouts
            arrays = [
                in_type(values.transpose(TO_LAST) if layout == "NCHW" else values, tensor.dtype.value)
                for values, layout, tensor in zip(inputs, layer.input_layouts, own, strict=True)
            ]
            with profile.event("play"):
                results = run_reference(layer.payload, *arrays)
            return [
                in_type(values.transpose(TO_FIRST) if layout == "NCHW" else values, tensor.dtype.value)
                for values, layout, tensor in zip(results, layer.output_layouts, layer.outputs, strict=True)
            ]

        return execute
