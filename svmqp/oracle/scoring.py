"""How far a claim is from feasible and from optimal."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from svmqp.optimality.evaluation import Evaluation
from svmqp.oracle.candidate import Claim
from svmqp.oracle.completion import evaluate, plane_objective
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Vector

FEASIBILITY = 1e-5  # the most that α may be off its constraints, relatively, whatever tol is
DIAMETER_ROWS = 256  # a unit needs the data's extent only roughly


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


def score(claim: Claim, optimum: Evaluation) -> Score:
    data, terms, best = optimum.instance, optimum.terms, optimum.dual_objective
    unit, primal, dual = objective_unit(optimum), None, None
    noise = _rounding(optimum) if unit < abs(best) else 0.0  # a smaller unit would magnify it
    (box, equality), margin = _infeasibility(claim, optimum), 0.0
    if claim.coef is not None:
        clipped = terms.clip(claim.beta(data))
        own = claim.point is not None and box == 0
        value = evaluate(data, claim if own else Claim(b=0.0, coef=clipped)).dual_objective
        if terms.constrained:
            excess = 0.0 if own else (terms.totals(clipped) - terms.sums) @ optimum.point.b
            value -= float(excess)  # keeps it a lower bound
        dual = _relative_excess(best - value - noise, unit)
    if claim.has_plane:
        evaluation = evaluate(data, claim, optimum)
        primal = _relative_excess(plane_objective(evaluation) - best - noise, unit)
        missed = evaluation.slack_signs * evaluation.deviations - evaluation.rounding_bounds
        margin = float(missed[terms.hard].max(initial=0.0)) / (terms.f_scale or 1.0)
    return Score(primal, dual, box, equality, margin)


def is_feasible(claim: Claim, optimum: Evaluation) -> bool:
    """Whether its β, if any, meets the dual's constraints."""
    return max(_infeasibility(claim, optimum)) <= FEASIBILITY


def _infeasibility(claim: Claim, optimum: Evaluation) -> tuple[float, float]:
    """How far β is from its box, and from its sums."""
    if claim.coef is None:
        return 0.0, 0.0
    data, size = optimum.instance, beta_unit(optimum)
    beta, least = claim.beta(data), 0.0 if optimum.point.beta.any() else size
    equality = _equality_error(data, beta, least) if data.terms.constrained else 0.0
    return _box_error(data, beta, size), equality


def own_error(data: Instance, claim: Claim) -> float:
    """β's infeasibility or relative duality gap, with its own w. It needs no solve."""
    evaluation = evaluate(data, replace(claim, w=None, spread=None))
    primal, dual = plane_objective(evaluation), evaluation.dual_objective
    # With equal targets the primal can pass through 0, but the dual is about −½‖w‖².
    unit = primal if data.terms.f_scale else _varying_part(data, dual)
    if not data.terms.f_scale and abs(dual) <= _rounding(evaluation):  # w = 0, as at too small a ν
        unit = objective_unit(evaluation)
    gap = abs(primal - dual) / unit if 0 < unit < math.inf else math.inf
    if not data.terms.sums.any():
        return gap
    return max(gap, _equality_error(data, evaluation.point.beta, 0.0))


def objective_unit(optimum: Evaluation) -> float:
    """What errors in the objective are relative to: its size or, where it is 0, one row's worth."""
    data, best = optimum.instance, optimum.dual_objective
    if optimum.is_degenerate or abs(best) <= _rounding(optimum):
        beta = _one_row(data)
        return beta * beta * _diameter_squared(data)
    return _varying_part(data, best)


def beta_unit(optimum: Evaluation) -> float:
    """The largest optimal β or, where all are 0, one row's worth."""
    return float(np.abs(optimum.point.beta).max()) or _one_row(optimum.instance)


def _rounding(optimum: Evaluation) -> float:
    """The most of the objective that is put down to rounding."""
    return float(np.abs(optimum.point.beta) @ optimum.rounding_bounds)


def _varying_part(data: Instance, objective: float) -> float:
    """|objective|, but no more than it can vary by.

    With Σβ = s, a constant in K adds to the objective of every β alike. Under a wide kernel that
    is nearly all of it, and any feasible β would pass.
    """
    size, total = abs(objective), float(data.terms.sums.sum())
    if not total:
        return size
    return min(total * total * _diameter_squared(data) / 2, size)


def _one_row(data: Instance) -> float:
    """A β that fills a typical box or sum, or that moves f across the targets, if that is less."""
    terms = data.terms
    box = float(np.median((terms.upper - terms.lower)[terms.included]))
    sizes = (box, float(np.abs(terms.sums).max()), terms.f_scale / _diameter_squared(data))
    return min((size for size in sizes if 0 < size < math.inf), default=1.0)


def _diameter_squared(data: Instance) -> float:
    """max ‖φ(xᵢ) − φ(xⱼ)‖² over a sample; for rows that all coincide, ‖φ‖² or 1."""
    rows = np.flatnonzero(data.included)
    rows = rows[:: math.ceil(len(rows) / DIAMETER_ROWS)]
    K = data.gram.block(rows, rows)
    distances = K.diagonal() + K.diagonal()[:, None] - 2 * K
    return max(float(distances.max()), 0.0) or float(K.max()) or 1.0


def _box_error(data: Instance, beta: Vector, size: float) -> float:
    terms, size = data.terms, max(float(np.abs(beta).max()), size)
    sizes = np.where(terms.included, np.minimum(terms.upper - terms.lower, size), size)
    return float((np.abs(beta - terms.clip(beta)) / sizes).max())


def _equality_error(data: Instance, beta: Vector, least_size: float) -> float:
    terms = data.terms
    sizes = np.maximum(np.maximum(terms.totals(np.abs(beta)), np.abs(terms.sums)), least_size)
    return float((np.abs(terms.totals(beta) - terms.sums) / np.where(sizes > 0, sizes, 1)).max())


def _relative_excess(excess: float, unit: float) -> float:
    return math.inf if math.isnan(excess) else max(excess / unit, 0.0)
