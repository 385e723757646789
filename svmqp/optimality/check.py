"""The check: the KKT conditions, to a tolerance that allows for rounding and nothing else.

Each rule gives the smallest `tol` at which it holds. docs/mathematics.md states the rules.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from svmqp.kernels import Polynomial, Radial
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.inheritance import inherited_error
from svmqp.support.arrays import EPS, ROUNDING, Vector

BEYOND_FLOAT64 = "rounding error in f"
GAP = "the gap"
GIVEN_ROUNDING = "the rounding of the Gram matrix's own entries"
RIDGE_SHARE = 1e-2  # of the margin: beyond it, f has not even two digits
UNDETERMINED = 1e-6  # the share of the objective that this may decide
SPREAD_SLACK = 100.0  # rounding may be this many times `tol` of f's spread, where that is small
NEGLIGIBLE = 1e-13  # an error that is not worth estimating closely, against the margin's height


@dataclass(frozen=True)
class Verdict:
    tolerance: float
    """The smallest `tol` at which the point passes; infinite if there is none."""
    limited_by: str


def check(answer: Evaluation) -> Verdict:
    """The KKT conditions; and more digits cannot restore those that a given K has already lost."""
    verdict = check_conditions(answer)
    # A ridge makes any rows separable, so an answer that leans on it is not one of K.
    leaning = relative(answer.instance.ridge_effect(answer.dual_coef), answer.f_scale)
    if leaning:
        on_objective = float(answer.instance.ridge_shifts(answer.dual_coef) @ answer.dual_coef)
        leaning = max(leaning, relative(on_objective, abs(answer.dual_objective)))
    if leaning > RIDGE_SHARE:
        return max(verdict, Verdict(leaning, GIVEN_ROUNDING), key=lambda each: each.tolerance)
    if isinstance(answer.instance.kernel, Polynomial | Radial) or answer.point.limbs is None:
        return verdict
    share = relative(
        EPS * float(np.abs(answer.dual_coef) @ answer.sizes), abs(answer.dual_objective)
    )
    if share <= UNDETERMINED or answer.is_degenerate:
        return verdict
    # A K that its rounding has made indefinite leaves a gap.
    explained = verdict.tolerance < share or verdict.limited_by == GAP
    return Verdict(max(share, verdict.tolerance), GIVEN_ROUNDING) if explained else verdict


def check_conditions(answer: Evaluation) -> Verdict:
    with np.errstate(all="ignore"):
        if not (np.isfinite(answer.gradient).all() and np.isfinite(answer.rounding_errors).all()):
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
            GAP: _gap(answer),
        }
    rule = max(needed, key=needed.__getitem__)
    return Verdict(needed[rule], rule)


def _bounds(answer: Evaluation) -> float:
    """β is in its box, exactly."""
    return 0.0 if all((room >= 0).all() for room in answer.distances_to_bounds) else math.inf


def _intercept(answer: Evaluation) -> float:
    """Σβ = s up to rounding. A penalized b = Σβ is treated like one more weight."""
    terms, point = answer.terms, answer.point
    if terms.constrained:
        return 0.0 if answer.balanced else math.inf
    if not terms.has_intercept:
        return math.inf if point.b.any() else 0.0
    excess = answer.imbalance - answer.sum_rounding_bounds
    return relative(excess.max(), math.sqrt(answer.w_norm_squared + point.b @ point.b))


def _margins(answer: Evaluation) -> float:
    """No term that could follow its gradient has one above tol·scale + 8e."""
    return relative((answer.violations - answer.rounding_bounds).max(), answer.scale)


def _margin_differences(answer: Evaluation) -> float:
    """The same conditions between terms of a group, where b and its rounding cancel.

    Targets are measured from the one nearest b, so that those which decide anything cancel too.
    """
    terms, beta, sizes = answer.terms, answer.point.beta, answer.sizes
    if not terms.constrained or answer.scale == answer.f_scale or answer.point.limbs is not None:
        return 0.0
    if answer.point.w is not None:  # it carries the rounding of Σβφ, even where it is 0
        sizes = abs(answer.instance.features) @ answer.w_of_beta_sizes
    distance = np.where(
        terms.included, np.abs(terms.target - terms.per_term(answer.point.b)), np.inf
    )
    nearest = np.array([terms.target[m][distance[m].argmin()] for m in terms.members])
    target, pull = terms.target - terms.per_term(nearest), terms.ridge * beta
    kinks = target - answer.scores - pull
    rounding_errors = ROUNDING * (np.abs(target) + answer.instance.by_term(sizes) + np.abs(pull))
    rising = np.where(beta < terms.upper, kinks - rounding_errors, -np.inf)
    falling = np.where(beta > terms.lower, kinks + rounding_errors, np.inf)
    excess = max(rising[m].max() - falling[m].min() for m in terms.members)
    return relative(excess, 2 * answer.scale)


def _weights(answer: Evaluation) -> float:
    """|wⱼ − Σβᵢφⱼ(xᵢ)| ≤ tol·‖w‖ + 8εΣ|βᵢφⱼ(xᵢ)|."""
    if answer.point.w is None or not answer.has_own_w:
        return 0.0
    excess: Vector = np.abs(answer.point.w - answer.w_of_beta) - ROUNDING * answer.w_of_beta_sizes
    return relative(excess.max(), math.sqrt(answer.w_norm_squared))


def _resolution(answer: Evaluation) -> float:
    """Rounding is small against f on every term, and against the spread of f."""
    if answer.f_scale == 0:
        return EPS if answer.is_degenerate else math.inf
    included, errors = answer.terms.included, answer.rounding_errors
    sizes = np.maximum(answer.f_scale, np.abs(answer.deviations))
    if answer.has_own_w:
        harmless = NEGLIGIBLE * answer.instance.by_row(sizes).min(axis=0)
        errors = np.maximum(errors, answer.instance.by_term(inherited_error(answer, harmless)))
    worst = np.argmax(np.where(included, np.nan_to_num(errors / sizes), -1.0))
    spread = max(answer.scale, answer.variation)
    in_spread = relative(answer.score_rounding_errors[included].max(), SPREAD_SLACK * spread)
    return max(relative(errors[worst], sizes[worst]), in_spread, EPS)  # results are float64


def _gap(answer: Evaluation) -> float:
    """The objectives differ by at most tol, counting what rounding may have done to each."""
    if answer.optimum_is_zero:
        return 0.0
    primal, dual = answer.primal_objective, answer.dual_objective
    rounding = float(np.abs(answer.point.beta) @ answer.rounding_errors) / 2
    return relative(abs(primal - dual) + rounding, min(abs(primal), abs(dual)))


def relative(excess: float, scale: float) -> float:
    """The smallest tol with excess ≤ tol·scale."""
    if excess <= 0:
        return 0.0
    return float(excess / scale) if math.isfinite(excess) and 0 < scale < math.inf else math.inf
