"""Layer and RMS normalization, which rewrites put together from their parts."""

from __future__ import annotations

from ulna.backends.native.context import Context
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.step import parameters
from ulna.backends.native.view import FLOATS
from ulna.ir import Layer


@lowers("NORMALIZE")
def _normalize(context: Context, layer: Layer) -> None:
    shape, rows = layer.output.shape, context.dense(layer.input(0), FLOATS)
    per_channel = [context.dense(tensor, FLOATS).broadcast(shape) if tensor else None for tensor in layer.inputs[1:]]
    words = parameters("UlnaNormalize", centred=layer.options["centred"], epsilon=layer.options["epsilon"])
    context.emit("NORMALIZE", [context.output(layer.output), rows, *per_channel], words, lead=len(shape) - 1, cycles=4)
