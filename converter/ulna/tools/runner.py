"""Runs a workload in the stock interpreter, with Ulna or with one of the interpreter's own engines."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ulna
from ulna.errors import UlnaError
from ulna.ir import Array
from ulna.optimizer.partition import index_of
from ulna.tools.workload import Feed, Workload

# What runs the nodes that Ulna does not: LiteRT as it comes, its optimized builtins, or its reference kernels.
Engine = Literal["xnnpack", "builtin", "reference"]
_RESOLVERS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}


class InterpreterError(UlnaError):
    """The interpreter refused a model, a shape or an input."""


@contextmanager
def _explained(action: str, workload: Workload) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split()) or "it gave no reason"
        raise InterpreterError(f"the interpreter cannot {action} {str(workload.path)!r}: {reason}") from None


class Runner:
    """`options` are the delegate's; with None, Ulna is not loaded at all."""

    def __init__(
        self,
        workload: Workload,
        engine: Engine = "xnnpack",
        options: dict[str, object] | None = None,
        threads: int = 1,
        keep_tensors: bool = False,
    ) -> None:
        self.workload = workload
        with _explained("open", workload), warnings.catch_warnings():
            # LiteRT warns that keeping tensors is only for debugging, which is what the tools do.
            warnings.simplefilter("ignore")
            self._interpreter = Interpreter(
                str(workload.path),
                experimental_delegates=[] if options is None else [ulna.load_delegate(**options)],
                num_threads=threads,
                experimental_op_resolver_type=_RESOLVERS[engine],
                experimental_preserve_all_tensors=keep_tensors,
            )
        # The public signature runner sets, invokes and reads in one call, so it cannot time an inference alone.
        self._core: Any = self._interpreter._interpreter

    def allocate(self, workload: Workload | None = None) -> Runner:
        """Sizes the tensors for the runner's workload, or turns to another entry point of the same model."""
        self.workload = workload = workload or self.workload
        with _explained("allocate", workload):
            for port in workload.inputs:
                if port.shape != tuple(self._core.TensorSize(port.tensor.index, workload.subgraph)):
                    shape = np.array(port.shape, np.int32)
                    self._core.ResizeInputTensor(port.tensor.index, shape, False, workload.subgraph)
            self._core.AllocateTensors(workload.subgraph)
        return self

    def zeros(self) -> Feed:
        subgraph = self.workload.subgraph
        return [
            np.zeros(port.shape, self._core.TensorType(port.tensor.index, subgraph)) for port in self.workload.inputs
        ]

    def set_inputs(self, feed: Feed) -> None:
        for port, values in zip(self.workload.inputs, feed, strict=True):
            self._core.SetTensor(port.tensor.index, values, self.workload.subgraph)

    def invoke(self) -> None:
        self._core.Invoke(self.workload.subgraph)

    def tensor(self, index: int) -> Array:
        if 0 in (shape := tuple(self._core.TensorSize(index, self.workload.subgraph))):
            return np.zeros(shape, self._core.TensorType(index, self.workload.subgraph))
        return np.asarray(self._core.GetTensor(index, self.workload.subgraph))

    def run(self, feed: Feed) -> list[Array]:
        with _explained("run", self.workload):
            self.set_inputs(feed)
            self.invoke()
            return [self.tensor(index_of(port.tensor)) for port in self.workload.outputs]
