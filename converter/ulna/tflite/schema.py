"""What the reader and the writer share: LiteRT's generated schema, and our names for its parts."""

from __future__ import annotations

import importlib.util
import re
from types import SimpleNamespace
from typing import Any

from ulna.ir import DType
from ulna.tflite.meter import MeteredTable

# It ships without type information. This copy is our own, so that its tables can be metered.
_spec: Any = importlib.util.find_spec("ai_edge_litert.schema_py_generated")
schema: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(schema)
schema.flatbuffers = SimpleNamespace(**vars(schema.flatbuffers) | {"table": SimpleNamespace(Table=MeteredTable)})

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3


def enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


FILE_TYPES: dict[int, DType] = {
    getattr(schema.TensorType, dtype.name): dtype for dtype in DType if dtype is not DType.OTHER
}
FILE_TYPE_CODES = {dtype: code for code, dtype in FILE_TYPES.items()}


def attribute_name(field: str) -> str:
    """The object API's name for a field of the schema."""
    return re.sub(r"_(.)", lambda match: match[1].upper(), field)


def field_name(attribute: str) -> str:
    return re.sub(r"[A-Z]", lambda match: "_" + match[0].lower(), attribute)
