"""What the tests of the delegate and the commands share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ai_edge_litert
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ulna
from ulna.ir import Quantization
from ulna.network import Network
from ulna.tools.convert import convert
from ulna.tools.inputs import load_inputs

ROOT = Path(__file__).parents[2]
GUEST = Path(__file__).with_name("guest.py")
CORPUS = Path(os.environ.get("ULNA_MODELS", "")).absolute()
PHOTOS = [CORPUS.parent / "inputs" / name for name in ("chelsea.png", "coffee.png", "rocket.jpg")]
CLASSIFIERS = [f"mobilenetv2_224_{kind}" for kind in ("f32", "int8", "uint8")] + [
    "resnet18_224_f16",
    "resnet18_224_int8",
]


LITERT_NOTICES = ("INFO: Created TensorFlow Lite XNNPACK", "WARNING: Read-only tensor")
ARM_TIERS = {"cortex-a53": "neon", "cortex-a76": "dotprod", "neoverse-n2": "i8mm"}


def qemu(core):
    return [Path(os.environ["ULNA_ARM_RIG"]).absolute() / "qemu/bin/qemu-execve-aarch64", "-cpu", core]


def needs(variable, what):
    return pytest.mark.skipif(not os.environ.get(variable), reason=f"{variable} does not name {what}")


needs_corpus = needs("ULNA_MODELS", "a folder of models")
needs_arm_library = needs("ULNA_ARM_LIBRARY", "an aarch64 libulna.so")
needs_armv7 = needs("ULNA_ARMV7_BUILD", "the output of `ulna build --target armv7-linux`")


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def small_network(shape=(1, 9, 9, 4), seed=0, stride=1, activation="RELU", padding="SAME"):
    net = Network()
    options = {"stride_w": stride, "stride_h": stride, "fused_activation_function": activation, "padding": padding}
    image = net.input(shape, name="image")
    features = net.conv_2d(image, weights(8, 3, 3, 4, seed=seed), weights(8, seed=seed), **options)
    net.output(net.conv_2d(features, weights(5, 1, 1, 8, seed=seed), weights(5, seed=seed), name="features"))
    return net


def quantized_network(scale=0.05):
    net = Network()
    source = net.input((1, 6, 6, 4), "int8", Quantization.of(0.02, 3))
    scales = np.linspace(0.004, 0.01, 8)
    kernel = net.constant(np.int8(weights(8, 3, 3, 4) * 127), Quantization.of(scales))
    bias = net.constant(np.int32(weights(8) * 900), Quantization.of(0.02 * scales))
    padded = net.pad(source, [[0, 0], [1, 0], [0, 1], [0, 0]])
    net.output(net.conv_2d(padded, kernel, bias, quantization=Quantization.of(scale, -5), padding="VALID"))
    return net


def foreign(net, tensor):
    """A node that the interpreter runs and that Ulna does not take. It reverses the second axis."""
    lengths, output = [tensor.shape[1]] * tensor.shape[0], net.tensor(tensor.shape, tensor.dtype)
    return net.stand_in("REVERSE_SEQUENCE", [tensor, lengths], [output], "ReverseSequenceOptions", seq_dim=1)[0]


def split_network():
    net = Network()
    hidden = net.fully_connected(net.input((2, 6), name="x"), weights(7, 6), weights(7))
    net.output(net.fully_connected(foreign(net, hidden), weights(3, 7), weights(3), name="y"))
    return net


def saved(net, folder, name="model.tflite"):
    net.save(folder / name)
    return folder / name


def converted(path, *shapes):
    output = path.with_suffix(".ulna.tflite")
    convert(path, output, shapes)
    return output


def _source(model):
    if isinstance(model, Path):
        return {"model_path": str(model)}
    return {"model_content": model.to_tflite() if isinstance(model, Network) else bytes(model)}


def stock(model):
    return Interpreter(**_source(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def delegated(model, threads=1, delegate=None, **options):
    delegate = delegate or ulna.load_delegate(**options)
    return Interpreter(**_source(model), experimental_delegates=[delegate], num_threads=threads)


def strict(model, threads=1, **options):
    """Raises unless Ulna takes every node."""
    return delegated(model, threads, disable_tflite_runtime_fallback=True, **options)


def run(interpreter, *inputs):
    details = interpreter.get_input_details()
    for detail, values in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != np.shape(values):
            interpreter.resize_tensor_input(detail["index"], np.shape(values))
    interpreter.allocate_tensors()
    for detail, values in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], np.asarray(values, detail["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_close(ours, theirs):
    for found, wanted in zip(ours, theirs, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        limit = 1e-4 * abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else int(wanted.itemsize == 1)
        np.testing.assert_allclose(found.astype(np.float64), wanted, rtol=0, atol=limit)


def assert_same_bits(ours, theirs):
    assert [(array.shape, array.tobytes()) for array in ours] == [(array.shape, array.tobytes()) for array in theirs]


def real_feeds(workload):
    """Photos for a model that takes one picture, the recorded stimulus if there is one, or else generated values."""
    shapes = [port.shape for port in workload.inputs]
    if len(shapes) == 1 and len(shapes[0]) == 4 and shapes[0][3] in (1, 3) and min(shapes[0][1:3]) >= 32:
        return load_inputs(workload, [str(photo) for photo in PHOTOS]).feeds
    stimulus = CORPUS.parent / "inputs" / f"{workload.path.stem}.stimulus.npy"
    return [[values] for values in np.load(stimulus)] if stimulus.exists() else workload.generate(4)


def compile_c_host(source, library, output, *flags):
    litert = Path(ai_edge_litert.__path__[0])
    link = [library, litert / "libLiteRt.so", f"-Wl,-rpath,{litert}", f"-Wl,-rpath,{library.parent}", "-ldl"]
    command = [sys.executable, "-m", "ziglang", "cc", "-O2", source, f"-I{ROOT / 'delegate'}", "-D_GNU_SOURCE", *flags]
    subprocess.run([*command, *link, "-o", output], check=True)


def run_guest(command, library, jobs, folder, options=None, host="ai_edge_litert", environment=None):
    """Runs guest.py in another Python. A job is a model and a list of feeds; its result is outputs, or an error."""
    specification = []
    for number, (model, feeds) in enumerate(jobs):
        np.savez(folder / f"{number}.in.npz", *(values for feed in feeds for values in feed))
        specification.append({"model": str(model), "runs": len(feeds), "stem": str(folder / str(number))})
    order = {"host": host, "library": str(library), "options": options or {}, "jobs": specification}
    (folder / "order.json").write_text(json.dumps(order))
    process = subprocess.run(
        [*map(str, command), GUEST, folder / "order.json"], capture_output=True, text=True, cwd=folder, env=environment
    )
    assert process.returncode == 0, process.stderr[-2000:]
    results = []
    for number, error in enumerate(json.loads(process.stdout)):
        if error:
            results.append(error)
            continue
        with np.load(folder / f"{number}.out.npz") as archive:
            results.append([archive[f"arr_{position}"] for position in range(len(archive))])
    return results, process.stderr


def error_lines(stderr):
    """Without what LiteRT itself says of its delegate and of a model's alignment."""
    return [line for line in stderr.splitlines() if not line.startswith(LITERT_NOTICES)]


def run_python(code, *arguments, timeout=120):
    """In a process of its own, for tests that count its resources or that might crash it."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=timeout)
    assert process.returncode == 0, process.stderr[-2000:]
    return process
