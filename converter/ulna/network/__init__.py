"""Builds, edits, saves and runs models in Python.

    net = Network()
    image = net.input((1, 32, 32, 3))
    features = net.conv_2d(image, weights, bias, stride_w=2, stride_h=2, fused_activation_function="RELU")
    net.output(net.softmax(net.mean(features, [1, 2])))
    net.save("model.tflite")

Every declared operator is a method, named in lower case. It takes the operator's inputs in order and its options as
keywords, infers its outputs, and raises ModelError at the call if they do not fit.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from ulna.files import write_atomically
from ulna.ir import Array, Model, Signature, SubgraphView, display
from ulna.network.composites import Composites
from ulna.network.editing import Editor
from ulna.tflite.reader import Source, read_model
from ulna.tflite.writer import write_model

if TYPE_CHECKING:
    from ulna.backends.backend import Backend

__all__ = ["Network"]


class Network(Composites, Editor):
    """A graph, and through `model` the others that belong to the same file. It iterates in running order."""

    @classmethod
    def load(cls, source: Source) -> Network:
        """A model's first graph, from a path or from bytes."""
        return _linked(read_model(source, cls))[0]

    def to_tflite(self, weights_outside: bool = False) -> bytes:
        return b"".join(write_model(self.model, weights_outside))

    def save(self, path: str | os.PathLike[str], weights_outside: bool = False) -> None:
        write_atomically(Path(path), write_model(self.model, weights_outside))

    def to_dot(self) -> str:
        """For Graphviz. Precompiled layers have their backend's colour."""
        return display.to_dot(self.model.graphs, lambda layer: layer.precompiled_for, {}, {})

    def copy(self) -> Network:
        """This graph in a copy of the whole model. Layers keep their ids, and constants their memory."""
        model = Model([], [], dict(self.model.metadata), self.model.description)
        copies = []
        for graph in self.model.graphs:
            model.graphs.append(type(self)(graph.name))
            copies.append(SubgraphView.whole(graph).copy_into(model.graphs[-1]))
        for old in self.model.signatures:
            inputs, outputs = (
                {key: copies[old.graph][t] for key, t in side.items()} for side in (old.inputs, old.outputs)
            )
            model.signatures.append(Signature(old.key, old.graph, inputs, outputs))
        return _linked(model)[self.index]

    def run(self, *inputs: npt.ArrayLike, backends: Sequence[str | Backend] = ("native",)) -> list[Array]:
        """Compiles for the inputs' shapes and runs once. To run again, or to keep state, use `ulna.optimize`."""
        from ulna.backends.optimize import optimize

        return optimize(self, backends, [np.shape(values) for values in inputs]).run(*inputs)


def _linked(model: Model) -> list[Network]:
    networks = [graph for graph in model.graphs if isinstance(graph, Network)]
    for network in networks:
        network.model = model
    return networks
