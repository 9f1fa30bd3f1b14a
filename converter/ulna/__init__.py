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
    from ulna.backends.backend import Backend, Event, Executor, Failure, Outcome, Precompiled, Profile, Substitution
    from ulna.backends.native import NativeBackend
    from ulna.backends.optimize import Optimized, optimize
    from ulna.backends.registry import backend_names, deregister_backend, register_backend
    from ulna.backends.rewrite import REWRITES, rewrite
    from ulna.ir import DType, Layer, Quantization, SubgraphView, Tensor
    from ulna.network import Network
    from ulna.optimizer.rewrites.rule import LayerRule, Rule

__all__ = [
    "REWRITES",
    "Backend",
    "DType",
    "Event",
    "Executor",
    "Failure",
    "Layer",
    "LayerRule",
    "ModelError",
    "NativeBackend",
    "Network",
    "Optimized",
    "Outcome",
    "Precompiled",
    "Profile",
    "Quantization",
    "Rule",
    "SubgraphView",
    "Substitution",
    "Tensor",
    "UlnaError",
    "backend_names",
    "deregister_backend",
    "library_path",
    "load_delegate",
    "optimize",
    "register_backend",
    "rewrite",
]

# Where the other public names are, in the order in which they are looked for.
_MODULES = (
    "ir",
    "network",
    "optimizer.rewrites.rule",
    "backends.backend",
    "backends.registry",
    "backends.rewrite",
    "backends.optimize",
)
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
    for module in _MODULES if name in __all__ else ():
        if value := getattr(importlib.import_module(f"ulna.{module}"), name, None):
            return value
    raise AttributeError(f"module 'ulna' has no attribute {name!r}")
