"""What proves that a QP has no optimum: linear conditions, verified in rational arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from flint import fmpq

from svmqp.conic.form import StandardForm
from svmqp.support.arrays import Mask, Vector
from svmqp.support.extended import rational

Rationals: TypeAlias = dict[int, fmpq]  # a sparse vector


@dataclass(frozen=True, eq=False)
class Polyhedron:
    """The z with Mz ≤ b, and Mz = b on the rows that `equal` marks."""

    M: Any
    b: Vector
    equal: Mask

    def violated(self, z: Rationals) -> Mask:
        """The rows that z misses, exactly."""
        columns, values = list(z), list(z.values())
        rows = sp.csr_array(self.M[:, columns])
        excesses = [
            sum((entry * values[j] for j, entry in exact_row(rows, i).items()), -rational(side))
            for i, side in enumerate(self.b.tolist())
        ]
        signs = np.array([(excess > 0) - (excess < 0) for excess in excesses])
        return np.where(self.equal, signs != 0, signs > 0)

    def contains(self, z: Rationals) -> bool:
        return not self.violated(z).any()


def feasible_points(qp: StandardForm) -> Polyhedron:
    return Polyhedron(sp.csr_array(qp.A), qp.u, qp.is_equality)


def farkas_vectors(qp: StandardForm) -> Polyhedron:
    """y ≥ 0 on the inequalities, Aᵀy = 0 and uᵀy = −1. A feasible x would give 0 = yᵀAx ≤ −1."""
    signs = -sp.eye_array(len(qp.u), format="csr")[np.flatnonzero(~qp.is_equality)]
    return _cone(qp.u, qp.A.T, signs)


def descent_rays(qp: StandardForm) -> Polyhedron:
    """Pd = 0, qᵀd = −1, and Ad ≤ 0 with equality on the equalities."""
    equal = qp.is_equality
    return _cone(qp.q, sp.vstack([qp.P, qp.A[equal]]), qp.A[~equal])


def _cone(cost: Vector, level: Any, below: Any) -> Polyhedron:
    """costᵀz = −1, level·z = 0 and below·z ≤ 0."""
    M = sp.csr_array(sp.vstack([sp.csr_array(cost[None, :]), level, below]))
    rows = np.arange(M.shape[0])
    return Polyhedron(M, np.where(rows == 0, -1.0, 0.0), rows <= level.shape[0])


def exact_row(rows: Any, i: int) -> Rationals:
    """Row i of a CSR matrix."""
    place = slice(rows.indptr[i], rows.indptr[i + 1])
    entries = zip(rows.indices[place].tolist(), rows.data[place].tolist(), strict=True)
    return {j: rational(value) for j, value in entries if value}
