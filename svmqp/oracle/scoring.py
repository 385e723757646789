"""How far a claim is from feasible and from optimal."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize

from svmqp.kernels import Linear
from svmqp.optimality import extended
from svmqp.optimality.evaluation import Evaluation
from svmqp.oracle.candidate import Claim
from svmqp.problem.instance import Instance
from svmqp.problem.point import Point, from_plane, to_plane
from svmqp.support.arrays import EPS, Vector, weighted_sum

FEASIBILITY = 1e-5  # the most that α may be off its constraints, relatively, whatever tol is


@dataclass(frozen=True)
class Score:
    """Relative measures, all 0 at an optimum. None where the claim does not say."""

    primal: float | None
    dual: float | None
    box: float
    equality: float
    margin: float
    """How far a hard margin's rows fall short of 1."""

    @property
    def worst(self) -> float:
        return max(value or 0.0 for value in vars(self).values())

    def infeasible(self, tol: float) -> list[str]:
        limits = {"box": min(tol, FEASIBILITY), "equality": min(tol, FEASIBILITY), "margin": tol}
        return [name for name, limit in limits.items() if getattr(self, name) > limit]

    def passes(self, tol: float) -> bool:
        return self.worst <= tol and not self.infeasible(tol)


def caps(data: Instance) -> Vector:
    """The bound on each α."""
    return data.terms.upper - data.terms.lower


def score(claim: Claim, optimum: Evaluation) -> Score:
    data, best = optimum.instance, optimum.dual_objective
    primal = dual = None
    box = equality = margin = 0.0
    if claim.alpha is not None:
        clipped = np.clip(claim.alpha, 0, caps(data))
        size = max(np.abs(claim.alpha).max(), np.abs(optimum.point.beta).max())
        sizes = np.where(data.included, np.minimum(caps(data), size), size)
        box = float((np.abs(claim.alpha - clipped) / sizes).max())
        own = claim.point is not None and box == 0
        value = evaluate(data, claim if own else Claim(None, 0.0, clipped)).dual_objective
        if data.intercept == "free":
            equality = abs(float(claim.alpha @ data.y)) / (float(np.abs(claim.alpha).sum()) or 1.0)
            excess = 0.0 if own else float(np.sum(clipped * data.y))
            value -= optimum.point.b[0] * excess  # keeps it a lower bound
        dual = _relative_excess(best - value, best)
    if claim.w is not None or claim.b is not None:
        evaluation = evaluate(data, claim, optimum)
        primal = _relative_excess(plane_objective(evaluation) - best, best)
        if data.hard:
            margin = max(
                float(
                    (evaluation.ways * evaluation.deviations - evaluation.allowances)[
                        data.included
                    ].max()
                ),
                0.0,
            )
    return Score(primal, dual, box, equality, margin)


def evaluate(data: Instance, claim: Claim, optimum: Evaluation | None = None) -> Evaluation:
    """The claim as a point. A missing w comes from α, else the optimum; a missing b is the best."""
    if claim.point is not None:
        return extended.evaluate(data, claim.point)
    beta = np.zeros(data.n) if claim.alpha is None else claim.alpha * data.y
    w, b, kernel = claim.w, claim.b or 0.0, data.kernel
    if w is None and claim.alpha is None and optimum is not None:
        beta, w = optimum.point.beta, optimum.point.w
    elif w is None and data.explicit:
        w = weighted_sum(data.features, beta)
    if isinstance(kernel, Linear) and w is not None and (claim.w is not None or b):
        plain = w if claim.w is not None else to_plane(kernel, w, 0.0)[0]
        if claim.b is None and kernel.offset and data.intercept != "free":
            b = _best_constant(data, plain)
        w, b = from_plane(kernel, data.intercept, plain, b)
    evaluation = Evaluation.of(data, Point(beta, np.array([b]), w))
    return evaluation.with_b(np.array([best_b(evaluation)])) if claim.b is None else evaluation


def _best_constant(data: Instance, w: np.ndarray) -> float:
    """With an offset, part of a linear kernel's constant is a weight, which has its own cost."""

    def objective(b: float) -> float:
        return plane_objective(evaluate(data, Claim(w, b, None)))

    return float(scipy.optimize.minimize_scalar(objective, tol=1e-12).x)


def plane_objective(evaluation: Evaluation) -> float:
    """The primal objective of (w, b), forgiving only rounding. A hard margin's is rescaled."""
    data, terms, b = evaluation.instance, evaluation.terms, evaluation.point.b
    if evaluation.point.limbs:
        return evaluation.primal_objective
    if data.hard:
        m = min(float((data.y * evaluation.f)[data.included].min()), 1.0)
        return (
            terms.primal_value(evaluation.w_norm_squared / m / m, b / m, 0 * evaluation.g)
            if m > 0
            else math.inf
        )
    return terms.primal_value(evaluation.w_norm_squared, b, evaluation.ways * evaluation.shortfall)


def best_b(evaluation: Evaluation) -> float:
    """The intercept that suits w best."""
    data, kinks = evaluation.instance, evaluation.instance.y - evaluation.g
    if data.intercept == "none" or not np.isfinite(kinks).all():
        return 0.0
    terms = data.terms
    if data.hard:
        (low,), (high,) = terms.intercept_range(0 * kinks, evaluation.g)
        penalized = data.intercept == "penalized" and low < high
        return float(np.clip(0, low, high) if penalized else (low + high) / 2)
    if terms.constrained and not terms.ridge.any():
        return float(np.mean(terms.best_intercepts(evaluation.g)))

    def slope(b: float) -> float:
        return terms.curvature * b - float(terms.response(kinks - b).sum())

    reach = float(np.abs(kinks).max()) + 1
    return float(scipy.optimize.bisect(slope, -reach, reach, xtol=EPS / 2 * reach, maxiter=200))


def own_gap(data: Instance, claim: Claim) -> float:
    """α's relative duality gap with its own w and the best b. It takes no solve."""
    evaluation = evaluate(data, replace(claim, w=None, b=None))
    primal = plane_objective(evaluation)
    return abs(1 - evaluation.dual_objective / primal) if 0 < primal < math.inf else math.inf


def _relative_excess(excess: float, optimum: float) -> float:
    return math.inf if math.isnan(excess) else max(excess / abs(optimum), 0.0)
