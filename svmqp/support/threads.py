"""Use the cores through our own threads, with BLAS held to one.

NumPy and SciPy each bring a BLAS thread pool, and the two spin against each other when calls
alternate. One BLAS thread also makes results independent of the number of cores.
"""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pools_limited(per_thread: bool) -> ThreadpoolController:
    """Return the BLAS libraries whose limit is per thread (MKL, OpenMP), or else the others."""
    paths = [
        pool["filepath"]
        for pool in _blas_pools().info()
        if per_thread == (pool["internal_api"] == "mkl" or pool.get("threading_layer") == "openmp")
    ]
    return _blas_pools().select(filepath=paths)


def _release_control() -> None:
    """Let other threads set OpenBLAS's limit again.

    threadpoolctl ignores them from when this thread sets a limit until it leaves a `with` block.
    """
    with _blas_pools().limit(limits=None):
        pass


def _threads_of_an_unseen_blas() -> int:
    """Return the thread count of Apple's Accelerate, which threadpoolctl does not find."""
    limit = os.environ.get("VECLIB_MAXIMUM_THREADS", "")
    return int(limit) if limit.isdecimal() else os.cpu_count() or 1


class ProcessLock:
    """A reentrant lock that a forked child finds free, though another thread held it."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *exception: object) -> None:
        if lock := self._locks.get(os.getpid()):  # none in a child that was forked inside
            lock.release()


class _BlasLimit:
    """A context that holds BLAS to one thread, and yields the number of threads that it had.

    Uses may overlap in several threads. The first sets the limit, and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock = ProcessLock()
        self._users: Counter[int] = Counter()  # by process: a fork copies no other thread
        self._threads = 1
        self._restore: Callable[[], None] | None = None

    @contextmanager
    def __call__(self) -> Iterator[int]:
        process = os.getpid()
        with self._lock:
            if self._restore is None:
                counts = [pool.num_threads for pool in _blas_pools().lib_controllers]
                # SCS brings a single-threaded BLAS.
                self._threads = max(counts) if counts else _threads_of_an_unseen_blas()
                self._restore = _blas_pools().limit(limits=None).restore_original_limits
                _pools_limited(per_thread=False).limit(limits=1)
                _release_control()
            self._users[process] += 1
        try:
            with _pools_limited(per_thread=True).limit(limits=1):
                yield self._threads
        finally:
            with self._lock:
                self._users[process] -= 1
                if not self._users[process] and self._restore is not None:
                    self._restore()
                    self._restore = None
                    _release_control()


one_blas_thread = _BlasLimit()


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `work(item)` for each item, computed on as many threads as BLAS was allowed."""
    with one_blas_thread() as threads:
        if min(threads, len(items)) < 2:
            return [work(item) for item in items]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, items))


@contextmanager
def numerical_work() -> Iterator[None]:
    """Hold BLAS to one thread, and silence NumPy's warnings: results are checked instead."""
    with one_blas_thread(), np.errstate(all="ignore"):
        yield
