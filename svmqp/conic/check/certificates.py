"""The linear conditions that prove a QP infeasible or unbounded, checked in exact fractions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from flint import fmpq

from svmqp.conic.cones import Cone, among
from svmqp.conic.form import StandardForm
from svmqp.support.arrays import Mask, Vector
from svmqp.support.extended import rational

Rationals: TypeAlias = dict[int, fmpq]  # a sparse vector


@dataclass(frozen=True, eq=False)
class Region:
    """The z with Mz ≤ b, and Mz = b on the rows that `equal` marks.

    On the rows of any `cones`, b − Mz is in that cone instead, or with `dual` in its dual cone.
    """

    M: sp.csr_array
    b: Vector
    equal: Mask
    cones: tuple[Cone, ...] = ()
    dual: bool = False

    def violated(self, z: Rationals) -> Mask:
        """Return the mask of the rows that z violates, in exact arithmetic."""
        columns, values = list(z), list(z.values())
        rows = sp.csr_array(self.M[:, columns])
        excesses = [
            sum((entry * values[j] for j, entry in exact_row(rows, i).items()), -rational(side))
            for i, side in enumerate(self.b.tolist())
        ]
        signs = np.array([(excess > 0) - (excess < 0) for excess in excesses])
        violated = np.where(self.equal, signs != 0, signs > 0)
        for cone in self.cones:
            slacks = ([-excesses[i] for i in line] for line in cone.rows)
            violated[cone.rows] = ~cone.contains(slacks, dual=self.dual)[:, None]
        return violated

    def contains(self, z: Rationals) -> bool:
        return not self.violated(z).any()


def feasible_points(qp: StandardForm) -> Region:
    return Region(sp.csr_array(qp.A), qp.u, qp.is_equality, qp.cones)


def farkas_vectors(qp: StandardForm) -> Region:
    """Return the set of y that prove the QP infeasible.

    They have y in the dual cone, Aᵀy = 0 and uᵀy = −1. A feasible x would then give 0 = yᵀAx
    ≤ −1.
    """
    signs = -sp.eye_array(len(qp.u), format="csr")[np.flatnonzero(~qp.is_equality)]
    return replace(_normalised_cone(qp, qp.u, qp.A.T, signs), dual=True)


def descent_rays(qp: StandardForm) -> Region:
    """Return the set of directions d that prove a feasible QP unbounded.

    They have Pd = 0, qᵀd = −1, and −Ad in the cone: Ad ≤ 0, with equality on the equalities.
    """
    equal = qp.is_equality
    return _normalised_cone(qp, qp.q, sp.vstack([qp.P, qp.A[equal]]), qp.A[~equal])


def _normalised_cone(
    qp: StandardForm, cost: Vector, equalities: sp.sparray, inequalities: sp.sparray
) -> Region:
    """Return the set of z with costᵀz = −1, equalities·z = 0 and inequalities·z ≤ 0.

    There is one inequality for each row of `qp` but its equalities, and they have those rows'
    cones.
    """
    M = sp.csr_array(sp.vstack([sp.csr_array(cost[None, :]), equalities, inequalities]))
    rows = np.arange(M.shape[0])
    cones = among(qp.cones, ~qp.is_equality, first=1 + equalities.shape[0])
    return Region(M, np.where(rows == 0, -1.0, 0.0), rows <= equalities.shape[0], cones)


def exact_row(rows: sp.csr_array, i: int) -> Rationals:
    """Return the nonzero entries of row i as fractions, by column."""
    place = slice(rows.indptr[i], rows.indptr[i + 1])
    entries = zip(rows.indices[place].tolist(), rows.data[place].tolist(), strict=True)
    return {j: rational(value) for j, value in entries if value}
