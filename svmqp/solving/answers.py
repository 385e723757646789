"""Turn the numbers that a stage produced into a checked Solution."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.formulations import Formulation
from svmqp.formulations.side import MachineFormulation
from svmqp.optimality.check import check
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.intercept import centred
from svmqp.problem.point import Point
from svmqp.results.solution import Solution
from svmqp.solving.adapter import SolverOutput
from svmqp.solving.failure import no_numbers, refuse_if_not_separable
from svmqp.solving.monitor import Monitor
from svmqp.solving.precise.driver import precise_finish
from svmqp.support.arrays import ROUNDING
from svmqp.support.errors import InputError

RAW_BOUND_SHARE = 1e-5  # of the largest β: the solvers' usual tolerance
STRETCH_UNITS, MOST_STRETCH = 64, 5e-13  # enough to outlast a second sum, too little to matter
STRETCH_COST = 4  # it raises ½‖w‖² by twice its size, and should gain twice that
WORTH_STRETCHING = 2e-13  # the share of the objective that C·rounding must be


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


def _with_opposites_cancelled(answer: Evaluation) -> Evaluation | None:
    """At ε = 0, a row's α and α* may both be positive. Only their difference counts."""
    data, terms, beta = answer.instance, answer.terms, answer.point.beta
    total, sizes = data.by_term(answer.dual_coef), data.by_term(data.row_sums(np.abs(beta)))
    if not (opposed := np.abs(total) < sizes).any():
        return None
    net = terms.clip(np.where(np.abs(total) > ROUNDING * sizes, total, 0.0))
    return Evaluation.of(data, replace(answer.point, beta=np.where(opposed, net, beta)))


def _without_support(answer: Evaluation) -> Evaluation | None:
    """β = 0, if some b leaves every term content with that, as when the tube holds all targets."""
    terms, zeros = answer.terms, np.zeros(len(answer.terms))
    if not terms.constrained or terms.sums.any() or not answer.point.beta.any():
        return None
    low, high = terms.intercept_range(zeros, zeros)
    w = None if answer.point.w is None else np.zeros_like(answer.point.w)
    return Evaluation.of(answer.instance, Point(zeros, low, w)) if (low <= high).all() else None


def _with_negligible_w_zeroed(answer: Evaluation) -> Evaluation | None:
    """w = 0 exactly, where neither f nor Σβφ can tell it from 0. Equal targets then give b."""
    data, point = answer.instance, answer.point
    if point.w is None:
        negligible = answer.has_zero_w and answer.terms.has_equal_targets
    else:
        unseen = (
            answer.terms.has_equal_targets or (answer.sizes <= answer.rounding_bounds.min()).all()
        )
        negligible = unseen and bool((np.abs(point.w) <= ROUNDING * answer.w_of_beta_sizes).all())
    if not negligible:
        return None
    level = answer.terms.has_equal_targets and answer.terms.constrained
    b = np.full_like(point.b, answer.terms.target[answer.terms.included][0]) if level else point.b
    return Evaluation.of(
        data, Point(point.beta, b, None if point.w is None else 0.0 * point.w + 0.0)
    )


def _on_the_safe_side(answer: Evaluation, tol: float) -> Evaluation:
    """When C is so large that no α reaches it, stretch f by a rounding error.

    Otherwise half the margin rows fall short of 1 by rounding, and C multiplies the shortfall.
    """
    terms, point, support = answer.terms, answer.point, answer.active
    pushed = (
        (answer.slack_signs * terms.target > 0) & answer.below_cap & answer.has_kink & ~terms.hard
    )
    if not support.any() or not pushed[support].all() or terms.sums.any():
        return answer
    floor = answer.rounding_errors[support].max() / answer.f_scale
    shortfall = max((answer.deviations / terms.target)[support].max(), 0.0)
    stretch = max(floor / 2, min(STRETCH_UNITS * floor, MOST_STRETCH)) + shortfall
    at_stake = (terms.upper - terms.lower)[support] @ answer.rounding_errors[support]
    if at_stake / (point.beta @ terms.target) < max(WORTH_STRETCHING, STRETCH_COST * stretch):
        return answer
    scale = 1 + float(stretch)
    w = None if point.w is None else scale * point.w
    stretched = Evaluation.of(answer.instance, Point(scale * point.beta, scale * point.b, w))
    return stretched if check(stretched).tolerance <= tol else answer


def recorded(solution: Solution, monitor: Monitor) -> Solution:
    verdict = solution.verdict
    outcome = "passed" if solution.status == "optimal" else f"failed on {verdict.limited_by}"
    rows = solution.planes[0].instance.n if solution.planes else len(solution.formulation.qp.u)  # type: ignore[attr-defined]
    monitor.record("check", rows, f"{outcome} at tol={solution.tol:g}")
    solution.stages = tuple(monitor.stages)
    return solution
