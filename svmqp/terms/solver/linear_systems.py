"""Newton's linear system on the free terms, and the ways to solve it.

With A their features, Λ a diagonal regularisation, and E and ρ as in `Border`:

    δw − Aᵀδβ = r_w        A·δw + E·δb + Λδβ = r_f        ρ·δb − Eᵀδβ = r_b

A group whose b these terms do not determine gets δb = 0.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.linalg import blas, lapack

from svmqp.support.arrays import EPS, Index, Mask, Matrix, Rows, Vector, dense, squared_norms
from svmqp.terms.form import Terms

System: TypeAlias = Callable[[Vector, Vector, Vector], tuple[Vector, Vector, Vector]]
"""(r_w, r_f, r_b) ↦ (δw, δβ, δb)."""
Plain: TypeAlias = Callable[[Vector, Vector], tuple[Vector, Vector]]
"""(r_w, r_f) ↦ (δw, δβ), for the system without δb."""
Solve: TypeAlias = Callable[[Vector], Vector]

SOUND_PIVOT = EPS ** (2 / 3)  # of the diagonal; below it, rows may be dependent
RANK_CUT = 256 * EPS  # a smaller pivot, at unit diagonal, marks a dependent row
ITERATIVE_ACCURACY, MOST_ITERATIONS = 1e-9, 1000  # iterative refinement makes up the rest
DROWNED_PIVOT = 1e-6  # at unit diagonal: squaring has left fewer than four digits of the identity
DEPENDENT = 1e-12  # a row that adds less than this to the others' span is left out


@dataclass(frozen=True)
class Border:
    """The intercepts' part of the system: E, the curvature ρ, and an augmentation λ (`lift`).

    Adding λEEᵀ to the Gram matrix keeps it regular when there is one more free term per group
    than its rank, and changes no solution.
    """

    members: Matrix
    """E: a column for each group, with 1 on its terms. Without an intercept it is zero."""
    curvature: float
    lift: float = 0.0

    @classmethod
    def of(cls, terms: Terms, places: Index) -> Border:
        members = (np.eye(len(terms.sums)) * terms.has_intercept)[terms.group[places]]
        return cls(members, terms.curvature if terms.has_intercept else 0.0)

    def lifted(self, lift: float) -> Border:
        return replace(self, lift=lift if self.members.any() else 0.0)

    def lifted_for(self, diagonal: Vector) -> Border:
        """Return the border with a λ that adds an eigenvalue equal to the mean diagonal entry."""
        return self.lifted(float(diagonal.mean() / len(diagonal)) or 1.0)

    def between(self) -> Matrix | float:
        """Return λEEᵀ, as a number if its entries are all equal."""
        if self.members.shape[1] == 1:
            return self.lift
        return self.lift * self.members @ self.members.T

    def times(self, x: Vector) -> Vector:
        """Return λEEᵀx."""
        return self.members @ (self.lift * (x @ self.members))

    @property
    def idle(self) -> Mask:
        """The groups whose multiplier these terms do not determine."""
        return np.logical_and(~self.members.any(axis=0), self.curvature == 0)


def in_weights(A: Rows, regularisation: Vector, border: Border) -> System:
    """Return a solver that eliminates δβ, for few features and Λ > 0.

    It factors diag(I, ρ) + (A, E)ᵀΛ⁻¹(A, E).
    """
    root, idle = 1 / np.sqrt(regularisation), border.idle
    scaled = sp.diags_array(root) @ A if sp.issparse(A) else A * root[:, None]
    width, edge = A.shape[1], border.members * root[:, None]
    diagonal = np.append(np.ones(width), border.curvature + idle)
    hessian = np.diag(diagonal)
    hessian[:width, :width] += dense(scaled.T @ scaled)
    hessian[width:] += np.hstack([edge.T @ scaled, edge.T @ edge])
    hessian[:width, width:] = hessian[width:, :width].T
    norms = np.sqrt(hessian.diagonal())
    factor, failed = lapack.dpotrf(hessian / norms / norms[:, None], clean=False)
    if failed or factor.diagonal().min() < DROWNED_PIVOT:
        stacked = np.vstack([np.hstack([dense(scaled), edge]), np.diag(np.sqrt(diagonal))])
        factor = np.linalg.qr(stacked / norms, mode="r")

    def solve(r_w: Vector, r_f: Vector, r_b: Vector) -> tuple[Vector, Vector, Vector]:
        scaled_r_f = root * r_f
        right = np.append(r_w + scaled_r_f @ scaled, r_b * ~idle + scaled_r_f @ edge)
        step = lapack.dpotrs(factor, right / norms)[0] / norms
        dw, db = step[:width], step[width:]
        return dw, (r_f - A @ dw - border.members @ db) / regularisation, db

    return solve


def by_orthogonal_rows(A: Matrix, regularisation: Vector, border: Border) -> System:
    """Return a solver by QR on independent rows, which suits Λ = 0 and columns of any scale."""
    count, width = A.shape
    border = border.lifted(_median_positive(np.abs(A).max(axis=0)) ** 2)
    ridge = [np.diag(np.sqrt(regularisation))] if regularisation.any() else []
    lifted = np.column_stack([A, border.members * np.sqrt(border.lift), *ridge])
    scales = np.abs(lifted).max(axis=0)
    order = np.argsort(-scales)[: np.count_nonzero(scales)]  # large columns first keeps QR stable
    columns = lifted[:, order].T
    R, pivots = scipy.linalg.qr(columns / scales[order, None], mode="r", pivoting=True)
    sizes = np.abs(R.diagonal())
    basis = pivots[: np.count_nonzero(sizes > DEPENDENT * sizes.max(initial=0.0))]
    Q, R, pivots = scipy.linalg.qr(columns[:, basis], mode="economic", pivoting=True)
    basis = basis[pivots]

    def plain(r_w: Vector, r_f: Vector) -> tuple[Vector, Vector]:
        dw, dbeta = np.append(r_w, np.zeros(len(scales) - width)), np.zeros(count)
        if len(basis):
            z = blas.dtrsv(R, r_f[basis], trans=True) - dw[order] @ Q
            dw[order] += Q @ z
            dbeta[basis] = blas.dtrsv(R, z)
        return dw[:width], dbeta

    return bordered(plain, width, border)


def _median_positive(values: Vector) -> float:
    positive = np.sort(values[values > 0])
    return float(positive[len(positive) // 2]) if len(positive) else 1.0


def bordered(plain: Plain, width: int, border: Border) -> System:
    """Return a solver of the whole system, by a Schur complement for δb.

    `plain` solves the system without δb, with λEEᵀ added to AAᵀ.
    """
    live = np.flatnonzero(~border.idle)
    if len(live) == 0:
        return lambda r_w, r_f, r_b: (*plain(r_w, r_f), np.zeros(len(r_b)))
    E, lift, curvature = border.members[:, live], border.lift, border.curvature
    units = [plain(np.zeros(width), column.copy()) for column in E.T]
    unit_w, unit_beta = (np.array(part) for part in zip(*units, strict=True))
    schur = (unit_beta @ E).T
    inverse = _inverse(curvature * np.eye(len(live)) + (1 - lift * curvature) * schur)

    def solve(r_w: Vector, r_f: Vector, r_b: Vector) -> tuple[Vector, Vector, Vector]:
        dw, dbeta = plain(r_w, r_f)
        db = np.zeros(len(r_b))
        db[live] = inverse @ (dbeta @ E + r_b[live] - lift * schur @ r_b[live])
        correction = ((1 - lift * curvature) * db + lift * r_b)[live]
        return dw - correction @ unit_w, dbeta - correction @ unit_beta, db

    return solve


def _inverse(small: Matrix) -> Matrix:
    """Return the inverse, or zeros if the matrix is singular."""
    _, _, inverse, singular = lapack.dgesv(small, np.eye(len(small)))
    return np.zeros_like(small) if singular else inverse


def cholesky(M: Matrix) -> Solve:
    """Return a solver of Mx = r for a semidefinite M, on independent rows if it is singular."""
    lower, failed = lapack.dpotrf(M.T, lower=True, clean=False)
    if not failed and (lower.diagonal() ** 2 > SOUND_PIVOT * M.diagonal()).all():
        return lambda r: _both_ways(lower, r)
    norms = np.sqrt(np.where(M.diagonal() > 0, M.diagonal(), 1))
    unit = M / norms / norms[:, None]
    lower, order, rank, _ = lapack.dpstrf(unit.T, RANK_CUT, lower=True, overwrite_a=True)
    basis, lower = order[:rank] - 1, np.asfortranarray(lower[:rank, :rank])

    def solve(r: Vector) -> Vector:
        x = np.zeros(len(r))
        if rank:
            x[basis] = _both_ways(lower, (r / norms)[basis])
        return x / norms

    return solve


def _both_ways(lower: Matrix, r: Vector) -> Vector:
    return blas.dtrsv(lower, blas.dtrsv(lower, r, lower=True), lower=True, trans=True)


def by_products(A: Rows, regularisation: Vector, border: Border) -> Solve:
    """Return a conjugate-gradient solver of (AAᵀ + λEEᵀ + Λ)x = r, for too many rows to factor."""
    diagonal, shape = squared_norms(A) + border.lift + regularisation, (len(regularisation),) * 2
    scale = np.where(diagonal > 0, diagonal, 1.0)
    M, inverse = (
        sp.linalg.LinearOperator(shape, product, dtype=float)
        for product in (
            lambda x: A @ (x @ A) + border.times(x) + regularisation * x,
            lambda r: r / scale,
        )
    )
    return lambda r: sp.linalg.cg(
        M, r, rtol=ITERATIVE_ACCURACY, maxiter=MOST_ITERATIONS, M=inverse
    )[0]
