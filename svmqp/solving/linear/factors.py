"""Solve with the free terms' Gram matrix, which may be singular."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas, lapack

from svmqp.solving.linear.border import Border
from svmqp.support.arrays import EPS, Matrix, Rows, Vector, squared_norms

Solve: TypeAlias = Callable[[Vector], Vector]

SOUND_PIVOT = EPS ** (2 / 3)  # of the diagonal; below it, rows may be dependent
RANK_CUT = 256 * EPS  # a smaller pivot, at unit diagonal, marks a dependent row
ITERATIVE_ACCURACY, MOST_ITERATIONS = 1e-9, 1000  # iterative refinement makes up the rest


def cholesky(M: Matrix) -> Solve:
    """Solve Mx = r for a semidefinite M, on an independent subset of its rows if it is singular."""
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


def by_products(A: Rows, damping: Vector, border: Border) -> Solve:
    """Solve (AAᵀ + lift + Λ)x = r by conjugate gradients, for rows too many to factor."""
    diagonal, shape = squared_norms(A) + border.lift + damping, (len(damping),) * 2
    scale = np.where(diagonal > 0, diagonal, 1.0)
    M, inverse = (
        sp.linalg.LinearOperator(shape, product, dtype=float)
        for product in (lambda x: A @ (x @ A) + border.times(x) + damping * x, lambda r: r / scale)
    )
    return lambda r: sp.linalg.cg(
        M, r, rtol=ITERATIVE_ACCURACY, maxiter=MOST_ITERATIONS, M=inverse
    )[0]
