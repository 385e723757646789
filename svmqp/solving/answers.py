"""Turn the numbers that a stage produced into a checked Solution."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.formulations import Formulation
from svmqp.optimality.check import check
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.intercept import centred
from svmqp.problem.point import Point
from svmqp.results.solution import Solution
from svmqp.solving.adapter import Answer
from svmqp.solving.failure import no_numbers, refuse_if_not_separable
from svmqp.solving.monitor import Monitor
from svmqp.support.arrays import ROUNDING

RAW_BOUND_SHARE = 1e-5  # of the largest β: the solvers' usual tolerance
STRETCH_UNITS, MOST_STRETCH = 64, 5e-13  # enough to outlast a second sum, too little to matter
WORTH_STRETCHING = 2e-13  # the share of the objective that C·rounding must be


def as_point(formulation: Formulation, answer: Answer | None) -> Point:
    """Where refinement starts: at the solver's answer, or at zero if it gave none."""
    if answer is None:
        terms = formulation.instance.terms
        return Point(np.zeros(len(terms)), np.zeros(len(terms.sums)))
    return formulation.point(answer.values, answer.multipliers)


def refined(formulation: Formulation, point: Point, tol: float, monitor: Monitor) -> Solution:
    answer = Evaluation.of(formulation.instance, replace(point, xi=None))
    answer = _on_the_safe_side(centred(_with_negligible_w_zeroed(answer, tol)), tol)
    return recorded(Solution(formulation, answer, tol), monitor)


def raw(formulation: Formulation, answer: Answer | None, tol: float, monitor: Monitor) -> Solution:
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
    return recorded(Solution(formulation, found, tol, raw=named), monitor)


def _with_negligible_w_zeroed(answer: Evaluation, tol: float) -> Evaluation:
    """w = 0 exactly, where neither f nor Σβφ can tell it from 0. Equal targets then give b."""
    data, point = answer.instance, answer.point
    if point.w is None:
        negligible = answer.is_flat and answer.terms.height == 0
    else:
        unseen = answer.terms.height == 0 or (answer.sizes <= answer.allowances.min()).all()
        negligible = unseen and bool((np.abs(point.w) <= ROUNDING * answer.w_of_beta_sizes).all())
    if not negligible:
        return answer
    level = answer.terms.height == 0 and answer.terms.constrained
    b = np.full_like(point.b, answer.terms.target[answer.terms.included][0]) if level else point.b
    zeroed = Evaluation.of(
        data, Point(point.beta, b, None if point.w is None else 0.0 * point.w + 0.0)
    )
    return zeroed if check(zeroed).tolerance <= tol else answer


def _on_the_safe_side(answer: Evaluation, tol: float) -> Evaluation:
    """When C is so large that no α reaches it, stretch f by a rounding error.

    Otherwise half the margin rows fall short of 1 by rounding, and C multiplies the shortfall.
    """
    terms, point, support = answer.terms, answer.point, answer.active
    pushed = (answer.ways * terms.target > 0) & answer.below_cap & answer.sharp & ~terms.hard
    if not support.any() or not pushed[support].all() or terms.sums.any():
        return answer
    floor = answer.floors[support].max() / answer.height
    shortfall = max((answer.deviations / terms.target)[support].max(), 0.0)
    stretch = max(floor / 2, min(STRETCH_UNITS * floor, MOST_STRETCH)) + shortfall
    at_stake = (terms.upper - terms.lower)[support] @ answer.floors[support]
    if at_stake / (point.beta @ terms.target) < max(WORTH_STRETCHING, 4 * stretch):
        return answer
    scale = 1 + float(stretch)
    w = None if point.w is None else scale * point.w
    stretched = Evaluation.of(answer.instance, Point(scale * point.beta, scale * point.b, w))
    return stretched if check(stretched).tolerance <= tol else answer


def recorded(solution: Solution, monitor: Monitor) -> Solution:
    verdict = solution.verdict
    outcome = "passed" if solution.status == "optimal" else f"failed on {verdict.limited_by}"
    monitor.record("check", solution.evaluation.instance.n, f"{outcome} at tol={solution.tol:g}")
    solution.stages = tuple(monitor.stages)
    return solution
