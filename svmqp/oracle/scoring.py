"""Measure how far a claim for a machine is from feasible and from optimal."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize

from svmqp.data.predictor import from_plane, to_plane
from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Linear
from svmqp.oracle.candidate import SIX_DIGITS, Claim, has_terms
from svmqp.support.arrays import EPS, Vector, weighted_sum
from svmqp.support.errors import InputError
from svmqp.terms.check import extended
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.form import middle
from svmqp.terms.instance import Instance, Point, intercept

FEASIBILITY = 1e-5  # the most that α may be off its constraints, relatively, whatever tol is
DIAMETER_ROWS = 256  # a unit needs the data's extent only roughly
SPREAD_DIRECTION = np.array([-1.0, 1.0])  # how `Machine.spread` moves two groups' multipliers


@dataclass(frozen=True)
class Score:
    """A claim's relative errors, all 0 at an optimum. None where the claim lacks that side."""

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
        """Return the names of the constraints that are violated by more than is allowed."""
        limits = {"box": min(tol, FEASIBILITY), "equality": min(tol, FEASIBILITY), "margin": tol}
        return [name for name, limit in limits.items() if getattr(self, name) > limit]

    def passes(self, tol: float) -> bool:
        return self.worst <= tol and not self.infeasible(tol)


def score(claim: Claim, optimum: Evaluation) -> Score:
    """Return a claim's relative suboptimalities and constraint violations.

    The primal's is (its objective − optimum)/unit, and the dual's (optimum − its objective)/unit,
    with the unit of `objective_unit`. β is first clipped to its box.
    """
    data, terms, best = optimum.instance, optimum.terms, optimum.dual_objective
    unit, primal, dual = objective_unit(optimum), None, None
    rounding = _rounding(optimum) if unit < abs(best) else 0.0  # a smaller unit would magnify it
    (box, equality), margin = _infeasibility(claim, optimum), 0.0
    if claim.coef is not None:
        clipped = terms.clip(claim.beta(data))
        own = claim.point is not None and box == 0
        value = evaluate(data, claim if own else Claim(b=0.0, coef=clipped)).dual_objective
        if terms.constrained:
            excess = 0.0 if own else (terms.totals(clipped) - terms.sums) @ optimum.point.b
            value -= float(excess)  # keeps it a lower bound
        dual = _relative_excess(best - value - rounding, unit)
    if claim.has_plane or claim.has_w:
        evaluation = evaluate(data, claim, optimum)
        primal = _relative_excess(plane_objective(evaluation) - best - rounding, unit)
        missed = evaluation.slack_signs * evaluation.deviations - evaluation.rounding_bounds
        margin = float(missed[terms.hard].max(initial=0.0)) / (terms.f_scale or 1.0)
    return Score(primal, dual, box, equality, margin)


def is_feasible(claim: Claim, optimum: Evaluation) -> bool:
    """Whether its β, if any, meets the dual's constraints."""
    return max(_infeasibility(claim, optimum)) <= FEASIBILITY


def _infeasibility(claim: Claim, optimum: Evaluation) -> tuple[float, float]:
    """Return β's relative violation of its box, and of its equality constraints."""
    if claim.coef is None:
        return 0.0, 0.0
    data, size = optimum.instance, beta_unit(optimum)
    beta, least = claim.beta(data), 0.0 if optimum.point.beta.any() else size
    equality = _equality_error(data, beta, least) if data.terms.constrained else 0.0
    return _box_error(data, beta, size), equality


def own_error(data: Instance, claim: Claim) -> float:
    """Return the larger of β's relative duality gap and its violation of sums that are not 0.

    The gap is taken at w = Σβφ, so it needs no solve.
    """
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
    """Return the scale that errors in the objective are divided by.

    It is the size of the optimum or, where that is 0, what one typical row would add to it.
    """
    data, best = optimum.instance, optimum.dual_objective
    if optimum.is_degenerate or abs(best) <= _rounding(optimum):
        beta = _typical_beta(data)
        return beta * beta * _diameter_squared(data)
    return _varying_part(data, best)


def beta_unit(optimum: Evaluation) -> float:
    """Return the scale of β: the largest optimal |β| or, where all are 0, a typical one."""
    return float(np.abs(optimum.point.beta).max()) or _typical_beta(optimum.instance)


def _rounding(optimum: Evaluation) -> float:
    """Return a bound on the objective's rounding error."""
    return float(np.abs(optimum.point.beta) @ optimum.rounding_bounds)


def _varying_part(data: Instance, objective: float) -> float:
    """Return |objective|, but no more than it can vary by between feasible β.

    With Σβ = s, a constant in K adds to the objective of every β alike. Under a wide kernel that is
    nearly all of it, and any feasible β would pass.
    """
    size, total = abs(objective), float(data.terms.sums.sum())
    if not total:
        return size
    return min(total * total * _diameter_squared(data) / 2, size)


def _typical_beta(data: Instance) -> float:
    """Return a typical β: the least that fills a median box or a sum, or moves f by its scale."""
    terms = data.terms
    box = float(np.median((terms.upper - terms.lower)[terms.included]))
    sizes = (box, float(np.abs(terms.sums).max()), terms.f_scale / _diameter_squared(data))
    return min((size for size in sizes if 0 < size < math.inf), default=1.0)


def _diameter_squared(data: Instance) -> float:
    """Return max ‖φ(xᵢ) − φ(xⱼ)‖² over a sample; for rows that all coincide, ‖φ‖² or 1."""
    rows = np.flatnonzero(data.included)
    rows = rows[:: math.ceil(len(rows) / DIAMETER_ROWS)]
    K = data.gram.block(rows, rows)
    distances = K.diagonal() + K.diagonal()[:, None] - 2 * K
    return max(float(distances.max()), 0.0) or float(K.max()) or 1.0


def _box_error(data: Instance, beta: Vector, size: float) -> float:
    """Return β's largest distance from its box, over the box's width or the scale of β if less."""
    terms, size = data.terms, max(float(np.abs(beta).max()), size)
    sizes = np.where(terms.included, np.minimum(terms.upper - terms.lower, size), size)
    return float((np.abs(beta - terms.clip(beta)) / sizes).max())


def _equality_error(data: Instance, beta: Vector, least_size: float) -> float:
    """Return the largest |Σβ − s| of a group, over the largest of Σ|β|, |s| and `least_size`."""
    terms = data.terms
    sizes = np.maximum(np.maximum(terms.totals(np.abs(beta)), np.abs(terms.sums)), least_size)
    return float((np.abs(terms.totals(beta) - terms.sums) / np.where(sizes > 0, sizes, 1)).max())


def _relative_excess(excess: float, unit: float) -> float:
    return math.inf if math.isnan(excess) else max(excess / unit, 0.0)


def evaluate(data: Instance, claim: Claim, optimum: Evaluation | None = None) -> Evaluation:
    """Return the evaluation of a claim, completed where it leaves something out.

    A missing w comes from β, or else from `optimum`. A missing b, ρ or ε is the best for that w.
    """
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
        multipliers += claim.spread * SPREAD_DIRECTION
    return _with_best_multipliers(Evaluation.of(data, Point(beta, multipliers, w)), claim)


def over_features(data: TrainingSet, kernel: Linear, w: Vector, b: float) -> tuple[Vector, float]:
    """Return the weights on φ and the intercept that give the plane w·x + b at the least cost."""
    w, b = from_plane(kernel, data.intercept, w, b)
    if kernel.offset and has_terms(data):
        # With Σβ = s, the constant feature's weight is s√offset.
        total = float(data.terms.sums.sum())
        w[-1], b = w[-1] + total * math.sqrt(kernel.offset), b - total * kernel.offset
    return w, b


def _with_best_multipliers(evaluation: Evaluation, claim: Claim) -> Evaluation:
    """Return the evaluation with the best b and spread, where the claim does not give them."""
    data, together = evaluation.instance, np.ones(len(evaluation.point.b))
    if claim.b is None and claim.spread is None:
        return evaluation.with_b(_best_multipliers(evaluation))
    if claim.spread is None and data.machine.spread:
        evaluation = evaluation.with_b(_best_along(evaluation, SPREAD_DIRECTION))
    if claim.b is None:
        return evaluation.with_b(_best_along(evaluation, together))
    if data.origin:  # so far from 0, b's own last digit can cost more than tol
        stated, last_digit = evaluation.point.b, EPS * abs(claim.b)
        step = np.clip(_best_along(evaluation, together) - stated, -last_digit, last_digit)
        evaluation = evaluation.with_b(stated + step)
    return evaluation


def _best_multipliers(evaluation: Evaluation) -> Vector:
    """Return the multipliers of the sums that minimise the primal objective at this w."""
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
    """Return the multipliers that minimise the primal along `direction`, by bisecting its slope."""
    terms, start, deviations = evaluation.terms, evaluation.point.b, evaluation.deviations
    moves = terms.per_term(direction)

    def slope(step: float) -> float:
        totals = terms.totals(terms.response(deviations - step * moves))
        gradient = terms.sums + terms.curvature * (start + step * direction) - totals
        return float(direction @ gradient)

    last_kink = np.abs(deviations).max() + np.abs(start).max()
    radius = 2 * float(last_kink + np.abs(terms.sums).max() * terms.ridge.max())
    if not 0 < radius < math.inf:
        return start
    for end in (-radius, radius):
        if not slope(end) * end > 0:  # the minimisers fill a half-line
            return start + end * direction
    step = scipy.optimize.bisect(slope, -radius, radius, xtol=EPS / 4 * radius, maxiter=200)
    return start + step * direction


def _best_constant(data: Instance, w: Vector) -> float:
    """Return the best b for w under a linear kernel with an offset, where b is partly a weight."""

    def objective(b: float) -> float:
        return plane_objective(evaluate(data, Claim(w, b)))

    return float(scipy.optimize.minimize_scalar(objective, tol=1e-12).x)


def plane_objective(evaluation: Evaluation) -> float:
    """Return the primal objective of (w, b), counting no slack that is only rounding error.

    A hard margin's plane is first scaled up until it is feasible. If no scale does that, it is inf.
    """
    terms, b = evaluation.terms, evaluation.point.b
    if evaluation.point.limbs:
        return evaluation.primal_objective
    if not evaluation.instance.hard:
        slack = evaluation.slack_signs * evaluation.shortfall
        return terms.primal_value(evaluation.w_norm_squared, b, slack)
    f = evaluation.scores + terms.per_term(b)
    with_margin = terms.hard & (terms.sign * terms.target > 0)
    if not (m := float((f[with_margin] / terms.target[with_margin]).min(initial=1.0))) > 0:
        return math.inf
    return terms.primal_value(evaluation.w_norm_squared / m / m, b / m, terms.target - f / m)


def stated_b(evaluation: Evaluation) -> float:
    """Return b as a candidate states it: with the targets' origin and a linear kernel's offset."""
    data, point = evaluation.instance, evaluation.point
    b = intercept(data, point.b)
    if isinstance(data.kernel, Linear) and point.w is not None:
        return float(to_plane(data.kernel, point.w, b)[1])
    return b


def with_values(claim: Claim, values: dict[str, float], optimum: Evaluation) -> Claim:
    """Return the claim with the b that a value such as a one-class ρ = −b stands for.

    Raise InputError if the claim has another b.
    """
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
