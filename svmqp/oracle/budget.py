"""The time that a diagnosis may take. Whatever in it is slow asks here first."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from time import perf_counter

ONE_SOLVE = 0.25  # of the budget, so that one hard problem leaves time for the other causes


class OutOfBudget(Exception):
    """Unwinds the search, which keeps the best that it has found."""


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._deadline = seconds, perf_counter() + seconds
        self.cut_short = False

    def check(self) -> float:
        """The seconds that are left, if any."""
        if (left := self._deadline - perf_counter()) <= 0:
            self.cut_short = True
            raise OutOfBudget
        return left

    @contextmanager
    def step(self) -> Iterator[float]:
        """The seconds that one solve may take. If it uses them up, a cause goes untried."""
        seconds, began = min(self.check(), ONE_SOLVE * self.seconds), perf_counter()
        try:
            yield seconds
        finally:
            self.cut_short |= perf_counter() - began >= seconds

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the block until it ends or the time does."""
        token = _RUNNING.set(self)
        try:
            with suppress(OutOfBudget):
                yield
        finally:
            _RUNNING.reset(token)

    @property
    def gaps(self) -> tuple[str, ...]:
        """What a failed audit lists as not checked."""
        if not self.seconds:
            return ("diagnosis: not asked for, so no cause was looked for",)
        text = f"diagnosis: cut short by its budget of {self.seconds:g} s; diagnose= sets another"
        return (text,) * self.cut_short


_RUNNING: ContextVar[Budget] = ContextVar("budget")


def running_budget() -> Budget:
    return _RUNNING.get(Budget(math.inf))
