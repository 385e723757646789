"""The check of any convex QP. Rounding error counts against an answer, never for it.

Each residual, plus the error of computing it, must be within tol of a scale that does not grow
with the magnitudes that cancel in it. docs/general-solver.md states the rules.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from flint import arb
from numpy.typing import NDArray

from svmqp.conic.form import StandardForm
from svmqp.support.arrays import EPS, ROUNDING, Matrix, Vector
from svmqp.support.extended import LIMB_BITS, from_limbs, precision, rounded
from svmqp.support.verdict import Verdict, relative

Balls: TypeAlias = NDArray[np.object_]

GUARD_BITS = 128  # beyond the limbs' own, so that summing adds nothing to their rounding
# No relative accuracy can be asked of a 0. A sum that cancels to this share of its magnitudes,
# twice as far as float64 can see, is judged against that share.
VANISHING = EPS**2
# The quadratic part decides w even where the linear part dwarfs it, as at tiny C, so errors are
# measured against it. It may also be 0, so it is taken to be at least this share of the linear
# part: little enough that float64 cannot pass by it at the default tol.
LEAST_BEND = 1e-6


@dataclass(frozen=True, eq=False)
class Sums:
    """Each `sizes` is the sum of the magnitudes in a quantity, and `unit` times it is its error."""

    x: Vector
    y: Vector
    Px: Vector
    """Px."""
    gradient: Vector
    """Px + q + Aᵀy."""
    excess: Vector
    """Ax − u."""
    curvature: float
    """xᵀPx."""
    objective: float
    dual_objective: float
    Px_sizes: Vector
    gradient_sizes: Vector
    excess_sizes: Vector
    linear_size: float
    """|q|ᵀ|x| + |u|ᵀ|y|."""
    least_objective: float
    """An objective smaller than this counts as 0."""
    unit: float

    @classmethod
    def in_float64(cls, qp: StandardForm, x: Vector, y: Vector) -> Sums:
        return cls._of(qp, x, y, (qp.P @ x, qp.A @ x, qp.A.T @ y), ROUNDING)

    @classmethod
    def in_balls(cls, qp: StandardForm, x_limbs: Matrix, y_limbs: Matrix) -> Sums:
        bits = LIMB_BITS * max(len(x_limbs), len(y_limbs))
        with precision(bits + GUARD_BITS):
            x, y = balls(x_limbs), balls(y_limbs)
            return cls._of(qp, x, y, (times(qp.P, x), times(qp.A, x), times(qp.A.T, y)), 2.0**-bits)

    @classmethod
    def _of(cls, qp: StandardForm, x: Any, y: Any, products: Any, unit: float) -> Sums:
        Px, Ax, ATy = products
        floats = rounded if x.dtype == object else np.asarray
        x_sizes, y_sizes, A = np.abs(floats(x)), np.abs(floats(y)), abs(qp.A)
        curvature, Px_sizes = x @ Px, abs(qp.P) @ x_sizes
        linear_size = float(np.abs(qp.q) @ x_sizes + np.abs(qp.u) @ y_sizes)
        return cls(
            x=floats(x),
            y=floats(y),
            Px=floats(Px),
            gradient=floats(Px + qp.q + ATy),
            excess=floats(Ax - qp.u),
            curvature=float(curvature),
            objective=float(curvature / 2 + x @ qp.q + qp.offset),
            dual_objective=float(qp.offset - curvature / 2 - y @ qp.u),
            Px_sizes=Px_sizes,
            gradient_sizes=Px_sizes + np.abs(qp.q) + A.T @ y_sizes,
            excess_sizes=A @ x_sizes + np.abs(qp.u),
            linear_size=linear_size,
            least_objective=VANISHING * (abs(qp.offset) + linear_size + float(x_sizes @ Px_sizes)),
            unit=unit,
        )


def balls(limbs: Matrix | Vector) -> Balls:
    """A vector, or its limbs, as balls that NumPy can add and multiply."""
    return np.array(from_limbs(limbs), dtype=object)


def times(matrix: Any, vector: Balls) -> Balls:
    """A sparse float64 matrix times balls, at the current precision."""
    used = np.flatnonzero([not value.is_zero() for value in vector])
    rows, vector = sp.csr_array(matrix[:, used]), vector[used]
    product = np.full(matrix.shape[0], arb(), dtype=object)
    for i in np.flatnonzero(np.diff(rows.indptr)):
        place = slice(rows.indptr[i], rows.indptr[i + 1])
        product[i] = vector[rows.indices[place]].dot(rows.data[place])
    return product


def kkt_verdict(qp: StandardForm, sums: Sums, reported: Sums) -> Verdict:
    """`sums` has multipliers of the right sign, and `reported` the objectives that are shown."""
    residual = np.abs(sums.gradient) + sums.unit * sums.gradient_sizes
    held = qp.is_equality | (sums.y > 0)
    violation = np.where(held, np.abs(sums.excess), sums.excess) + sums.unit * sums.excess_sizes
    # The point is the optimum for q − residual and u + violation, which is worth this much more
    # or less, to first order.
    objective_error = float(np.abs(sums.x) @ residual + np.abs(sums.y) @ np.abs(violation))
    shown_error = abs(reported.dual_objective - sums.dual_objective) + sums.unit * abs(qp.offset)

    stake, spans = _stake(qp, sums), _spans(qp)
    forces = _forces(qp, sums, spans)
    needed = {
        "stationarity": _worst(residual, forces),
        "the constraints": _worst(violation, _reaches(qp, sums, spans, forces, stake)),
        "the objectives": max(
            relative(objective_error, stake),
            relative(objective_error + shown_error, max(abs(sums.objective), sums.least_objective)),
        ),
    }
    rule = max(needed, key=needed.__getitem__)
    return Verdict(max(needed[rule], EPS), rule)  # what is reported is rounded to float64


def _stake(qp: StandardForm, sums: Sums) -> float:
    """The scale of the objective: itself, or xᵀPx if that is less."""
    bend = max(sums.curvature, LEAST_BEND * sums.linear_size)
    part = bend if sums.Px_sizes.any() else sums.linear_size
    return max(min(abs(sums.objective), part), sums.least_objective)


def _spans(qp: StandardForm) -> Vector:
    """The change in each xⱼ that moves its rows by about their right-hand sides; 0 if none."""
    A = abs(qp.A)
    squares = A.multiply(A).T @ (qp.u != 0)
    return np.where(squares > 0, A.T @ np.abs(qp.u) / squares, 0.0)


def _forces(qp: StandardForm, sums: Sums, spans: Vector) -> Vector:
    """The scale of each entry of the gradient.

    A variable outside P is held to its own cost, however small, or else to the multipliers that
    balance in it. One in P is held to the least of Px, the costs, and the force that moves it by
    its span: with large features, a small error in w is a large one in f.
    """
    curved, costs = qp.P.diagonal() != 0, np.abs(qp.q)
    cost, bend = costs[curved].max(initial=0.0), np.abs(sums.Px).max()
    bend = max(bend, LEAST_BEND * cost) if bend else sums.gradient_sizes[curved].max(initial=0.0)
    forces = np.where(
        curved,
        _least_nonzero(bend, cost, abs(qp.P) @ spans),
        np.where(costs > 0, costs, sums.gradient_sizes),
    )
    return np.where(forces < np.inf, np.maximum(forces, VANISHING * sums.gradient_sizes), 0.0)


def _reaches(qp: StandardForm, sums: Sums, spans: Vector, forces: Vector, stake: float) -> Vector:
    """The scale of each row.

    It is the least of its right-hand side, what a telling change of x moves it by, and the
    violation that would cost the whole stake at the largest multiplier of its constraint.
    """
    diagonal = np.abs(qp.P.diagonal())
    yields = np.where(diagonal > 0, forces / diagonal, 0.0)
    changes = np.minimum(_least_nonzero(spans, yields), np.abs(sums.x).max())
    prices, unnamed = np.abs(sums.y), np.ones(len(qp.u), dtype=bool)
    for place in qp.rows.values():
        prices[place], unnamed[place] = prices[place].max(), False
    prices[unnamed] = prices[unnamed].max(initial=0.0)
    affordable = np.where(prices > 0, stake / prices, 0.0)
    reaches = _least_nonzero(np.abs(qp.u), abs(qp.A) @ changes, affordable)
    return np.where(reaches < np.inf, np.maximum(reaches, VANISHING * sums.excess_sizes), 0.0)


def _least_nonzero(*scales: Any) -> Any:
    return reduce(np.minimum, (np.where(scale > 0, scale, np.inf) for scale in scales))


def _worst(errors: Vector, scales: Vector) -> float:
    """The smallest tol with errors ≤ tol·scales."""
    worst = float(np.where(errors <= 0, 0.0, errors / scales).max(initial=0.0))
    return math.inf if math.isnan(worst) else worst
