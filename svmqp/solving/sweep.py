"""Solve many formulations, on whichever backend joblib is set to."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import joblib

from svmqp.errors import InputError
from svmqp.formulations import Formulation
from svmqp.progress import Progress
from svmqp.solution import Solution
from svmqp.solving.driver import solve
from svmqp.solving.settings import Settings


def solve_many(
    formulations: Iterable[Formulation],
    n_jobs: int | None = None,
    *,
    progress: bool | None = None,
    **options: Any,
) -> list[Solution | Exception]:
    """`solve(formulation, **options)` for each, in order. A failure's error takes its place.

    `n_jobs` is joblib's. Inside `joblib.parallel_config(backend="dask")` a cluster does the work.
    """
    if not isinstance(formulations, Iterable):
        raise InputError("solve_many takes a list of formulations. For one, use solve.")
    if n_jobs is not None and (not isinstance(n_jobs, int) or n_jobs == 0):
        raise InputError(f"n_jobs must be a count of workers, or -1 for all cores, not {n_jobs!r}.")
    Settings.validated(**options)  # a bad option is the caller's fault, not each problem's
    tasks = [joblib.delayed(_attempt)(formulation, options) for formulation in formulations]
    results = []
    with Progress(progress, "problems", len(tasks)) as bar:
        for result in joblib.Parallel(n_jobs, return_as="generator", max_nbytes=None)(tasks):
            results.append(result)
            bar.advance()
    return results


def _attempt(formulation: Formulation, options: dict[str, Any]) -> Solution | Exception:
    try:
        return solve(formulation, progress=False, **options)
    except Exception as error:
        return error
