"""Each of the library's requests for memory or for a thread is refused in turn."""

import json
import subprocess
from pathlib import Path

import pytest

from product.support import converted, run_python, saved, small_network

HOST = """
import ctypes, itertools, json, os, sys
from product.support import *

shim, path = ctypes.CDLL(os.environ["LD_PRELOAD"]), Path(sys.argv[1])
library = ctypes.CDLL(ulna.library_path())
ranges = [line.split()[0].split("-") for line in open("/proc/self/maps") if "libulna.so" in line]
ctypes.c_void_p.in_dll(shim, "library_start").value = int(ranges[0][0], 16)
ctypes.c_void_p.in_dll(shim, "library_end").value = int(ranges[-1][1], 16)
ctypes.c_int.in_dll(shim, "lasting").value = int(sys.argv[2])
countdown = ctypes.c_int.in_dll(shim, "countdown")

images = [weights(1, 96, 96, 4), weights(2, 99, 96, 4)]
expected, outcomes = [run(stock(path), image) for image in images], []
for request in itertools.count(1):
    countdown.value, threads = request, len(os.listdir("/proc/self/task"))
    try:
        ours = delegated(path, 2)
        taken = "DELEGATE" in [node["op_name"] for node in ours._get_ops_details()]
        for image, wanted in zip(images, expected):
            assert_close(run(ours, image), wanted)
        outcome = f"{len(os.listdir('/proc/self/task')) - threads} workers" if taken else "fallback"
    except (RuntimeError, ValueError) as error:
        outcome = "error"
        assert "memory" in str(error), error
    ours = None
    if countdown.value > 0:
        break
    outcomes.append(outcome)
print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "scarce.so"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("scarce.c"), "-o", path], check=True)
    return path


@pytest.mark.parametrize(("stored", "lasting"), [(True, True), (False, False)])
def test_a_refusal_is_an_error_a_fallback_or_fewer_threads(shim, tmp_path, monkeypatch, stored, lasting):
    path = saved(small_network((1, 96, 96, 4)), tmp_path)
    path = converted(path, "image=2x99x96x4") if stored else path
    monkeypatch.setenv("LD_PRELOAD", str(shim))
    outcomes = json.loads(run_python(HOST, path, int(lasting)).stdout)
    assert len(outcomes) > 20 and "error" in outcomes
    assert lasting or "0 workers" in outcomes
    assert lasting or "fallback" in outcomes
