"""Follow a solve: its progress bar, its clock, and the record of its stages."""

from __future__ import annotations

import math
import sys
import time
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

from tqdm import tqdm

from svmqp.support.errors import InputError

PATIENCE_SECONDS = 2.0

_innermost: ContextVar[Progress | None] = ContextVar("progress", default=None)


@dataclass(frozen=True)
class Stage:
    """One stage of a solve: its name, size, cost and outcome. The wording may change."""

    name: str
    rows: int
    iterations: int
    seconds: float
    outcome: str

    def __str__(self) -> str:
        steps = f"{self.iterations:,} iterations, " if self.iterations else ""
        return f"{self.name}: {self.rows:,} rows, {steps}{self.seconds:.3f} s: {self.outcome}"


class _Bar(tqdm):
    monitor_interval = 0  # no background thread


class Progress:
    """A progress bar, as a context manager.

    It is shown always if `wanted` is True, and never if False. With None it appears after
    PATIENCE_SECONDS, in a terminal or notebook only.
    """

    def __init__(self, wanted: bool | None, unit: str, total: int | None = None) -> None:
        if wanted not in (None, True, False):
            raise InputError(f"progress must be True, False or None, not {wanted!r}.")
        self._shown = _is_interactive() if wanted is None else wanted
        self._due = time.perf_counter() + (0 if wanted else PATIENCE_SECONDS)
        self._unit, self._total, self._done = unit, total, 0
        self._bar: _Bar | None = None
        self.note = ""

    def advance(self, count: int = 1) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.update(count)
        elif self._shown and time.perf_counter() >= self._due:
            options = {"total": self._total, "initial": self._done, "postfix": self.note}
            self._bar = _Bar(
                desc="svmqp", unit=f" {self._unit}", leave=False, miniters=0, **options
            )

    def __enter__(self) -> Self:
        self._token = _innermost.set(self if self._shown else _innermost.get())
        return self

    def __exit__(self, *exception: object) -> None:
        _innermost.reset(self._token)
        if self._bar is not None:
            self._bar.close()


def announce(text: str) -> None:
    """Show this text at once beside the bar of the work under way, if that has a bar."""
    if (progress := _innermost.get()) is not None:
        progress.note, progress._due = text, 0.0
        progress.advance(0)
        if progress._bar is not None:
            progress._bar.refresh()


def _is_interactive() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())


class OutOfTime(Exception):
    """Raised to leave a stage that has no partial answer to return."""


class Monitor:
    """The clock, the step count and the list of stages of one solve."""

    def __init__(self, progress: Progress, time_limit: float | None = None) -> None:
        self._progress = progress
        self.cut_short = False
        """Whether some stage has stopped for lack of time."""
        self.method = "Newton"
        """The name of the method that refinement is using now."""
        self.obstacle = ""
        """Why a stage stopped, if not for time, as a sentence for the user."""
        self.stages: list[Stage] = []
        self._stage_start = time.perf_counter()
        self._deadline = self._stage_start + (math.inf if time_limit is None else time_limit)
        self.steps, self._spent = 0, 0.0
        self._kinds: Counter[str] = Counter()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.perf_counter()

    @property
    def out_of_time(self) -> bool:
        """Whether the time limit has passed. Reading it also sets `cut_short`."""
        self.cut_short = self.seconds_left <= 0
        return self.cut_short

    def tick(self, rows: int = 0) -> None:
        """Refresh the bar, and raise OutOfTime if the time limit has passed."""
        self._progress.advance(0)
        if self.out_of_time:
            raise OutOfTime

    def spend(self, work: float, most: float) -> None:
        """Add to the work done. Without a time limit, raise OutOfTime once it passes `most`."""
        self._spent += work
        if self._spent > most and self._deadline == math.inf:
            self.obstacle = "The precise finish gave up. With a time_limit, it goes on until then."
            raise OutOfTime

    def note(self, text: str) -> None:
        """Show this text beside the bar."""
        self._progress.note = text
        self._progress.advance(0)

    def count_step(self, steps: int = 1, kind: str = "") -> None:
        """Count steps towards the current stage, whose outcome lists any named kinds."""
        self.steps += steps
        self._kinds[kind] += steps
        self._progress.advance(steps)

    def switch_to(self, method: str, rows: int) -> None:
        """Change `method`, and record any steps of the previous one as a stage."""
        if method != self.method and self.steps:
            self.record(self.method, rows, f"handed on to {method}")
        self.method = method

    def record(self, name: str, rows: int, outcome: str) -> None:
        """Append a stage, with the time and the steps since the last one."""
        now = time.perf_counter()
        if counts := [f"{count:,} {kind}" for kind, count in self._kinds.items() if kind and count]:
            outcome += f" (steps: {', '.join(counts)})"
        self._kinds.clear()
        self.stages.append(Stage(name, rows, self.steps, now - self._stage_start, outcome))
        self._stage_start, self.steps = now, 0
