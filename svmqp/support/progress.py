"""A progress bar that stays away unless the work is long and someone is watching."""

from __future__ import annotations

import sys
import time
from typing import Any, Self

from tqdm import tqdm

from svmqp.support.errors import InputError

PATIENCE_SECONDS = 2.0


class _Bar(tqdm):
    monitor_interval = 0  # no background thread


class Progress:
    """`wanted`: True always, False never, None after a while in a terminal or notebook."""

    def __init__(self, wanted: bool | None, unit: str, total: int | None = None) -> None:
        if wanted not in (None, True, False):
            raise InputError(f"progress must be True, False or None, not {wanted!r}.")
        self._shown = _watched() if wanted is None else wanted
        self._due = time.perf_counter() + (0 if wanted else PATIENCE_SECONDS)
        self._unit, self._total, self._done = unit, total, 0
        self._bar: Any = None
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
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


def _watched() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())
