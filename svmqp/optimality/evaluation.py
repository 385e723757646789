"""Recompute, from the data, everything that a point implies."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from svmqp.problem.instance import Instance
from svmqp.problem.point import Point, coefficients
from svmqp.support.arrays import EPS, Mask, Vector, group_sums, weighted_sum
from svmqp.support.duplicates import first_identical


@dataclass(frozen=True, eq=False)
class Evaluation:
    instance: Instance
    point: Point
    g: Vector
    """f − b on each row."""
    sizes: Vector
    """mᵢ: the sum of the magnitudes of the terms in gᵢ."""
    bound_tolerance: float = 0.0
    """An α this close to a bound is read as on it. Zero except for a solver's raw answer."""

    @classmethod
    def of(cls, instance: Instance, point: Point, bound_tolerance: float = 0.0) -> Evaluation:
        if point.w is None:
            g, sizes = _kernel_scores(instance, point.alpha)
        else:
            g, sizes = instance.features @ point.w, abs(instance.features) @ np.abs(point.w)
        return cls(instance, point, g, sizes, bound_tolerance)

    def with_b(self, b: float) -> Evaluation:
        return replace(self, point=replace(self.point, b=b))

    @cached_property
    def beta(self) -> Vector:
        """β = αy."""
        return self.point.alpha * self.instance.y

    @property
    def coefficients(self) -> Vector:
        """c with w = Σcᵢφ(xᵢ), for a kernel without explicit features."""
        return coefficients(self.instance, self.point)

    @property
    def f(self) -> Vector:
        return self.g + self.point.b

    @cached_property
    def margins(self) -> Vector:
        """yᵢf(xᵢ)."""
        return self.instance.y * self.f

    @property
    def shortfall(self) -> Vector:
        """max(0, 1 − yᵢfᵢ), where it is more than rounding."""
        return np.where(1 - self.margins > 8 * self.floors, 1 - self.margins, 0.0)

    @cached_property
    def residuals(self) -> Vector:
        """rᵢ = yᵢfᵢ − 1, plus αᵢ/(2Cᵢ) for the squared hinge: minus the dual's gradient."""
        return self.margins - 1 + self.instance.ridge * self.point.alpha

    @cached_property
    def floors(self) -> Vector:
        """eᵢ = ε(1 + |b| + mᵢ): the rounding error to expect in rᵢ."""
        return EPS * (1 + abs(self.point.b) + self.sizes)

    @cached_property
    def above_zero(self) -> Mask:
        return self.instance.included & (self.point.alpha > self.bound_tolerance)

    @cached_property
    def below_bound(self) -> Mask:
        bound = self.instance.upper
        return self.instance.included & (
            self.point.alpha < np.maximum(bound - self.bound_tolerance, bound / 2)
        )

    @cached_property
    def xi(self) -> Vector:
        """ξᵢ = max(0, 1 − yᵢfᵢ), and exactly 0 on the rows where α says that it must be."""
        if self.point.xi is not None:
            return self.point.xi
        if self.instance.hard:
            return np.zeros(self.instance.n)
        may_slip = self.bound_tolerance > 0 or self.instance.loss != "hinge" or ~self.below_bound
        return np.where(may_slip, self.shortfall, 0.0)

    @cached_property
    def w_of_alpha(self) -> Vector:
        """Σβᵢφ(xᵢ), for a point that has its own w."""
        return weighted_sum(self.instance.features, self.beta)

    @cached_property
    def w_of_alpha_sizes(self) -> Vector:
        """Σ|βᵢφ(xᵢ)|, which sizes the rounding error of `w_of_alpha`."""
        return np.abs(self.beta) @ abs(self.instance.features)

    @cached_property
    def w_norm_squared(self) -> float:
        w = self.point.w
        return max(float(np.sum(self.beta * self.g if w is None else w * w)), 0.0)

    @cached_property
    def primal_objective(self) -> float:
        """At the better of (w, b) and (w, b)/m, where m = min(1, smallest yf with α < C).

        Both are feasible. The second keeps a large C from multiplying rounding error.
        """
        lowest = min(1.0, self.margins[self.below_bound].min(initial=1.0))
        scales = [] if self.instance.hard else [1.0]
        scales += [lowest] if lowest > 0 else []
        return min(map(self._primal_objective_over, scales), default=math.inf)

    def _primal_objective_over(self, m: float) -> float:
        xi = np.maximum(1 - self.margins / m, 0)
        return self.instance.objective(self.w_norm_squared / m / m, self.point.b / m, xi)

    @cached_property
    def dual_objective(self) -> float:
        """Σα − ½‖Σβᵢφ(xᵢ)‖², less ½(Σβ)² or Σαᵢ²/(4Cᵢ) in the variants. From α alone."""
        data, alpha = self.instance, self.point.alpha
        quadratic = self._norm_squared_of_alpha() + np.sum(data.ridge * alpha * alpha)
        if data.intercept == "penalized":
            quadratic += self.beta.sum() ** 2
        return float(alpha.sum() - quadratic / 2)

    @property
    def balanced(self) -> bool:
        """Σβ = 0, up to rounding."""
        return bool(abs(self.beta.sum()) <= 8 * EPS * np.abs(self.beta).sum())

    def _norm_squared_of_alpha(self) -> float:
        if self.point.w is None:
            return self.w_norm_squared
        features, w = self.instance.features, self.w_of_alpha
        if self.instance.intercept == "free" and self.balanced and not sp.issparse(features):
            # With Σβ = 0 the origin is arbitrary, and one among the rows avoids cancellation.
            origin = features[np.abs(self.beta).argmax()]
            used = np.flatnonzero(self.beta)
            w = weighted_sum(features[used] - origin, self.beta[used])
        return float(w @ w)

    @property
    def relative_gap(self) -> float:
        """(primal − dual)/primal. Rounding can make it slightly negative."""
        primal = self.primal_objective
        return (primal - self.dual_objective) / primal if 0 < primal < math.inf else math.inf


def _kernel_scores(data: Instance, alpha: Vector) -> tuple[Vector, Vector]:
    """Kβ and |K||β|. Rows that repeat, label and all, are computed once."""
    first = first_identical(data.X, data.y)
    distinct, position = np.unique(first, return_inverse=True)
    beta = np.zeros(data.n)
    beta[distinct] = group_sums(position, alpha * data.y)
    g, sizes = data.gram.symmetric_times(beta, distinct)
    return g[position], sizes[position]
