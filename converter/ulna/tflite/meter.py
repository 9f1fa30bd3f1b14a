"""Bounds the work of unpacking a flatbuffer, whose tables may all point at one long string or list."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from flatbuffers.table import Table

from ulna import limits
from ulna.errors import ModelError

# Writers share short names and shapes between tables, so a sound file is read a little more than once.
_MOST_REREADS, _SPARE_ELEMENTS = 4, 1 << 20
# What a table costs. The smallest takes eight bytes of a file.
_TABLE_ELEMENTS = 16


@dataclass
class _Meter:
    elements_left: int
    tables: int = 0


_meter: ContextVar[_Meter] = ContextVar("meter")


@contextmanager
def metered(file_bytes: int) -> Iterator[None]:
    token = _meter.set(_Meter(_MOST_REREADS * file_bytes + _SPARE_ELEMENTS))
    try:
        yield
    finally:
        _meter.reset(token)


def spend(elements: int) -> int:
    if meter := _meter.get(None):
        meter.elements_left -= elements
        if meter.elements_left < 0:
            raise ModelError("its tables hold far more than its size allows")
    return elements


class MeteredTable(Table):  # type: ignore[misc]
    """Pays for a list before it is read. Only opening its first item shows that it is a list of tables."""

    _list_start = _list_length = 0

    def VectorLen(self, offset: int) -> int:
        self._list_start, self._list_length = self.Vector(offset), spend(super().VectorLen(offset))
        return self._list_length

    def Indirect(self, position: int) -> Any:
        if position == self._list_start and (meter := _meter.get(None)):
            meter.tables += self._list_length
            limits.check(meter.tables, limits.MOST_TABLES, "the model", "tables or more")
            spend(_TABLE_ELEMENTS * self._list_length)
            self._list_length = 0
        return super().Indirect(position)

    def String(self, offset: int) -> bytes:
        text: bytes = super().String(offset)
        spend(len(text))
        return text
