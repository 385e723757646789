"""Cholesky factors of the free rows' Gram matrix, in single or double precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs, solve_triangular

from svmqp.solving.linear.border import Border
from svmqp.support.arrays import Index, Matrix, Vector

Solve: TypeAlias = Callable[[Vector], Vector]

WORTH_UPDATING = 300  # rows
MOST_CHANGES = 1 / 5  # of the rows; past it a new factor is cheaper than the border
SAFE_DAMPING = 1e-7  # of the diagonal; with less, a Schur complement cancels
RANK_UNITS = 256  # a pivot of fewer rounding errors marks a dependent row
STRIP = 64  # rows that stay in cache


def cholesky(M: Matrix) -> Solve:
    """Solve Mx = r for a semidefinite M, on an independent subset of its rows if it is singular.

    Only the upper triangle is read.
    """
    lower = _sound_factor(M)
    return _pivoted(M) if lower is None else lambda r: _backward(lower, _forward(lower, r))


class FreeRowFactors:
    """Solves with K[free, free] + lift + diag(damping), as the free rows change.

    While few rows have come or gone, the last factor serves, bordered by a Schur complement.
    """

    def __init__(self, K: Matrix, border: Border) -> None:
        self._K, self.border = K, border
        self._base: tuple[Index, Vector, Matrix] | None = None

    def solver(self, free: Index, damping: Vector) -> Solve:
        if (solve := self._updated(free, damping)) is not None:
            return solve
        self._base = None
        M = np.zeros((len(free), len(free)), self._K.dtype)
        for i in range(0, len(free), STRIP):
            M[i : i + STRIP, i:] = self._lifted(free[i : i + STRIP], free[i:])
        M[np.diag_indices_from(M)] += damping
        if (lower := _sound_factor(M)) is None:
            return _pivoted(M)
        if len(free) >= WORTH_UPDATING and damping.min() > SAFE_DAMPING * M.diagonal().max():
            self._base = free, damping, lower
        return lambda r: _backward(lower, _forward(lower, r))

    def _lifted(self, rows: Index, columns: Index) -> Matrix:
        return self._K[rows].take(columns, axis=1) + self.border.between(rows, columns)

    def _updated(self, free: Index, damping: Vector) -> Solve | None:
        if self._base is None:
            return None
        base, base_damping, lower = self._base
        kept, stays = np.isin(free, base), np.isin(base, free)
        added, gone = free[~kept], np.flatnonzero(~stays)
        new, changes = len(added), len(added) + len(gone)
        if changes > MOST_CHANGES * len(base) or not np.array_equal(
            damping[kept], base_damping[stays]
        ):
            return None
        # A row that has gone is held at zero by a multiplier of its own.
        border = np.zeros((changes, len(base)), lower.dtype)
        border[:new] = self._lifted(added, base)
        border[np.arange(new, changes), gone] = 1
        V = solve_triangular(lower, border.T, lower=True, overwrite_b=True, check_finite=False)
        schur = -(V.T @ V).astype(float)
        schur[:new, :new] += self._lifted(added, added) + np.diag(damping[~kept])
        inverse = np.linalg.inv(schur)

        def solve(r: Vector) -> Vector:
            on_base, on_border = np.zeros(len(base)), np.zeros(changes)
            on_base[stays], on_border[:new] = r[kept], r[~kept]
            half = _forward(lower, on_base)
            z = inverse @ (on_border - half @ V)
            x = np.empty(len(r))
            x[kept], x[~kept] = _backward(lower, half - V @ z.astype(V.dtype))[stays], z[:new]
            return x

        return solve


def _sound_factor(M: Matrix) -> Matrix | None:
    """L with LLᵀ = M, unless a pivot is so small that rows may be dependent."""
    lower, failed = get_lapack_funcs("potrf", [M])(M.T, lower=True, clean=False)
    smallest = np.finfo(M.dtype).eps ** (2 / 3) * M.diagonal()
    return None if failed or not (lower.diagonal() ** 2 > smallest).all() else lower


def _pivoted(M: Matrix) -> Solve:
    norms = np.sqrt(np.where(M.diagonal() > 0, M.diagonal(), 1))
    unit, cut = M / norms / norms[:, None], RANK_UNITS * np.finfo(M.dtype).eps
    lower, order, rank, _ = get_lapack_funcs("pstrf", [M])(
        unit.T, cut, lower=True, overwrite_a=True
    )
    basis, lower = order[:rank] - 1, np.asfortranarray(lower[:rank, :rank])

    def solve(r: Vector) -> Vector:
        x = np.zeros(len(r))
        if rank:
            x[basis] = _backward(lower, _forward(lower, (r / norms)[basis]))
        return x / norms

    return solve


def _forward(lower: Matrix, r: Vector) -> Vector:
    return get_blas_funcs("trsv", [lower])(lower, r, lower=True)


def _backward(lower: Matrix, r: Vector) -> Vector:
    return get_blas_funcs("trsv", [lower])(lower, r, lower=True, trans=True).astype(float)
