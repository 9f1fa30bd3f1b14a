"""Writes the converted model that stands for the present format version. Those of older versions stay as they are."""

import tempfile
from pathlib import Path

import numpy as np

from product.support import foreign, saved, weights
from ulna._ffi import lib
from ulna.ir import Quantization
from ulna.network import Network
from ulna.tools.convert import convert

FIXTURES = Path(__file__).with_name("fixtures")
PRESENT = FIXTURES / f"plan-{lib.ULNA_PLAN_VERSION}-program-{lib.ULNA_FORMAT_VERSION}.tflite"


def fixture_network():
    """Two partitions, with integer and float kernels of the main kinds."""
    net = Network()
    pixels = net.input((1, 8, 8, 4), "int8", Quantization.of(0.02, 3))

    def integer_operands(source, shape, axis):
        scales = np.linspace(0.004, 0.01, shape[axis])
        kernel = net.constant(np.int8(weights(*shape) * 127), Quantization.of(scales, 0, axis))
        bias = net.constant(np.int32(weights(shape[axis]) * 900), Quantization.of(source.quantization.scale * scales))
        return source, kernel, bias

    pixels = net.conv_2d(*integer_operands(pixels, (6, 3, 3, 4), 0), quantization=Quantization.of(0.1, -5))
    pixels = net.depthwise_conv_2d(*integer_operands(pixels, (1, 3, 3, 6), 3), quantization=Quantization.of(0.2, 1))
    net.output(net.max_pool_2d(pixels, filter_width=2, filter_height=2, stride_w=2, stride_h=2))
    features = net.conv_2d(foreign(net, net.tanh(net.input((1, 5, 5, 3)))), weights(7, 3, 3, 3), weights(7))
    features = net.hard_swish(net.depthwise_conv_2d(features, weights(1, 3, 3, 7), weights(7)))
    net.output(net.softmax(net.fully_connected(net.mean(features, [1, 2]), weights(4, 7), weights(4))))
    return net


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        convert(saved(fixture_network(), Path(folder)), PRESENT)
    print(PRESENT)
