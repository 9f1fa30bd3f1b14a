"""libulna.so and the declarations in schemas/*.h, through cffi."""

from pathlib import Path
from typing import Any

from ulna import _cdefs

LIBRARY = Path(_cdefs.__file__).with_name("libulna.so")

ffi: Any = _cdefs.ffi
lib: Any = ffi.dlopen(str(LIBRARY))
