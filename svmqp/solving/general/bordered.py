"""Factor a KKT matrix that is very sparse but for a dense border, as a plane's weights make it.

The interior gets a sparse LU, and the border's Schur complement a dense one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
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
WEAK = 1e-5  # rows on which the interior's inverse is within this of its largest go together
USABLE = 1e-5  # a larger backward error is worth a sparse LU of the whole matrix
MOST_WIDENINGS = 3  # for rows, the slacks that they leave alone, and once more


class Bordered:
    """The symmetric K, whose first `width` rows are variables, under any added diagonal."""

    def __init__(self, K: Any, width: int) -> None:
        self._K, self._sizes, self._split = K, abs(K), _Split(K, _border(K, width))
        self._probe = np.random.default_rng(0).uniform(1, 2, K.shape[0])

    def factor(self, diagonal: Vector, accuracy: float) -> Solve:
        """What solves with K + diag: the first way that is this accurate, or else the best.

        It gives zeros if the matrix is singular to working precision.
        """
        best: Solve = np.zeros_like
        least = np.inf
        # The pivots of one sparse LU of the whole matrix may fill it, so that comes last.
        for ways, wanted in ((self._by_parts, accuracy), (self._whole, USABLE)):
            for solve in ways(diagonal) if least > wanted else ():
                if (error := self._backward_error(solve, diagonal)) < least:
                    best, least = solve, error
                if least <= wanted:
                    break
        return best

    def _whole(self, diagonal: Vector) -> Iterator[Solve]:
        if self._split.has_both_parts and (
            solve := _sparse_lu(sp.csc_array(self._K + sp.diags_array(diagonal)))
        ):
            yield solve

    def _by_parts(self, diagonal: Vector) -> Iterator[Solve]:
        """Eliminating a row with a tiny pivot swamps the border, so such rows then join it."""
        split = self._split
        for widenings in range(MOST_WIDENINGS + 1):
            if (inside := split.factor_interior(diagonal)) is None:
                break
            yield (solve := split.factor(inside, diagonal))
            yield partial(self._corrected, solve, diagonal)
            if (
                widenings == MOST_WIDENINGS
                or (border := split.widened(inside, self._probe)) is None
            ):
                break
            if not _affordable(self._K, border):
                break
            split = _Split(self._K, border)

    def _corrected(self, solve: Solve, diagonal: Vector, right: Vector) -> Vector:
        z = solve(right)
        return z + solve(right - self._K @ z - diagonal * z)

    def _backward_error(self, solve: Solve, diagonal: Vector) -> float:
        """The largest residual of a trial solve, as a share of the magnitudes summed in it."""
        right = self._K @ self._probe + diagonal * self._probe
        z = solve(right)
        misses = np.abs(self._K @ z + diagonal * z - right)
        sizes = self._sizes @ np.abs(z) + np.abs(diagonal * z) + np.abs(right)
        return float((misses / sizes).max())


class _Split:
    """K's blocks, for one choice of the border."""

    def __init__(self, K: Any, border: Mask) -> None:
        self._border = border
        self._outer, self._inner = np.flatnonzero(border), np.flatnonzero(~border)
        self.has_both_parts = border.any() and not border.all()
        inside = K[self._inner]
        self._interior = sp.csc_array(inside[:, self._inner])
        coupling = sp.csr_array(inside[:, self._outer])
        self._touched = np.flatnonzero(np.diff(coupling.indptr))
        self._coupling = coupling[self._touched].toarray()
        self._corner = K[self._outer][:, self._outer].toarray()

    def factor_interior(self, diagonal: Vector) -> Solve | None:
        if not len(self._inner):
            return np.copy
        return _sparse_lu(self._interior + sp.diags_array(diagonal[self._inner], format="csc"))

    def factor(self, inside: Solve, diagonal: Vector) -> Solve:
        outer, inner, touched, B = self._outer, self._inner, self._touched, self._coupling
        if not len(outer):
            return inside
        spread = np.zeros((len(inner), len(outer)), order="F")
        spread[touched] = B
        schur = self._corner + np.diag(diagonal[outer]) - B.T @ inside(spread)[touched]
        scales = 1 / np.sqrt(np.abs(schur).max(axis=1))  # or a row's size would choose the pivots
        lu, pivots, _ = scipy.linalg.lapack.dgetrf(scales[:, None] * schur, overwrite_a=True)

        def solve(right: Vector) -> Vector:
            z, rest = np.empty_like(right), right[inner]
            reduced = right[outer] - inside(rest)[touched] @ B
            z[outer] = scipy.linalg.lapack.dgetrs(lu, pivots, scales * reduced)[0]
            rest[touched] -= B @ z[outer]
            z[inner] = inside(rest)
            return z

        return solve

    def widened(self, inside: Solve, probe: Vector) -> Mask | None:
        """The border, with the rows next to it on which the interior is nearest to singular."""
        if not len(self._touched):
            return None
        load = np.zeros(len(self._inner))
        load[self._touched] = probe[: len(self._touched)]
        growth, border = np.abs(inside(load)[self._touched]), self._border.copy()
        border[self._inner[self._touched[~(growth < WEAK * growth.max())]]] = True
        return border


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


def _sparse_lu(matrix: Any) -> Solve | None:
    try:  # supernodes only cost time in a matrix with so little fill
        return sp.linalg.splu(matrix, diag_pivot_thresh=0.01, relax=1, panel_size=1).solve
    except RuntimeError:  # singular to working precision
        return None
