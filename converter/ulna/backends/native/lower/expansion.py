"""Constants that are stored sparse or as int4."""

from __future__ import annotations

from ulna.backends.native.context import Context
from ulna.backends.native.view import View
from ulna.ir import Tensor


def expanded(context: Context, tensor: Tensor) -> View:
    raise NotImplementedError
