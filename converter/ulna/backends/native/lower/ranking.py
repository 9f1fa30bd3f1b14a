"""Operators that go through an axis in order: arg max and min, top k, running sums, and the choice of detections."""

from __future__ import annotations

import math

from ulna.backends.native import expression
from ulna.backends.native.context import Context
from ulna.backends.native.lower.movement import source
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.step import parameters
from ulna.backends.native.view import FLOATS, Storage, View
from ulna.ir import DType, Layer, Tensor
from ulna.ops.reduction import reduced_axes


def _around_axis(context: Context, layer: Layer) -> View:
    """The input as [before the axis, along it, after it], where the last of those that is longer than one is dense."""
    view, (axis,) = context.view(layer.input(0)), reduced_axes(layer)
    shape = (math.prod(view.shape[:axis]), view.shape[axis], math.prod(view.shape[axis + 1 :]))
    view = context.with_dense_channels(context.reshaped(view, shape if shape[2] > 1 else shape[:2]))
    return view if shape[2] > 1 else view.sliced([slice(None), slice(None), None])


def first_extreme_tap(context: Context, output: View, windows: View, least: bool = False) -> None:
    """output[pixel..., channel] from windows[pixel..., channel, tap row, tap column]."""
    taps = (*windows.shape[-2:], *windows.strides[-2:])
    words = parameters("UlnaArgExtreme", taps=taps, least=least)
    context.emit("ARG_EXTREME", [output, windows], words, lead=len(output.shape) - 1, cycles=2 * taps[0] * taps[1])


@lowers("ARG_MAX", "ARG_MIN")
def _arg_extreme(context: Context, layer: Layer) -> None:
    result, least = layer.output, layer.op == "ARG_MIN"
    if layer.input(0).size == 0:
        return context.define(result, expression.number(0, result.dtype))
    view = _around_axis(context, layer)
    before, length, after = view.shape
    if after > 1:
        windows = view.transposed(0, 2, 1).sliced([slice(None), slice(None), None])
        return first_extreme_tap(context, context.output_as(result, (before, after)), windows, least)
    views = [context.output_as(result, (before,)), view]
    words = parameters("UlnaArgExtreme", taps=(0, 0, 0, 0), least=least)
    return context.emit("ARG_EXTREME", views, words, lead=1, channels=length, cycles=4)


@lowers("CUMSUM")
def _cumsum(context: Context, layer: Layer) -> None:
    view = _around_axis(context, layer)
    index = [slice(None), slice(None, None, -1 if layer.options["reverse"] else 1)]
    output, view = (
        one.sliced(index).transposed(0, 2, 1) for one in (context.output_as(layer.output, view.shape), view)
    )
    words = parameters(
        "UlnaCumsum",
        length=view.shape[2],
        output_stride=output.strides[2],
        input_stride=view.strides[2],
        exclusive=layer.options["exclusive"],
    )
    context.emit("CUMSUM", [output, view], words, lead=1, cycles=3 * view.shape[2])


@lowers("TOPK_V2")
def _top_k(context: Context, layer: Layer) -> None:
    tensor, (values, indices) = layer.input(0), layer.outputs
    rows = source(context, tensor, values)
    rows = context.dense(tensor, FLOATS) if rows.dtype is DType.FLOAT16 else context.with_dense_channels(rows)
    views = [context.output(indices), rows, context.output(values, rows.storage)]
    words = parameters("UlnaTopK", count=values.shape[-1])
    context.emit(
        "TOP_K", views, words, lead=tensor.rank - 1, channels=tensor.shape[-1], cycles=8, writes=(0, 2), is_serial=True
    )


@lowers("TFLite_Detection_PostProcess")
def _detect(context: Context, layer: Layer) -> None:
    def flat(tensor: Tensor, storage: Storage) -> View:
        return context.with_dense_channels(context.reshaped(context.view(tensor, storage), (tensor.size,)))

    (encodings, scores, anchors), options = layer.present_inputs(), layer.options
    boxes, classes, detections = scores.shape[1], options["num_classes"], options["max_detections"]
    if boxes == 0:
        for tensor in layer.outputs:
            context.define(tensor, expression.number(0.0))
        return
    all_scores, background = flat(scores, Storage.of(scores)), scores.shape[2] - classes
    words = parameters(
        "UlnaDetect",
        classes=classes,
        encoding_stride=4 * encodings.shape[2],
        score_stride=all_scores.element * scores.shape[2],
        detections=detections,
        classes_per_detection=options["max_classes_per_detection"],
        per_class=min(options["detections_per_class"], detections) if options["use_regular_nms"] else 0,
        score_scale=all_scores.storage.scale or 1.0,
        score_zero=float(all_scores.storage.zero),
        least_score=options["nms_score_threshold"],
        most_overlap=options["nms_iou_threshold"],
        y_scale=options["y_scale"],
        x_scale=options["x_scale"],
        height_scale=options["h_scale"],
        width_scale=options["w_scale"],
    )
    inputs = [flat(encodings, FLOATS), flat(anchors, FLOATS), all_scores.part(0, background, scores.size - background)]
    written = [context.output_as(tensor, (tensor.size,)) for tensor in layer.outputs]
    written.append(context.allocate((2 * boxes + 4 * detections,)))
    context.emit(
        "DETECT",
        written + inputs,
        words,
        lead=0,
        channels=boxes,
        cycles=4 * classes,
        writes=(0, 1, 2, 3, 4),
        is_serial=True,
    )
