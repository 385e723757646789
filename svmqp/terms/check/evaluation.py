"""Recompute from the data what a point implies: f, the gradient, the slacks and the objectives."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmqp.support.arrays import (
    EPS,
    ROUNDING_UNITS,
    Mask,
    Vector,
    first_identical,
    group_sums,
    weighted_sum,
)
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance, Point

FEW_NEIGHBOURS = 100  # a kernel is narrow if no more rows than this make up each score


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A point with the quantities that the check and the results read, each computed on demand.

    The symbols are those of `Terms`. `g`, `sizes`, `f`, `decision` and `dual_coef` have an entry
    for each row, and most other vectors have one for each term.
    """

    instance: Instance
    point: Point
    g: Vector
    """The scores w·φ(xᵢ) = f − b."""
    sizes: Vector
    """mᵢ: the sum of the magnitudes that make up gᵢ."""
    bound_tolerance: float = 0.0
    """A β this close to a bound is read as on it. Zero except for a solver's raw answer."""
    roundoff: float = EPS
    """ε: the relative precision of the arithmetic."""

    @classmethod
    def of(cls, instance: Instance, point: Point, bound_tolerance: float = 0.0) -> Evaluation:
        if point.w is None:
            g, sizes = _kernel_scores(instance, instance.row_sums(point.beta))
        else:
            g, sizes = instance.features @ point.w, instance.feature_sizes @ np.abs(point.w)
        return cls(instance, point, g, sizes, bound_tolerance)

    def with_b(self, b: Vector) -> Evaluation:
        return replace(self, point=replace(self.point, b=b))

    @property
    def terms(self) -> Terms:
        return self.instance.terms

    # The plane

    @cached_property
    def dual_coef(self) -> Vector:
        return self.point.dual_coef(self.instance)

    @property
    def coefficients(self) -> Vector:
        """c with w = Σcᵢφ(xᵢ), for a kernel without explicit features."""
        return self.dual_coef if self.point.w is None else self.instance.expansion(self.point.w)

    @cached_property
    def f(self) -> Vector:
        return self.g + self.point.b.mean() + self.instance.origin

    @cached_property
    def decision(self) -> Vector:
        return self.instance.machine.decision(self.f, self.instance.sample.find_diagonal)

    @cached_property
    def values(self) -> dict[str, float]:
        """The machine's named results, such as ρ."""
        found = self.instance.machine.values(self.point.b, self.w_norm_squared)
        return {name: float(value) for name, value in found.items()}

    @property
    def w_features(self) -> Vector:
        """w on the explicit features: the point's own if it has one, and else Σβφ."""
        return self.w_of_beta if self.point.w is None else self.point.w

    @property
    def has_own_w(self) -> bool:
        """Whether w is stored apart from β, so that w = Σβφ has to be checked."""
        return self.point.w is not None

    @cached_property
    def w_of_beta(self) -> Vector:
        """Σβₖφₖ."""
        return weighted_sum(self.instance.features, self.dual_coef)

    @cached_property
    def w_of_beta_sizes(self) -> Vector:
        """Σ|βₖφₖ|, which sizes the rounding error of `w_of_beta`."""
        return np.abs(self.dual_coef) @ self.instance.feature_sizes

    @property
    def w_error_bound(self) -> Vector:
        """The error bound of each weight: max(εΣ|βφ|, |Σβφ − w|)."""
        return np.maximum(EPS * self.w_of_beta_sizes, np.abs(self.w_of_beta - self.w_features))

    @cached_property
    def w_norm_squared(self) -> float:
        w = self.point.w
        return max(float(np.sum(self.dual_coef * self.g if w is None else w * w)), 0.0)

    @property
    def w_norm(self) -> float:
        if self.point.w is None:
            return math.sqrt(self.w_norm_squared)
        return float(scipy.linalg.norm(self.point.w, check_finite=False))  # it does not underflow

    @cached_property
    def f_scale(self) -> float:
        """The natural unit of f, which is 1 for labels ±1. `f_scale_of` has the formula."""
        levels = (self.terms.target - self.terms.per_term(self.point.b))[self.terms.included]
        own = self.terms.f_scale if len(self.point.b) == 1 else float(np.ptp(levels)) / 2
        return f_scale_of(self.terms, own, float(np.abs(levels).max()))

    @cached_property
    def spread(self) -> float:
        """max g − min g."""
        return float(np.ptp(self.g[self.instance.included]))

    @cached_property
    def variation(self) -> float:
        """How much g varies: max g − min g on the rows, except under a narrow kernel.

        There g can be equal on all rows and 0 between them. So the range of cⱼK(·, xⱼ), for the
        largest |cⱼ|, is used if that one row makes up a good part of a score.
        """
        size = float(self.sizes.max())
        if (
            self.point.w is not None
            or not self.spread < size / FEW_NEIGHBOURS < np.abs(self.g).max()
        ):
            return self.spread
        row = int(np.abs(self.dual_coef).argmax())
        own = float(np.ptp(self.instance.gram.block(np.array([row]))) * abs(self.dual_coef[row]))
        return own if own > size / FEW_NEIGHBOURS else self.spread

    @property
    def scale(self) -> float:
        """min(f_scale, variation): what violations of the margin conditions are compared with.

        At tiny C all of g is small, and its errors must be small in proportion.
        """
        return min(self.f_scale, self.variation)

    @property
    def has_zero_w(self) -> bool:
        """Whether w is 0 up to rounding: |gᵢ| ≤ 8εmᵢ on every row."""
        rounding = ROUNDING_UNITS * self.roundoff * self.sizes
        return bool((np.abs(self.g) <= rounding)[self.instance.included].all())

    @property
    def has_provably_zero_w(self) -> bool:
        """Whether w is 0 up to rounding, and more digits could not show otherwise.

        That is so if β = 0, or if the kernel's values are known only in float64.
        """
        given = not self.instance.kernel.has_exact_values
        return self.has_zero_w and (given or not self.point.beta.any())

    @property
    def is_degenerate(self) -> bool:
        """Whether the margin has shrunk to nothing, and w with it. The optimum is then 0."""
        return self.f_scale == 0 and self.has_provably_zero_w

    @property
    def optimum_is_zero(self) -> bool:
        """Whether the optimal objective is known to be 0, so that a relative gap is undefined."""
        return self.is_degenerate

    # The terms

    @cached_property
    def scores(self) -> Vector:
        """g for each term."""
        return self.instance.by_term(self.g)

    @cached_property
    def deviations(self) -> Vector:
        """u = t − g − b. For a classifier it is y(1 − yf)."""
        return self.terms.target - (self.scores + self.terms.per_term(self.point.b))

    @cached_property
    def gradient(self) -> Vector:
        """The dual's gradient, u − rβ."""
        return self.deviations - self.terms.ridge * self.point.beta

    @property
    def significant_gradient(self) -> Vector:
        """The gradient, with 0 wherever it is no more than rounding."""
        return np.where(np.abs(self.gradient) > self.rounding_bounds, self.gradient, 0.0)

    @cached_property
    def kinks(self) -> Vector:
        """t − g − rβ: the b at which each term's gradient would be zero."""
        return self.terms.gradient(self.point.beta, self.scores, np.zeros(1))

    @cached_property
    def violations(self) -> Vector:
        """|gradient| where the bounds let β move along it, and at most 0 elsewhere."""
        return np.maximum(self.gradient * self.may_rise, -self.gradient * self.may_fall)

    @property
    def distances(self) -> Vector:
        """|gradient|, the distance from the margin, negated where the KKT condition is violated."""
        return np.where(self.violations > 0, -self.violations, np.abs(self.gradient))

    @cached_property
    def rounding_errors(self) -> Vector:
        """eₖ = ε(|t| + |b| + m): the rounding error to expect in the gradient."""
        own = np.abs(self.terms.target) + np.abs(self.terms.per_term(self.point.b))
        return self.roundoff * (own + self.instance.by_term(self.sizes))

    @property
    def score_rounding_errors(self) -> Vector:
        """εm: the part of e that does not cancel in a difference between two terms."""
        return self.roundoff * self.instance.by_term(self.sizes)

    @cached_property
    def rounding_bounds(self) -> Vector:
        """8e: the largest gradient that is attributed to rounding."""
        return ROUNDING_UNITS * self.rounding_errors

    @cached_property
    def slack_signs(self) -> Vector:
        """The sign that u has where the term has slack."""
        return np.where(self.terms.two_sided, np.copysign(1, self.deviations), self.terms.sign)

    @cached_property
    def active(self) -> Mask:
        """α > 0."""
        beta, terms = self.point.beta, self.terms
        alpha = np.where(terms.two_sided, np.abs(beta), terms.sign * beta)
        return terms.included & (alpha > self.bound_tolerance)

    @cached_property
    def distances_to_bounds(self) -> tuple[Vector, Vector]:
        """(β − lower, upper − β)."""
        return self.point.beta - self.terms.lower, self.terms.upper - self.point.beta

    @cached_property
    def may_rise(self) -> Mask:
        return self._is_off(self.terms.upper, self.distances_to_bounds[1])

    @cached_property
    def may_fall(self) -> Mask:
        return self._is_off(self.terms.lower, self.distances_to_bounds[0])

    def _is_off(self, bound: Vector, distance: Vector) -> Mask:
        """Return where β is further from this bound than `bound_tolerance`."""
        # A box narrower than the tolerance still has two ends.
        half = np.where(bound == 0, np.inf, (self.terms.upper - self.terms.lower) / 2)
        return self.terms.included & (distance > np.minimum(self.bound_tolerance, half))

    @property
    def free(self) -> Mask:
        return self.may_rise & self.may_fall

    @cached_property
    def below_cap(self) -> Mask:
        """α < C."""
        return np.where(self.slack_signs > 0, self.may_rise, self.may_fall)

    @cached_property
    def has_kink(self) -> Mask:
        """The terms with r = 0, whose loss has a kink. A free β there implies f = t."""
        return self.terms.ridge == 0

    @property
    def shortfall(self) -> Vector:
        """The margin violation, as in max(0, 1 − yf), with 0 where it is within rounding."""
        needed = self.slack_signs * self.deviations
        return np.where(needed > self.rounding_bounds, needed, 0.0)

    @cached_property
    def xi(self) -> Vector:
        """The slack ξ: the solver's own, or the shortfall where complementary slackness allows."""
        if self.point.xi is not None:
            return self.point.xi
        no_slack = self.terms.hard | (self.instance.hard & ~self.terms.included)
        may_have_slack = (self.bound_tolerance > 0) | ~self.has_kink | ~self.below_cap
        return np.where(may_have_slack & ~no_slack, self.shortfall, 0.0)

    @cached_property
    def imbalance(self) -> Vector:
        """|Σβ − s − curvature·b| for each group, or |b| without an intercept."""
        terms, point = self.terms, self.point
        return np.abs(terms.imbalance(point.beta, point.b) if terms.has_intercept else point.b)

    @property
    def balanced(self) -> bool:
        """Whether every group has its sum, up to rounding."""
        return bool((self.imbalance <= self.sum_rounding_bounds).all())

    @property
    def sum_rounding_bounds(self) -> Vector:
        """8εΣ|β| for each group: the largest imbalance that is attributed to rounding."""
        return ROUNDING_UNITS * self.roundoff * self.terms.totals(np.abs(self.point.beta))

    # The objectives

    @cached_property
    def primal_objective(self) -> float:
        """½‖w‖² + Σ(s·b + ½·curvature·b²) + Σ losses, or ∞ if a hard margin is violated.

        A row with α < C that misses its margin by rounding has no slack, or C would multiply that
        rounding. If such a row has yf = m < 1 after all, (w, b)/m is tried too, and the lower value
        is returned. That point also meets a hard margin.
        """
        target = self.terms.target
        violating = self.below_cap & (self.slack_signs * target > 0) & (self.shortfall > 0)
        lowest = (1 - self.deviations[violating] / target[violating]).min(initial=1.0)
        return min(self._primal_objective_over(m) for m in {1.0, lowest} if m > 0)

    def _primal_objective_over(self, m: float) -> float:
        """Return the primal objective at (w, b)/m."""
        terms, b = self.terms, self.point.b
        deviations = terms.target - (self.scores + terms.per_term(b)) / m
        deviations[
            self.below_cap & self.has_kink & (np.abs(deviations) <= self.rounding_bounds / m)
        ] = 0
        if (terms.hard & (self.slack_signs * deviations > 0)).any():
            return math.inf
        return terms.primal_value(self.w_norm_squared / m / m, b / m, deviations)

    @cached_property
    def dual_objective(self) -> float:
        """Σtβ − ½‖Σβφ‖² − ½Σrβ², less ½(Σβ)² for a penalized intercept. From β alone."""
        terms, beta = self.terms, self.point.beta
        quadratic = self._norm_squared_of_beta() + np.sum(terms.ridge * beta * beta)
        if not terms.constrained:
            quadratic += np.sum((terms.totals(beta) - terms.sums) ** 2) / terms.curvature
        return float(np.sum(terms.target * beta) - quadratic / 2)

    def _norm_squared_of_beta(self) -> float:
        if self.point.w is None:
            return self.w_norm_squared
        features, w, coef = self.instance.features, self.w_of_beta, self.dual_coef
        if self.terms.constrained and self.balanced and not sp.issparse(features):
            # With Σβ known, the rows can be measured from one of them, which avoids cancellation.
            origin, used = features[np.abs(coef).argmax()], np.flatnonzero(coef)
            w = weighted_sum(features[used] - origin, coef[used]) + self.terms.sums.sum() * origin
        return float(w @ w)

    @property
    def relative_gap(self) -> float:
        if self.optimum_is_zero:
            return 0.0
        return relative_gap(self.primal_objective, self.dual_objective)


def f_scale_of(terms: Terms, half_range: float, size: float) -> float:
    """Return the unit of f, given half the range of t − b and its largest magnitude, `size`.

    It is the half range, or the size if that is 0. Where all β have one sign it is max(size,
    max|t|), since a ball centred on the origin has t = b and still has a radius.
    """
    if terms.one_sided:
        return max(size, float(np.abs(terms.target[terms.included]).max()))
    return half_range or size


def relative_gap(primal: float, dual: float) -> float:
    """Return (primal − dual)/|primal|. Rounding can make it slightly negative."""
    size = abs(primal) or abs(dual) or 1.0
    return (primal - dual) / size if size < math.inf else math.inf


def _kernel_scores(data: Instance, dual_coef: Vector) -> tuple[Vector, Vector]:
    """Return Kc and |K||c|. Rows with the same x and y are computed once."""
    first = first_identical(data.X, data.y)
    distinct, position = np.unique(first, return_inverse=True)
    merged = np.zeros(data.n)
    merged[distinct] = group_sums(position, dual_coef)
    g, sizes = data.gram.symmetric_times(merged, distinct)
    return g[position], sizes[position]
