"""Rows for operators that need more than random operands: state, indices that one layer hands another, detections."""

import functools

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from operators.sketch import Use, Values, const, quantization_for
from ulna.ir import Quantization
from ulna.network import Network
from ulna.ops.types import DTYPES


def lstm(op, sketch, words, shape, cells, projection=0, coupled=False, peepholes=False, norms=False, **options):
    net, integer, hybrid = sketch.net, words[0] == "q8", words[0] == "f32" and "q8" in words
    width, batch = projection or cells, shape[1 if options.get("time_major") else 0]
    source = sketch.tensor(Values(shape, -1, 1.5), words[0])

    def weights(*sizes, word="q8"):
        bound = sizes[-1] ** -0.5 if len(sizes) > 1 else 0.5
        quantization = Quantization.of(bound / (127 if word == "q8" else 32767)) if integer or hybrid else None
        return sketch.tensor(const(*sizes, low=-bound, high=bound), word if quantization else "f32", quantization)

    def bias(size, scale):
        return (
            sketch.tensor(const(size), "i32", Quantization.of(scale()))
            if integer
            else sketch.tensor(const(size), "f32")
        )

    def gates(make, count=4):
        return [None if coupled and gate == 0 else make(gate) for gate in range(count)]

    def scale_of(tensor):
        return tensor.quantization.scale

    hidden = quantization_for("q8", -0.9, 1) if integer else None
    state = quantization_for("q8", -2, 1.8) if integer and projection else hidden
    forward, recurrent = gates(lambda _: weights(cells, shape[-1])), gates(lambda _: weights(cells, width))
    peeps = gates(lambda _: weights(cells, word="q16" if integer else "q8"), 3) if peepholes else [None] * 3
    gains = [None] * 4
    if norms:
        gains = gates(lambda _: sketch.tensor(const(cells, low=0.5, high=1.5), "q16" if integer else "f32"))
    biases = gates(
        lambda gate: bias(
            cells, lambda: scale_of(gains[gate]) / 1024 if norms else scale_of(source) * scale_of(forward[gate])
        )
    )
    projected = [None, None]
    if projection:
        matrix = weights(width, cells)
        projected = [matrix, bias(width, lambda: scale_of(matrix) * hidden.scale)]
    states = [
        net.variable((batch, width), DTYPES[words[0]], state),
        net.variable((batch, cells), *(("int16", Quantization.of(2**-11)) if integer else ())),
    ]
    intermediates = [net.tensor((0,), "int16", Quantization.of(scale)) for scale in (3e-4, 1e-4, 2**-12, 2e-3)]
    intermediates = intermediates if integer else []
    intermediates += [net.tensor((0,), "int8", hidden)] if integer else []
    operands = [source, *forward, *recurrent, *peeps, *biases, *projected, *states, *gains]
    return sketch.sample([net.apply(op, *operands, intermediates=intermediates, **options)], runs=3, exact=integer)


def lstm_row(op, small, large, *more):
    uses = [
        {"shape": small, "cells": 17},
        {"shape": (1,) * len(small), "cells": 1},
        {"shape": small, "cells": 9, "coupled": True, "cell_clip": 0.3},
        {"shape": small, "cells": 15, "peepholes": True},
        {"shape": small, "cells": 33, "projection": 7, "proj_clip": 0.6},
        {"shape": small, "cells": 16, "norms": True},
        {"shape": small, "cells": 8, "projection": 8, "coupled": True, "peepholes": True, "norms": True},
        {"shape": small, "cells": 5, "fused_activation_function": "RELU6", "asymmetric_quantize_inputs": True},
        *({"shape": small, "cells": 7, **options} for options in more),
        {"shape": large, "cells": 128},
    ]
    return [functools.partial(lstm, op, **use) for use in uses]


def variable(sketch, words, shape):
    """Each run returns what the one before assigned."""
    net, word = sketch.net, words[-1]
    value = sketch.tensor(Values(shape), word)
    start = net.subgraph()
    first = start.constant(np.flip(sketch.inputs[0]).copy(), value.quantization)
    start.assign_variable(start.var_handle(shared_name="state", container="box"), first)
    net.stand_in("CALL_ONCE", [], [], init_subgraph_index=start)
    handle = net.var_handle(shared_name="state", container="box")
    previous = net.read_variable(handle, shape=shape, dtype=value.dtype, quantization=value.quantization)
    net.assign_variable(handle, value)
    return sketch.sample([previous], exact=True, runs=2)


def pool_3d(op, sketch, words, shape, kernel, steps, padding):
    """The reference kernels are not registered under these names, so the oracle pools twice in two dimensions."""
    source = sketch.tensor(Values(shape), words[0])
    output = sketch.net.apply(op, source, ksize=(1, *kernel, 1), strides=(1, *steps, 1), padding=padding)
    net = Network()
    planes = net.input(shape, source.dtype, source.quantization)
    planes = net.dequantize(planes) if source.quantization else planes

    def pool(image, height, width, stride_h, stride_w):
        window = {"filter_height": height, "filter_width": width, "stride_h": stride_h, "stride_w": stride_w}
        return net.apply("MAX_POOL_2D" if op == "MaxPool3D" else "AVERAGE_POOL_2D", image, padding=padding, **window)

    planes = pool(net.reshape(planes, [-1, *shape[2:]]), *kernel[1:], *steps[1:])
    volume = net.reshape(pool(net.reshape(planes, [*shape[:2], 1, -1]), kernel[0], 1, steps[0], 1), output.shape)
    net.output(
        net.quantize(volume, dtype=source.dtype, quantization=source.quantization) if source.quantization else volume
    )
    return sketch.sample([output], equivalent=net, exact=op == "MaxPool3D")


def pool_3d_row(op):
    uses = [
        ((1, 5, 6, 7, 17), (3, 3, 3), (2, 2, 2), "SAME"),
        ((2, 4, 7, 5, 3), (2, 1, 3), (2, 3, 1), "VALID"),
        ((1, 1, 2, 1, 1), (2, 2, 2), (1, 1, 1), "SAME"),
        ((1, 16, 28, 28, 32), (2, 2, 2), (2, 2, 2), "VALID"),
    ]
    return [functools.partial(pool_3d, op, shape=s, kernel=k, steps=t, padding=p) for s, k, t, p in uses]


def unpool(sketch, words, shape, height, width):
    window = {"filter_height": height, "filter_width": width, "stride_h": height, "stride_w": width}
    values, indices = sketch.net.apply("MaxPoolingWithArgmax2D", sketch.tensor(Values(shape), "f32"), **window)
    output = sketch.net.apply("MaxUnpooling2D", sketch.net.neg(values), indices, padding="VALID", **window)
    return sketch.sample([output], exact=True, oracle=OpResolverType.AUTO)


def detection(sketch, words, boxes, classes, background=1, coordinates=4, **options):
    options = {
        "max_detections": 10,
        "max_classes_per_detection": 1,
        "nms_iou_threshold": 0.4,
        "nms_score_threshold": 0.3,
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0},
        **options,
    }
    use = Use(
        (1, boxes, coordinates),
        Values((1, boxes, classes + background), 0, 1),
        const(boxes, 4, low=0.2, high=0.8),
    )
    op = "TFLite_Detection_PostProcess"
    return sketch.sample(sketch.net.apply(op, *sketch.operands(op, use, words), num_classes=classes, **options))


_VARIABLES = [functools.partial(variable, shape=shape) for shape in [(3, 17), (1,), (256, 256)]]
_SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"

RECIPES = {
    "LSTM": lstm_row("LSTM", (3, 7), (4, 128)),
    _SEQUENCE: lstm_row(_SEQUENCE, (2, 5, 7), (1, 64, 64), {"time_major": True}),
    "VAR_HANDLE": [lambda sketch, words: variable(sketch, ["f32"], (2,))],
    "READ_VARIABLE": _VARIABLES,
    "ASSIGN_VARIABLE": _VARIABLES,
    "AveragePool3D": pool_3d_row("AveragePool3D"),
    "MaxPool3D": pool_3d_row("MaxPool3D"),
    "MaxUnpooling2D": [
        functools.partial(unpool, shape=shape, height=height, width=width)
        for shape, height, width in [((1, 6, 8, 17), 2, 2), ((2, 9, 4, 3), 3, 2), ((1, 56, 56, 64), 2, 2)]
    ],
    "TFLite_Detection_PostProcess": [
        functools.partial(detection, **use)
        for use in [
            {"boxes": 67, "classes": 3},
            {"boxes": 97, "classes": 1, "background": 0, "coordinates": 6, "max_detections": 5},
            {"boxes": 31, "classes": 2, "max_classes_per_detection": 2, "max_detections": 3},
            {"boxes": 65, "classes": 5, "use_regular_nms": True, "detections_per_class": 3},
            {"boxes": 7, "classes": 2, "use_regular_nms": True, "nms_score_threshold": 0.8},
            {"boxes": 1917, "classes": 90},
        ]
    ],
}
