import numpy as np
import pytest

from operators.chains import CHAINS, attention
from operators.delegated import TIERS, check_on_every_tier, delegated_interpreter
from operators.sketch import invoke
from safety.chains import steps_of
from ulna.network import Network


@pytest.mark.parametrize("name", CHAINS)
def test_chain(name):
    check_on_every_tier(CHAINS[name](), threaded=True)


@pytest.mark.parametrize("tier", TIERS)
def test_attention_runs_as_one_stage_and_packs_only_for_many_queries(tier):
    *_, scores, softmax, mixing = steps_of(attention(700, 700), tier)
    assert [(step.kernel, step.stage) for step in (scores, softmax)] == [
        ("convolve", mixing.stage),
        ("softmax", mixing.stage),
    ]
    assert "pack" not in [step.kernel for step in steps_of(attention(3), tier)]


@pytest.mark.parametrize("tier", TIERS)
def test_a_sine_does_not_depend_on_its_neighbours(tier):
    net = Network()
    net.output(net.sin(net.input((512,))))
    interpreter, angles = delegated_interpreter(net.to_tflite(), tier), np.linspace(0, 2900, 512, dtype=np.float32)
    [alone] = invoke(interpreter, [angles])
    angles[::2] = 1e6
    np.testing.assert_array_equal(invoke(interpreter, [angles])[0][1::2], alone[1::2])


@pytest.mark.parametrize("tier", TIERS)
def test_only_a_real_zero_divisor_is_an_error(tier):
    net = Network()
    net.output(net.div(net.input((133,), "int32"), net.input((133,), "int32")))
    interpreter, numbers = delegated_interpreter(net.to_tflite(), tier), np.arange(1, 134, dtype=np.int32)
    assert (invoke(interpreter, [numbers, numbers])[0] == 1).all()
    with pytest.raises(RuntimeError, match="zero"):
        invoke(interpreter, [numbers, numbers - 133])
