"""Backends by name: the built-in ones, those of installed packages, and those registered at run time."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from importlib import metadata
from typing import TypeVar

from ulna.backends.backend import Backend, Fallback
from ulna.backends.native import NativeBackend, ReferenceBackend
from ulna.errors import UlnaError

ENTRY_POINT_GROUP = "ulna.backends"
_Class = TypeVar("_Class", bound=type[Backend])


def _from_entry_point(entry: metadata.EntryPoint) -> Backend:
    backend = entry.load()()
    if not isinstance(backend, Backend) or backend.name != entry.name:
        raise TypeError(f"{entry.value} is no Backend of that name")
    return backend


@functools.cache
def _factories() -> dict[str, Callable[[], Backend]]:
    """A package is imported only when its backend is asked for, so a broken one troubles no other."""
    factories: dict[str, Callable[[], Backend]] = {
        backend.name: backend for backend in (NativeBackend, ReferenceBackend, Fallback)
    }
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        factories.setdefault(entry.name, functools.partial(_from_entry_point, entry))
    return factories


def backend_names() -> list[str]:
    return list(_factories())


def register_backend(backend: _Class) -> _Class:
    """Enters a class, which is called without arguments whenever its name is asked for. It works as a decorator."""
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise UlnaError(f"{backend!r} is not a subclass of ulna.Backend")
    if _name_of(backend) in _factories():
        raise UlnaError(f"there already is a backend {backend.name!r}")
    _factories()[backend.name] = backend
    return backend


def deregister_backend(name: str) -> None:
    _factory(name)
    del _factories()[name]


def resolve_backend(backend: str | Backend) -> Backend:
    if isinstance(backend, Backend):
        _name_of(backend)
        return backend
    factory = _factory(backend)
    try:
        return factory()
    except Exception as error:
        raise UlnaError(f"backend {backend!r} cannot be loaded: {error}") from error


def _factory(name: str) -> Callable[[], Backend]:
    if name not in _factories():
        raise UlnaError(f"there is no backend {name!r}; there are {', '.join(_factories())}")
    return _factories()[name]


def _name_of(backend: Backend | type[Backend]) -> str:
    name = getattr(backend, "name", "")
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise UlnaError(f"a backend needs a name of letters, digits, dots and dashes, not {name!r}")
    return name
