"""The arithmetic of a window that slides along one axis."""

from __future__ import annotations

from ulna.ir import Layer, Shape


def output_size(size: int, kernel: int, stride: int, dilation: int, mode: str) -> int:
    reach = 1 if mode == "SAME" else (kernel - 1) * dilation + 1
    return max(0, (size - reach) // stride + 1)


def padding(size: int, kernel: int, stride: int, dilation: int, mode: str) -> tuple[int, int]:
    """The padding before and after an axis. For a transposed convolution, `size` is that of the output."""
    last_start = (output_size(size, kernel, stride, dilation, mode) - 1) * stride
    total = max(0, last_start + (kernel - 1) * dilation + 1 - size) if mode == "SAME" else 0
    return total // 2, total - total // 2


def pool_window(layer: Layer) -> tuple[Shape, Shape]:
    """A pool's kernel and strides, along the spatial axes."""
    options = layer.options
    if "ksize" in options:
        return tuple(options["ksize"][1:4]), tuple(options["strides"][1:4])
    return (options["filter_height"], options["filter_width"]), (options["stride_h"], options["stride_w"])


def layer_margins(layer: Layer) -> tuple[tuple[int, int], ...]:
    """The padding before and after each spatial axis of a convolution or pool. A rewrite may have set it."""
    options, sizes = layer.options, layer.input(0).shape[1:-1]
    if "margins" in options:
        return tuple(options["margins"])
    axes = "dhw"[-len(sizes) :]
    if "ksize" in options or "filter_width" in options:
        taps, strides = pool_window(layer)
    else:
        taps = layer.input(1).shape[:3] if layer.op == "CONV_3D" else layer.input(1).shape[1:3]
        strides = tuple(options[f"stride_{axis}"] for axis in axes)
    dilations = [options.get(f"dilation_{axis}_factor", 1) for axis in axes]
    return tuple(padding(*axis, options["padding"]) for axis in zip(sizes, taps, strides, dilations, strict=True))
