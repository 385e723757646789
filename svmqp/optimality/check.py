"""The check: the KKT conditions, to a tolerance that allows for rounding and nothing else.

Each rule gives the smallest `tol` at which it holds. docs/mathematics.md states the rules.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.kkt import intercept_residual
from svmqp.support.arrays import EPS, Vector

BEYOND_FLOAT64 = "rounding error in f on the margin"


@dataclass(frozen=True)
class Verdict:
    tolerance: float
    """The smallest `tol` at which the point passes; infinite if there is none."""
    limited_by: str


def check(at: Evaluation) -> Verdict:
    with np.errstate(all="ignore"):
        if not (np.isfinite(at.residuals).all() and np.isfinite(at.floors).all()):
            return Verdict(math.inf, "values that are not finite")
        if at.point.w is None and at.beta @ at.g < -8 * EPS * np.abs(at.beta) @ at.sizes:
            return Verdict(math.inf, "a kernel that is not positive semidefinite")
        needed = {
            "the bounds on α": _bounds(at),
            "stationarity in b": _intercept(at),
            "the margin conditions": max(_margins(at), _margin_differences(at)),
            "stationarity in w": _weights(at),
            BEYOND_FLOAT64: _resolution(at),
        }
    rule = max(needed, key=needed.__getitem__)
    return Verdict(needed[rule], rule)


def margin_scale(at: Evaluation) -> float:
    """min(1, max g − min g). At tiny C all of g is small, and so must its errors be."""
    return min(1.0, float(np.ptp(at.g[at.instance.included])))


def _bounds(at: Evaluation) -> float:
    """0 ≤ α ≤ C, exactly."""
    alpha = at.point.alpha
    return 0.0 if ((alpha >= 0) & (alpha <= at.instance.upper)).all() else math.inf


def _intercept(at: Evaluation) -> float:
    """Σβ = 0 up to rounding. A penalized b = Σβ is treated like one more weight."""
    if at.instance.intercept == "free":
        return 0.0 if at.balanced else math.inf
    if at.instance.intercept == "none":
        return 0.0 if at.point.b == 0 else math.inf
    excess = intercept_residual(at) - 8 * EPS * at.point.alpha.sum()
    return relative(excess, math.sqrt(at.w_norm_squared + at.point.b**2))


def _margins(at: Evaluation) -> float:
    """rᵢ ≥ −tᵢ where αᵢ < Cᵢ and rᵢ ≤ tᵢ where αᵢ > 0, with tᵢ = tol·scale + 8eᵢ."""
    alpha, r = at.point.alpha, at.residuals
    violation = np.maximum(-r * (alpha < at.instance.upper), r * (alpha > 0))
    return relative((violation - 8 * at.floors).max(), margin_scale(at))


def _margin_differences(at: Evaluation) -> float:
    """The same conditions between rows of one class, where 1 and b, and their rounding, cancel."""
    data, alpha = at.instance, at.point.alpha
    if data.intercept != "free" or data.loss != "hinge" or margin_scale(at) == 1:
        return 0.0
    # A w summed from α carries that sum's rounding, even where w itself is 0.
    sizes = at.sizes if at.point.w is None else abs(data.features) @ at.w_of_alpha_sizes
    height, floor = data.y * at.g, 8 * EPS * sizes
    excess = max(
        (height - floor)[rows & (alpha > 0)].max(initial=-math.inf)
        - (height + floor)[rows & (alpha < data.upper)].min(initial=math.inf)
        for rows in (data.y > 0, data.y < 0)
    )
    return relative(excess, 2 * margin_scale(at))


def _weights(at: Evaluation) -> float:
    """|wⱼ − Σβᵢφⱼ(xᵢ)| ≤ tol·‖w‖ + 8εΣαᵢ|φⱼ(xᵢ)|."""
    if at.point.w is None:
        return 0.0
    excess: Vector = np.abs(at.point.w - at.w_of_alpha) - 8 * EPS * at.w_of_alpha_sizes
    return relative(excess.max(), math.sqrt(at.w_norm_squared))


def _resolution(at: Evaluation) -> float:
    """eᵢ ≤ tol on the rows that rounding cannot tell from the margin."""
    free = (at.point.alpha > 0) & (at.point.alpha < at.instance.upper)
    close = at.instance.included & (np.abs(at.residuals) <= 8 * at.floors)
    return float(at.floors[free | close].max(initial=0.0))


def relative(excess: float, scale: float) -> float:
    """The smallest tol with excess ≤ tol·scale."""
    if excess <= 0:
        return 0.0
    return float(excess / scale) if math.isfinite(excess) and 0 < scale < math.inf else math.inf
