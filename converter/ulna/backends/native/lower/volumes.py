"""Convolution in three dimensions, made of the two-dimensional kernel."""

from __future__ import annotations

from dataclasses import replace

from ulna.backends.native.context import Context
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.products import multiply
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.lower.weights import Weights
from ulna.backends.native.view import FLOATS
from ulna.ir import Layer
from ulna.ops.window import layer_margins


@lowers("CONV_3D")
def _convolution(context: Context, layer: Layer) -> None:
    """Each plane of the filter is an ordinary convolution, which takes the sum so far as its residual."""
    source, result, options, taps = layer.input(0), layer.output, layer.options, layer.input(1).shape[:3]
    strides = tuple(options[f"stride_{axis}"] for axis in "dhw")
    dilations = tuple(options[f"dilation_{axis}_factor"] for axis in "dhw")
    volume = context.padded(source, ((0, 0), *layer_margins(layer), (0, 0)), FLOATS)
    windows = volume.windows(result.shape[1:4], taps, strides, dilations)
    weights, total = Weights.of(context, layer.input(1), layer.optional_input(2)), None
    for plane in range(taps[0]):
        is_last = plane == taps[0] - 1
        finish = replace(Finish.of(context, layer) if is_last else Finish(), residual=total)
        total = context.output(result) if is_last else context.allocate(result.shape)
        values = weights.values.sliced([plane]).transposed(3, 0, 1, 2)
        own = replace(weights, values=values, bias=weights.bias if is_last else None)
        multiply(context, total, windows.sliced([slice(None)] * 5 + [plane]), own, finish)
