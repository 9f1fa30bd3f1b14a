"""A program as the payload of a precompiled layer, and the runtime as its executor."""

from __future__ import annotations

import json
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna._ffi import ffi, lib
from ulna.backends.backend import Precompiled, Profile
from ulna.errors import UlnaError
from ulna.ir import Array, Tensor


def _parts(tensor: Tensor) -> dict[int, Array]:
    """A constant's arrays, by UlnaPart."""
    parts = {} if tensor.data is None else {lib.ULNA_PART_DATA: tensor.data}
    if tensor.quantization:
        parts[lib.ULNA_PART_SCALES] = tensor.quantization.scale.astype(np.float32, copy=False)
    for number, level in enumerate(tensor.sparsity.levels if tensor.sparsity else ()):
        for place, array in enumerate(() if isinstance(level, int) else level, lib.ULNA_PART_SPARSE + 2 * number):
            parts[place] = array.astype(np.int32, copy=False)
    return {part: np.require(array, requirements=("C", "A")) for part, array in parts.items()}


def _guard(code: bytes, tensors: Sequence[Tensor]) -> int:
    """Covers the program and all that it was compiled for, whether or not the compiler read it."""
    guard = lib.ulna_hash(code, len(code), 0)
    for tensor in tensors:
        zero_points = tensor.quantization and tensor.quantization.zero_point.tolist()
        description = repr((tensor.dtype.value, [*map(int, tensor.shape)], zero_points)).encode()
        for piece in map(ffi.from_buffer, (description, *(part for part in _parts(tensor).values() if part.size))):
            guard = lib.ulna_hash(piece, len(piece), guard)
    return int(guard)


def make_payload(code: bytes, steps: Sequence[str], tensors: Sequence[Tensor]) -> bytes:
    """A line of JSON, and then the program. `tensors` are the layer's inputs, outputs and constants."""
    return json.dumps({"guard": _guard(code, tensors), "steps": steps}).encode() + b"\n" + code


def _check(status: int) -> None:
    if status != lib.ULNA_OK:
        raise UlnaError(f"the native backend failed: {ffi.string(lib.ulna_status_text(status)).decode()}")


def _bytes(array: Array | None) -> tuple[Any, int]:
    return (ffi.NULL, 0) if array is None else (ffi.cast("void*", array.ctypes.data), array.nbytes)


def _destroy(runtime: Any, programs: Sequence[Any]) -> None:
    for program in programs:
        lib.ulna_program_destroy(program)
    lib.ulna_runtime_destroy(runtime)


class Runtime:
    """What the programs of one network share: threads, working memory and resource variables."""

    def __init__(self, threads: int) -> None:
        self._handle = lib.ulna_runtime_create()
        _check(lib.ULNA_OK if self._handle else lib.ULNA_OUT_OF_MEMORY)
        self._programs: list[Any] = []
        # The programs point into these.
        self._constants: list[object] = []
        # At exit a daemon thread may still be running a program.
        weakref.finalize(self, _destroy, self._handle, self._programs).atexit = False
        lib.ulna_runtime_set_threads(self._handle, threads)

    def load(self, code: bytes, constants: Sequence[Tensor]) -> Any:
        """The program refers to a constant by its place in the list."""
        arrays = {(place, part): a for place, tensor in enumerate(constants) for part, a in _parts(tensor).items()}
        source = ffi.callback("UlnaConstantSource", lambda _, place, part: _bytes(arrays.get((place, part))))
        self._constants.append(arrays)
        program = ffi.new("UlnaProgram**")
        _check(lib.ulna_program_load(self._handle, code, len(code), source, ffi.NULL, program))
        self._programs.append(program[0])
        return program[0]


class NativeExecutor:
    def __init__(self, runtime: Runtime, layer: Precompiled) -> None:
        line, _, code = layer.payload.partition(b"\n")
        try:
            header = json.loads(line)
            is_true = header["guard"] == _guard(code, [*layer.inputs, *layer.outputs, *layer.constants])
            self._steps = [str(name) for name in header["steps"]]
        except (ValueError, TypeError, LookupError):
            is_true = False
        if not is_true:
            raise UlnaError("a native layer is damaged, or its tensors have changed; optimize the original again")
        self._runtime, self._outputs = runtime, layer.outputs
        self._program = runtime.load(code, layer.constants)
        # The runtime fills an entry for each step, and a step takes more than a byte whatever the header says.
        self._most_steps = len(code)

    def __call__(self, inputs: Sequence[Array], profile: Profile) -> list[Array]:
        outputs = [np.empty(tensor.shape, tensor.dtype.value) for tensor in self._outputs]
        arrays = [*(np.require(array, requirements=("C", "A")) for array in inputs), *outputs]
        tensors = ffi.new("UlnaBytes[]", [*map(_bytes, arrays)])
        nanoseconds = ffi.new("uint64_t[]", self._most_steps) if profile.enabled else ffi.NULL
        lib.ulna_program_profile(self._program, nanoseconds)
        _check(lib.ulna_program_run(self._program, tensors, len(arrays)))
        for name, spent in zip(self._steps, nanoseconds if profile.enabled else (), strict=False):
            profile.add(name, spent / 1e9)
        return outputs
