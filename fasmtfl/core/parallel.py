"""Running independent tasks: joblib, BLAS threads, shares of memory, progress and Ctrl-C."""

import math
import threading
from collections.abc import Callable, Generator, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # its BLAS must be loaded before the pools are listed
from joblib import effective_n_jobs
from joblib.parallel import (
    LokyBackend,
    MultiprocessingBackend,
    ThreadingBackend,
    get_active_backend,
)
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from fasmtfl.core.limits import tightest_limit
from fasmtfl.core.memory import available_memory, require_memory, task_share

Item = TypeVar("Item")
Result = TypeVar("Result")

_ON_THIS_MACHINE = (ThreadingBackend, LokyBackend, MultiprocessingBackend)
# A thread's stack and BLAS buffers. OpenBLAS never returns if a limit denies it a buffer.
_THREAD_BYTES = 2**27


@cache
def _blas_pools(per_thread: bool) -> list[Any]:
    """The loaded BLAS libraries whose limit is each thread's own, or else the whole process's."""
    return [
        pool
        for pool in ThreadpoolController().select(user_api="blas").lib_controllers
        if per_thread
        == (pool.internal_api == "mkl" or getattr(pool, "threading_layer", None) == "openmp")
    ]


def _set_threads(pool: Any, count: int) -> None:
    pool.set_num_threads(count)
    # From threadpoolctl 3.8, other threads could not change or restore the limit without this.
    if hasattr(pool, "clear_controlling_thread"):
        pool.clear_controlling_thread()


class _Limit:
    """Holds pools at one thread while any caller is inside; the last one out restores them."""

    def __init__(self, per_thread: bool) -> None:
        self._per_thread = per_thread
        self._lock = threading.Lock()
        self._callers = 0
        self._found: list[tuple[Any, int]] = []

    def enter(self) -> None:
        with self._lock:
            if self._callers == 0:
                counts = [(pool, pool.get_num_threads()) for pool in _blas_pools(self._per_thread)]
                self._found = [(pool, count) for pool, count in counts if count != 1]
                for pool, _ in self._found:
                    _set_threads(pool, 1)
            self._callers += 1

    def leave(self) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                for pool, count in self._found:
                    _set_threads(pool, count)


class _SingleThreadedBlas(threading.local):
    """A context in which BLAS runs on one thread.

    NumPy's and SciPy's pools slow each other down, and both fight with fold threads. One thread
    also makes results independent of `n_jobs`.
    """

    _shared = _Limit(per_thread=False)

    def __init__(self) -> None:
        self._own = _Limit(per_thread=True)

    def __enter__(self) -> None:
        self._shared.enter()
        self._own.enter()

    def __exit__(self, *exception: object) -> None:
        self._own.leave()
        self._shared.leave()


single_threaded_blas = _SingleThreadedBlas()


class _Batch:
    """Tasks that are started together. Threads share it; other processes get an inert copy."""

    def __init__(self, parent: "_Batch | None", share: float, may_postpone: bool) -> None:
        self.parent, self.share, self.may_postpone = parent, share, may_postpone
        self.abandoned = False
        self.short_of_memory = False


class _Postponed:
    """Stands for the result of a task that has to wait until fewer run at once."""


_current_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)


def checkpoint() -> None:
    """Call often during long work: lets Ctrl-C in, and stops a thread whose caller has gone."""
    batch = _current_batch.get()
    while batch is not None:
        if batch.abandoned:
            raise KeyboardInterrupt
        batch = batch.parent


def _run_task(function: Callable[[Item], Result], item: Item, batch: _Batch) -> Result | _Postponed:
    if batch.short_of_memory:
        return _Postponed()
    batch_token, share_token = _current_batch.set(batch), task_share.set(batch.share)
    try:
        with single_threaded_blas:
            checkpoint()
            return function(item)
    except MemoryError:
        if not batch.may_postpone:
            raise
        batch.short_of_memory = True
        return _Postponed()
    finally:
        _current_batch.reset(batch_token)
        task_share.reset(share_token)


def run_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    n_jobs: int | None = None,
    progress: str | None = None,
    task_bytes: float = 0,
) -> list[Result]:
    """`[function(item) for item in items]` on threads, or on the active joblib backend.

    Tasks that run at once share the caller's memory equally, and no more start than leaves each
    about `task_bytes`. If one runs out even so, it and the rest run again with half as many at
    once, so a task must be safe to repeat.

    `progress` labels a bar, which is drawn only on a terminal and only for the outermost call.
    """
    nested = _current_batch.get() is not None
    _claim_blas_buffers()
    if len(items) < 2 or (nested and n_jobs is None) or effective_n_jobs(n_jobs) == 1:
        return _run_batch(function, items, 1, progress)
    at_once = effective_n_jobs(n_jobs)
    if _is_local():
        at_once = int(min(at_once, len(items), available_memory() / (task_bytes + _THREAD_BYTES)))
    results = _run_batch(function, items, at_once, progress)
    while waiting := [k for k, result in enumerate(results) if isinstance(result, _Postponed)]:
        at_once = min(at_once // 2, len(waiting))
        again = _run_batch(function, [items[k] for k in waiting], at_once, progress)
        for k, result in zip(waiting, again, strict=True):
            results[k] = result
    return results


@cache
def _claim_blas_buffers() -> None:
    """NumPy's and SciPy's BLAS each keep their first buffer, so one task can always run."""
    if tightest_limit().counts_untouched:
        require_memory(_THREAD_BYTES, "Even one task", "Free some memory.")
    np.linalg.cholesky(np.eye(2))
    scipy.linalg.cholesky(np.eye(2))


def _is_local() -> bool:
    """Whether tasks use this machine's memory. A cluster's workers have limits of their own."""
    return isinstance(get_active_backend(prefer="threads")[0], _ON_THIS_MACHINE)


def _run_batch(
    function: Callable[[Item], Result], items: Sequence[Item], at_once: int, progress: str | None
) -> list[Any]:
    parent = _current_batch.get()
    if at_once <= 1:
        batch = _Batch(parent, task_share.get(), may_postpone=False)
        results = (_run_task(function, item, batch) for item in items)
    else:
        local = _is_local()
        batch = _Batch(parent, available_memory() / at_once if local else math.inf, local)
        streams = get_active_backend(prefer="threads")[0].supports_return_generator
        parallel = Parallel(at_once, prefer="threads", return_as="generator" if streams else "list")
        results = parallel(delayed(_run_task)(function, item, batch) for item in items)
    try:
        if progress is None or parent is not None:
            return list(results)
        return list(tqdm(results, desc=progress, total=len(items), disable=None, leave=False))
    except KeyboardInterrupt as interrupt:
        # joblib warns of unused results unless it sees the interrupt itself.
        batch.abandoned = True
        if isinstance(results, Generator):
            results.throw(interrupt)
        raise
    finally:
        batch.abandoned = True
