"""Ulna: a TFLite delegate that compiles whole subgraphs.

interpreter = Interpreter("model.tflite", experimental_delegates=[ulna.load_delegate()])
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from ulna.errors import ModelError, UlnaError

if TYPE_CHECKING:
    from ulna.network import Network

__all__ = ["ModelError", "Network", "UlnaError", "library_path", "load_delegate"]

_HOSTS = ("ai_edge_litert", "tflite_runtime")


def library_path() -> str:
    """The path of libulna.so, for the interpreter's own `load_delegate` or any other host of external delegates."""
    from ulna._ffi import LIBRARY

    return str(LIBRARY)


def load_delegate(**options: object) -> Any:
    """A delegate for `Interpreter(experimental_delegates=[...])`. Options are spelt with underscores for hyphens."""
    # Two hosts cannot share a process, so the one in use comes first.
    hosts = [host for host in _HOSTS if host in sys.modules] or filter(importlib.util.find_spec, _HOSTS)
    interpreter = importlib.import_module(f"{next(iter(hosts), _HOSTS[0])}.interpreter")
    texts = {
        key.replace("_", "-"): ",".join(value) if isinstance(value, list | tuple) else str(value)
        for key, value in options.items()
    }
    try:
        return interpreter.load_delegate(library_path(), texts)
    except ValueError as error:
        # The host puts a line of its own in front of our reason.
        raise ValueError(str(error).partition("\n")[2]) from None


def __getattr__(name: str) -> Any:
    # Loaded on demand, which keeps NumPy out of `ulna --help`.
    if name == "Network":
        return importlib.import_module("ulna.network").Network
    raise AttributeError(f"module 'ulna' has no attribute {name!r}")
