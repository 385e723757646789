"""Two ways to hold w: as weights on features, or as coefficients on the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from scipy.linalg import get_blas_funcs

from svmqp.problem.instance import Instance
from svmqp.solving.linear import iterative, systems
from svmqp.solving.linear.factors import FreeRowFactors, cholesky
from svmqp.solving.linear.systems import System
from svmqp.solving.newton.iterate import Box, without
from svmqp.support.arrays import (
    EPS,
    Index,
    Matrix,
    Rows,
    Vector,
    dense,
    squared_norms,
    weighted_sum,
)

NARROW = 1024  # up to this many features, Newton's system is solved in the weights
FACTORED_ROWS = 1500  # with more features, and more free rows than this, it is solved iteratively


class Space(Protocol):
    @property
    def diagonal(self) -> Vector:
        """‖φᵢ‖²."""

    def combine(self, beta: Vector, *, carefully: bool = False) -> Vector:
        """Σβᵢφᵢ, with the rows held outside."""

    def settle(self, w: Vector, beta: Vector) -> Vector:
        """The w to keep, when w = Σβᵢφᵢ up to rounding."""

    def scores(self, w: Vector) -> Vector:
        """w·φᵢ on each row."""

    def inner(self, w: Vector, its_scores: Vector, other: Vector) -> float:
        """w·other."""

    def sizes(self, w: Vector, beta: Vector) -> Vector:
        """The scores' rounding error, over ε."""

    def mismatch(self, w: Vector, beta: Vector) -> float:
        """|w − Σβᵢφᵢ|, in units of its rounding error."""

    def system(self, free: Index, damping: Vector, curvature: float | None, final: bool) -> System:
        """The system on the free rows. A `final` one may be singular, and must be accurate."""

    def restrict(self, box: Box, rows: Index, beta: Vector) -> tuple[Space, Box]:
        """The problem in `rows`, with the others held at β."""


@dataclass(frozen=True)
class FeatureSpace:
    Z: Rows
    held: Vector
    """Σβᵢφᵢ over the rows held outside."""
    held_sizes: Vector

    @classmethod
    def of(cls, Z: Rows) -> FeatureSpace:
        return cls(Z, np.zeros(Z.shape[1]), np.zeros(Z.shape[1]))

    def restrict(self, box: Box, rows: Index, beta: Vector) -> tuple[FeatureSpace, Box]:
        held = without(beta, rows)
        sizes = self.held_sizes + np.abs(held) @ self._magnitudes
        return FeatureSpace(self.Z[rows], self.combine(held, carefully=True), sizes), box.take(
            rows, beta
        )

    @cached_property
    def _magnitudes(self) -> Rows:
        return abs(self.Z)

    @cached_property
    def _transposed(self) -> Rows:
        return self.Z.T

    @cached_property
    def diagonal(self) -> Vector:
        return squared_norms(self.Z)

    def combine(self, beta: Vector, *, carefully: bool = False) -> Vector:
        return self.held + (weighted_sum(self.Z, beta) if carefully else self._transposed @ beta)

    def settle(self, w: Vector, beta: Vector) -> Vector:
        return w  # on unscaled data the sum cancels, and is far less accurate

    def scores(self, w: Vector) -> Vector:
        return self.Z @ w

    def inner(self, w: Vector, its_scores: Vector, other: Vector) -> float:
        return float(w @ other)

    def sizes(self, w: Vector, beta: Vector) -> Vector:
        # w inherits the rounding of Σβᵢφᵢ, unless the margin, of height 1, pins it more tightly.
        inherited = np.minimum(self._magnitudes @ self._term_sizes(beta), 1.0)
        return self._magnitudes @ np.abs(w) + inherited

    def mismatch(self, w: Vector, beta: Vector) -> float:
        floor = EPS * (self._term_sizes(beta) + np.abs(w).max()) + 1e-300
        return float((np.abs(w - self.combine(beta, carefully=True)) / floor).max())

    def _term_sizes(self, beta: Vector) -> Vector:
        return self.held_sizes + np.abs(beta) @ self._magnitudes

    def system(self, free: Index, damping: Vector, curvature: float | None, final: bool) -> System:
        A = self.Z[free]
        count, width = A.shape
        determined = count <= width + 1 or not damping.any()
        if final and determined and (width <= NARROW or not sp.issparse(A)):
            return systems.by_orthogonal_rows(dense(A), damping, curvature)
        if width <= NARROW:
            pairs = np.sum(np.diff(A.indptr) ** 2.0) if sp.issparse(A) else np.inf
            thin = 100 * pairs + 1e7 < count * width**2  # a sparse product's cost, in dense flops
            return systems.in_weights(A if thin else dense(A), damping, curvature)
        lift = _lift(self.diagonal[free], curvature is not None)
        if count <= FACTORED_ROWS:
            solve = cholesky(dense(A @ A.T) + lift + np.diag(damping))
        else:
            solve = iterative.on_features(A, damping, lift)

        def plain(r_w: Vector, r_f: Vector) -> tuple[Vector, Vector]:
            dbeta = solve(r_f - A @ r_w)
            return r_w + dbeta @ A, dbeta

        return systems.bordered(plain, A.shape, lift, curvature)


@dataclass(frozen=True)
class GramSpace:
    K: Matrix
    has_intercept: bool
    held_sizes: Vector
    """Σ|Kᵢⱼβⱼ| over the rows j held outside, whose scores are part of the target."""

    @classmethod
    def of(cls, data: Instance) -> GramSpace:
        data.require_memory(
            24.0 * data.n**2, f"The Gram matrix of {data.n:,} rows", "Use fewer rows"
        )
        return cls(data.gram.square(np.arange(data.n)), data.intercept != "none", np.zeros(data.n))

    def restrict(self, box: Box, rows: Index, beta: Vector) -> tuple[GramSpace, Box]:
        held, part = without(beta, rows), box.take(rows, beta)
        space = GramSpace(
            self.K[np.ix_(rows, rows)], self.has_intercept, self.sizes(held, held)[rows]
        )
        return space, replace(part, target=part.target - self.scores(held)[rows])

    @cached_property
    def _magnitudes(self) -> Matrix:
        return self.K if self.K.min() >= 0 else np.abs(self.K)

    @property
    def diagonal(self) -> Vector:
        return self.K.diagonal()

    def combine(self, beta: Vector, *, carefully: bool = False) -> Vector:
        return beta

    def settle(self, w: Vector, beta: Vector) -> Vector:
        return beta.copy()

    def scores(self, w: Vector) -> Vector:
        used, w = np.flatnonzero(w), w.astype(self.K.dtype)
        if len(used) < len(w) / 10:
            return (w[used] @ self.K[used]).astype(float)
        return get_blas_funcs("symv", [self.K])(1.0, self.K.T, w).astype(float)

    def inner(self, w: Vector, its_scores: Vector, other: Vector) -> float:
        return float(its_scores @ other)

    def sizes(self, w: Vector, beta: Vector) -> Vector:
        pile_up = max(1.0, np.sqrt(len(w)) / 16)  # of rounding, along one long sum
        return self.held_sizes + pile_up * (self._magnitudes @ np.abs(w))

    def mismatch(self, w: Vector, beta: Vector) -> float:
        return 0.0

    def system(self, free: Index, damping: Vector, curvature: float | None, final: bool) -> System:
        if len(free) > iterative.ITERATIVE_ROWS and iterative.is_well_damped(
            damping, self.diagonal
        ):
            accuracy = 1e-7 if final else 1e-4
            solve = iterative.on_gram(self.K, self.scores, free, damping, self._lift, accuracy)
        else:
            solve = self._factors.solver(free, damping)

        def plain(r_w: Vector, r_f: Vector) -> tuple[Vector, Vector]:
            dbeta = solve(r_f - self.scores(r_w)[free])
            dw = r_w.copy()
            dw[free] += dbeta
            return dw, dbeta

        return systems.bordered(plain, (len(free), len(self.K)), self._lift, curvature)

    @cached_property
    def _lift(self) -> float:
        return _lift(self.diagonal, self.has_intercept)

    @cached_property
    def _factors(self) -> FreeRowFactors:
        return FreeRowFactors(self.K, self._lift)


def _lift(diagonal: Vector, has_intercept: bool) -> float:
    return (float(diagonal.mean() / len(diagonal)) or 1.0) if has_intercept else 0.0
