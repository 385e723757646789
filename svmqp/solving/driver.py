"""Declare, solve, refine, check."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from svmqp.formulations import Dual, Formulation, Primal
from svmqp.formulations.base import QPModel
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.formulations.model import as_formulation, fill_in, marking_no_optimum
from svmqp.solving import answers, failure
from svmqp.solving.agreement import is_built_in, require_declared, require_own_primal
from svmqp.solving.first_guess import (
    SUBSET_ROWS,
    first_guess,
    is_solved_whole,
    refuse_if_a_sample_overlaps,
    sampled,
)
from svmqp.solving.qp_driver import solve_modified
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support.errors import MemoryLimitError
from svmqp.support.monitor import Monitor, Progress
from svmqp.support.threads import one_blas_thread
from svmqp.terms.solver.preparation import Merged
from svmqp.terms.solver.refinement import refined_point, sampling_order


def solve(
    formulation: Any,
    *,
    tol: float = 1e-9,
    refine: bool = True,
    strategy: str = "auto",
    solver: str = "OSQP",
    solver_options: Mapping[str, Any] | None = None,
    start: Solution | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Solution:
    """The verified optimum; else NotSeparableError with a proof, or ConvergenceError.

    formulation: or a cvxpy.Problem, which then gets its values as from its own `solve`.
    tol: the tolerance of the check. Refinement goes to rounding level whatever it is.
    refine: False returns the solver's raw answer, with a `status` that says whether it passes.
    strategy: the solver gets all rows ("direct") or a subset ("working_set"); "auto" goes by size.
    solver, solver_options: any installed CVXPY solver, and its own options.
    start: an earlier solution on the same rows, refined in place of the solver's answer.
    time_limit: seconds, after which ConvergenceError carries the best attempt.
    progress: None shows a bar on long solves in a terminal or notebook.
    """
    settings = Settings.validated(tol, refine, strategy, solver, solver_options, start, time_limit)
    model = as_formulation(formulation, "solve")
    settings.require_fit(model)
    with (
        Progress(progress, "steps") as bar,
        one_blas_thread(),
        np.errstate(all="ignore"),
        marking_no_optimum(formulation),
    ):
        solution = _solve(model, settings, Monitor(bar, settings.time_limit))
    if model is not formulation:
        fill_in(
            formulation, model, solution.values, solution.multipliers, solution.status == "optimal"
        )
    return solution


def _solve(formulation: Formulation, settings: Settings, monitor: Monitor) -> Solution:
    plain = formulation.reader.side
    if (
        isinstance(plain, Dual)
        and plain.machine.is_own
        and not (plain is formulation and settings.refine)
    ):
        # This dual rests on the user's terms, and only their optimum can be held to the primal.
        _solve(plain, Settings.validated(), monitor)
    if not isinstance(formulation, MachineFormulation):
        return solve_modified(cast(QPModel, formulation), settings, monitor)
    failure.refuse_conflicting_rows(formulation.instance)
    if settings.refine:
        merged = Merged(formulation.instance)
        guess = first_guess(formulation, merged, settings, monitor)
        refuse_if_a_sample_overlaps(merged, monitor)
        point = merged.scatter(refined_point(merged.instance, guess, monitor))
        solution = answers.refined(formulation, point, settings.tol, monitor)
    else:
        answer = settings.backend.run(
            formulation.declaration, formulation.instance.n, monitor, rough=False
        )
        solution = answers.raw(formulation, answer, settings.tol, monitor)
    if solution.status != "optimal":
        if settings.refine or monitor.cut_short:
            raise failure.not_converged(solution, monitor.cut_short, monitor.obstacle)
        return solution
    if formulation.machine.is_own:
        named = require_own_primal(solution, monitor)
        if isinstance(formulation, Primal):
            solution.own_named = named
        if type(formulation) is Primal:
            return solution
    if settings.refine and (is_solved_whole(formulation, settings) or not is_built_in(formulation)):
        _require_declared(formulation, solution)
    return solution


def _require_declared(formulation: MachineFormulation, solution: Solution) -> None:
    """On all rows, or on a sample if they are too many to declare."""
    try:
        require_declared(solution)
    except MemoryLimitError:
        data = formulation.instance
        rows = sampling_order(data)[: SUBSET_ROWS[1]]
        solve(formulation.on(sampled(data, rows)), strategy="direct", progress=False)
