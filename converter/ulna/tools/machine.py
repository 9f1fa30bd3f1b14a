"""What a measurement was taken on."""

from __future__ import annotations

import ctypes
import gc
import mmap
import re
from pathlib import Path

PAGE_BYTES = mmap.PAGESIZE


def cpu_name(cpuinfo: str | None = None) -> str:
    """Of this machine, or from another's /proc/cpuinfo. Arm kernels give only a part number for each core."""
    text = Path("/proc/cpuinfo").read_text() if cpuinfo is None else cpuinfo
    fields = re.findall(r"^(model name|CPU part)\s*: (.*)$", text, re.MULTILINE)
    names = (value if key == "model name" else f"Arm part {value}" for key, value in fields)
    return ", ".join(dict.fromkeys(names)) or "an unnamed CPU"


def release_free_memory() -> None:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def private_memory() -> int:
    """Resident bytes that no file backs, after what is free has gone back to the system."""
    release_free_memory()
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])
