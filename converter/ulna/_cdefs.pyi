# The module itself is generated from schemas/*.h by cmake/generate_cdefs.py.
from typing import Any

ffi: Any
