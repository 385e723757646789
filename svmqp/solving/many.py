"""Solve many formulations, on whichever backend joblib is set to."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import joblib

from svmqp.formulations import Formulation
from svmqp.solving.driver import solve
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError
from svmqp.support.monitor import Progress

T = TypeVar("T")


def solve_many(
    formulations: Iterable[Formulation],
    n_jobs: int | None = None,
    *,
    progress: bool | None = None,
    **options: Any,
) -> list[Solution | Exception]:
    """Solve many formulations, and return their solutions in the same order.

    A problem that fails does not stop the others. Its error takes its place in the list.

    Args:
        formulations: The problems.
        n_jobs: The number of workers, as in joblib; -1 uses every core. Inside
            `joblib.parallel_config(backend="dask")` a cluster does the work.
        progress: Whether to show a bar. None shows one on long runs in a terminal or notebook.
        options: Those of `solve`, for every problem.

    Raises:
        InputError: If an option is unusable.
    """
    if not isinstance(formulations, Iterable):
        raise InputError("solve_many takes a list of formulations. For one, use solve.")
    Settings.validated(**options)  # a bad option is the caller's fault, not each problem's
    problems = [partial(solve, each, progress=False, **options) for each in formulations]
    return attempt_all(problems, n_jobs, progress)


def require_job_count(n_jobs: Any) -> None:
    """Raise InputError unless joblib can read this as a number of workers."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a count of workers, or -1 for all cores, not {n_jobs!r}.")


def attempt_all(
    problems: Sequence[Callable[[], T]], n_jobs: int | None, progress: bool | None
) -> list[T | Exception]:
    """Return what each call returns or raises, in order, from `n_jobs` workers."""
    require_job_count(n_jobs)
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    stream = "generator_unordered" if streams else "list"
    results: dict[int, T | Exception] = {}
    with Progress(progress, "problems", len(problems)) as bar:

        def run(places: Iterable[int]) -> None:
            pool = joblib.Parallel(n_jobs, return_as=stream, max_nbytes=None)
            for k, result in pool(joblib.delayed(_attempt)(k, problems[k]) for k in places):
                results[k] = result
                bar.advance()

        try:
            run(range(len(problems)))
        except Exception:  # a worker died, or a problem did not pickle: find out which
            for k in sorted(set(range(len(problems))) - set(results)):
                try:
                    run([k])
                except Exception as error:
                    results[k] = error
    return [results[k] for k in range(len(problems))]


def _attempt(k: int, problem: Callable[[], Any]) -> tuple[int, Any]:
    """Return k, with the call's result or with the error that it raised."""
    try:
        return k, problem()
    except Exception as error:
        return k, error
