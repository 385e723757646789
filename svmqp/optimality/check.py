"""The check: the KKT conditions, to a tolerance that allows for rounding and nothing else.

Each rule gives the smallest `tol` at which it holds. docs/mathematics.md states the rules.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from svmqp.optimality.evaluation import Evaluation
from svmqp.support.arrays import ROUNDING, Vector

BEYOND_FLOAT64 = "rounding error in f on the margin"


@dataclass(frozen=True)
class Verdict:
    tolerance: float
    """The smallest `tol` at which the point passes; infinite if there is none."""
    limited_by: str


def check(answer: Evaluation) -> Verdict:
    with np.errstate(all="ignore"):
        if not (np.isfinite(answer.gradient).all() and np.isfinite(answer.floors).all()):
            return Verdict(math.inf, "values that are not finite")
        coef = answer.dual_coef
        if answer.point.w is None and coef @ answer.g < -ROUNDING * np.abs(coef) @ answer.sizes:
            return Verdict(math.inf, "a kernel that is not positive semidefinite")
        needed = {
            "the bounds on α": _bounds(answer),
            "stationarity in b": _intercept(answer),
            "the margin conditions": max(_margins(answer), _margin_differences(answer)),
            "stationarity in w": _weights(answer),
            BEYOND_FLOAT64: _resolution(answer),
        }
    rule = max(needed, key=needed.__getitem__)
    return Verdict(needed[rule], rule)


def _bounds(answer: Evaluation) -> float:
    """β is in its box, exactly."""
    beta = answer.point.beta
    return 0.0 if np.array_equal(answer.terms.clip(beta), beta) else math.inf


def _intercept(answer: Evaluation) -> float:
    """Σβ = s up to rounding. A penalized b = Σβ is treated like one more weight."""
    terms, point = answer.terms, answer.point
    if terms.constrained:
        return 0.0 if answer.balanced else math.inf
    if not terms.has_intercept:
        return math.inf if point.b.any() else 0.0
    excess = answer.imbalance - ROUNDING * terms.totals(np.abs(point.beta))
    return relative(excess.max(), math.sqrt(answer.w_norm_squared + point.b @ point.b))


def _margins(answer: Evaluation) -> float:
    """No term that could follow its gradient has one above tol·scale + 8e."""
    violations = answer.terms.violations(answer.point.beta, answer.gradient)
    return relative((violations - answer.allowances).max(), answer.scale)


def _margin_differences(answer: Evaluation) -> float:
    """The same conditions between terms of a group, where b and its rounding cancel.

    Targets are measured from the one nearest b, so that those which decide anything cancel too.
    """
    terms, beta, sizes = answer.terms, answer.point.beta, answer.sizes
    if not terms.constrained or answer.scale == answer.height:
        return 0.0
    if answer.point.w is not None:  # it carries the rounding of Σβφ, even where it is 0
        sizes = abs(answer.instance.features) @ answer.w_of_beta_sizes
    distance = np.where(
        terms.included, np.abs(terms.target - terms.per_term(answer.point.b)), np.inf
    )
    nearest = np.array([terms.target[m][distance[m].argmin()] for m in terms.members])
    target, pull = terms.target - terms.per_term(nearest), terms.ridge * beta
    kinks = target - answer.scores - pull
    floors = ROUNDING * (np.abs(target) + answer.instance.by_term(sizes) + np.abs(pull))
    rising = np.where(beta < terms.upper, kinks - floors, -np.inf)
    falling = np.where(beta > terms.lower, kinks + floors, np.inf)
    excess = max(rising[m].max() - falling[m].min() for m in terms.members)
    return relative(excess, 2 * answer.scale)


def _weights(answer: Evaluation) -> float:
    """|wⱼ − Σβᵢφⱼ(xᵢ)| ≤ tol·‖w‖ + 8εΣ|βᵢφⱼ(xᵢ)|."""
    if answer.point.w is None:
        return 0.0
    excess: Vector = np.abs(answer.point.w - answer.w_of_beta) - ROUNDING * answer.w_of_beta_sizes
    return relative(excess.max(), math.sqrt(answer.w_norm_squared))


def _resolution(answer: Evaluation) -> float:
    """e ≤ tol·height on the terms that rounding cannot tell from the margin."""
    if answer.height == 0 and answer.is_flat:
        return 0.0
    close = answer.terms.included & (np.abs(answer.gradient) <= answer.allowances)
    matter = answer.terms.free(answer.point.beta) | close
    return relative(answer.floors[matter].max(initial=0.0), answer.height)


def relative(excess: float, scale: float) -> float:
    """The smallest tol with excess ≤ tol·scale."""
    if excess <= 0:
        return 0.0
    return float(excess / scale) if math.isfinite(excess) and 0 < scale < math.inf else math.inf
