"""The memory that a piece of work may use, and refusing work that cannot be held."""

import math
from contextvars import ContextVar

from fasmtfl.core.limits import tightest_limit

_TRIVIAL = 2**22  # bytes, which are not worth asking the system about

# Bytes. `run_tasks` sets it for each of the tasks that run at once.
task_share: ContextVar[float] = ContextVar("task_share", default=math.inf)


class MemoryRefusal(MemoryError):
    """A `MemoryError` whose message names the limit."""


def available_memory() -> float:
    """The bytes that the caller may still take: what the job has left, up to this task's share."""
    return min(tightest_limit().free, task_share.get())


def fits_memory(n_bytes: float) -> bool:
    """Whether the caller may take so many bytes."""
    return n_bytes <= _TRIVIAL or n_bytes <= available_memory()


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse a job that cannot fit in memory, before anything is allocated for it."""
    if not fits_memory(n_bytes):
        raise refusal(f"{job} needs {_size(n_bytes)}. {remedy}")


def refusal(cause: str) -> MemoryRefusal:
    """The error for a `cause`, in whole sentences, followed by the limit that it met."""
    limit = tightest_limit()
    return MemoryRefusal(
        f"{cause} Or {limit.advice}: {limit.name} is {_size(limit.size)}, "
        f"of which {_size(limit.free)} is free."
    )


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 2**20:,.0f} MiB" if n_bytes < 2**30 else f"{n_bytes / 2**30:,.1f} GiB"
