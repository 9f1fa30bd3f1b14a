"""What a backend is, and what passes between it and the optimizer."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from ulna.ir import Array, DType, Graph, Layer, SubgraphView, Tensor
from ulna.optimizer.rewrites.rule import Pass, apply_passes

if TYPE_CHECKING:
    from ulna.network import Network

# The order of the axes of a tensor of rank 4. NHWC stands for the order that the model has.
Layout = Literal["NHWC", "NCHW"]


class Substitution(NamedTuple):
    """Layers that become one precompiled layer. Its executor takes the view's inputs and returns its outputs."""

    view: SubgraphView
    payload: bytes
    # Weights that the payload refers to rather than holds.
    constants: Sequence[Tensor] = ()


class Failure(NamedTuple):
    layers: Sequence[Layer]
    reason: str


class Outcome(NamedTuple):
    """Each layer of a subgraph is in one part. Failed and untouched layers pass on; failed ones with a warning."""

    substituted: Sequence[Substitution] = ()
    failed: Sequence[Failure] = ()
    untouched: Sequence[Layer] = ()


class Precompiled(NamedTuple):
    """A precompiled layer, as its backend gets it back. The tensors have the shapes and types agreed for the edges."""

    payload: bytes
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    constants: Sequence[Tensor]
    input_layouts: Sequence[Layout]
    output_layouts: Sequence[Layout]


class Event(NamedTuple):
    backend: str
    name: str
    seconds: float
    # The id of the precompiled layer during which it happened.
    layer: int | None = None


class Profile:
    """Takes the events of one run of a precompiled layer. Unless it is `enabled`, it drops them."""

    def __init__(self, events: list[Event] | None, backend: str, layer: int) -> None:
        self.enabled = events is not None
        self._events, self._backend, self._layer = events, backend, layer

    def add(self, name: str, seconds: float) -> None:
        if self._events is not None:
            self._events.append(Event(self._backend, name, seconds, self._layer))

    @contextmanager
    def event(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add(name, time.perf_counter() - start)


# The inputs are the interpreter's memory, and last only for the call.
Executor = Callable[[Sequence[Array], Profile], Sequence[Array]]


class Backend:
    """Takes the layers that it supports, and runs them. Subclasses define `name`, `refusal`, `compile` and `load`."""

    name: ClassVar[str]
    # Applied to each subgraph before it is compiled.
    rewrites: Sequence[Pass] = ()
    # What its precompiled layers can read and write at their edges.
    layouts: Sequence[Layout] = ("NHWC",)
    # A tensor of another type comes as its twin, if that is listed: float32 and float16, quantized int8 and uint8.
    types: Sequence[DType] = ()

    def refusal(self, layer: Layer) -> str | None:
        """Why the backend does not take a layer, or None if it does."""
        raise NotImplementedError(f"{type(self).__name__} must define refusal")

    def rewrite(self, graph: Graph) -> None:
        apply_passes(graph, self.rewrites)

    def compile(self, graph: Network) -> Outcome:
        """Answers for a subgraph of layers that it did not refuse, after its rewrites. The graph is a copy."""
        raise NotImplementedError(f"{type(self).__name__} must define compile")

    def load(self, layer: Precompiled) -> Executor:
        raise NotImplementedError(f"{type(self).__name__} must define load")

    def load_all(self, layers: Sequence[Precompiled]) -> list[Executor]:
        """Loads the backend's layers of one network. A backend whose layers share state overrides this instead."""
        return [self.load(layer) for layer in layers]


class Fallback(Backend):
    """The stock interpreter. It takes every layer as it is, so the backends after it get none."""

    name = "tflite"

    def refusal(self, layer: Layer) -> str | None:
        return None

    def compile(self, graph: Network) -> Outcome:
        return Outcome(untouched=graph.layers)
