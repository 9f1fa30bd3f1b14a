"""A network with MobileNetV2's layers and seeded weights, to benchmark where no model is at hand."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ulna.ir import Quantization, Tensor
from ulna.network import Network

# Expansion, channels, repeats and first stride of each stage.
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


class _Builder:
    def __init__(self, quantized: bool) -> None:
        self.network = Network("mobilenet")
        self._quantized = quantized
        self._random = np.random.default_rng(0)

    def scale(self, low: float, high: float) -> Quantization | None:
        step = (high - low) / 255
        return Quantization.of(step, -128 - round(low / step)) if self._quantized else None

    def weighted(self, op: str, source: Tensor, shape: tuple[int, ...], relu: bool, **options: Any) -> Tensor:
        axis = 3 if op == "DEPTHWISE_CONV_2D" else 0
        # This spread keeps the activations' size from layer to layer.
        spread = math.sqrt((2 if relu else 1) * shape[axis] / math.prod(shape))
        weights = self._random.standard_normal(shape, np.float32) * np.float32(spread)
        bias = self._random.standard_normal(shape[axis], np.float32) / 10
        operands = [self.network.constant(weights), self.network.constant(bias)]
        if source.quantization:
            peaks = np.abs(weights).max(tuple(set(range(len(shape))) - {axis}), keepdims=True)
            scales = peaks.reshape(-1) / 127
            bias_scales = scales * source.quantization.scale
            operands = [
                self.network.constant(np.rint(weights / peaks * 127).astype(np.int8), Quantization.of(scales, 0, axis)),
                self.network.constant(np.rint(bias / bias_scales).astype(np.int32), Quantization.of(bias_scales)),
            ]
        result: Tensor = self.network.apply(
            op,
            source,
            *operands,
            quantization=self.scale(0, 6) if relu else self.scale(-8, 8),
            fused_activation_function="RELU6" if relu else "NONE",
            **options,
        )
        return result

    def convolve(self, source: Tensor, channels: int, relu: bool, size: int = 1, stride: int = 1) -> Tensor:
        shape = (channels, size, size, source.shape[3])
        return self.weighted("CONV_2D", source, shape, relu, stride_w=stride, stride_h=stride)

    def block(self, source: Tensor, expansion: int, channels: int, stride: int) -> Tensor:
        wide = self.convolve(source, source.shape[3] * expansion, True) if expansion > 1 else source
        wide = self.weighted(
            "DEPTHWISE_CONV_2D", wide, (1, 3, 3, wide.shape[3]), True, stride_w=stride, stride_h=stride
        )
        result = self.convolve(wide, channels, False)
        if result.shape == source.shape:
            result = self.network.add(source, result, quantization=self.scale(-12, 12))
        return result


def mobilenet(quantized: bool = False, size: int = 224) -> Network:
    builder = _Builder(quantized)
    network = builder.network
    features = network.input((1, size, size, 3), "int8" if quantized else "float32", builder.scale(-1, 1), "image")
    features = builder.convolve(features, 32, True, size=3, stride=2)
    for expansion, channels, repeats, stride in _STAGES:
        for repeat in range(repeats):
            features = builder.block(features, expansion, channels, 1 if repeat else stride)
    features = builder.convolve(features, 1280, True)
    features = network.mean(features, [1, 2], keep_dims=True, quantization=builder.scale(0, 6))
    network.output(network.reshape(builder.convolve(features, 1000, False), [1, 1000], name="logits"))
    return network
