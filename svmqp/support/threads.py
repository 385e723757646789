"""Use the cores through our own threads, with BLAS held to one.

NumPy and SciPy each bring a BLAS thread pool, and the two spin against each other when calls
alternate. One BLAS thread also makes results independent of the number of cores.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _threads_of_an_unseen_blas() -> int:
    """threadpoolctl does not find Apple's Accelerate. This variable limits its threads."""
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


class _Loan:
    """BLAS's threads, borrowed by the first caller and given back by the last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._threads = 1
        self._limiter: Any = None

    @contextmanager
    def __call__(self) -> Iterator[int]:
        with self._lock:
            if self._holders == 0:
                counts = [pool.num_threads for pool in _blas_pools().lib_controllers]
                # SCS brings a single-threaded BLAS.
                self._threads = max(counts) if counts else _threads_of_an_unseen_blas()
                self._limiter = _blas_pools().limit(limits=1)
            self._holders += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._limiter.restore_original_limits()


one_blas_thread = _Loan()


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item, on as many threads as BLAS was allowed."""
    with one_blas_thread() as threads:
        if min(threads, len(items)) < 2:
            return [work(item) for item in items]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, items))
