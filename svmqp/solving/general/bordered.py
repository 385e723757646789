"""Factor a KKT matrix that is very sparse but for a dense border, as a plane's weights make it.

The interior gets a sparse LU, and the border's Schur complement a dense one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

from svmqp.support.arrays import Mask, Vector

Solve: TypeAlias = Callable[[Vector], Vector]

BUSY = 8  # more entries than a slack, a bound or an absolute value brings
SMALL = 120  # rows: a dense LU of them all costs less than setting up a sparse one
MOST_FILL = 40  # dense entries for each entry of the matrix: past it, sparse LU is the faster
MOST_GROWTH = 1e5  # of the interior's inverse, before a row is better pivoted with the border


class Bordered:
    """The symmetric K, whose first `width` rows are variables, under any added diagonal."""

    def __init__(self, K: Any, width: int, border: Mask | None = None) -> None:
        self._K, self._width = K, width
        self._border = _border(K, width) if border is None else border
        self._outer, self._inner = np.flatnonzero(self._border), np.flatnonzero(~self._border)
        inside = K[self._inner]
        self._interior = sp.csc_array(inside[:, self._inner])
        coupling = sp.csr_array(inside[:, self._outer])
        self._touched = np.flatnonzero(np.diff(coupling.indptr))
        self._coupling = coupling[self._touched].toarray()
        self._corner = K[self._outer][:, self._outer].toarray()

    def factor(self, diagonal: Vector, stable: bool = False) -> Solve:
        """What solves with K + diag. It gives zeros if that is singular to working precision.

        stable: rows on which the interior alone is nearly singular join the border. If they are
        too many for that, the sparse LU takes the whole matrix.
        """
        outer, inner, touched, B = self._outer, self._inner, self._touched, self._coupling
        try:
            inside = _sparse_lu(self._interior + sp.diags_array(diagonal[inner], format="csc"))
        except RuntimeError:
            return np.zeros_like
        if not len(outer):
            return inside
        if stable and (border := self._widened(inside)) is not None:
            return Bordered(self._K, self._width, border).factor(diagonal, stable)
        spread = np.zeros((len(inner), len(outer)), order="F")
        spread[touched] = B
        schur = self._corner + np.diag(diagonal[outer]) - B.T @ inside(spread)[touched]
        lu, pivots, _ = scipy.linalg.lapack.dgetrf(schur, overwrite_a=True)

        def solve(right: Vector) -> Vector:
            z, rest = np.empty_like(right), right[inner]
            reduced = right[outer] - inside(rest)[touched] @ B
            z[outer] = scipy.linalg.lapack.dgetrs(lu, pivots, reduced)[0]
            rest[touched] -= B @ z[outer]
            z[inner] = inside(rest)
            return z

        return solve

    def _widened(self, inside: Solve) -> Mask | None:
        probe = np.zeros(len(self._inner))
        probe[self._touched] = np.random.default_rng(0).uniform(1, 2, len(self._touched))
        weak = self._touched[np.abs(inside(probe)[self._touched]) > MOST_GROWTH]
        border = self._border.copy()
        border[self._inner[weak]] = True
        return border & _affordable(self._K, border) if len(weak) else None


def _border(K: Any, width: int) -> Mask:
    """The busy variables or the busy rows, whichever are fewer, and what is dense without them."""
    size = K.shape[0]
    if size <= SMALL:
        return np.ones(size, dtype=bool)
    pattern, is_variable = (K != 0).astype(float), np.arange(size) < width
    busy, coupled = pattern.sum(axis=1) > BUSY, pattern @ is_variable > BUSY
    fewer = min(busy & is_variable, coupled, key=np.count_nonzero)
    for side in (fewer, np.zeros(size, dtype=bool)):
        border = side | (pattern @ ~side > BUSY * np.sqrt(size))
        if _affordable(K, border):
            return border
    return np.zeros(size, dtype=bool)


def _affordable(K: Any, border: Mask) -> bool:
    return bool(border.sum() * K.shape[0] <= MOST_FILL * K.nnz)


def _sparse_lu(matrix: Any) -> Solve:
    if not matrix.shape[0]:
        return np.copy
    # Supernodes only cost time in a matrix with so little fill.
    return sp.linalg.splu(matrix, diag_pivot_thresh=0.01, relax=1, panel_size=1).solve
