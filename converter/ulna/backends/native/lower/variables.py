"""Resource variables. The runtime keeps them by name, for all programs of an interpreter."""

from __future__ import annotations

from ulna._ffi import lib
from ulna.backends.native.context import Context
from ulna.backends.native.lower.registry import lowers
from ulna.backends.native.view import ELEMENT_BYTES, Buffer, Storage, View
from ulna.errors import ModelError
from ulna.ir import Layer, Tensor


def _variable(context: Context, layer: Layer, value: Tensor) -> View:
    handle = layer.input(0).producer
    if handle is None or handle.op != "VAR_HANDLE":
        raise ModelError(f"{layer.op}: its variable has no name in this graph")
    name = repr((handle.options["container"], handle.options["shared_name"])).encode()
    # Programs hold signed words.
    key, size = lib.ulna_hash(name, len(name), 0) >> 2, value.size * ELEMENT_BYTES[value.dtype]
    return View.whole(context.variables.setdefault(key, Buffer("VARIABLE", size, key)), Storage.of(value), value.shape)


@lowers("VAR_HANDLE")
def _handle(context: Context, layer: Layer) -> None:
    """A handle is only a name."""


@lowers("READ_VARIABLE")
def _read(context: Context, layer: Layer) -> None:
    # Not a view, since the variable may be assigned while the value is still needed.
    variable, value = _variable(context, layer, layer.output), context.destination(layer.output)
    context.define(layer.output, variable)
    context.write(layer.output, value)
    context.define(layer.output, value)


@lowers("ASSIGN_VARIABLE")
def _assign(context: Context, layer: Layer) -> None:
    context.write(layer.input(1), _variable(context, layer, layer.input(1)))
