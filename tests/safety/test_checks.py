"""The loader refuses programs that would misbehave. Each find of the fuzzer has a row here, in words that outlive the
format: which field of which kernel had what value."""

import subprocess

import pytest

from operators.delegated import TIERS
from safety.chains import chains
from safety.jobs import SANITIZERS, needs_sanitizers
from ulna._ffi import ffi, lib
from ulna.backends import native
from ulna.network import Network

SAMPLES = dict(chains(["f32", "qu8"]))
FINDS = [("bottlenecks-qu8", "DEPTHWISE", "UlnaConvolve", "weight_zero", -(2**63))]


@pytest.fixture
def load(monkeypatch):
    """Compiles a sample, lets `change` at its steps, and returns the loader's verdict."""
    encode, zeros = native.encode, ffi.new("char[]", 1 << 20)
    source = ffi.callback("UlnaConstantSource", lambda model, tensor, part: (zeros, len(zeros)))

    def verdict(name, change):
        def encode_changed(tier, load_stages, run_stages, **sizes):
            change([step for stage in (*load_stages, *run_stages) for step in stage.steps])
            return encode(tier, load_stages, run_stages, **sizes)

        monkeypatch.setattr(native, "encode", encode_changed)
        code = native.compile_graph(Network.load(SAMPLES[name].network.to_tflite()), TIERS[-1]).code
        runtime, program = lib.ulna_runtime_create(), ffi.new("UlnaProgram**")
        status = lib.ulna_program_load(runtime, code, len(code), source, ffi.NULL, program)
        lib.ulna_program_destroy(program[0])
        lib.ulna_runtime_destroy(runtime)
        return status

    return verdict


@pytest.mark.parametrize(("name", "kernel", "struct", "field", "value"), FINDS)
def test_a_find_is_refused(load, name, kernel, struct, field, value):
    def change(steps):
        step = next(step for step in steps if step.kernel == kernel)
        step.parameters = list(step.parameters)
        step.parameters[ffi.offsetof(struct, field) // 8] = value

    assert load(name, change) == lib.ULNA_BAD_PROGRAM


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(("shift", "status"), [(0, lib.ULNA_OK), (1, lib.ULNA_BAD_PROGRAM), (-1, lib.ULNA_BAD_PROGRAM)])
def test_an_output_that_is_one_byte_off_is_refused(load, name, shift, status):
    def change(steps):
        steps[-1].operands[0] = steps[-1].operands[0]._replace(offset=steps[-1].operands[0].offset + shift)

    assert load(name, change) == status


@needs_sanitizers
@pytest.mark.parametrize("length", [3, 9, 33, 70, 2000])
def test_a_copy_onto_itself_stays_defined(tmp_path, monkeypatch, length):
    """It is within bounds, so the loader takes it."""
    encode, net = native.encode, Network()
    net.output(net.reshape(net.input((length,)), [1, length]))

    def encode_overlapping(tier, load_stages, run_stages, **sizes):
        [copy] = [step for stage in run_stages for step in stage.steps]
        copy.operands[1], copy.channels = copy.operands[0]._replace(offset=4), copy.channels - 1
        return encode(tier, load_stages, run_stages, **sizes)

    monkeypatch.setattr(native, "encode", encode_overlapping)
    for tier in TIERS:
        code = native.compile_graph(Network.load(net.to_tflite()), tier).code
        runtime, program = lib.ulna_runtime_create(), ffi.new("UlnaProgram**")
        assert lib.ulna_program_load(runtime, code, len(code), ffi.NULL, ffi.NULL, program) == lib.ULNA_OK
        lib.ulna_program_destroy(program[0])
        lib.ulna_runtime_destroy(runtime)
        (tmp_path / tier).write_bytes(code)
    process = subprocess.run(
        [SANITIZERS / "address/fuzz-programs", *TIERS], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-2000:]
