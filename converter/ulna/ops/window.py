"""The arithmetic of a window that slides along one axis."""

from __future__ import annotations

from ulna.ir import Layer


def output_size(size: int, kernel: int, stride: int, dilation: int, mode: str) -> int:
    reach = 1 if mode == "SAME" else (kernel - 1) * dilation + 1
    return max(0, (size - reach) // stride + 1)


def padding(size: int, kernel: int, stride: int, dilation: int, mode: str) -> tuple[int, int]:
    """The padding before and after an axis. For a transposed convolution, `size` is that of the output."""
    last_start = (output_size(size, kernel, stride, dilation, mode) - 1) * stride
    total = max(0, last_start + (kernel - 1) * dilation + 1 - size) if mode == "SAME" else 0
    return total // 2, total - total // 2


def layer_margins(layer: Layer) -> tuple[tuple[int, int], ...]:
    """The padding above and below, then left and right, of a convolution or pool. A rewrite may have set it."""
    options, (height, width) = layer.options, layer.input(0).shape[1:3]
    if "margins" in options:
        return tuple(options["margins"])
    taps = (options["filter_height"], options["filter_width"]) if "filter_width" in options else layer.input(1).shape[1:3]
    return tuple(
        padding(size, kernel, options[f"stride_{axis}"], options.get(f"dilation_{axis}_factor", 1), options["padding"])
        for size, kernel, axis in zip((height, width), taps, "hw", strict=True)
    )
