"""A whole model: its graphs and the names by which callers reach them."""

from __future__ import annotations

from dataclasses import dataclass, field

from ulna.ir.graph import Graph
from ulna.ir.tensor import Tensor


@dataclass(eq=False)
class Signature:
    """A named entry point. `graph` is a place in `Model.graphs`."""

    key: str
    graph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class Model:
    graphs: list[Graph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = ""
    # Each graph's tensors by `Tensor.index`, where the model was read from a file.
    tensors: list[list[Tensor]] = field(default_factory=list, repr=False)
