"""Past a limit comes a quick refusal that names it. Everything here runs under a cap on memory and on CPU time."""

import json

import pytest

from product.support import run_python
from safety.fuzz_files import fuzz, seed_models

MODELS = {
    "rank": ("one_layer((1,) * 17)", "17 axes, but the limit is 16"),
    "elements": ("one_layer((2**16, 2**15))", "2,147,483,648 elements, but the limit is 2,147,483,647"),
    "shape arithmetic": ("long_range()", "1,073,741,824 elements, but the limit is 16,777,216"),
    "nodes": ("shared_tables(nodes=2**18 + 1)", "262,145 nodes, but the limit is 262,144"),
    "subgraphs": ("shared_tables(subgraphs=2**16 + 1)", "65,537 subgraphs, but the limit is 65,536"),
    "tables": ("shared_tables(tensors=2**21)", "tables or more, but the limit is 2,097,152"),
    "nesting": ("nested(65)", "more than 64 deep"),
    "recursion": ("nested(1, recursive=True)", "more than 64 deep"),
    "shared lists": ("shared_tables(subgraphs=100, tensors=19_000)", "far more than its size allows"),
    "shared names": ("shared_tables(tensors=10_000, name=b'x' * 10**6)", "far more than its size allows"),
    "shared metadata": ("shared_tables(entries=10_000, metadata=bytes(10**6))", "far more than its size allows"),
    "shared options": ("shared_options()", "its input has rank 1"),
}
IN_THE_DELEGATE = ["rank", "elements", "shape arithmetic", "nodes", "shared options"]
HOST = """
import json, resource, sys
from product.support import *
from safety.oversized import *
from ulna.delegate.recorder import Recorder
from ulna.tools.inspect import inspect

def cap(kind, used, more):
    resource.setrlimit(kind, (int(used + more), resource.RLIM_INFINITY))

def by_inspect(model):
    (path := Path(sys.argv[1])).write_bytes(model)
    return repr(inspect(path))

def by_delegate(model):
    recorder = Recorder()
    delegated(model, ulna_recorder=recorder.key)
    return repr(recorder.plan.reasons.values())

complaints = {}
for name, (recipe, _) in json.loads(sys.argv[2]).items():
    model = eval(recipe)
    for way in (by_inspect, by_delegate)[: 1 + (name in sys.argv[3:])]:
        cap(resource.RLIMIT_AS, int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize(), 2**29)
        cap(resource.RLIMIT_CPU, sum(resource.getrusage(resource.RUSAGE_SELF)[:2]), 10)
        try:
            complaint = way(model)
        except ulna.UlnaError as error:
            complaint = str(error)
        complaints.setdefault(name, []).append(complaint)
print(json.dumps(complaints))
"""


@pytest.fixture(scope="module")
def complaints(tmp_path_factory):
    path = tmp_path_factory.mktemp("limits") / "model.tflite"
    return json.loads(run_python(HOST, path, json.dumps(MODELS), *IN_THE_DELEGATE).stdout)


@pytest.mark.parametrize("name", MODELS)
def test_refusal(complaints, name):
    for complaint in complaints[name]:
        assert MODELS[name][1] in complaint


def test_a_damaged_file_is_read_or_named():
    """`make fuzz-files` runs the same for longer."""
    fuzz(seed_models(), examples=250, number=0)
