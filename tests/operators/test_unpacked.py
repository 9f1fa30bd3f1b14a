import numpy as np
import pytest

from operators.delegated import TIERS as HOST_TIERS
from operators.delegated import check_on_every_tier, delegated_interpreter
from operators.recipes import lstm
from operators.sketch import Sketch, invoke
from operators.unpacked import CELL_WORDS, CELLS, FEW_CHANNELS, LONG_SHORTS, SEQUENCE, UNPACKED, sequence
from product.support import saved
from ulna.backends.native import TIERS
from ulna.errors import ModelError
from ulna.tools.recording import Recording
from ulna.tools.workload import Workload


def programs_of(sample, targets, folder):
    recording = Recording([Workload.open(saved(sample.network, folder))])
    [partition] = recording.plan.partitions
    host = recording.plan.model.partition(partition)
    return [host.compile(host.present_shapes(), target).program for target in targets]


@pytest.mark.parametrize("name", UNPACKED | LONG_SHORTS)
def test_matches_the_reference(name):
    check_on_every_tier((UNPACKED | LONG_SHORTS)[name](), threaded=True)


@pytest.mark.parametrize("name", UNPACKED)
def test_the_weights_are_not_packed(tmp_path, name):
    # Four channels fill a vector of the narrower tiers.
    for program in programs_of(
        UNPACKED[name](), ("avx512", "dotprod+fp16") if name in FEW_CHANNELS else TIERS, tmp_path
    ):
        kernels = {step.kernel for step in program.steps}
        assert "multiply_unpacked" in kernels
        assert "convolve" not in kernels


def test_a_longer_sequence_takes_memory_only_for_its_outputs(tmp_path):
    short, long = (programs_of(sequence("float", 1, times, "plain"), TIERS, tmp_path) for times in (24, 2400))
    for few, many in zip(short, long, strict=True):
        assert many.arena_bytes - few.arena_bytes < 1.01 * (2400 - 24) * 67 * 4
        assert many.packed_bytes == few.packed_bytes == 4 * 67 * 4


@pytest.mark.parametrize("tier", HOST_TIERS)
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("kind", ["float", "hybrid"])
def test_a_sequence_gives_the_same_bits_as_its_times_one_by_one(kind, cell, tier):
    sample = sequence(kind, 5, 29, cell)
    whole, single = (delegated_interpreter(sample.network.to_tflite(), tier) for _ in range(2))
    single.resize_tensor_input(single.get_input_details()[0]["index"], (5, 1, 65))
    single.allocate_tensors()
    outputs = [invoke(single, [rows])[0] for rows in np.split(sample.inputs[0], 29, axis=1)]
    np.testing.assert_array_equal(np.concatenate(outputs, axis=1), invoke(whole, sample.inputs)[0])


def test_integer_peepholes_beside_a_narrower_projection_are_refused():
    with pytest.raises(ModelError, match="misplaces an integer cell's peepholes"):
        lstm(SEQUENCE, Sketch(), CELL_WORDS["integer"], (1, 3, 5), 9, projection=4, peepholes=True)
