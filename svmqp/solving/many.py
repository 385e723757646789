"""Solve many formulations, on whichever backend joblib is set to."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

import joblib

from svmqp.formulations import Formulation
from svmqp.solving.driver import solve
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError
from svmqp.support.monitor import Progress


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
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a count of workers, or -1 for all cores, not {n_jobs!r}.")
    Settings.validated(**options)  # a bad option is the caller's fault, not each problem's
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    stream = "generator_unordered" if streams else "list"
    problems = list(formulations)
    results: dict[int, Solution | Exception] = {}
    with Progress(progress, "problems", len(problems)) as bar:

        def run(places: Iterable[int]) -> None:
            pool = joblib.Parallel(n_jobs, return_as=stream, max_nbytes=None)
            for k, result in pool(
                joblib.delayed(_attempt)(k, problems[k], options) for k in places
            ):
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


def _attempt(k: int, formulation: Formulation, options: dict[str, Any]) -> tuple[int, Any]:
    """Return k, with the solution or with the error that the solve raised."""
    try:
        return k, solve(formulation, progress=False, **options)
    except Exception as error:
        return k, error
