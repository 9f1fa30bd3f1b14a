"""Weights behind the flatbuffer, files above 2 GB, and the memory that further shapes cost."""

import os
from pathlib import Path

import numpy as np
import pytest

from product.support import assert_close, converted, quantized_network, run, small_network, stock, strict, weights
from ulna.ir import Quantization
from ulna.network import Network
from ulna.tflite.writer import write_model


@pytest.mark.parametrize("make", [small_network, quantized_network])
def test_weights_behind_the_flatbuffer(tmp_path, remove_compiler, make):
    net, path = make(), tmp_path / "model.tflite"
    net.save(path, weights_outside=True)
    image, stored = 100 * weights(*net.inputs[0].shape), converted(path)
    expected = run(stock(net), image)
    assert_close(run(strict(path), image), expected)
    remove_compiler()
    assert_close(run(strict(stored), image), expected)


def test_a_table_and_a_file_above_2_gb(tmp_path, remove_compiler):
    rows, last_row, matrix = 2**19 + 3, weights(1024), weights(7, 1024)
    net, path = Network(), tmp_path / "model.tflite"
    table = net.constant(np.zeros((rows, 1024), np.float32))
    net.output(net.fully_connected(net.embedding_lookup(net.input((2,), "int32"), table), matrix))
    with path.open("wb") as file:
        for piece in write_model(net.model):
            if len(piece) > 2**31:
                # A hole stands for the table's zeros.
                file.seek(len(piece) - last_row.nbytes, os.SEEK_CUR)
                piece = last_row.tobytes()
            file.write(piece)
    expected, stored = [np.stack([matrix @ last_row, np.zeros(7, np.float32)])], converted(path)
    assert_close(run(strict(path), [rows - 1, 5]), expected)
    remove_compiler()
    interpreter = strict(stored)
    stored.unlink()
    assert_close(run(interpreter, [rows - 1, 5]), expected)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("kind", ["float32", "float16", "int8", "dynamic"])
@pytest.mark.parametrize("taps", [1, 3])
def test_no_shape_costs_a_second_copy_of_the_weights(kind, taps):
    net, depth, steps = Network(), 3072 // taps, Quantization.of(0.01)
    values, scale = np.ones((depth, taps, taps, depth), np.int8), steps if kind == "int8" else None
    if kind in ("int8", "dynamic"):
        kernel = net.constant(values, steps)
    else:
        kernel = net.constant(values.astype(kind))
        kernel = net.dequantize(kernel) if kind == "float16" else kernel
    bias = net.constant(np.zeros(depth, np.int32 if scale else np.float32), scale and Quantization.of(1e-4))
    image = net.input((1, -1, -1, depth), "int8" if scale else "float32", scale)
    net.output(net.conv_2d(image, kernel, bias, quantization=scale))
    interpreter = strict(net)
    # One quantized pixel reads the weights in place, so there the first copy comes with more.
    run(interpreter, np.zeros((1, 3, 3, depth) if scale else image.shape))
    before = resident_bytes()
    for size in (2, 1, 5, 12):
        run(interpreter, np.zeros((1, size, size, depth)))
    # A copy has at least a byte for each weight.
    assert resident_bytes() - before < values.size
