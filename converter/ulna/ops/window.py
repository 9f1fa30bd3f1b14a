"""The arithmetic of a window that slides along one axis."""

from __future__ import annotations


def output_size(size: int, kernel: int, stride: int, dilation: int, mode: str) -> int:
    reach = 1 if mode == "SAME" else (kernel - 1) * dilation + 1
    return max(0, (size - reach) // stride + 1)


def padding(size: int, kernel: int, stride: int, dilation: int, mode: str) -> tuple[int, int]:
    """The padding before and after an axis. For a transposed convolution, `size` is that of the output."""
    last_start = (output_size(size, kernel, stride, dilation, mode) - 1) * stride
    total = max(0, last_start + (kernel - 1) * dilation + 1 - size) if mode == "SAME" else 0
    return total // 2, total - total // 2
