"""The QP with its rows and columns brought to one size, and its KKT matrix in float64.

The interior gets a sparse LU, and the border's Schur complement a dense one.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

from svmqp.conic.form import StandardForm
from svmqp.support.arrays import Mask, Vector

Solve: TypeAlias = Callable[[Vector], Vector]

BUSY = 8  # more entries than a slack, a bound or an absolute value brings
SMALL = 120  # rows: a dense LU of them all costs less than setting up a sparse one
MOST_FILL = 40  # dense entries for each entry of the matrix: past it, sparse LU is the faster
WEAK = 1e-5  # rows on which the interior's inverse is within this of its largest go together
USABLE = 1e-5  # a larger backward error is worth a sparse LU of the whole matrix
MOST_WIDENINGS = 3  # for rows, the slacks that they leave alone, and once more
FACE_ACCURACY = 1e-11  # of a factor that iterative refinement relies on
SWEEPS = 8  # each halves the logarithm of what imbalance is left
FAR = 1e3  # times the size of x: a row with so much room says nothing of where x is
APART = 1e6  # the methods bear a size that is wrong by this factor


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


class Scaled:
    """Its variables are x / columns, and its multipliers y / rows."""

    def __init__(self, qp: StandardForm) -> None:
        self.original, width = qp, len(qp.q)
        K = sp.block_array([[qp.P, qp.A.T], [qp.A, None]], format="csr", dtype=float)
        K.eliminate_zeros()
        scales = equilibrated(K)
        K.data *= scales[K.indices] * scales.repeat(np.diff(K.indptr))
        self.columns, self.rows = scales[:width], scales[width:]
        self._K, self.P, self.A = K, K[:width, :width], K[width:, :width]
        self.q, self.u = qp.q * self.columns, qp.u * self.rows
        self.equal = qp.is_equality
        self.lower = np.where(self.equal, -np.inf, 0.0)
        self.is_bound = np.diff(self.A.indptr) == 1
        self.size = typical(self.u)
        """How large x is taken to be. Multipliers are about as large as q."""
        self._force = typical(self.q)

    @property
    def ratio(self) -> float:
        return self._force / self.size

    @property
    def far(self) -> Mask:
        """The loose rows, such as a big M makes."""
        return ~self.equal & (self.u > FAR * self.size)

    def at_each_size(self) -> list[Scaled]:
        """Itself for each size that x may have.

        Right-hand sides may be huge or tiny, and only the answer tells which of them bind. If none
        does, P sets the size.
        """
        sizes, sides = [self.size], np.abs(self.u[self.u != 0])
        while len(sides := sides[_distance(sides, sizes[-1]) > 1]):
            sizes.append(typical(sides[sides < APART * sides.min()]))
        if self.P.nnz and self.q.any() and (_distance(np.array(sizes), self._force) > 1).all():
            sizes.append(self._force)
        variants = [copy.copy(self) for _ in sizes]
        for variant, size in zip(variants, sizes, strict=True):
            variant.size = size
        return variants

    def misfit(self, x: Vector) -> float:
        """How far this x of the original is from `size`, in factors of APART, and at least 1."""
        seen = float(np.abs(x / self.columns).max())
        return max(float(_distance(self.size, seen)), 1.0) if 0 < seen < np.inf else 1.0

    def clip(self, y: Vector) -> Vector:
        return np.maximum(y, self.lower)

    def length(self, dx: Vector, dy: Vector) -> float:
        """The size of a step, in the units of x."""
        return float(np.abs(np.append(dx, dy / self.ratio)).max())

    def on_bounds(self, x: Vector, active: Mask) -> Vector:
        """x, with each variable that an active bound holds put on it."""
        bounds, x = np.flatnonzero(active & self.is_bound), x.copy()
        first = self.A.indptr[bounds]
        x[self.A.indices[first]] = self.u[bounds] / self.A.data[first] + 0.0
        return x

    def kkt_matrix(self, rows: Mask) -> Bordered:
        """[P, Aᵀ; A, 0] on these rows of A."""
        kept = np.flatnonzero(np.append(np.ones(len(self.q), dtype=bool), rows))
        return Bordered(self._K[kept][:, kept], len(self.q))

    def factor(self, active: Mask, pull: float, give: float) -> Solve:
        """What solves with [P + pull, Aᵀ; A, −give] on the active rows."""
        diagonal = np.repeat([pull, -give], [len(self.q), active.sum()])
        return self.kkt_matrix(active).factor(diagonal, FACE_ACCURACY)


def _distance(sizes: Any, other: float) -> Any:
    """In factors of APART."""
    return np.abs(np.log(sizes) - np.log(other)) / np.log(APART)


def equilibrated(symmetric: Any) -> Vector:
    """Scales that bring each row's largest entry near 1 (Ruiz). Powers of two add no rounding."""
    sizes, scales = abs(sp.csr_array(symmetric)), np.ones(symmetric.shape[0])
    filled = np.diff(sizes.indptr) > 0
    for _ in range(SWEEPS):
        largest = np.maximum.reduceat(sizes.data * scales[sizes.indices], sizes.indptr[:-1][filled])
        scales[filled] /= np.sqrt(np.where(largest > 0, largest * scales[filled], 1.0))
    return np.exp2(np.round(np.log2(scales)))


def typical(values: Vector) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, 0.75)) if len(sizes) else 1.0
