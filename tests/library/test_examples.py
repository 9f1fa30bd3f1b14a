"""The programs in examples/, run as a user would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import ulna
from library.support import conv, network

ROOT = Path(__file__).parents[2]


def python(*arguments, folder, status=0):
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@pytest.mark.parametrize(
    ("name", "printed"),
    [("build_and_run", "the stock interpreter agrees"), ("add_a_rewrite", "-> RSQRT RELU6\n[6.0, 2.0, 1.0, 0.5]")],
)
def test_program(name, printed, tmp_path):
    assert printed in python(ROOT / "examples" / f"{name}.py", folder=tmp_path)


@pytest.mark.parametrize("page", ["python.md", "backends.md"])
def test_the_code_in_the_docs_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert python("-c", "\n".join(blocks), folder=tmp_path)


RUN = """
import numpy as np, ulna
net, image = ulna.Network.load("model.tflite"), np.random.default_rng(0).normal(size=(1, 6, 7, 4))
result = ulna.optimize(net, ["example", "native"])
np.testing.assert_allclose(result.run(image), net.run(image, backends=["tflite"]), atol=1e-4)
print(*(event.name for event in result.profile(image) if event.backend == "example"))
"""


def test_an_installed_backend_is_found_runs_and_is_shown(tmp_path):
    def build(net, x):
        y = net.add(conv(net, x), x, fused_activation_function="RELU")
        return net.mean(conv(net, net.tanh(y), 3, stride_h=2), [1, 2])

    network(build).save(tmp_path / "model.tflite")
    inspect = ("-m", "ulna", "inspect", "model.tflite", "--backends", "example,native")
    assert "no backend 'example'" in python(*inspect, folder=tmp_path, status=2)

    install = ("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", "site")
    python(*install, ROOT / "examples" / "example_backend", folder=tmp_path)
    # A package whose backend cannot be imported must trouble only those who ask for it.
    (broken := tmp_path / "site" / "broken-1.dist-info").mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[ulna.backends]\nbroken = no_such_module:Backend\n")
    assert "'broken' cannot be loaded" in python(*inspect[:-1], "broken", folder=tmp_path, status=2)

    assert python("-c", RUN, folder=tmp_path) == "conv_2d Ulna.example add Ulna.example conv_2d Ulna.example\n"
    assert "it only convolves and adds" in python(*inspect, "--dot", "model.dot", folder=tmp_path)
    assert "example" in (tmp_path / "model.dot").read_text()
    report = json.loads(python(*inspect, "--json", folder=tmp_path))
    jsonschema.validate(report, json.loads((ROOT / "schemas" / "reports" / "inspect-backends.json").read_text()))
    assert [node["backend"] for node in report["nodes"]] == ["example", "example", "native", "example", "native"]
    assert report["conversions"] == 4


def test_the_package_is_typed_and_has_its_public_names():
    assert Path(ulna.__file__).with_name("py.typed").exists()
    assert all(getattr(ulna, name) for name in ulna.__all__)
