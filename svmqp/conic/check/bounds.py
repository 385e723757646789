"""Rigorous bounds on the minimum of a QP, in exact fractions, from any trial point.

docs/proofs.md has the proof. Only this file and `oracle.semidefinite` need to be trusted.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from flint import fmpq, fmpq_mat
from numpy.typing import NDArray

from svmqp.conic.form import StandardForm
from svmqp.support.arrays import Vector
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
