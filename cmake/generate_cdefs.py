"""Turns the C headers into a cffi module, so that importing Ulna parses no C. Usage: OUTPUT HEADER..."""

import re
import sys
from pathlib import Path

from cffi import FFI

PREPROCESSOR_LINE = re.compile(r"^\s*#(.*\\\n)*.*$", re.MULTILINE)
LOCAL_INCLUDE = re.compile(r'#include "(?:.*/)?(.+)"')


def main(output: str, *headers: str) -> None:
    pending = {Path(header).name: Path(header).read_text() for header in headers}
    ffi = FFI()

    def declare(name: str) -> None:
        text = pending.pop(name, "")
        for included in LOCAL_INCLUDE.findall(text):
            declare(included)
        ffi.cdef(PREPROCESSOR_LINE.sub("", text))

    for name in list(pending):
        declare(name)
    ffi.set_source("ulna._cdefs", None)
    ffi.emit_python_code(output)
    Path(output).touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
