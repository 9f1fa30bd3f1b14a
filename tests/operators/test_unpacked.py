import pytest

from operators.delegated import check_on_every_tier
from operators.unpacked import FEW_CHANNELS, LONG_SHORTS, UNPACKED, sequence
from safety.chains import steps_of
from ulna.backends.native import TIERS, compile_graph
from ulna.network import Network


def program_of(sample, target):
    return compile_graph(Network.load(sample.network.to_tflite()), target)


@pytest.mark.parametrize("name", UNPACKED | LONG_SHORTS)
def test_matches_the_reference(name):
    check_on_every_tier((UNPACKED | LONG_SHORTS)[name](), threaded=True)


@pytest.mark.parametrize("name", UNPACKED)
def test_the_weights_are_not_packed(name):
    # Four channels fill a vector of the narrower tiers.
    for target in ("avx512", "dotprod+fp16") if name in FEW_CHANNELS else TIERS:
        kernels = {step.kernel for step in steps_of(UNPACKED[name](), target)}
        assert "multiply_unpacked" in kernels
        assert "convolve" not in kernels


@pytest.mark.parametrize("tier", TIERS)
def test_a_longer_sequence_takes_memory_only_for_its_outputs(tier):
    short, long = (program_of(sequence("float", 1, times, "plain"), tier) for times in (24, 2400))
    assert long.arena_bytes - short.arena_bytes < 1.01 * (2400 - 24) * 67 * 4
    assert long.packed_bytes == short.packed_bytes <= 4 * 67 * 4
