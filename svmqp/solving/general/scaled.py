"""The QP with its rows and columns brought to one size, and its KKT matrix in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.formulations.standard_form import StandardForm
from svmqp.solving.general.bordered import Bordered, Solve
from svmqp.support.arrays import Mask, Vector

FACE_ACCURACY = 1e-11  # of a factor that iterative refinement relies on
SWEEPS = 8  # each halves the logarithm of what imbalance is left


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
        # Multipliers are about as large as q, and x as u.
        self.ratio = typical(self.q) / typical(self.u)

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
