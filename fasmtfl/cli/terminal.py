"""Printing text that may come from users' files."""

import re
import shutil
import sys
import textwrap
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_WIDEST_PROSE = 100


def say(text: str = "") -> None:
    """Print to standard output."""
    _write(text, sys.stdout)


def say_wrapped(text: str) -> None:
    """Print a paragraph. On a terminal it is wrapped; in a log it stays one line to search."""
    width = min(shutil.get_terminal_size().columns, _WIDEST_PROSE)
    say(textwrap.fill(text, width, break_on_hyphens=False) if sys.stdout.isatty() else text)


def complain(text: str) -> None:
    """Print an error or a warning."""
    _write(f"fasmtfl: {text}", sys.stderr)


def _write(text: str, stream: TextIO) -> None:
    # A name must neither steer the terminal nor fail to encode.
    shown = _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
