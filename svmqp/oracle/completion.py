"""A claim as a point of a problem. What the claim leaves out is chosen in its favour."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import scipy.optimize

from svmqp.kernels import Linear
from svmqp.optimality import extended
from svmqp.optimality.evaluation import Evaluation
from svmqp.oracle.candidate import SIX_DIGITS, Claim
from svmqp.problem.instance import Instance
from svmqp.problem.point import Point, from_plane, intercept, to_plane
from svmqp.problem.terms import middle
from svmqp.support.arrays import EPS, Vector, weighted_sum
from svmqp.support.errors import InputError

APART = np.array([-1.0, 1.0])  # how `Machine.spread` moves two groups' multipliers


def evaluate(data: Instance, claim: Claim, optimum: Evaluation | None = None) -> Evaluation:
    """A missing w comes from β, else the optimum; a missing b, ρ or ε is the best for that w."""
    if claim.point is not None:
        return extended.evaluate(data, claim.point)
    beta, w, b, kernel = claim.beta(data), claim.w, claim.b or 0.0, data.kernel
    if not claim.has_w and optimum is not None:
        beta, w = optimum.point.beta, optimum.point.w
    elif w is None and data.explicit:
        w = weighted_sum(data.features, data.row_sums(beta))
    if isinstance(kernel, Linear) and w is not None and (claim.w is not None or b):
        plain = w if claim.w is not None else to_plane(kernel, w, 0.0)[0]
        if claim.b is None and kernel.offset and data.intercept != "free":
            b = _best_constant(data, plain)
        w, b = over_features(data, kernel, plain, b)
    multipliers = np.full(len(data.terms.sums), 0.0 if claim.b is None else b - data.origin)
    if claim.spread is not None:
        multipliers += claim.spread * APART
    return _with_best_multipliers(Evaluation.of(data, Point(beta, multipliers, w)), claim)


def over_features(data: Instance, kernel: Linear, w: Vector, b: float) -> tuple[Vector, float]:
    """The weights on φ and the intercept that give the plane w·x + b at the least cost."""
    w, b = from_plane(kernel, data.intercept, w, b)
    if kernel.offset:  # with Σβ = s, the constant feature's weight is s√offset
        total = float(data.terms.sums.sum())
        w[-1], b = w[-1] + total * math.sqrt(kernel.offset), b - total * kernel.offset
    return w, b


def _with_best_multipliers(evaluation: Evaluation, claim: Claim) -> Evaluation:
    data, together = evaluation.instance, np.ones(len(evaluation.point.b))
    if claim.b is None and claim.spread is None:
        return evaluation.with_b(_best_multipliers(evaluation))
    if claim.spread is None and data.machine.spread:
        evaluation = evaluation.with_b(_best_along(evaluation, APART))
    if claim.b is None:
        return evaluation.with_b(_best_along(evaluation, together))
    if data.origin:  # so far from 0, b's own last digit can cost more than tol
        stated, last_digit = evaluation.point.b, EPS * abs(claim.b)
        step = np.clip(_best_along(evaluation, together) - stated, -last_digit, last_digit)
        evaluation = evaluation.with_b(stated + step)
    return evaluation


def _best_multipliers(evaluation: Evaluation) -> Vector:
    data, terms, scores = evaluation.instance, evaluation.terms, evaluation.scores
    if not terms.has_intercept or not np.isfinite(scores).all():
        return np.zeros(len(terms.sums))
    if data.hard:
        low, high = terms.intercept_range(np.zeros(len(terms)), scores)
        penalized = not terms.constrained and (low < high).all()
        return np.clip(0, low, high) if penalized else middle(low, high)
    if terms.constrained and not terms.ridge.any():
        return middle(*terms.best_intercepts(scores))
    for direction in np.eye(len(terms.sums)):
        evaluation = evaluation.with_b(_best_along(evaluation, direction))
    return evaluation.point.b


def _best_along(evaluation: Evaluation, direction: Vector) -> Vector:
    """The multipliers on this line that minimise the primal, where its slope changes sign."""
    terms, start, deviations = evaluation.terms, evaluation.point.b, evaluation.deviations
    moves = terms.per_term(direction)

    def slope(step: float) -> float:
        pulls = terms.totals(terms.response(deviations - step * moves))
        return float(
            direction @ (terms.sums + terms.curvature * (start + step * direction) - pulls)
        )

    last_kink = np.abs(deviations).max() + np.abs(start).max()
    reach = 2 * float(last_kink + np.abs(terms.sums).max() * terms.ridge.max())
    if not 0 < reach < math.inf:
        return start
    for end in (-reach, reach):
        if not slope(end) * end > 0:  # the minimisers fill a half-line
            return start + end * direction
    step = scipy.optimize.bisect(slope, -reach, reach, xtol=EPS / 4 * reach, maxiter=200)
    return start + step * direction


def _best_constant(data: Instance, w: Vector) -> float:
    """With an offset, part of a linear kernel's constant is a weight, which has its own cost."""

    def objective(b: float) -> float:
        return plane_objective(evaluate(data, Claim(w, b)))

    return float(scipy.optimize.minimize_scalar(objective, tol=1e-12).x)


def plane_objective(evaluation: Evaluation) -> float:
    """The primal objective of (w, b), forgiving only rounding. A hard margin's is rescaled."""
    terms, b = evaluation.terms, evaluation.point.b
    if evaluation.point.limbs:
        return evaluation.primal_objective
    if not evaluation.instance.hard:
        slack = evaluation.slack_signs * evaluation.shortfall
        return terms.primal_value(evaluation.w_norm_squared, b, slack)
    f = evaluation.scores + terms.per_term(b)
    pushed = terms.hard & (terms.sign * terms.target > 0)
    if not (m := float((f[pushed] / terms.target[pushed]).min(initial=1.0))) > 0:
        return math.inf
    return terms.primal_value(evaluation.w_norm_squared / m / m, b / m, terms.target - f / m)


def stated_b(evaluation: Evaluation) -> float:
    """b as a candidate gives it."""
    data, point = evaluation.instance, evaluation.point
    b = intercept(data, point.b)
    is_plane = isinstance(data.kernel, Linear) and point.w is not None
    return float(to_plane(data.kernel, point.w, b)[1]) if is_plane else b  # type: ignore[arg-type]


def with_values(claim: Claim, values: dict[str, float], optimum: Evaluation) -> Claim:
    """The claim with the b that a value such as a one-class ρ = −b stands for."""
    data = optimum.instance
    for name in values.keys() & optimum.values.keys() - {data.machine.spread}:
        plane, unit = evaluate(data, replace(claim, b=None), optimum), np.ones(1)
        at_zero = plane.with_b(0 * unit).values[name]
        unit *= abs(at_zero) or 1.0  # the value is affine in b
        rise = plane.with_b(unit).values[name] - at_zero
        b = stated_b(plane.with_b((values[name] - at_zero) / rise * unit))
        if claim.b is None:
            claim = replace(claim, b=b)
        elif abs(b - claim.b) > SIX_DIGITS * max(abs(b), abs(at_zero)):
            raise InputError(
                f"{name} = {values[name]:.6g} means b = {b:.6g}, but b is {claim.b:.6g}. "
                "Give one of the two."
            )
    return claim
