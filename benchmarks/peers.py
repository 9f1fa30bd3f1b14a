"""Times Ulna, OpenVINO and MNN, each in turns with XNNPACK, and prints their speed-ups over it as a Markdown table.

    pip install '.[peers]'
    python benchmarks/peers.py MODEL_OR_FOLDER... [--threads N] [--seconds S]

A dash means that the engine could not load or run the model. No engine's outputs are checked here.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from ulna.backends.native import current_tier
from ulna.tools.bench import find_models, race
from ulna.tools.machine import cpu_name
from ulna.tools.runner import Runner
from ulna.tools.workload import Workload


def load_ulna(workload, threads, _):
    return Runner(workload, options={}, threads=threads).allocate()


class OpenVino:
    def __init__(self, workload, threads, _):
        # Otherwise the import reports itself over the network.
        sys.modules["openvino_telemetry"] = None
        import openvino

        core = openvino.Core()
        model = core.read_model(workload.path)
        self._names = [port.tensor.name for port in workload.inputs]
        model.reshape({port.tensor.name: list(port.shape) for port in workload.inputs})
        # Left to itself it computes in bfloat16 where the CPU has that.
        settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        self._request = core.compile_model(
            model, "CPU", settings | {"ENABLE_CPU_PINNING": False}
        ).create_infer_request()

    def set_inputs(self, feed):
        for name, values in zip(self._names, feed, strict=True):
            self._request.get_tensor(name).data[...] = values

    def invoke(self):
        self._request.infer(share_outputs=True)


class Mnn:
    def __init__(self, workload, threads, scratch):
        # The `mnnconvert` command would report each model over the network; this is the converter behind it.
        import _tools
        import MNN

        path = str(scratch / f"{os.getpid()}.mnn")
        _tools.mnnconvert(["mnnconvert", "-f", "TFLITE", "--modelFile", str(workload.path), "--MNNModel", path])
        self._interpreter = MNN.Interpreter(path)
        self._session = self._interpreter.createSession({"numThread": threads, "precision": "high"})
        inputs = self._interpreter.getSessionInputAll(self._session)
        self._inputs = [inputs[port.tensor.name] for port in workload.inputs]
        for port, tensor in zip(workload.inputs, self._inputs, strict=True):
            self._interpreter.resizeTensor(tensor, port.shape)
        self._interpreter.resizeSession(self._session)
        # Its Python binding cannot make an int8 tensor, so those bytes go in as uint8.
        types = {"float32": MNN.Halide_Type_Float, "int8": MNN.Halide_Type_Uint8, "uint8": MNN.Halide_Type_Uint8}
        self._staged = [
            MNN.Tensor(port.shape, types.get(port.dtype.name, MNN.Halide_Type_Int), tensor.getDimensionType())
            for port, tensor in zip(workload.inputs, self._inputs, strict=True)
        ]

    def set_inputs(self, feed):
        for tensor, staged, values in zip(self._inputs, self._staged, feed, strict=True):
            staged.getNumpyData().flat = values
            tensor.copyFrom(staged)

    def invoke(self):
        if status := self._interpreter.runSession(self._session):
            raise RuntimeError(f"MNN's status is {status}")


ENGINES = {"Ulna": load_ulna, "OpenVINO": OpenVino, "MNN": Mnn}


def measure(name, path, threads, seconds, scratch):
    """XNNPACK's and the engine's median times."""
    # The engines' chatter stays out of the table.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    os.chdir(scratch)
    workload = Workload.open(path)
    engines = [Runner(workload, threads=threads).allocate(), ENGINES[name](workload, threads, scratch)]
    return [statistics.median(times) for times in race(engines, workload.generate(4), threads, seconds)]


def measure_apart(name, path, *arguments):
    """In a process of its own, since an engine may crash on a model that it does not support."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(measure, name, path.absolute(), *arguments).result()
        except Exception as error:
            print(f"{name} cannot run {path.name}: {' '.join(repr(error).split())[:200]}", file=sys.stderr)
            return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="default: the built-in networks of `ulna bench`")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each model and engine")
    options = parser.parse_args()
    versions = ", ".join(f"{package} {version(package)}" for package in ("ai-edge-litert", "openvino", "MNN"))
    print(f"{cpu_name()}, tier {current_tier()}, threads: {options.threads}; {versions}\n")
    print(f"| Model | XNNPACK ms | {' | '.join(f'{name} ms | speed-up' for name in ENGINES)} |")
    print("|---" * (2 + 2 * len(ENGINES)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for path in find_models(options.models, Path(folder)):
            pairs = [measure_apart(name, path, options.threads, options.seconds, Path(folder)) for name in ENGINES]
            baselines = [pair[0] for pair in pairs if pair]
            cells = [f"{pair[1]:.3g} | {pair[0] / pair[1]:.2f}x" if pair else "- | -" for pair in pairs]
            baseline = f"{statistics.median(baselines):.3g}" if baselines else "-"
            print(f"| {path.name.removesuffix('.tflite')} | {baseline} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
