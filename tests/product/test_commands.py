"""The commands, as a user types them."""

import html
import json
import os
import re
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
from PIL import Image

from frontend.support import each_corpus_model
from product.report_schemas import FOLDER, schemas
from product.support import (
    CORPUS,
    PHOTOS,
    assert_close,
    error_lines,
    needs_corpus,
    quantized_network,
    run_python,
    saved,
    small_network,
    split_network,
    weights,
)
from ulna.cli import main
from ulna.delegate import host
from ulna.ir import Quantization
from ulna.network import Network
from ulna.tools import bench

COMMANDS = ("convert", "inspect", "bench", "run", "verify", "profile")


@pytest.fixture
def ulna(capfd, tmp_path, monkeypatch):
    """Runs a command in a scratch folder. Returns its checked JSON report, its text, or its one line of error."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        found = main([*map(str, arguments)])
        out, err = capfd.readouterr()
        errors = error_lines(err)
        assert (found, len(errors)) == (status, bool(status)), err
        if "--json" in arguments and status < 2:
            jsonschema.validate(report := json.loads(out), json.loads((FOLDER / f"{arguments[0]}.json").read_text()))
            return report
        return errors[0] if status else out

    return call


@pytest.fixture
def model(tmp_path):
    return saved(small_network(), tmp_path)


def test_the_committed_schemas_are_current():
    assert {path.name: path.read_text() for path in FOLDER.iterdir()} == schemas(), "run `make format`"


def test_help_is_light_and_has_examples(ulna):
    code = "import sys; from ulna.cli import main; main(['--help']); print({'numpy', 'rich'} & set(sys.modules))"
    assert run_python(code).stdout.endswith("set()\n")
    for command in (*COMMANDS, "build", "device"):
        assert f"Example: ulna {command}" in ulna(command, "--help")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"hello, world", "is not a TFLite model"),
        (lambda data: b"", "is not a TFLite model"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:-40], "truncated"),
        (lambda data: None, "No such file"),
    ],
)
def test_a_bad_file_gets_one_line(ulna, model, tmp_path, command, spoil, cause):
    if (data := spoil(model.read_bytes())) is not None:
        (tmp_path / "bad.tflite").write_bytes(data)
    before = set(tmp_path.iterdir())
    line = ulna(command, "bad.tflite", *["-o", "out.tflite"] * (command == "convert"), status=2)
    assert cause in line and "bad.tflite" in line
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "out.tflite", "--shap", "1"], "--shap"),
        ([], "--output"),
        (["-o", "missing/out.tflite"], "cannot write 'missing/out.tflite': No such file"),
        (["-o", "."], "Is a directory"),
        (["-o", "out.tflite", "--shape", "image=1xx2"], "is not a shape"),
        (["-o", "out.tflite", "--shape", "picture=1x2"], "no input 'picture'; the inputs are 'image'"),
        (["-o", "out.tflite", "--shape", "image=1x9x9x3"], "CONV_2D"),
        (["-o", "out.tflite", "--min-coverage", "90"], "--min-coverage"),
    ],
)
def test_bad_usage_gets_one_line_and_writes_nothing(ulna, model, tmp_path, arguments, cause):
    assert cause in ulna("convert", model, *arguments, status=2)
    assert list(tmp_path.iterdir()) == [model]


def test_a_write_that_fails_half_way_keeps_the_old_file(model, tmp_path):
    (output := tmp_path / "out.tflite").write_text("precious")
    limit = "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); runpy.run_module('ulna')"
    process = subprocess.run(
        [sys.executable, "-Bc", limit, "convert", model, "-o", output], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (2, f"ulna: cannot write '{output}': File too large\n")
    assert output.read_text() == "precious" and len(list(tmp_path.iterdir())) == 2


def test_convert_in_place_and_inspect(ulna, model):
    assert not ulna("inspect", model, "--json")["converted"]
    assert "Delegated: 2 of 2 nodes" in ulna("convert", model, "-o", model)
    report = ulna("inspect", model, "--json", "--dot", "model.dot")
    assert report["programs_current"] and report["macs"] == 81 * (8 * 36 + 5 * 8)
    assert "cluster_0" in model.with_suffix(".dot").read_text()


def test_min_coverage(ulna, tmp_path):
    path = saved(split_network(), tmp_path)
    assert "66.7%" in ulna("convert", path, "-o", "out.tflite", "--min-coverage", "0.9", status=1)
    assert list(tmp_path.iterdir()) == [path]
    assert ulna("convert", path, "-o", "out.tflite", "--min-coverage", "0.6", "--json")["output"] == "out.tflite"
    assert re.search(r"1 +REVERSE_SEQUENCE .* the operator is not supported", ulna("inspect", path))


@pytest.mark.parametrize("command", ["inspect", "verify", "profile"])
def test_names_stay_text_in_the_terminal(ulna, tmp_path, command):
    net = small_network()
    net.outputs[0].name = "[/bold]\x1b[2J:smile:"
    assert "[/bold]\\x1b[2J:smile:" in ulna(command, saved(net, tmp_path), *["--seconds", 0] * (command == "profile"))


def test_names_that_the_terminal_cannot_encode(tmp_path):
    net = small_network()
    net.outputs[0].name = "café"
    command = [sys.executable, "-m", "ulna", "inspect", saved(net, tmp_path)]
    assert rb"caf\xe9" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_bench_builds_its_own_network(ulna):
    report = ulna("bench", "--seconds", 0, "--json")
    first, second = (result["xnnpack"]["p50_ms"] / result["ulna"]["p50_ms"] for result in report["results"])
    assert {mean["group"]: mean["speedup"] for mean in report["geometric_means"]} == pytest.approx(
        {"all": (first * second) ** 0.5, "float": first, "8-bit": second}
    )
    # Packed float weights alone take 14 MB.
    assert all(10e6 < report["results"][0][engine]["memory_bytes"] < 60e6 for engine in ("ulna", "xnnpack"))


def test_bench_starts_from_a_converted_file(model, monkeypatch, compiles):
    counts, start = [], bench._start

    def counted(workload, options, *rest):
        before, result = len(compiles), start(workload, options, *rest)
        counts.append((workload.path == model, options is not None, len(compiles) - before))
        return result

    monkeypatch.setattr(bench, "_start", counted)
    [result] = bench.bench([model], seconds=0, shapes=["1x7x5x4"]).results
    assert counts == [(False, True, 0), (True, False, 0), (True, True, 2)]
    assert result.ulna.file_bytes > result.xnnpack.file_bytes == model.stat().st_size
    assert 0 < result.ulna.load_ms < result.ulna.startup_ms


def test_bench_keeps_16_bit_models_out_of_the_mean(ulna, model, tmp_path):
    net = Network()
    source, kernel = net.input((1, 4), "int16", Quantization.of(0.01)), np.ones((3, 4), np.int8)
    net.output(net.fully_connected(source, net.constant(kernel, Quantization.of(0.1)), quantization=Quantization.of(1)))
    saved(net, tmp_path, "wide.tflite")
    report = ulna("bench", tmp_path, "--seconds", 0, "--json")
    [narrow, _], [mean, *_] = report["results"], report["geometric_means"]
    assert (mean["group"], mean["models"]) == ("all but 16-bit", 1)
    ours, theirs = narrow["ulna"], narrow["xnnpack"]
    assert mean["startup_speedup"] == pytest.approx(theirs["startup_ms"] / ours["startup_ms"])
    assert mean["memory_ratio"] == pytest.approx(ours["memory_bytes"] / theirs["memory_bytes"])


def test_bench_folders_threads_and_floor(ulna, model, tmp_path):
    saved(quantized_network(), tmp_path, "quantized.tflite")
    report = ulna("bench", tmp_path, "--threads", 1, "--threads", 2, "--seconds", 0.02, "--json")
    assert [result["threads"] for result in report["results"]] == [1, 1, 2, 2]
    assert "Geometric mean at 1 thread" in ulna("bench", model, "--seconds", 0)
    assert "under 1000x" in ulna("bench", model, "--seconds", 0, "--fail-under", 1000, status=1)


def test_profile_follows_the_manifest_and_names_layers(ulna, model, tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({model.name: {"inputs": {"image": {"shape": [1, 50, 60, 4]}}}}))
    report = ulna("profile", model, "--seconds", 0.05, "--json")
    assert "features" in {step["layer"] for step in report["steps"]}
    assert sum(step["macs"] for step in report["steps"]) == 3000 * (8 * 36 + 5 * 8)
    assert 0.3 < sum(step["share"] for step in report["steps"]) <= 1.0001


def test_profile_exports_keep_names_as_text(ulna, tmp_path):
    net = split_network()
    net.outputs[0].name = name = '</title><script>alert("&")</script>'
    report = ulna("profile", saved(net, tmp_path), "--seconds", 0, "--json", "--trace", "t.json", "--html", "p.html")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step["layer"] for step in report["steps"]]
    page = (tmp_path / "p.html").read_text()
    assert "<script" not in page and name in html.unescape(page)
    assert (page.count("<rect"), page.count('fill="orange"')) == (3, 1)


def test_verify_finds_and_saves_an_injected_fault(ulna, tmp_path, monkeypatch):
    net = Network()
    hidden = net.relu(net.fully_connected(net.input((2, 6)), weights(7, 6)))
    net.output(net.fully_connected(net.tanh(hidden, name="faulty"), weights(3, 7)))
    path = saved(net, tmp_path)
    assert ulna("verify", path, "--json")["passed"]

    compile_graph = host.compile_graph

    def miscompile(graph, tier):
        for layer in graph:
            layer.op = layer.op.replace("TANH", "LOGISTIC")
        return compile_graph(graph, tier)

    monkeypatch.setattr(host, "compile_graph", miscompile)
    node = ulna("verify", path, "--json", "--save-to", "found", status=1)["divergence"]
    assert (node["node"], node["operator"], node["name"]) == (2, "TANH", "faulty")
    assert [layer.op for layer in Network.load(node["model"])] == ["TANH"]
    assert not ulna("verify", node["model"], "--input", node["inputs"], "--json", status=1)["passed"]


def test_verify_warns_of_outputs_that_ignore_the_inputs(ulna, tmp_path):
    net = Network()
    net.output(net.relu(net.sub(net.input((4,)), 5), name="dead"))
    assert "'dead' is the same for every input" in ulna("verify", saved(net, tmp_path))


def test_run_takes_arrays_by_name_position_and_archive(ulna, tmp_path):
    net = Network()
    net.output(net.sub(net.input((-1, 3), name="a"), net.input((1, 3), name="b"), name="file"))
    path, a, b = saved(net, tmp_path), weights(2, 3), weights(1, 3)
    np.save("a.npy", a.astype(np.float64))
    b.tofile("b.bin")
    np.savez("both.npz", b=b, a=a)
    for inputs in (["a.npy", "b.bin"], ["b=b.bin", "0=a.npy"], ["both.npz"]):
        ulna("run", path, *(f"--input={each}" for each in inputs), "-o", "out.npz", "--json")
        assert_close([np.load("out.npz")["file"]], [a - b])
    assert "input 'b' lacks a value" in ulna("run", path, "-i", "a.npy", status=2)
    assert "takes 1x3, not 2x3" in ulna("run", path, "-i", "b=a.npy", status=2)
    assert "raw bytes" in ulna("run", path, "-i", path, status=2)
    (tmp_path / "text.png").write_text("no picture")
    assert "not the shape of one image" in ulna("run", path, "-i", "text.png", status=2)


@pytest.mark.parametrize("form", ["RGB", "RGBA", "P", "L", "I;16", "rotated"])
def test_run_fits_pictures(ulna, tmp_path, form):
    net = Network()
    net.output(net.dequantize(net.input((1, 2, 4, 3), "int8", Quantization.of(1 / 255, -128)), name="seen"))
    grey = np.uint8([[0, 51, 102, 153], [204, 255, 0, 51]])
    image, exif = Image.fromarray(grey.astype(np.uint16) * 257 if form == "I;16" else grey), Image.Exif()
    if form == "rotated":
        image, exif[0x0112] = image.rotate(90, expand=True), 6
    else:
        image = image.convert(form)
    image.save("photo.png", exif=exif)
    text = ulna("run", saved(net, tmp_path), "-i", "photo.png", "--pixels", 0, 1, "-o", "out.npz")
    assert "resized to 4x2 RGB, scaled to [0, 1], quantized to int8" in text
    assert_close([np.load("out.npz")["seen"]], [np.float32(grey / 255)[None, ..., None].repeat(3, 3)])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "cat\ndog\nfox\xa02"),
        ("labels.txt", "\ufeffcat\r\ndog \r\nfox 2\r\n\r\n"),
        ("labels.txt", "0 cat\n1 dog\n2 fox 2\n"),
        ("labels.txt", "1\tcat\n2\tdog\n3\tfox 2\n"),
        ("labels.txt", "2: fox 2\n0: cat\n1: dog"),
        ("labels.csv", "cat\ndog\nfox 2"),
        ("labels.csv", 'index,id,name\n0,/m/1,cat\n1,"a, b",dog\n2,/m/3,"fox 2"\n,,\n'),
    ],
)
def test_run_reads_labels_as_people_save_them(ulna, tmp_path, name, text):
    net = Network()
    net.output(net.softmax(net.input((1, 3))))
    np.save("x.npy", [2, 1, 3])
    (tmp_path / name).write_bytes(text.encode())
    [output] = ulna("run", saved(net, tmp_path), "-i", "x.npy", "--labels", name, "--json")["outputs"]
    assert [(each["index"], each["label"]) for each in output["top"]] == [(2, "fox 2"), (0, "cat"), (1, "dog")]


@needs_corpus
@pytest.mark.parametrize("name", ["mobilenetv2_224_int8", "resnet18_224_int8"])
def test_run_names_the_coffee(ulna, name):
    labels = PHOTOS[1].with_name("imagenet_labels.txt")
    [output] = ulna("run", CORPUS / f"{name}.tflite", "-i", PHOTOS[1], "--labels", labels, "--json")["outputs"]
    assert output["top"][0]["label"] == "espresso"


@each_corpus_model
def test_reports_on_real_models(ulna, path):
    assert ulna("profile", path, "--seconds", 0, "--json")["steps"]
    assert "Delegated:" in ulna("inspect", path)
