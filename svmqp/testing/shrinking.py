"""Cut a failing case down to one that is small enough to follow by hand."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from svmqp.support.arrays import Index, dense
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_floats, positive_number
from svmqp.support.monitor import Progress
from svmqp.testing.case import Case
from svmqp.testing.checks import is_inseparable, run_once, seconds_allowed
from svmqp.testing.verdicts import CaseVerdict

SLOWER, LEAST_SECONDS = 10, 2.0  # a smaller case may take this many times as long, or this long
FEW_ROWS, DRAWS = 10, 12  # random subsets have up to this many rows, with this many of each size
LAST_DRAWS = 1000  # before settling for more than FEW_ROWS
DECIMALS = (0, 1, 2)


def shrink(
    fit: Callable[[Case], Any],
    case: Case,
    *,
    tol: float = 1e-3,
    timeout: float | None = 60.0,
    time_limit: float = 25.0,
    progress: bool | None = None,
) -> Case:
    """Return a case with fewer rows and columns, and rounder numbers, on which `fit` still fails.

    It fails in the same way: with a wrong answer, with the same kind of exception, or by running
    out of time. The machine, its parameters and the kernel stay as they are. The result is the
    smallest case that the search found, which need not be the smallest there is.

    Args:
        fit: The solver, as in `check_solver`.
        case: A case that it fails.
        tol: The relative error that is accepted, as in `audit`.
        timeout: The seconds that `fit` may take on `case`. A smaller case gets ten times as long
            as `case` took, and at least 2 s, within the same limit. To shrink a case on which the
            solver hangs, set it low: each such call takes all of it.
        time_limit: The seconds after which the search tries nothing new.
        progress: Whether to show a progress bar. By default a long run shows one.

    Returns:
        A Case. Its `optimum` is the right answer, and `to_python()` gives code that rebuilds it.

    Raises:
        InputError: The solver passes or skips this case, or an argument is invalid.
    """
    if not isinstance(case, Case):
        raise InputError("case must be one Case, such as the `case` of a failed verdict.")
    tol, limit = positive_number("tol", tol), seconds_allowed(timeout)
    seconds = positive_number("time_limit", time_limit, infinite=True)
    return smallest(partial(run_once, fit, tol=tol, diagnose=False), case, limit, seconds, progress)


def smallest(
    judge: Callable[..., CaseVerdict],
    case: Case,
    timeout: float | None,
    seconds: float,
    progress: bool | None,
) -> Case:
    """Return the simplest case found on which `judge` reports the same failure as on `case`."""
    # A planted optimum does not hold for other rows, so keep only what any Case has.
    parts = {field.name: getattr(case, field.name) for field in fields(Case)}
    parts["id"] = f"{case.id.removesuffix('_shrunk')}_shrunk"
    parts["X"] = as_floats("case.X", dense(case.X))
    parts["y"] = None if case.y is None else np.asarray(case.y)
    best, before, started = Case(**parts), None, time.perf_counter()
    if verdict := judge(replace(best, id=case.id), timeout=timeout):
        raise InputError(
            f"The outcome on {case.id} is {verdict.outcome!r}, so there is nothing to shrink. "
            "Give a case that fails, and the same tol."
        )
    wanted, now = (verdict.failure, is_inseparable(case)), time.perf_counter()
    deadline = now + seconds
    timeout = timeout and min(timeout, max(SLOWER * (now - started), LEAST_SECONDS))
    tried: set[tuple[Any, ...]] = set()

    def still_fails(trial: Case) -> bool:
        key = trial.X.shape, trial.X.tobytes(), repr(np.asarray(trial.y).tolist())
        if key in tried or time.perf_counter() > deadline:
            return False
        tried.add(key)
        bar.note = f"{len(best.X)} rows left"
        bar.advance()
        try:
            trial.formulation  # noqa: B018  # it may have lost a class, or be too small for ν
        except InputError:
            return False
        failure = judge(trial, timeout=timeout).failure
        return failure == wanted[0] and is_inseparable(trial) == wanted[1]

    with Progress(progress, "cases") as bar:
        while best is not before:
            before = best
            for simpler in (_fewer_rows, _random_rows, _fewer_columns, _rounder):
                while found := next(filter(still_fails, simpler(best)), None):
                    best = found
    return best


def _without_a_block(count: int) -> Iterator[Index]:
    """Yield 0, …, count − 1 without each half, then each quarter, down to each single one."""
    size = count // 2
    while size:
        for start in range(0, count, size):
            yield np.delete(np.arange(count), slice(start, start + size))
        size //= 2


def _on_rows(case: Case, rows: Index) -> Case:
    return replace(case, X=case.X[rows], y=None if case.y is None else case.y[rows])


def _fewer_rows(case: Case) -> Iterator[Case]:
    return (_on_rows(case, rows) for rows in _without_a_block(len(case.X)))


def _random_rows(case: Case) -> Iterator[Case]:
    """Yield small subsets of the rows. A fault may show there, even if no one row can go."""
    n, rng = len(case.X), np.random.default_rng(0)
    sizes = np.repeat(range(2, min(n, FEW_ROWS + 1)), DRAWS)
    for size in [*sizes, *[FEW_ROWS] * (LAST_DRAWS if n > FEW_ROWS else 0)]:
        yield _on_rows(case, np.sort(rng.choice(n, size, replace=False)))


def _fewer_columns(case: Case) -> Iterator[Case]:
    return (replace(case, X=case.X[:, kept]) for kept in _without_a_block(case.X.shape[1]))


def _rounder(case: Case) -> Iterator[Case]:
    """Yield the case with X or y rounded: first as a whole, and then one number at a time."""
    for name in ("X", "y") if np.asarray(case.y).dtype.kind == "f" else ("X",):
        values = getattr(case, name)
        for place in (..., *np.ndindex(values.shape)):
            for decimals in DECIMALS:
                rounded: Any = values.copy()
                rounded[place] = values[place].round(decimals) + 0  # no −0.0
                if (rounded != values).any():
                    yield replace(case, **{name: rounded})
