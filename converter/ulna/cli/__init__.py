"""The `ulna` command. Exit status: 0 good, 1 a check failed, 2 bad usage or input."""

from __future__ import annotations

import io
import sys
from itertools import pairwise

import typer

from ulna.cli.commands import app
from ulna.errors import UlnaError
from ulna.text import printable


def main(arguments: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model's names and labels need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    given = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # Typer has no option whose value may be left out.
    words = ["--adb=" if word == "--adb" and after.startswith("-") else word for word, after in pairwise([*given, "-"])]
    try:
        return app(words, "ulna", standalone_mode=False) or 0
    except typer.TyperException as error:
        reason = error.format_message()
    except UlnaError as error:
        reason = str(error)
    except MemoryError:
        reason = "there is not enough memory"
    print(f"ulna: {printable(reason)}", file=sys.stderr)
    return 2
