"""The proofs, in exact fractions: bounds on a minimum, and that a problem has none.

See docs/mathematics/proofs.md. Only this file and `oracle.semidefinite` need to be trusted.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from flint import fmpq, fmpq_mat
from numpy.typing import NDArray

from svmqp.conic.cones import Cone, among
from svmqp.conic.form import StandardForm
from svmqp.support.arrays import Mask, Vector
from svmqp.support.extended import LIMB_BITS, rational

Fractions: TypeAlias = NDArray[np.object_]

Ends: TypeAlias = list[fmpq | None]  # None is infinite


def upper_bound(qp: StandardForm, x: Fractions) -> fmpq | None:
    """Return the objective at x, or None if x is not feasible."""
    excess = product(qp.A, x) - fractions(qp.u)
    if not _in_cone(qp, -excess) or (excess[qp.is_equality] != 0).any():
        return None
    return x @ (product(qp.P, x) / 2 + fractions(qp.q)) + rational(qp.offset)


def lower_bound(qp: StandardForm, z: Fractions, y: Fractions, curvatures: Fractions) -> fmpq | None:
    """Return a lower bound on the minimum, or None for −∞.

    It holds for any z, any y ≥ 0 on the inequalities, and any `curvatures` c with P ⪰ diag(c). A
    feasible x = z + d has objective ≥ L(x, y) ≥ L(z, y) + Σ(rⱼdⱼ + ½cⱼdⱼ²), where r = ∇L(z, y).
    Each term is minimised within xⱼ's own bounds.
    """
    if not _in_cone(qp, y, dual=True):
        return None
    Px = (product(qp.P, z) + product(qp.P.T, z)) / 2
    cost = fractions(qp.q) + product(qp.A.T, y)
    value = z @ (Px / 2 + cost) - sum(y * fractions(qp.u)) + rational(qp.offset)
    for at, slope, curvature, *ends in zip(z, Px + cost, curvatures, *box(qp), strict=True):
        low, high = (None if end is None else end - at for end in ends)
        if (least := _parabola_minimum(slope, curvature, low, high)) is None:
            return None
        value += least
    return value


def _in_cone(qp: StandardForm, v: Fractions, dual: bool = False) -> bool:
    """Whether v is proven to be ≥ 0 on the inequalities, and in each cone or its dual."""
    is_inside = (cone.contains(v[cone.rows], dual=dual).all() for cone in qp.cones)
    return not (v[qp.is_inequality] < 0).any() and all(is_inside)


def _parabola_minimum(
    slope: fmpq, curvature: fmpq, low: fmpq | None, high: fmpq | None
) -> fmpq | None:
    """Return the minimum of slope·d + ½·curvature·d² over low ≤ d ≤ high, or None for −∞."""
    if curvature > 0:
        step = -slope / curvature
        step = step if low is None else max(step, low)
        steps = [step if high is None else min(step, high)]
    elif curvature < 0:
        steps = [low, high]
    else:
        steps = [low if slope > 0 else high if slope < 0 else fmpq()]
    if any(d is None for d in steps):
        return None
    return min(d * (slope + curvature * d / 2) for d in steps)


def box(qp: StandardForm) -> tuple[Ends, Ends]:
    """Return the lower and upper bounds on each xⱼ that the rows with a single entry set."""
    A, equal = sp.csr_array(qp.A), qp.is_equality
    lows, highs = ([list[fmpq]() for _ in qp.q] for _ in range(2))
    entries = sp.coo_array(sp.diags_array(1.0 * (((A != 0).sum(axis=1) == 1) & ~qp.is_curved)) @ A)
    for i, j, entry in zip(entries.row, entries.col, entries.data, strict=True):
        if entry > 0 or (entry and equal[i]):
            highs[j].append(rational(qp.u[i]) / rational(entry))
        if entry < 0 or (entry and equal[i]):
            lows[j].append(rational(qp.u[i]) / rational(entry))
    return [max(ends, default=None) for ends in lows], [min(ends, default=None) for ends in highs]


def fractions(values: Vector) -> Fractions:
    return np.array([*map(rational, values.tolist())], dtype=object)


def product(matrix: sp.sparray, vector: Fractions) -> Fractions:
    """Return matrix @ vector exactly, for a float64 matrix. Each row is summed in integers."""
    used = np.flatnonzero(vector != 0)
    rows, result = sp.csr_array(matrix[:, used]), np.full(matrix.shape[0], fmpq(), dtype=object)
    numerators, denominator = fmpq_mat(1, len(used), list(vector[used])).numer_denom()
    whole = np.array([*map(int, numerators.entries())], dtype=object)
    mantissas, exponents = np.frexp(rows.data.astype(float))
    digits = np.ldexp(mantissas, LIMB_BITS).astype(np.int64)
    for i in np.flatnonzero(np.diff(rows.indptr)):
        place = slice(rows.indptr[i], rows.indptr[i + 1])
        least = int(exponents[place].min())
        entries = digits[place].astype(object) << (exponents[place] - least).astype(object)
        total = fmpq(entries @ whole[rows.indices[place]], denominator)
        result[i] = total * fmpq(2) ** (least - LIMB_BITS)
    return result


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
