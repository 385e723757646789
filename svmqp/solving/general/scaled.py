"""The QP with its rows and columns brought to one size, and its KKT matrix in float64."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.formulations.standard_form import StandardForm
from svmqp.solving.general.bordered import Bordered, Solve
from svmqp.support.arrays import Mask, Vector

FACE_ACCURACY = 1e-11  # of a factor that iterative refinement relies on
SWEEPS = 8  # each halves the logarithm of what imbalance is left
FAR = 1e3  # times the size of x: a row with so much room says nothing of where x is
APART = 1e6  # the methods bear a size that is wrong by this factor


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
