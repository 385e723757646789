"""Two ways to hold w: as weights on features, or as coefficients on the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas

from svmqp.support.arrays import (
    EPS,
    TINY,
    Index,
    Matrix,
    Rows,
    Vector,
    dense,
    squared_norms,
    weighted_sum,
    without,
)
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance
from svmqp.terms.solver import linear_systems
from svmqp.terms.solver.linear_systems import Border, System, by_products, cholesky

NARROW = 1024  # up to this many features, Newton's system is solved in the weights
FACTORED_ROWS = 1500  # with more features, and more free rows than this, it is solved iteratively
SPARSE_PAIR, SPARSE_CALL = 100, 1e7  # a sparse product's costs, in dense operations
FEW_USED = 0.1  # with fewer coefficients in use, gathering their rows beats a full product
PILE_UP_TERMS = 256  # along a longer sum, rounding grows with the root of its length
BYTES_PER_ENTRY = 24.0  # K, its free part and a factor


class Space(Protocol):
    """The linear algebra that Newton's method needs, whichever way w is held."""

    @property
    def diagonal(self) -> Vector:
        """‖φᵢ‖²."""

    def combine(self, beta: Vector, *, carefully: bool = False) -> Vector:
        """Return Σβᵢφᵢ, including the fixed rows. `carefully` asks for an accurate sum."""

    def settle(self, w: Vector, beta: Vector) -> Vector:
        """Return the more accurate of w and Σβᵢφᵢ, which are equal up to rounding."""

    def scores(self, w: Vector) -> Vector:
        """Return w·φᵢ on each row."""

    def inner(self, w: Vector, its_scores: Vector, other: Vector) -> float:
        """Return w·other, given the scores of w."""

    def sizes(self, w: Vector, beta: Vector) -> Vector:
        """Return the scores' rounding error, divided by ε."""

    def mismatch(self, w: Vector, beta: Vector) -> float:
        """Return max|w − Σβᵢφᵢ|, in units of its rounding error."""

    def system(self, terms: Terms, free: Index, regularisation: Vector, final: bool) -> System:
        """Return a solver of Newton's system on the free terms, with Λ = `regularisation`.

        A `final` system may be singular, and must be solved accurately.
        """

    def restrict(self, terms: Terms, rows: Index, beta: Vector) -> tuple[Space, Terms]:
        """Return the subproblem in `rows`, with the other rows fixed at β."""


@dataclass(frozen=True)
class FeatureSpace:
    """w is a vector of weights on explicit features. Z has the features of each term."""

    Z: Rows
    f_scale: float
    """The scale of f, as in `Terms`."""
    held: Vector
    """Σβᵢφᵢ over the fixed rows, which `restrict` left out."""
    held_sizes: Vector

    @classmethod
    def of(cls, Z: Rows, f_scale: float) -> FeatureSpace:
        return cls(Z, f_scale, np.zeros(Z.shape[1]), np.zeros(Z.shape[1]))

    def restrict(self, terms: Terms, rows: Index, beta: Vector) -> tuple[FeatureSpace, Terms]:
        fixed = without(beta, rows)
        sizes = self.held_sizes + np.abs(fixed) @ self._magnitudes
        space = FeatureSpace(self.Z[rows], self.f_scale, self.combine(fixed, carefully=True), sizes)
        return space, terms.take(rows, beta)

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
        # w inherits the rounding of Σβᵢφᵢ, unless the margin conditions bound it more tightly.
        own, inherited = self._magnitudes @ np.abs(w), self._magnitudes @ self._term_sizes(beta)
        return own + np.minimum(inherited, self.f_scale or own.mean() + EPS * inherited)

    def mismatch(self, w: Vector, beta: Vector) -> float:
        rounding = EPS * (self._term_sizes(beta) + np.abs(w).max()) + TINY
        return float((np.abs(w - self.combine(beta, carefully=True)) / rounding).max())

    def _term_sizes(self, beta: Vector) -> Vector:
        return self.held_sizes + np.abs(beta) @ self._magnitudes

    def system(self, terms: Terms, free: Index, regularisation: Vector, final: bool) -> System:
        A, border = self.Z[free], Border.of(terms, free)
        count, width = A.shape
        determined = count <= width + len(terms.sums) or not regularisation.any()
        if final and determined and (width <= NARROW or not sp.issparse(A)):
            return linear_systems.by_orthogonal_rows(dense(A), regularisation, border)
        if width <= NARROW:
            pairs = np.sum(np.diff(A.indptr) ** 2.0) if sp.issparse(A) else np.inf
            thin = SPARSE_PAIR * pairs + SPARSE_CALL < count * width**2
            return linear_systems.in_weights(A if thin else dense(A), regularisation, border)
        border = border.lifted_for(self.diagonal[free])
        if count <= FACTORED_ROWS:
            solve = cholesky(dense(A @ A.T) + border.between() + np.diag(regularisation))
        else:
            solve = by_products(A, regularisation, border)

        def plain(r_w: Vector, r_f: Vector) -> tuple[Vector, Vector]:
            dbeta = solve(r_f - A @ r_w)
            return r_w + dbeta @ A, dbeta

        return linear_systems.bordered(plain, width, border)


@dataclass(frozen=True)
class GramSpace:
    """w is a vector of coefficients on the terms, and K is their Gram matrix."""

    K: Matrix
    held_sizes: Vector
    """Σ|Kᵢⱼβⱼ| over the fixed rows j, whose scores are part of the target."""
    nonnegative: bool = False

    @classmethod
    def of(cls, data: Instance) -> GramSpace:
        data.require_memory(
            BYTES_PER_ENTRY * len(data.terms) ** 2,
            f"The Gram matrix of {data.n:,} rows",
            "Use fewer rows",
        )
        return cls(data.gram.square(data.terms.row), np.zeros(len(data.terms)))

    def restrict(self, terms: Terms, rows: Index, beta: Vector) -> tuple[GramSpace, Terms]:
        fixed, part = without(beta, rows), terms.take(rows, beta)
        space = GramSpace(self.K[np.ix_(rows, rows)], self.sizes(fixed, fixed)[rows])
        return space, replace(part, target=part.target - self.scores(fixed)[rows])

    @cached_property
    def _magnitudes(self) -> Matrix:
        return self.K if self.nonnegative or self.K.min() >= 0 else np.abs(self.K)

    @property
    def diagonal(self) -> Vector:
        return self.K.diagonal()

    def combine(self, beta: Vector, *, carefully: bool = False) -> Vector:
        return beta

    def settle(self, w: Vector, beta: Vector) -> Vector:
        return beta.copy()

    def scores(self, w: Vector) -> Vector:
        return _symmetric_times(self.K, w)

    def inner(self, w: Vector, its_scores: Vector, other: Vector) -> float:
        return float(its_scores @ other)

    def sizes(self, w: Vector, beta: Vector) -> Vector:
        pile_up = max(1.0, np.sqrt(len(w) / PILE_UP_TERMS))
        return self.held_sizes + pile_up * _symmetric_times(self._magnitudes, np.abs(w))

    def mismatch(self, w: Vector, beta: Vector) -> float:
        return 0.0

    def system(self, terms: Terms, free: Index, regularisation: Vector, final: bool) -> System:
        border = Border.of(terms, free).lifted_for(self.diagonal)
        M = self.K[free].take(free, axis=1)
        M += border.between()
        M[np.diag_indices_from(M)] += regularisation
        solve = cholesky(M)

        def plain(r_w: Vector, r_f: Vector) -> tuple[Vector, Vector]:
            dbeta = solve(r_f - self.scores(r_w)[free])
            dw = r_w.copy()
            dw[free] += dbeta
            return dw, dbeta

        return linear_systems.bordered(plain, len(self.K), border)


def _symmetric_times(K: Matrix, w: Vector) -> Vector:
    if len(used := np.flatnonzero(w)) < FEW_USED * len(w):
        return w[used] @ K[used]
    return blas.dsymv(1.0, K.T, w)
