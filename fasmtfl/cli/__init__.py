"""The `fasmtfl` command: it parses, calls and prints."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from fasmtfl.cli.options import parse
from fasmtfl.cli.terminal import complain

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv` (by default the process's arguments) and return its exit status."""
    if argv is None:
        # Python's last collection walks every imported object, which delays each exit and Ctrl-C.
        atexit.register(gc.freeze)
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        # The numerical libraries load only now, so that help and usage errors come at once.
        from fasmtfl.cli.commands import run

        run(args)
    except KeyboardInterrupt:
        complain("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Python would report the closed pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ValueError, OSError, ImportError, MemoryError) as error:
        complain(f"error: {_message(error)}")
        return _FAILED
    return 0


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        from fasmtfl.core.memory import MemoryRefusal, refusal

        if not isinstance(error, MemoryRefusal):
            cause = str(error).rstrip(".") or "An allocation failed"
            return str(refusal(f"Out of memory. {cause}. Use fewer rows, features or scores."))
    return str(error) or type(error).__name__
