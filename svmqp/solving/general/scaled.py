"""The QP with its rows and columns brought to one size, and its KKT matrix in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

from svmqp.formulations.standard_form import StandardForm
from svmqp.support.arrays import Mask, Vector

SWEEPS = 8  # each halves the logarithm of what imbalance is left
DENSE_SHARE = 1 / 8  # a matrix this full is factored faster as a dense one


class Scaled:
    """Its variables are x / columns, and its multipliers y / rows."""

    def __init__(self, qp: StandardForm) -> None:
        self.original, width = qp, len(qp.q)
        scales = equilibrated(sp.block_array([[qp.P, qp.A.T], [qp.A, None]]))
        self.columns, self.rows = scales[:width], scales[width:]
        D, E = sp.diags_array(self.columns), sp.diags_array(self.rows)
        self.P, self.A = sp.csr_array(D @ qp.P @ D), sp.csr_array(E @ qp.A @ D)
        self.A.eliminate_zeros()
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

    def factor(self, active: Mask, pull: float, give: float) -> Callable[[Vector], Vector]:
        """What solves with [P + pull, Aᵀ; A, −give] on the active rows."""
        A = self.A[np.flatnonzero(active)]
        top = self.P + pull * sp.eye_array(self.P.shape[0])
        M: Any = sp.block_array([[top, A.T], [A, -give * sp.eye_array(A.shape[0])]], format="csc")
        if M.nnz > DENSE_SHARE * M.shape[0] ** 2:
            lu, pivots, _ = scipy.linalg.lapack.dgetrf(M.toarray())
            return lambda r: scipy.linalg.lapack.dgetrs(lu, pivots, r)[0]
        try:
            options = {"permc_spec": "COLAMD", "diag_pivot_thresh": 0.01}
            return sp.linalg.splu(M, **options).solve
        except RuntimeError:  # singular to working precision
            return np.zeros_like


def equilibrated(symmetric: Any) -> Vector:
    """Scales that bring each row's largest entry near 1 (Ruiz). Powers of two add no rounding."""
    sizes, scales = abs(sp.csr_array(symmetric)), np.ones(symmetric.shape[0])
    for _ in range(SWEEPS):
        largest = (sizes @ sp.diags_array(scales)).max(axis=1).toarray().ravel() * scales
        scales /= np.sqrt(np.where(largest > 0, largest, 1.0))
    return np.exp2(np.round(np.log2(scales)))


def typical(values: Vector) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, 0.75)) if len(sizes) else 1.0
