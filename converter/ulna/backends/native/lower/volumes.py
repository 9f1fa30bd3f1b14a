"""Convolution and pooling in three dimensions, made of the two-dimensional kernels."""

from __future__ import annotations

import math
from dataclasses import replace

from ulna.backends.native.context import Context, Padding
from ulna.backends.native.expression import stored
from ulna.backends.native.lower.finish import Finish
from ulna.backends.native.lower.pooling import pool_padding, taps_inside
from ulna.backends.native.lower.products import multiply
from ulna.backends.native.lower.reduction import pool, result_storage
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.lower.weights import Weights
from ulna.backends.native.view import FLOATS, Storage
from ulna.ir import Layer
from ulna.ops.window import layer_margins, pool_window


@lowers("CONV_3D")
def _convolution(context: Context, layer: Layer) -> None:
    """Each plane of the filter is an ordinary convolution, which takes the sum so far as its residual."""
    source, result, options, taps = layer.input(0), layer.output, layer.options, layer.input(1).shape[:3]
    strides = tuple(options[f"stride_{axis}"] for axis in "dhw")
    dilations = tuple(options[f"dilation_{axis}_factor"] for axis in "dhw")
    volume = context.padded(source, Padding(((0, 0), *layer_margins(layer), (0, 0))), FLOATS)
    windows = volume.windows(result.shape[1:4], taps, strides, dilations)
    weights, total = Weights.of(context, layer.input(1), layer.optional_input(2)), None
    for plane in range(taps[0]):
        is_last = plane == taps[0] - 1
        finish = replace(Finish.of(context, layer) if is_last else Finish(), residual=total)
        total = context.output(result) if is_last else context.allocate(result.shape)
        values = weights.values.sliced([plane]).transposed(3, 0, 1, 2)
        own = replace(weights, values=values, bias=weights.bias if is_last else None)
        multiply(context, total, windows.sliced([slice(None)] * 5 + [plane]), own, finish)


@lowers("MaxPool3D", "AveragePool3D")
def _pool(context: Context, layer: Layer) -> None:
    """Each plane is pooled, and then the planes."""
    source, result, (taps, strides) = layer.input(0), layer.output, pool_window(layer)
    reduction = "MAX" if layer.op == "MaxPool3D" else "SUM"
    volume = context.padded(source, pool_padding(layer), context.storage(source))
    depth = volume.shape[1]
    windows = volume.windows((depth, *result.shape[2:4]), (1, *taps[1:]), (1, *strides[1:]), (1, 1, 1))
    planes = context.allocate(windows.shape[:5], result_storage(volume, reduction))
    pool(context, planes, windows.sliced([slice(None)] * 5 + [0]), reduction)
    windows = planes.windows(result.shape[1:4], (taps[0], 1, 1), (strides[0], 1, 1), (1, 1, 1))
    if reduction == "MAX":
        output = context.output(result, Storage.of(result).retyped(planes.dtype))
        return pool(context, output, windows.sliced([slice(None)] * 7 + [0]), reduction)
    sums = context.allocate(result.shape, planes.storage)
    pool(context, sums, windows.sliced([slice(None)] * 7 + [0]), reduction)
    # Margins hold the zero point, so they add nothing once it is taken off.
    total = stored(sums).affine(1, -volume.storage.zero * math.prod(taps))
    return context.define(result, (total / taps_inside(context, layer)).affine(volume.storage.scale or 1))
