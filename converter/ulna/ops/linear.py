"""Convolutions and matrix products."""

from __future__ import annotations

from ulna.ir import DType, Layer, Shape
from ulna.ops.declaration import Check, Operator, broadcast, integers, require
from ulna.ops.options import ACTIVATION, ASYMMETRIC_INPUTS, PADDING, STRIDES, Option, flags, positive
from ulna.ops.window import output_size


def _slide(layer: Layer, sizes: Shape, kernel: Shape, axes: str) -> Shape:
    options = layer.options
    require(all(kernel), "its filter is empty")
    return tuple(
        output_size(
            size, taps, options[f"stride_{axis}"], options.get(f"dilation_{axis}_factor", 1), options["padding"]
        )
        for size, taps, axis in zip(sizes, kernel, axes, strict=True)
    )


def _require_bias(layer: Layer, position: int, channels: int) -> None:
    bias = layer.optional_input(position)
    if bias is not None:
        require(bias.size == channels, f"its bias has {bias.size} values for {channels} channels")


def _require_depth(given: int, expected: int) -> None:
    require(given == expected, f"its input has {given} channels, but its weights expect {expected}")


def _conv_shape(layer: Layer) -> Shape:
    image, (channels, *kernel, depth) = layer.input(0).shape, layer.input(1).shape
    groups = max(1, image[3] // max(1, depth))
    _require_depth(image[3], groups * depth)
    require(channels % groups == 0, f"{channels} filters do not divide into {groups} groups")
    _require_bias(layer, 2, channels)
    return (image[0], *_slide(layer, image[1:3], tuple(kernel), "hw"), channels)


def _depthwise_shape(layer: Layer) -> Shape:
    image, (one, *kernel, channels) = layer.input(0).shape, layer.input(1).shape
    require(one == 1, f"its filter's first axis is {one}, not 1")
    require(image[3] and channels % image[3] == 0, f"{channels} filters are no multiple of {image[3]} channels")
    _require_bias(layer, 2, channels)
    return (image[0], *_slide(layer, image[1:3], tuple(kernel), "hw"), channels)


def _conv_3d_shape(layer: Layer) -> Shape:
    volume, (*kernel, depth, channels) = layer.input(0).shape, layer.input(1).shape
    _require_depth(volume[4], depth)
    _require_bias(layer, 2, channels)
    return (volume[0], *_slide(layer, volume[1:4], tuple(kernel), "dhw"), channels)


def _stored_output_shape(layer: Layer) -> tuple[Shape, Shape] | None:
    """A transposed convolution's output shape, if the file stores it, and the one that suits the present input."""
    if layer.input(0).index is None or not layer.input(0).is_constant or layer.input(0).shape != (4,):
        return None
    stored, image = tuple(integers(layer, 0)), layer.input(2).shape
    made_for = _slide(layer, stored[1:3], layer.input(1).shape[1:3], "hw")
    height, width = (
        max(0, size + (now - then) * layer.options[f"stride_{axis}"])
        for size, now, then, axis in zip(stored[1:3], image[1:3], made_for, "hw", strict=True)
    )
    return stored, (image[0], height, width, stored[3])


def _check_transposed(layer: Layer) -> str | None:
    if all(layer.input(1).shape) and (shapes := _stored_output_shape(layer)) and shapes[0][1:] != shapes[1][1:]:
        return "its output shape is not one that a convolution would turn into its input's"
    return weights_along(0)(layer)


def _transpose_conv_shape(layer: Layer) -> Shape:
    """A stored shape follows a resized input, as it does in XNNPACK."""
    _, shape = _stored_output_shape(layer) or ((), tuple(integers(layer, 0)))
    weights, image = layer.input(1).shape, layer.input(2).shape
    require(
        len(shape) == 4 and (shape[0], shape[3]) == (image[0], weights[0]),
        f"output shape {list(shape)} does not fit input {list(image)} and filter {list(weights)}",
    )
    _require_depth(image[3], weights[3])
    _require_bias(layer, 3, weights[0])
    return shape


def _mediapipe_transpose_conv_shape(layer: Layer) -> Shape:
    image, weights, options = layer.input(0).shape, layer.input(1).shape, layer.options
    _require_depth(image[3], weights[3])
    _require_bias(layer, 2, weights[0])
    # Several output sizes shrink to one input size, and only the stored shape says which was meant.
    sizes = layer.output.shape[1:3]
    if layer.output.rank != 4 or _slide(layer, sizes, weights[1:3], "hw") != image[1:3]:
        sizes = tuple(
            size * stride if options["padding"] == "SAME" else (size - 1) * stride + taps
            for size, taps, stride in zip(
                image[1:3], weights[1:3], (options["stride_h"], options["stride_w"]), strict=True
            )
        )
    return (image[0], *sizes, weights[0])


def _fully_connected_shape(layer: Layer) -> Shape:
    source, (units, depth) = layer.input(0), layer.input(1).shape
    _require_bias(layer, 2, units)
    if layer.options["keep_num_dims"]:
        _require_depth(source.shape[-1], depth)
        return (*source.shape[:-1], units)
    require(depth and source.size % depth == 0, f"an input of shape {list(source.shape)} has no rows of {depth}")
    return (source.size // depth, units)


def _batch_matmul_shape(layer: Layer) -> Shape:
    left, right = layer.input(0).shape, layer.input(1).shape
    rows, depth = left[:-3:-1] if layer.options["adj_x"] else left[-2:]
    right_depth, columns = right[:-3:-1] if layer.options["adj_y"] else right[-2:]
    require(depth == right_depth, f"shapes {list(left)} and {list(right)} do not multiply")
    return (*broadcast(left[:-2], right[:-2]), rows, columns)


def weights_along(axis: int) -> Check:
    """Refuses weights, the second input, whose quantization TFLite's kernels do not define."""

    def check(layer: Layer) -> str | None:
        weights = layer.input(1)
        quantization, blocks = weights.quantization, weights.block_scales
        if blocks is not None:
            fits = blocks.size > 0 and weights.rank == 2 and weights.shape[1] % blocks.size == 0
            if not (fits and blocks.scales.is_constant and blocks.scales.size * blocks.size == weights.size):
                return "its weights' blocks do not fit their scales"
            if blocks.size % 2:
                return "its weights' blocks do not fill whole bytes"
            return None if blocks.scales.dtype is DType.FLOAT16 else "its block scales are not float16"
        if quantization is None or not quantization.per_channel:
            return None
        if quantization.axis != axis or quantization.scale.size != weights.shape[axis]:
            return f"its weights' scales do not run along axis {axis}"
        return "its per-channel weights are not symmetric" if quantization.zero_point.any() else None

    return check


_DILATIONS = positive("dilation_w_factor", "dilation_h_factor")
_CONVOLUTION_TYPES = (
    "f32 f32 f32 > f32",
    "q8 w8|w4 i32 > q8",
    "qu8 qu8 i32 > qu8",
    "q16 w8|w4 i64|i32 > q16",
    "f32 w8|w4 f32 > f32",
)

OPERATORS = (
    Operator(
        "CONV_2D",
        "input:4 filter:4 bias?",
        _CONVOLUTION_TYPES,
        _conv_shape,
        "Conv2D",
        (PADDING, *STRIDES, ACTIVATION, *_DILATIONS),
        check=weights_along(0),
    ),
    Operator(
        "DEPTHWISE_CONV_2D",
        "input:4 filter:4 bias?",
        (*_CONVOLUTION_TYPES[:3], "q16 w8|w4 i64 > q16", "f32 w8 f32 > f32"),
        _depthwise_shape,
        "DepthwiseConv2D",
        (
            PADDING,
            *STRIDES,
            # Files often hold 0 here; the shapes have the last word.
            Option("depth_multiplier", 1, derive=lambda layer: layer.input(1).shape[3] // layer.input(0).shape[3]),
            ACTIVATION,
            *_DILATIONS,
        ),
        check=weights_along(3),
    ),
    Operator(
        "CONV_3D",
        "input:5 filter:5 bias?",
        ["f32 > f32"],
        _conv_3d_shape,
        "Conv3D",
        (PADDING, *STRIDES, *positive("stride_d"), *_DILATIONS, *positive("dilation_d_factor"), ACTIVATION),
    ),
    Operator(
        "TRANSPOSE_CONV",
        "output_shape!:1 filter:4 input:4 bias?",
        (
            "i32 f32 f32 f32 > f32",
            "i32 w8 q8 i32 > q8",
            "i32 qu8 qu8 i32 > qu8",
            "i32 w8 q16 i64|i32 > q16",
            "i32 w8 f32 f32 > f32",
        ),
        _transpose_conv_shape,
        "TransposeConv",
        (PADDING, *STRIDES, ACTIVATION),
        check=_check_transposed,
    ),
    Operator(
        "Convolution2DTransposeBias",
        "input:4 filter:4 bias",
        ["f32 > f32"],
        _mediapipe_transpose_conv_shape,
        "struct",
        (PADDING, *STRIDES),
    ),
    Operator(
        "FULLY_CONNECTED",
        "input:1-8 weights~:2 bias?",
        (*_CONVOLUTION_TYPES[:-1], "f32 w8|w4|b4 f32 > f32"),
        _fully_connected_shape,
        "FullyConnected",
        (
            ACTIVATION,
            Option("weights_format", "DEFAULT", ("DEFAULT", "SHUFFLED4x16INT8"), accepted=("DEFAULT",)),
            *flags("keep_num_dims"),
            ASYMMETRIC_INPUTS,
        ),
        check=weights_along(0),
    ),
    Operator(
        "BATCH_MATMUL",
        "left:2-6 right:2-6",
        ("f32 f32|q8 > f32", "q8 q8 > q8", "q16 q16 > q16"),
        _batch_matmul_shape,
        "BatchMatMul",
        (*flags("adj_x", "adj_y"), ASYMMETRIC_INPUTS),
    ),
)
