"""Runs an optimized model in the stock interpreter, through a delegate that hands precompiled layers to executors."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ulna._ffi import ffi, lib
from ulna.backends.backend import Backend, Event, Executor, Fallback, Precompiled, Profile
from ulna.backends.precompiled import read_layer
from ulna.backends.registry import resolve_backend
from ulna.errors import UlnaError
from ulna.ir import Array, Layer, Signature, Tensor
from ulna.ir.graph import PRECOMPILED_PREFIX
from ulna.network import Network


class _Loaded(NamedTuple):
    backend: str
    layer: Layer
    content: Precompiled
    execute: Executor


class _Node(NamedTuple):
    """A precompiled layer, with its tensors' places in the host."""

    loaded: _Loaded
    inputs: list[int]
    outputs: list[int]


def _indices(array: Any) -> list[int]:
    return list(ffi.unpack(array.data, array.size))


class _Delegate:
    """Stands in for each backend's own delegate. A node's custom options are its place in `layers`."""

    def __init__(self, layers: Sequence[_Loaded]) -> None:
        self._layers = layers
        self._claimed: dict[int, _Node] = {}
        # The host joins neighbours into one node. Each group has the tensors that leave it.
        self._groups: list[tuple[list[_Node], set[int]]] = []
        self.events: list[Event] | None = None
        self.error: BaseException | None = None
        self._callbacks = {
            "prepare": self._callback("TfLiteStatus(TfLiteContext*, TfLiteDelegate*)", self._prepare),
            "init": ffi.callback("void*(TfLiteContext*, const char*, size_t)", self._init),
            "invoke": self._callback("TfLiteStatus(TfLiteContext*, TfLiteNode*)", self._invoke),
            "name": ffi.new("char[]", b"UlnaBackends"),
        }
        fields = {"Prepare": self._callbacks["prepare"], "flags": lib.kTfLiteDelegateFlagsAllowDynamicTensors}
        self._struct = ffi.new("TfLiteDelegate*", fields)

    def _get_native_delegate_pointer(self) -> int:
        """All that the interpreter asks of a delegate."""
        return int(ffi.cast("uintptr_t", self._struct))

    def _callback(self, signature: str, function: Callable[..., int]) -> Any:
        def keep(kind: object, error: BaseException, traceback: object) -> None:
            self.error = error

        return ffi.callback(signature, function, error=lib.kTfLiteError, onerror=keep)

    def _prepare(self, context: Any, delegate: Any) -> int:
        plan, node, registration = (ffi.new(f"TfLite{kind}**") for kind in ("IntArray", "Node", "Registration"))
        context.GetExecutionPlan(context, plan)
        self._claimed = {}
        for index in _indices(plan[0]):
            context.GetNodeAndRegistration(context, index, node, registration)
            is_custom = registration[0].builtin_code == lib.kTfLiteBuiltinCustom
            if is_custom and ffi.string(registration[0].custom_name).startswith(PRECOMPILED_PREFIX.encode()):
                place = int(ffi.buffer(node[0].custom_initial_data, node[0].custom_initial_data_size)[:])
                self._claimed[index] = _Node(self._layers[place], _indices(node[0].inputs), _indices(node[0].outputs))
        ours = {
            "init": self._callbacks["init"],
            "invoke": self._callbacks["invoke"],
            "builtin_code": lib.kTfLiteBuiltinDelegate,
            "custom_name": self._callbacks["name"],
        }
        nodes, kernel = (
            ffi.new("TfLiteIntArray*", [len(self._claimed), [*self._claimed]]),
            ffi.new("TfLiteRegistration*", ours),
        )
        return int(context.ReplaceNodeSubsetsWithDelegateKernels(context, kernel[0], nodes, delegate))

    def _init(self, context: Any, buffer: Any, length: int) -> Any:
        group = ffi.cast("TfLiteDelegateParams*", buffer)
        nodes = [self._claimed[index] for index in sorted(_indices(group.nodes_to_replace))]
        self._groups.append((nodes, set(_indices(group.output_tensors))))
        return ffi.cast("void*", len(self._groups))

    def _invoke(self, context: Any, node: Any) -> int:
        nodes, leaving = self._groups[int(ffi.cast("uintptr_t", node.user_data)) - 1]
        values: dict[int, Array] = {}
        for loaded, inputs, outputs in nodes:
            arrays = [
                values[index] if index in values else _host_array(context.tensors[index], tensor)
                for index, tensor in zip(inputs, loaded.content.inputs, strict=True)
            ]
            results = self._execute(loaded, arrays)
            for index, tensor, result in zip(outputs, loaded.content.outputs, results, strict=True):
                values[index] = result
                if index in leaving:
                    _host_array(context.tensors[index], tensor)[...] = result
        return int(lib.kTfLiteOk)

    def _execute(self, loaded: _Loaded, inputs: Sequence[Array]) -> list[Array]:
        for position, tensor in enumerate(loaded.content.inputs):
            # Other layers may read the same memory.
            inputs[position].flags.writeable = tensor.is_variable
        profile = Profile(self.events, loaded.backend, loaded.layer.id)
        with profile.event(loaded.layer.op):
            results = [np.asarray(result).view() for result in loaded.execute(inputs, profile)]
        got = [f"{result.dtype.name}{list(result.shape)}" for result in results]
        expected = [f"{tensor.dtype.value}{list(tensor.shape)}" for tensor in loaded.content.outputs]
        if got != expected:
            raise UlnaError(f"backend {loaded.backend!r} returned ({', '.join(got)}), not ({', '.join(expected)})")
        return results


def _host_array(source: Any, tensor: Tensor) -> Array:
    shape = tuple(_indices(source.dims))
    if shape != tensor.shape or (tensor.size and not source.data):
        raise UlnaError(f"tensor {tensor.name!r} was compiled for shape {list(tensor.shape)}, but has {list(shape)}")
    if not tensor.size:
        return np.empty(shape, tensor.dtype.value)
    return np.frombuffer(ffi.buffer(source.data, source.bytes), tensor.dtype.value).reshape(shape)


def _load(network: Network, backends: Mapping[str, Backend]) -> list[_Loaded]:
    layers = defaultdict(list)
    for layer in (layer for graph in network.model.graphs for layer in graph):
        if layer.precompiled_for:
            layers[layer.precompiled_for].append(layer)
    loaded = []
    for name, own in layers.items():
        contents = [read_layer(layer) for layer in own]
        executors = resolve_backend(backends.get(name, name)).load_all(contents)
        loaded += [_Loaded(name, *entry) for entry in zip(own, contents, executors, strict=True)]
    return loaded


class Session:
    """Keeps the executors and the model's state between runs. Threads take turns."""

    def __init__(self, network: Network, backends: Mapping[str, Backend]) -> None:
        self._lock = threading.Lock()
        # The interpreter gets neither payloads nor the weights that only executors read.
        network = network.copy()
        loaded = _load(network, backends)
        for place, (_, layer, content, _) in enumerate(loaded):
            layer.inputs, layer.custom_options = list(content.inputs), b"%d" % place
        model = network.model
        model.metadata = {}
        model.signatures = [
            Signature(str(number), number, *({str(n): t for n, t in enumerate(side)} for side in (g.inputs, g.outputs)))
            for number, g in enumerate(model.graphs)
        ]
        self._delegate = _Delegate(loaded)
        self._runners: dict[int, Any] = {}
        self._interpreter = self._call(
            Interpreter,
            model_content=network.to_tflite(),
            experimental_delegates=[self._delegate] if loaded else [],
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            # The host does not know which precompiled layers share state, so it must keep their order.
            experimental_disable_delegate_clustering=True,
        )

    def run(self, graph: int, inputs: Sequence[Array], events: list[Event] | None = None) -> list[Array]:
        with self._lock:
            if graph not in self._runners:
                self._runners[graph] = self._call(self._interpreter.get_signature_runner, str(graph))
            self._delegate.events, start = events, time.perf_counter()
            results = self._call(self._runners[graph], **{str(n): values for n, values in enumerate(inputs)})
            seconds = time.perf_counter() - start
        if events is not None:
            inside = sum(event.seconds for event in events if event.name == PRECOMPILED_PREFIX + event.backend)
            events.append(Event(Fallback.name, "interpreter", seconds - inside))
        return [np.asarray(results[str(n)]) for n in range(len(results))]

    def _call(self, function: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        try:
            return function(*arguments, **keywords)
        except (RuntimeError, ValueError) as error:
            ours, self._delegate.error = self._delegate.error, None
            raise ours or UlnaError(f"the interpreter failed: {' '.join(str(error).split())}") from None
