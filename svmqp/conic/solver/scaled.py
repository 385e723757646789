"""The equilibrated QP, and the float64 factorisation of its KKT matrix.

The matrix is split into a sparse interior and a dense border. The interior gets a sparse LU, and
the border's Schur complement a dense one.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.support.arrays import Index, Mask, Vector

Solve: TypeAlias = Callable[[Vector], Vector]

FEW_ENTRIES = 8  # a slack, a bound or an absolute value brings no more than this to its row
SMALL = 120  # rows: a dense LU of them all costs less than setting up a sparse one
MOST_FILL = 40  # dense entries for each entry of the matrix: past it, sparse LU is the faster
DENSE_FILL = 5  # the same ratio, up to which dense products are faster than sparse ones
MANY_ENTRIES = 50_000  # with fewer, a factor's time is mostly Python's
CHUNK = 256  # columns of the Schur complement that are formed at once
WEAK = 1e-5  # rows where the interior's inverse is above this share of its largest join the border
USABLE = 1e-5  # a larger backward error is worth a sparse LU of the whole matrix
MOST_WIDENINGS = 3  # of the border: by rows, by the slacks that they leave alone, and once more
FACTOR_ACCURACY = 1e-11  # of a factor that iterative refinement relies on
SWEEPS = 8  # of Ruiz equilibration; each halves the logarithm of the imbalance
FAR = 1e3  # times the size of x: a row with so much slack says nothing of where x is
SIZE_FACTOR = 1e6  # the methods tolerate a size of x that is wrong by this factor


class Scaled:
    """A QP with equilibrated rows and columns, in variables x/columns and multipliers y/rows."""

    def __init__(self, qp: StandardForm) -> None:
        self.original, width = qp, len(qp.q)
        K = sp.block_array([[qp.P, qp.A.T], [qp.A, None]], format="csr", dtype=float)
        K.eliminate_zeros()
        scales = equilibrated(K, [width + cone.rows for cone in qp.cones])
        K.data *= scales[K.indices] * scales.repeat(np.diff(K.indptr))
        self.columns, self.rows = scales[:width], scales[width:]
        self.K, self.P, self.A = K, K[:width, :width], K[width:, :width]
        self.q, self.u = qp.q * self.columns, qp.u * self.rows
        self.equal = qp.is_equality
        self.lower = np.where(qp.is_inequality, 0.0, -np.inf)
        self.is_bound = np.diff(self.A.indptr) == 1
        self.size = typical(self.u)
        """How large x is taken to be."""
        self._y_size = typical(self.q)

    @property
    def ratio(self) -> float:
        """The size of y over that of x. Multipliers are taken to be about as large as q."""
        return self._y_size / self.size

    @property
    def far(self) -> Mask:
        """The mask of the inequalities with a huge right-hand side, such as a big M."""
        return self.original.is_inequality & (self.u > FAR * self.size)

    @property
    def is_dense(self) -> bool:
        """Whether the KKT matrix is large, and has a border that is mostly filled."""
        if self.K.nnz < MANY_ENTRIES:
            return False
        return 0 < _border(self.K, len(self.q)).sum() * self.K.shape[0] <= DENSE_FILL * self.K.nnz

    def at_each_size(self) -> list[Scaled]:
        """Return one copy of this QP for each `size` that x may have.

        Right-hand sides may be huge or tiny, and only the answer tells which of them bind. If none
        does, P sets the size.
        """
        sizes, sides = [self.size], np.abs(self.u[self.u != 0])
        while len(sides := sides[_distance(sides, sizes[-1]) > 1]):
            sizes.append(typical(sides[sides < SIZE_FACTOR * sides.min()]))
        if self.P.nnz and self.q.any() and (_distance(np.array(sizes), self._y_size) > 1).all():
            sizes.append(self._y_size)
        # x cannot be far smaller than a right-hand side that x = 0 misses.
        missed = np.abs(self.u[self.equal | (self.u < 0)]).max(initial=0.0)
        sizes = [size for size in sizes if size * SIZE_FACTOR**2 >= missed] or sizes
        variants = [copy.copy(self) for _ in sizes]
        for variant, size in zip(variants, sizes, strict=True):
            variant.size = size
        return variants

    def misfit(self, x: Vector) -> float:
        """Return how far the original QP's x is from `size`: max(`_distance`, 1)."""
        seen = float(np.abs(x / self.columns).max())
        return max(float(_distance(self.size, seen)), 1.0) if 0 < seen < np.inf else 1.0

    def from_original(self, point: QPPoint) -> tuple[Vector, Vector]:
        """Return the scaled x and y of a point of the original QP, with y clipped."""
        return point.x / self.columns, self.clip(point.y / self.rows)

    def to_original(self, x: Vector, y: Vector) -> QPPoint:
        return QPPoint(self.original, x * self.columns, y * self.rows)

    def clip(self, y: Vector) -> Vector:
        """Return y with 0 in place of each negative multiplier of an inequality."""
        return np.maximum(y, self.lower)

    def length(self, dx: Vector, dy: Vector) -> float:
        """Return the size of a step in the units of x: max(‖dx‖∞, ‖dy‖∞/ratio)."""
        return float(np.abs(np.append(dx, dy / self.ratio)).max())

    def on_bounds(self, x: Vector, active: Mask) -> Vector:
        """Return x with each variable that has an active bound set exactly to that bound."""
        bounds, x = np.flatnonzero(active & self.is_bound), x.copy()
        first = self.A.indptr[bounds]
        x[self.A.indices[first]] = self.u[bounds] / self.A.data[first] + 0.0
        return x

    def kkt_matrix(self, rows: Mask) -> BorderedMatrix:
        """Return [P, Aᵀ; A, 0] on these rows of A."""
        kept = np.flatnonzero(np.append(np.ones(len(self.q), dtype=bool), rows))
        return BorderedMatrix(self.K[kept][:, kept], len(self.q))

    def regularisation(self, share: float) -> tuple[float, float]:
        """Return a primal and a dual regularisation of this relative size."""
        return share * min(self.ratio, 1), share / max(self.ratio, 1)

    def factor(self, active: Mask, primal_reg: float, dual_reg: float) -> Solve:
        """Return a solver for [P + primal_reg·I, Aᵀ; A, −dual_reg·I] on the active rows of A."""
        diagonal = np.repeat([primal_reg, -dual_reg], [len(self.q), active.sum()])
        return self.kkt_matrix(active).factor(diagonal, FACTOR_ACCURACY)


def _distance(sizes: Any, other: float) -> Any:
    """Return |log(sizes/other)| / log(SIZE_FACTOR), which is 1 at a factor of SIZE_FACTOR."""
    return np.abs(np.log(sizes) - np.log(other)) / np.log(SIZE_FACTOR)


def equilibrated(symmetric: sp.sparray, groups: Sequence[Index] = ()) -> Vector:
    """Return the Ruiz scales d, with which each row of diag(d)·M·diag(d) has a maximum near 1.

    They are powers of two, which add no rounding. The rows in each line of a group get one scale,
    as those of a cone must.
    """
    sizes, scales = abs(sp.csr_array(symmetric)), np.ones(symmetric.shape[0])
    filled = np.diff(sizes.indptr) > 0
    for _ in range(SWEEPS):
        largest, entries = np.zeros(len(scales)), sizes.data * scales[sizes.indices]
        largest[filled] = np.maximum.reduceat(entries, sizes.indptr[:-1][filled])
        for rows in groups:
            largest[rows] = largest[rows].max(axis=1, keepdims=True)
        scales /= np.sqrt(np.where(largest > 0, largest * scales, 1.0))
    return np.exp2(np.round(np.log2(scales)))


def typical(values: Vector) -> float:
    """Return the upper quartile of the nonzero |values|, or 1 if there are none."""
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, 0.75)) if len(sizes) else 1.0


class BorderedMatrix:
    """A symmetric K to be factored with many diagonals. Its first `width` rows are variables."""

    def __init__(self, K: sp.csr_array, width: int) -> None:
        self._K, self._sizes, self._split = K, abs(K), _Split(K, _border(K, width))
        self._probe = np.random.default_rng(0).uniform(1, 2, K.shape[0])

    def factor(self, diagonal: Vector, accuracy: float) -> Solve:
        """Return a solver for K + diag(diagonal): the first that is this accurate, or the best.

        The solver returns zeros if the matrix is singular to working precision.
        """
        best: Solve = np.zeros_like
        least = np.inf
        # The pivots of one sparse LU of the whole matrix may fill it, so that comes last.
        for solvers, wanted in ((self._schur_solvers, accuracy), (self._sparse_solvers, USABLE)):
            for solve in solvers(diagonal) if least > wanted else ():
                if (error := self._backward_error(solve, diagonal)) < least:
                    best, least = solve, error
                if least <= wanted:
                    break
        return best

    def _sparse_solvers(self, diagonal: Vector) -> Iterator[Solve]:
        if self._split.has_both_parts and (
            solve := _sparse_lu(sp.csc_array(self._K + sp.diags_array(diagonal)))
        ):
            yield solve

    def _schur_solvers(self, diagonal: Vector) -> Iterator[Solve]:
        """Yield solvers that eliminate the interior, each more careful than the last.

        Eliminating a row with a tiny pivot swamps the border, so such rows then join it.
        """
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
        """Return the solution after one step of iterative refinement."""
        z = solve(right)
        return z + solve(right - self._K @ z - diagonal * z)

    def _backward_error(self, solve: Solve, diagonal: Vector) -> float:
        """Return the largest residual of a trial solve, relative to the terms summed in it."""
        right = self._K @ self._probe + diagonal * self._probe
        z = solve(right)
        residuals = np.abs(self._K @ z + diagonal * z - right)
        sizes = self._sizes @ np.abs(z) + np.abs(diagonal * z) + np.abs(right)
        return float((residuals / sizes).max())


class _Split:
    """The interior, coupling and corner blocks of K, for one choice of the border."""

    def __init__(self, K: sp.csr_array, border: Mask) -> None:
        self._border = border
        self._outer, self._inner = np.flatnonzero(border), np.flatnonzero(~border)
        self.has_both_parts = border.any() and not border.all()
        inside = K[self._inner]
        self._interior = sp.csc_array(inside[:, self._inner])
        coupling = sp.csr_array(inside[:, self._outer])
        self._touched = np.flatnonzero(np.diff(coupling.indptr))
        B = sp.csc_array(coupling[self._touched])
        is_dense = B.shape[0] * B.shape[1] <= max(DENSE_FILL * B.nnz, MANY_ENTRIES)
        self._coupling = B.toarray() if is_dense else B
        self._corner = K[self._outer][:, self._outer]

    def factor_interior(self, diagonal: Vector) -> Solve | None:
        if not len(self._inner):
            return np.copy
        return _sparse_lu(self._interior + sp.diags_array(diagonal[self._inner], format="csc"))

    def factor(self, inside: Solve, diagonal: Vector) -> Solve:
        """Return a solver for the whole matrix, from the solver `inside` for its interior."""
        outer, inner, touched, B = self._outer, self._inner, self._touched, self._coupling
        if not len(outer):
            return inside
        schur = self._corner.toarray(order="F")
        schur[np.diag_indices_from(schur)] += diagonal[outer]
        for first in range(0, len(outer), CHUNK):
            part = B[:, first : first + CHUNK]
            columns = np.zeros((len(inner), part.shape[1]), order="F")
            columns[touched] = part.toarray() if sp.issparse(part) else part
            schur[:, first : first + CHUNK] -= B.T @ inside(columns)[touched]
        scales = 1 / np.sqrt(np.abs(schur).max(axis=1))  # or a row's size would choose the pivots
        schur *= scales[:, None]
        lu, pivots, _ = scipy.linalg.lapack.dgetrf(schur, overwrite_a=True)

        def solve(right: Vector) -> Vector:
            z, rest = np.empty_like(right), right[inner]
            reduced = right[outer] - inside(rest)[touched] @ B
            z[outer] = scipy.linalg.lapack.dgetrs(lu, pivots, scales * reduced)[0]
            rest[touched] -= B @ z[outer]
            z[inner] = inside(rest)
            return z

        return solve

    def widened(self, inside: Solve, probe: Vector) -> Mask | None:
        """Return the border plus the rows next to it on which the interior is nearest singular."""
        if not len(self._touched):
            return None
        right = np.zeros(len(self._inner))
        right[self._touched] = probe[: len(self._touched)]
        growth, border = np.abs(inside(right)[self._touched]), self._border.copy()
        border[self._inner[self._touched[~(growth < WEAK * growth.max())]]] = True
        return border


def _border(K: sp.csr_array, width: int) -> Mask:
    """Return the mask of the rows of K to treat as dense.

    It takes the variables with many entries or the rows with many variables, whichever are fewer,
    and then any row that is still dense without them.
    """
    size = K.shape[0]
    if size <= SMALL:
        return np.ones(size, dtype=bool)
    pattern, is_variable = (K != 0).astype(float), np.arange(size) < width
    is_long, coupled = pattern.sum(axis=1) > FEW_ENTRIES, pattern @ is_variable > FEW_ENTRIES
    fewer = min(is_long & is_variable, coupled, key=np.count_nonzero)
    for side in (fewer, np.zeros(size, dtype=bool)):
        border = side | (pattern @ ~side > FEW_ENTRIES * np.sqrt(size))
        if _affordable(K, border):
            return border
    return np.zeros(size, dtype=bool)


def _affordable(K: sp.csr_array, border: Mask) -> bool:
    return bool(border.sum() * K.shape[0] <= MOST_FILL * K.nnz)


def _sparse_lu(matrix: sp.csc_array) -> Solve | None:
    try:  # supernodes only cost time in a matrix with so little fill
        return sp.linalg.splu(matrix, diag_pivot_thresh=0.01, relax=1, panel_size=1).solve
    except RuntimeError:  # singular to working precision
        return None
