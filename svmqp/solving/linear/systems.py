"""The linear system behind every refinement step, and the ways to solve it.

With A the features of the free rows, Λ a diagonal and ρ the intercept's curvature:

    δw − Aᵀδβ = r_w        A·δw + δb + Λδβ = r_f        ρ·δb − Σδβ = r_b
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.linalg import blas, lapack

from svmqp.support.arrays import Matrix, Rows, Vector, dense

Plain: TypeAlias = Callable[[Vector, Vector], tuple[Vector, Vector]]
System: TypeAlias = Callable[[Vector, Vector, float], tuple[Vector, Vector, float]]
"""(r_w, r_f, r_b) ↦ (δw, δβ, δb)."""


def bordered(plain: Plain, shape: tuple[int, int], lift: float, curvature: float | None) -> System:
    """Add the intercept to `plain`, which solves the system without δb, with `lift` added to AAᵀ.

    The lift keeps the plain system regular when there is one more free row than the rank.
    """
    if curvature is None:
        return lambda r_w, r_f, r_b: (*plain(r_w, r_f), 0.0)
    unit_w, unit_beta = plain(np.zeros(shape[1]), np.ones(shape[0]))
    rest = 1 - lift * unit_beta.sum()
    pivot = curvature * rest + unit_beta.sum()

    def solve(r_w: Vector, r_f: Vector, r_b: float) -> tuple[Vector, Vector, float]:
        dw, dbeta = plain(r_w, r_f)
        db = (r_b * rest + dbeta.sum()) / pivot if pivot else 0.0
        push = (1 - lift * curvature) * db + lift * r_b
        return dw - push * unit_w, dbeta - push * unit_beta, float(db)

    return solve


def in_weights(A: Rows, damping: Vector, curvature: float | None) -> System:
    """Eliminate δβ, leaving diag(I, ρ) + (A, 1)ᵀΛ⁻¹(A, 1): small when the features are few."""
    root = 1 / np.sqrt(damping)
    scaled = sp.diags_array(root) @ A if sp.issparse(A) else A * root[:, None]
    width = A.shape[1]
    edge = root * (curvature is not None)
    diagonal = np.append(np.ones(width), 1.0 if curvature is None else curvature)
    hessian = np.diag(diagonal)
    hessian[:width, :width] += dense(scaled.T @ scaled)
    hessian[width] += np.append(edge @ scaled, edge @ edge)
    hessian[:width, width] = hessian[width, :width]
    norms = np.sqrt(hessian.diagonal())
    factor, failed = lapack.dpotrf(hessian / norms / norms[:, None], clean=False)
    if failed or factor.diagonal().min() < 1e-6:  # squaring has drowned the identity
        stacked = np.vstack([np.column_stack([dense(scaled), edge]), np.diag(np.sqrt(diagonal))])
        factor = np.linalg.qr(stacked / norms, mode="r")

    def solve(r_w: Vector, r_f: Vector, r_b: float) -> tuple[Vector, Vector, float]:
        pull = root * r_f
        right = np.append(r_w + pull @ scaled, r_b + pull @ edge)
        step = lapack.dpotrs(factor, right / norms)[0] / norms
        return step[:-1], (r_f - A @ step[:-1] - step[-1]) / damping, float(step[-1])

    return solve


def by_orthogonal_rows(A: Matrix, damping: Vector, curvature: float | None) -> System:
    """By QR on an independent subset of the rows: right for Λ = 0, and for columns of any scale."""
    count, width = A.shape
    lift = 0.0 if curvature is None else _median_positive(np.abs(A).max(axis=0)) ** 2
    ridge = [np.diag(np.sqrt(damping))] if damping.any() else []
    lifted = np.column_stack([A, np.full(count, np.sqrt(lift)), *ridge])
    scales = np.abs(lifted).max(axis=0)
    order = np.argsort(-scales)[: np.count_nonzero(scales)]  # large columns first keeps QR stable
    columns = lifted[:, order].T
    R, pivots = scipy.linalg.qr(columns / scales[order, None], mode="r", pivoting=True)
    sizes = np.abs(R.diagonal())
    basis = pivots[: np.count_nonzero(sizes > 1e-12 * sizes.max(initial=0.0))]
    Q, R, pivots = scipy.linalg.qr(columns[:, basis], mode="economic", pivoting=True)
    basis = basis[pivots]

    def plain(r_w: Vector, r_f: Vector) -> tuple[Vector, Vector]:
        dw, dbeta = np.append(r_w, np.zeros(len(scales) - width)), np.zeros(count)
        if len(basis):
            z = blas.dtrsv(R, r_f[basis], trans=True) - dw[order] @ Q
            dw[order] += Q @ z
            dbeta[basis] = blas.dtrsv(R, z)
        return dw[:width], dbeta

    return bordered(plain, A.shape, lift, curvature)


def _median_positive(values: Vector) -> float:
    positive = np.sort(values[values > 0])
    return float(positive[len(positive) // 2]) if len(positive) else 1.0
