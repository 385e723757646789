"""Recompute, from the data, everything that a point implies."""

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
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point

FEW_NEIGHBOURS = 100  # a kernel is narrow if no more rows than this make up each score


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`g`, `sizes`, `f` and `dual_coef` run over the rows, and the other vectors over the terms."""

    instance: Instance
    point: Point
    g: Vector
    """f − b."""
    sizes: Vector
    """mᵢ: the sum of the magnitudes that make up gᵢ."""
    bound_tolerance: float = 0.0
    """A β this close to a bound is read as on it. Zero except for a solver's raw answer."""
    roundoff: float = EPS
    """ε."""

    @classmethod
    def of(cls, instance: Instance, point: Point, bound_tolerance: float = 0.0) -> Evaluation:
        if point.w is None:
            g, sizes = _kernel_scores(instance, instance.row_sums(point.beta))
        else:
            g, sizes = instance.features @ point.w, abs(instance.features) @ np.abs(point.w)
        return cls(instance, point, g, sizes, bound_tolerance)

    def with_b(self, b: Vector) -> Evaluation:
        return replace(self, point=replace(self.point, b=b))

    @property
    def terms(self) -> Terms:
        return self.instance.terms

    # The plane

    @cached_property
    def dual_coef(self) -> Vector:
        return self.instance.row_sums(self.point.beta)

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
        found = self.instance.machine.values(self.point.b, self.w_norm_squared)
        return {name: float(value) for name, value in found.items()}

    @property
    def w_features(self) -> Vector:
        return self.w_of_beta if self.point.w is None else self.point.w

    @property
    def has_own_w(self) -> bool:
        return self.point.w is not None

    @cached_property
    def w_of_beta(self) -> Vector:
        """Σβₖφₖ."""
        return weighted_sum(self.instance.features, self.dual_coef)

    @cached_property
    def w_of_beta_sizes(self) -> Vector:
        """Σ|βₖφₖ|, which sizes the rounding error of `w_of_beta`."""
        return np.abs(self.dual_coef) @ abs(self.instance.features)

    @property
    def w_error_bound(self) -> Vector:
        """How far each weight may be from the true Σβφ."""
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
        """The scale of f: half the range of t − b, as 1 is for labels ±1, or else its size."""
        levels = (self.terms.target - self.terms.per_term(self.point.b))[self.terms.included]
        own = self.terms.f_scale if len(self.point.b) == 1 else float(np.ptp(levels)) / 2
        return f_scale_of(self.terms, own, float(np.abs(levels).max()))

    @cached_property
    def spread(self) -> float:
        """max g − min g."""
        return float(np.ptp(self.g[self.instance.included]))

    @cached_property
    def variation(self) -> float:
        """The spread; but under a narrow kernel, g can be equal on all rows and 0 between them."""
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
        """min(height, variation). At tiny C all of g is small, and so must its errors be."""
        return min(self.f_scale, self.variation)

    @property
    def has_zero_w(self) -> bool:
        """Whether rounding cannot tell w from 0."""
        rounding = ROUNDING_UNITS * self.roundoff * self.sizes
        return bool((np.abs(self.g) <= rounding)[self.instance.included].all())

    @property
    def has_provably_zero_w(self) -> bool:
        """Only a given Gram matrix has no more digits to tell."""
        given = not self.instance.kernel.has_exact_values
        return self.has_zero_w and (given or not self.point.beta.any())

    @property
    def is_degenerate(self) -> bool:
        """Whether the margin has shrunk to nothing, and w with it. The optimum is then 0."""
        return self.f_scale == 0 and self.has_provably_zero_w

    @property
    def optimum_is_zero(self) -> bool:
        """Whether it is known to be, so that no gap can be small beside it."""
        return self.is_degenerate

    # The terms

    @cached_property
    def scores(self) -> Vector:
        return self.instance.by_term(self.g)

    @cached_property
    def deviations(self) -> Vector:
        """u = t − g − b. For a classifier it is y(1 − yf)."""
        return self.terms.target - (self.scores + self.terms.per_term(self.point.b))

    @cached_property
    def gradient(self) -> Vector:
        """The dual's: u − rβ."""
        return self.deviations - self.terms.ridge * self.point.beta

    @property
    def significant_gradient(self) -> Vector:
        """The gradient, with 0 wherever it is no more than rounding."""
        return np.where(np.abs(self.gradient) > self.rounding_bounds, self.gradient, 0.0)

    @cached_property
    def kinks(self) -> Vector:
        """The b at which each gradient would vanish."""
        return self.terms.gradient(self.point.beta, self.scores, np.zeros(1))

    @cached_property
    def violations(self) -> Vector:
        """The gradient's size on the terms that could follow it, and at most 0 on the others."""
        return np.maximum(self.gradient * self.may_rise, -self.gradient * self.may_fall)

    @property
    def distances(self) -> Vector:
        """From the margin; negative for the terms that want to move."""
        return np.where(self.violations > 0, -self.violations, np.abs(self.gradient))

    @cached_property
    def rounding_errors(self) -> Vector:
        """eₖ = ε(|t| + |b| + m): the rounding error to expect in the gradient."""
        own = np.abs(self.terms.target) + np.abs(self.terms.per_term(self.point.b))
        return self.roundoff * (own + self.instance.by_term(self.sizes))

    @property
    def score_rounding_errors(self) -> Vector:
        """The part of e that does not cancel between terms."""
        return self.roundoff * self.instance.by_term(self.sizes)

    @cached_property
    def rounding_bounds(self) -> Vector:
        """The most that is put down to rounding."""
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
        """How far β can fall, and rise."""
        return self.point.beta - self.terms.lower, self.terms.upper - self.point.beta

    @cached_property
    def may_rise(self) -> Mask:
        return self._has_room(self.terms.upper, self.distances_to_bounds[1])

    @cached_property
    def may_fall(self) -> Mask:
        return self._has_room(self.terms.lower, self.distances_to_bounds[0])

    def _has_room(self, bound: Vector, room: Vector) -> Mask:
        # A box narrower than the tolerance still has two ends.
        half = np.where(bound == 0, np.inf, (self.terms.upper - self.terms.lower) / 2)
        return self.terms.included & (room > np.minimum(self.bound_tolerance, half))

    @property
    def free(self) -> Mask:
        return self.may_rise & self.may_fall

    @cached_property
    def below_cap(self) -> Mask:
        """α < C."""
        return np.where(self.slack_signs > 0, self.may_rise, self.may_fall)

    @cached_property
    def has_kink(self) -> Mask:
        """The terms whose loss has a kink, so that a free β holds f at the target."""
        return self.terms.ridge == 0

    @property
    def shortfall(self) -> Vector:
        """max(0, 1 − yf) and its like, where it is more than rounding."""
        needed = self.slack_signs * self.deviations
        return np.where(needed > self.rounding_bounds, needed, 0.0)

    @cached_property
    def xi(self) -> Vector:
        """The slack, which is exactly 0 where β says that it must be."""
        if self.point.xi is not None:
            return self.point.xi
        rigid = self.terms.hard | (self.instance.hard & ~self.terms.included)
        may_slip = (self.bound_tolerance > 0) | ~self.has_kink | ~self.below_cap
        return np.where(may_slip & ~rigid, self.shortfall, 0.0)

    @cached_property
    def imbalance(self) -> Vector:
        """The residual of each group's condition on b."""
        terms, point = self.terms, self.point
        return np.abs(terms.imbalance(point.beta, point.b) if terms.has_intercept else point.b)

    @property
    def balanced(self) -> bool:
        """Whether every group has its sum, up to rounding."""
        return bool((self.imbalance <= self.sum_rounding_bounds).all())

    @property
    def sum_rounding_bounds(self) -> Vector:
        return ROUNDING_UNITS * self.roundoff * self.terms.totals(np.abs(self.point.beta))

    # The objectives

    @cached_property
    def primal_objective(self) -> float:
        """At (w, b), where a row with α < C that misses its margin by rounding has no slack.

        Otherwise C would multiply that rounding. If such a row has yf = m < 1 after all, (w, b)/m
        is tried too, which also meets a hard margin.
        """
        target = self.terms.target
        pushed = self.below_cap & (self.slack_signs * target > 0) & (self.shortfall > 0)
        lowest = (1 - self.deviations[pushed] / target[pushed]).min(initial=1.0)
        return min(self._primal_objective_over(m) for m in {1.0, lowest} if m > 0)

    def _primal_objective_over(self, m: float) -> float:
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
    """`Evaluation.f_scale`, from t − b. A ball centred on the origin has t = b, and a radius."""
    if terms.one_sided:
        return max(size, float(np.abs(terms.target[terms.included]).max()))
    return half_range or size


def relative_gap(primal: float, dual: float) -> float:
    """(primal − dual)/|primal|. Rounding can make it slightly negative."""
    size = abs(primal) or abs(dual) or 1.0
    return (primal - dual) / size if size < math.inf else math.inf


def _kernel_scores(data: Instance, dual_coef: Vector) -> tuple[Vector, Vector]:
    """Kc and |K||c|. Rows that repeat, target and all, are computed once."""
    first = first_identical(data.X, data.y)
    distinct, position = np.unique(first, return_inverse=True)
    merged = np.zeros(data.n)
    merged[distinct] = group_sums(position, dual_coef)
    g, sizes = data.gram.symmetric_times(merged, distinct)
    return g[position], sizes[position]
