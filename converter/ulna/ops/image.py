"""Pooling, resizing and the decoding of detections."""

from __future__ import annotations

from ulna.ir import Layer, Shape
from ulna.ops.declaration import Operator, integers, require
from ulna.ops.options import ACTIVATION, NO_ACTIVATION, PADDING, STRIDES, Option, flags, positive
from ulna.ops.types import QUANTIZED, each
from ulna.ops.window import output_size, pool_window


def _pool_shape(layer: Layer) -> Shape:
    batch, *sizes, channels = layer.input(0).shape
    windows = zip(sizes, *pool_window(layer), strict=True)
    return (batch, *(output_size(*window, 1, layer.options["padding"]) for window in windows), channels)


def _check_pool_3d(layer: Layer) -> str | None:
    for name in ("ksize", "strides"):
        sizes = layer.options[name]
        if len(sizes) != 5 or sizes[::4] != (1, 1) or not all(isinstance(size, int) and size > 0 for size in sizes):
            return f"{name} {list(sizes)} is not supported"
    return None


def _check_tiling(layer: Layer) -> str | None:
    kernel, strides = pool_window(layer)
    return None if kernel == strides else "its strides differ from its filter size"


def _unpool_shape(layer: Layer) -> Shape:
    batch, height, width, channels = shape = layer.input(0).shape
    require(layer.input(1).shape == shape, "its values and indices differ in shape")
    return (batch, height * layer.options["filter_height"], width * layer.options["filter_width"], channels)


def _resize_shape(layer: Layer) -> Shape:
    image, size = layer.input(0).shape, integers(layer, 1)
    require(len(size) == 2 and min(*size, *image[1:3]) > 0, f"cannot resize {list(image[1:3])} to {size}")
    return (image[0], *size, image[3])


def _check_bilinear(layer: Layer) -> str | None:
    both = layer.options["align_corners"] and layer.options["half_pixel_centers"]
    return "align_corners and half_pixel_centers exclude each other" if both else None


def _detection_shapes(layer: Layer) -> list[Shape]:
    boxes, scores, anchors = (tensor.shape for tensor in layer.present_inputs())
    require(boxes[0] == scores[0] == 1, "it takes one image at a time")
    require(
        boxes[1] == scores[1] == anchors[0] and boxes[2] >= 4 and anchors[1] == 4,
        f"boxes {list(boxes)}, scores {list(scores)} and anchors {list(anchors)} do not fit together",
    )
    require(scores[2] - layer.options["num_classes"] in (0, 1), f"{scores[2]} scores do not fit its num_classes")
    count = layer.options["max_detections"] * layer.options["max_classes_per_detection"]
    return [(1, count, 4), (1, count), (1, count), (1,)]


def _check_detection(layer: Layer) -> str | None:
    return None if 0 < layer.options["nms_iou_threshold"] <= 1 else "nms_iou_threshold is outside (0, 1]"


_WINDOW = (PADDING, *STRIDES, *positive("filter_width", "filter_height"))
_WINDOW_3D = (
    Option("data_format", "NDHWC", ("NDHWC",)),
    PADDING,
    Option("ksize", (1, 1, 1, 1, 1)),
    Option("strides", (1, 1, 1, 1, 1)),
)
_REALS = f"f32 {QUANTIZED}"
_SAMPLING = flags("align_corners", "half_pixel_centers")


def _pool(name: str, words: str) -> Operator:
    return Operator(name, "input:4", each("T > T", words), _pool_shape, "Pool2D", (*_WINDOW, ACTIVATION), keeps=0)


def _pool_3d(name: str) -> Operator:
    types = each("T > T", "f32 q8 q16")
    return Operator(name, "input:5", types, _pool_shape, "flexbuffer", _WINDOW_3D, check=_check_pool_3d, keeps=0)


OPERATORS = (
    _pool("AVERAGE_POOL_2D", _REALS),
    _pool("MAX_POOL_2D", _REALS),
    _pool("L2_POOL_2D", "f32"),
    _pool_3d("AveragePool3D"),
    _pool_3d("MaxPool3D"),
    # Indices are integers in a float tensor's bits, and count down a window's columns, as XNNPACK has them.
    Operator(
        "MaxPoolingWithArgmax2D",
        "input:4",
        ["f32 > f32"],
        lambda layer: [_pool_shape(layer)] * 2,
        "struct",
        (*_WINDOW, NO_ACTIVATION),
        outputs=2,
        check=_check_tiling,
    ),
    Operator(
        "MaxUnpooling2D",
        "input:4 indices:4",
        ["f32 > f32"],
        _unpool_shape,
        "struct",
        (*_WINDOW, NO_ACTIVATION),
        check=_check_tiling,
    ),
    Operator(
        "RESIZE_BILINEAR",
        "input:4 size!:1",
        each("T i32 > T", _REALS),
        _resize_shape,
        "ResizeBilinear",
        _SAMPLING,
        check=_check_bilinear,
        keeps=0,
    ),
    Operator(
        "RESIZE_NEAREST_NEIGHBOR",
        "input:4 size!:1",
        each("T i32 > T", f"{_REALS} i8 u8 i16"),
        _resize_shape,
        "ResizeNearestNeighbor",
        _SAMPLING,
        keeps=0,
    ),
    Operator(
        "TFLite_Detection_PostProcess",
        "boxes:3 scores:3 anchors:2",
        each("T f32|qu8 T > f32", "f32 qu8"),
        _detection_shapes,
        "flexbuffer",
        (
            Option("max_detections", 0, minimum=1),
            Option("max_classes_per_detection", 0, minimum=1),
            Option("detections_per_class", 100, minimum=1),
            Option("use_regular_nms", False),
            Option("nms_score_threshold", 0.0),
            Option("nms_iou_threshold", 0.0),
            Option("num_classes", 0, minimum=1),
            *(Option(f"{coordinate}_scale", 0.0) for coordinate in "yxhw"),
        ),
        outputs=4,
        check=_check_detection,
    ),
)
