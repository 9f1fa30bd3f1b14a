"""Work grows with the number of layers and no faster. It is counted in calls, since time belongs in benchmarks."""

import cProfile
import pstats
import runpy
from pathlib import Path

import numpy as np
import pytest

import ulna

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "scaling.py"))


def calls(kind, layers):
    profile = cProfile.Profile()
    assert profile.runcall(ulna.optimize, BENCHMARK["build"](kind, layers)).errors == []
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("kind", BENCHMARK["KINDS"])
def test_five_times_the_layers_take_five_times_the_calls(kind):
    # The first use imports modules.
    calls(kind, 12)
    assert calls(kind, 600) < 5.5 * calls(kind, 120)


def test_ten_thousand_layers_meet_no_recursion_limit():
    net = ulna.Network()
    x = net.input((2, 3))
    for _ in range(2500):
        x = net.transpose(net.add(net.neg(net.transpose(x, [1, 0])), 1), [1, 0])
    net.output(x)
    net.arrange(net.layers[::-1])
    result = ulna.optimize(net)
    assert set(result.assignments.values()) == {"native"} and len(result.assignments) == 10_000
    values = np.arange(6).reshape(2, 3)
    np.testing.assert_array_equal(result.run(values)[0], values)
