"""Turns a model's names and shapes into text that is safe to show."""

from __future__ import annotations

from collections.abc import Iterable


def printable(text: str) -> str:
    """One line, with control characters spelt out, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def short_name(name: str, width: int = 48) -> str:
    # Converters put a layer's own name last.
    return name if len(name) <= width else "..." + name[3 - width :]


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
