"""An index out of range is an error from invoke, and the interpreter goes on working."""

import numpy as np
import pytest

from operators.delegated import TIERS, delegated_interpreter
from operators.sketch import invoke, run_stock
from ulna.ir import Quantization
from ulna.network import Network

TABLE = np.arange(5 * 6, dtype=np.float32).reshape(5, 6)
# Each takes two indices, of which the second must be below 5.
USES = {
    "gather": lambda net, indices: net.gather(TABLE, indices),
    "gather along the last axis": lambda net, indices: net.gather(TABLE.T, indices, axis=1),
    "gather_nd": lambda net, indices: net.gather_nd(TABLE.T, indices),
    "scatter_nd": lambda net, indices: net.scatter_nd(net.reshape(indices, [2, 1]), TABLE[:2], [5, 6]),
    "embedding": lambda net, indices: net.embedding_lookup(indices, TABLE),
    "int4 embedding": lambda net, indices: net.embedding_lookup(
        indices, net.constant(TABLE % 7, Quantization.of([1, 2, 3, 4, 5]), dtype="int4")
    ),
    "slice": lambda net, indices: net.slice(TABLE, indices, [2, 2]),
}


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("use", USES)
def test_an_index_out_of_range_is_an_error(use, tier):
    net = Network()
    net.output(USES[use](net, net.input((2,), "int32")))
    interpreter, good = delegated_interpreter(net.to_tflite(), tier), [np.int32([0, 4])]
    for stray in (5, -1, 2**31 - 1, -(2**31)):
        with pytest.raises(RuntimeError, match="out of range"):
            invoke(interpreter, [np.int32([0, stray])])
        np.testing.assert_array_equal(invoke(interpreter, good), run_stock(net, good))


@pytest.mark.parametrize("tier", TIERS)
def test_a_wide_index_is_not_cut_to_32_bits(tier):
    net = Network()
    net.output(net.gather(TABLE, net.input((1,), "int64")))
    with pytest.raises(RuntimeError, match="out of range"):
        invoke(delegated_interpreter(net.to_tflite(), tier), [np.int64([2**32 + 1])])


def test_an_error_in_any_thread_is_reported():
    net = Network()
    net.output(net.gather(np.ones((4, 256), np.float32), net.input((4096,), "int32")))
    interpreter = delegated_interpreter(net.to_tflite(), threads=2)
    for place in (0, 2047, 4095):
        with pytest.raises(RuntimeError, match="out of range"):
            invoke(interpreter, [np.int32(4 * (np.arange(4096) == place))])


@pytest.mark.parametrize("use", ["gather", "gather_nd", "scatter_nd", "embedding"])
def test_a_constant_index_out_of_range_is_an_error_too(use):
    net = Network()
    net.output(net.add(USES[use](net, [0, 5]), net.input(())))
    with pytest.raises(RuntimeError, match="out of range"):
        invoke(delegated_interpreter(net.to_tflite()), [np.zeros((), np.float32)])


def test_every_index_is_out_of_an_empty_table():
    net = Network()
    net.output(net.gather(net.input((0, 3)), net.input((2,), "int32")))
    with pytest.raises(RuntimeError, match="out of range"):
        invoke(delegated_interpreter(net.to_tflite()), [np.zeros((0, 3), np.float32), np.int32([0, 0])])
