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
from svmqp.support.arrays import EPS


def as_point(formulation: Formulation, answer: Answer | None) -> Point:
    """Where refinement starts: at the solver's answer, or at zero if it gave none."""
    if answer is None:
        return Point(np.zeros(formulation.instance.n), 0.0)
    return formulation._point(answer.values, answer.multipliers)


def refined(formulation: Formulation, point: Point, tol: float, monitor: Monitor) -> Solution:
    at = centred(
        _with_negligible_w_zeroed(Evaluation.of(formulation.instance, replace(point, xi=None)), tol)
    )
    return recorded(Solution(formulation, _on_the_safe_side(at, tol), tol), monitor)


def raw(formulation: Formulation, answer: Answer | None, tol: float, monitor: Monitor) -> Solution:
    """The solver's numbers, untouched. Bounds are read as finely as it seems to have met them."""
    data = formulation.instance
    if answer is None:
        refuse_if_not_separable(data, None)
        raise no_numbers(monitor.stages[-1])
    point = as_point(formulation, answer)
    at = Evaluation.of(data, point)
    if check(at).tolerance > tol:
        outside = np.abs(point.alpha - np.clip(point.alpha, 0, data.upper)).max()
        at = replace(at, bound_tolerance=float(max(2 * outside, 1e-5 * np.abs(point.alpha).max())))
    return recorded(
        Solution(formulation, at, tol, raw=(answer.values, answer.multipliers)), monitor
    )


def _with_negligible_w_zeroed(at: Evaluation, tol: float) -> Evaluation:
    """w = 0 exactly, where neither f nor Σβφ can tell it from 0."""
    w = at.point.w
    if w is None or (at.sizes > 8 * at.floors).any():
        return at
    if (np.abs(w) > 8 * EPS * at.w_of_alpha_sizes).any():
        return at
    zeroed = Evaluation.of(at.instance, replace(at.point, w=np.zeros_like(w)))
    return zeroed if check(zeroed).tolerance <= tol else at


def _on_the_safe_side(at: Evaluation, tol: float) -> Evaluation:
    """When C is so large that no α reaches it, stretch f by a rounding error.

    Otherwise half the margin rows fall short of 1 by rounding, and C multiplies the shortfall.
    """
    data, point, support = at.instance, at.point, at.above_zero
    if data.hard or data.loss != "hinge" or not support.any() or not at.below_bound[support].all():
        return at
    floor = at.floors[support].max()
    stretch = max(floor / 2, min(64 * floor, 5e-13)) + max(-at.residuals[support].min(), 0.0)
    at_stake = data.costs[support] @ at.floors[support] / point.alpha.sum()
    if at_stake < max(2e-13, 4 * stretch):
        return at
    scale = 1 + float(stretch)
    w = None if point.w is None else scale * point.w
    stretched = Evaluation.of(data, Point(scale * point.alpha, scale * point.b, w))
    return stretched if check(stretched).tolerance <= tol else at


def recorded(solution: Solution, monitor: Monitor) -> Solution:
    verdict = solution.verdict
    outcome = "passed" if solution.status == "optimal" else f"failed on {verdict.limited_by}"
    monitor.record("check", len(solution.alpha), f"{outcome} at tol={solution.tol:g}")
    solution.stages = tuple(monitor.stages)
    return solution
