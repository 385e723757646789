"""Turn the numbers that a stage produced into a checked Solution."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.formulations import Formulation
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.solving.backend import SolverOutput
from svmqp.solving.failure import no_numbers, refuse_if_not_separable
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError
from svmqp.support.monitor import Monitor
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import centred
from svmqp.terms.check.rules import check
from svmqp.terms.point import Point
from svmqp.terms.solver.precise import precise_finish
from svmqp.terms.solver.refinement import (
    _on_the_safe_side,
    _with_negligible_w_zeroed,
    _with_opposites_cancelled,
    _without_support,
)

RAW_BOUND_SHARE = 1e-5  # of the largest β: the solvers' usual tolerance


def as_point(formulation: MachineFormulation, answer: SolverOutput | None) -> Point:
    """Where refinement starts: at the solver's answer, or at zero if it gave none."""
    if answer is None:
        terms = formulation.instance.terms
        return Point(np.zeros(len(terms)), np.zeros(len(terms.sums)))
    try:
        return formulation.point(answer.values, answer.multipliers)
    except KeyError as error:
        raise InputError(
            f"The declaration of {formulation!r} has nothing named {error}, so its answer cannot "
            "be read. Keep the usual names, or change a model with formulation.modify."
        ) from error


def refined(formulation: Formulation, point: Point, tol: float, monitor: Monitor) -> Solution:
    """Checked, and finished with more digits if float64 cannot verify it."""
    data = formulation.instance
    answer = Evaluation.of(data, replace(point, xi=None))
    for tidied in (_with_opposites_cancelled, _with_negligible_w_zeroed, _without_support):
        if (other := tidied(answer)) is not None and check(
            other := centred(other)
        ).tolerance <= tol:
            answer = other
    answer = _on_the_safe_side(centred(answer), tol)
    solution = recorded(Solution(formulation, answer, tol), monitor)
    if solution.status == "optimal" or monitor.cut_short:
        return solution
    refuse_if_not_separable(data, solution)
    return recorded(Solution(formulation, precise_finish(answer, tol, monitor), tol), monitor)


def raw(
    formulation: MachineFormulation, answer: SolverOutput | None, tol: float, monitor: Monitor
) -> Solution:
    """The solver's numbers, untouched. Bounds are read as finely as it seems to have met them."""
    data = formulation.instance
    if answer is None:
        refuse_if_not_separable(data, None)
        raise no_numbers(monitor.stages[-1])
    point = as_point(formulation, answer)
    found = Evaluation.of(data, point)
    if check(found).tolerance > tol:
        outside = np.abs(point.beta - data.terms.clip(point.beta)).max()
        tolerance = max(2 * outside, RAW_BOUND_SHARE * np.abs(point.beta).max())
        found = replace(found, bound_tolerance=float(tolerance))
    named = answer.values, answer.multipliers
    solution = recorded(Solution(formulation, found, tol, raw=named), monitor)
    if solution.status != "optimal" and not monitor.cut_short:
        refuse_if_not_separable(data, solution)
    return solution


def recorded(solution: Solution, monitor: Monitor) -> Solution:
    verdict = solution.verdict
    outcome = "passed" if solution.status == "optimal" else f"failed on {verdict.limited_by}"
    rows = solution.planes[0].instance.n if solution.planes else len(solution.formulation.qp.u)  # type: ignore[attr-defined]
    monitor.record("check", rows, f"{outcome} at tol={solution.tol:g}")
    solution.stages = tuple(monitor.stages)
    return solution
