import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ulna
from operators.cases import check_outputs
from operators.delegated import check_on_every_tier
from operators.products import BY_TILES, SAMPLES
from operators.sketch import invoke
from safety.chains import steps_of
from ulna.backends.native import TIERS, compile_graph
from ulna.backends.native.lower import lower
from ulna.backends.native.target import TARGETS
from ulna.ir import Quantization
from ulna.network import Network
from ulna.optimizer.shapes import infer_shapes
from ulna.tools.convert import convert


def uses_winograd(sample, target):
    return "winograd_output" in {step.kernel for step in steps_of(sample, target)}


@pytest.mark.parametrize("name", SAMPLES)
def test_matches_the_reference(name):
    check_on_every_tier(SAMPLES[name](), threaded=name in BY_TILES)


@pytest.mark.parametrize("name", BY_TILES)
def test_winograd_is_chosen_unless_fast_math_is_off(name):
    assert uses_winograd(BY_TILES[name](), "neon")
    assert not uses_winograd(BY_TILES[name](), "neon+direct")


def test_exact_winograd_needs_no_fast_math():
    assert uses_winograd(BY_TILES["by_tiles-q8-(1, 23, 22, 40)-35-None-NONE"](), "avx2+direct")


def test_fast_math_reaches_the_program_converted_or_not(tmp_path):
    sample = next(iter(BY_TILES.values()))()
    (plain := tmp_path / "plain.tflite").write_bytes(sample.network.to_tflite())
    convert(plain, converted := tmp_path / "converted.tflite")

    def result(path, fast):
        delegate = ulna.load_delegate(enable_fast_math=fast, disable_tflite_runtime_fallback=True)
        interpreter = Interpreter(str(path), experimental_delegates=[delegate])
        interpreter.allocate_tensors()
        check_outputs(sample, outputs := invoke(interpreter, sample.inputs))
        return outputs[0].tobytes()

    assert result(plain, True) == result(converted, True) != result(plain, False) == result(converted, False)


@pytest.mark.parametrize("tier", TIERS)
def test_every_shape_packs_the_same_weights(tier):
    def packed_bytes(side):
        net, kernel = Network(), np.ones((64, 3, 3, 64), np.float32)
        net.output(net.conv_2d(net.conv_2d(net.input((1, 24, 24, 64)), kernel), kernel))
        graph = Network.load(net.to_tflite())
        graph.inputs[0].shape = (1, side, side, 64)
        infer_shapes(graph)
        return compile_graph(graph, tier).packed_bytes

    assert packed_bytes(1) == packed_bytes(5) == packed_bytes(24) == packed_bytes(200)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(("declared", "dtype", "depth"), [(1, "float32", 5), (1, "int8", 16), (4, "int8", 5)])
def test_every_width_packs_the_weights_in_the_same_way(tier, declared, dtype, depth):
    def packing(width):
        net, steps = Network(), Quantization.of(0.1) if dtype == "int8" else None
        kernel = net.constant(np.ones((9, 7, 1, depth), dtype), steps)
        net.output(net.conv_2d(net.input((1, 24, declared, depth), dtype, steps), kernel, quantization=steps))
        graph = Network.load(net.to_tflite())
        graph.inputs[0].shape = (1, 24, width, depth)
        infer_shapes(graph)
        return [step.parameters for step in lower(graph, TARGETS[tier]).load_steps if step.kernel == "PACK"]

    assert packing(1) == packing(4) != []
