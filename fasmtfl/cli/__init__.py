"""The `fasmtfl` command: it parses, calls and prints."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

from fasmtfl.cli.options import parse
from fasmtfl.cli.terminal import complain

_FAILED = 1
_SIGNALLED = 128  # plus the signal's number, as a shell reports it


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv` (by default the process's arguments) and return its exit status."""
    received = _own_the_process() if argv is None else []
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        # The numerical libraries load only now, so that help and usage errors come at once.
        from fasmtfl.cli.commands import run

        run(args)
    except KeyboardInterrupt:
        complain("interrupted")
        return _SIGNALLED + (received[0] if received else signal.SIGINT)
    except BrokenPipeError:
        # Python would report the closed pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + signal.SIGPIPE
    except (ValueError, OSError, ImportError, MemoryError) as error:
        complain(f"error: {_message(error)}")
        return _FAILED
    return 0


def _own_the_process() -> list[int]:
    """Set what a program that embeds the command would not want set. Lists the signals received."""
    # Python's last collection walks every imported object, which delays each exit and Ctrl-C.
    atexit.register(gc.freeze)
    # Apple's BLAS reads its limit as it loads, and threadpoolctl cannot set one later.
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second must not cut the clearing up short
            raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, interrupt)
    return received


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        from fasmtfl.core.memory import MemoryRefusal, refusal

        if not isinstance(error, MemoryRefusal):
            cause = str(error).rstrip(".") or "An allocation failed"
            return str(refusal(f"Out of memory. {cause}. Use fewer rows, features or scores."))
    return str(error) or type(error).__name__
