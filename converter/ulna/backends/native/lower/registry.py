"""The tables in which each operator's lowering is found."""

from __future__ import annotations

from collections.abc import Callable

from ulna.backends.native.context import Context
from ulna.ir import Layer

Rule = Callable[[Context, Layer], None]

LOWERINGS: dict[str, Rule] = {}
# These run first, from the last layer to the first, and say where a layer would like its inputs written.
WISHES: dict[str, Rule] = {}


def _entering(table: dict[str, Rule], names: tuple[str, ...]) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names, rule))
        return rule

    return enter


def lowers(*names: str) -> Callable[[Rule], Rule]:
    return _entering(LOWERINGS, names)


def wishes(*names: str) -> Callable[[Rule], Rule]:
    return _entering(WISHES, names)
