"""How large a model may be. Each limit is above anything real, and keeps a bad file from using up time or memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ulna.errors import ModelError
from ulna.ir import Layer, Tensor

MOST_RANK = 16
# Of a tensor that is computed. A constant may be as large as its file.
MOST_ELEMENTS = 2**31 - 1
# Of a tensor that the compiler itself works out from shapes.
MOST_EVALUATED_ELEMENTS = 2**24
MOST_SUBGRAPHS = 2**16
MOST_NODES = 2**18
# Subgraphs that call each other through IF, WHILE and CALL_ONCE.
MOST_NESTING = 64
# Tensors, nodes, buffers and the like in one file.
MOST_TABLES = 2**21


class LimitError(ModelError):
    """A model may be sound, but it is past a limit."""


def check(amount: int, most: int, subject: str, unit: str) -> None:
    if amount > most:
        raise LimitError(f"{subject} has {amount:,} {unit}, but the limit is {most:,}")


def check_counts(subgraphs: int, node_counts: Iterable[int]) -> None:
    check(subgraphs, MOST_SUBGRAPHS, "the model", "subgraphs")
    check(sum(node_counts), MOST_NODES, "the model", "nodes")


def check_tensor(tensor: Tensor) -> None:
    check(tensor.rank, MOST_RANK, f"tensor {tensor.name!r}", "axes")
    if not tensor.is_constant:
        check(tensor.size, MOST_ELEMENTS, f"tensor {tensor.name!r}", "elements")


def check_nesting(subgraphs: Sequence[Iterable[Layer]]) -> None:
    """The interpreter follows calls by recursion, so a subgraph that calls itself would overflow its stack."""
    callees = {
        number: {index for layer in layers for name, index in layer.options.items() if name.endswith("_subgraph_index")}
        for number, layers in enumerate(subgraphs)
    }
    reached = set(callees)
    for _ in range(MOST_NESTING + 1):
        reached = set().union(*(callees[number] for number in reached)) & callees.keys()
    if reached:
        raise LimitError(f"the model's subgraphs call each other more than {MOST_NESTING} deep, which is the limit")
