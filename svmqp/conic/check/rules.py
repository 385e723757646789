"""The rules that define "optimal" for any convex QP. `kkt_verdict` states them all.

Each residual, plus the rounding error of computing it, must be within tol of a scale. No scale
grows with the terms that cancel in its residual, so rounding counts against an answer and never for
it. docs/mathematics/general-solver.md has the rules too. |·| is taken entry by entry.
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

from svmqp.conic.cones import tied
from svmqp.conic.form import StandardForm
from svmqp.support.arrays import EPS, ROUNDING, TINY, Mask, Matrix, Vector
from svmqp.support.extended import LIMB_BITS, from_limbs, precision, rounded
from svmqp.support.report import Verdict, relative

Balls: TypeAlias = NDArray[np.object_]

GUARD_BITS = 128  # beyond the limbs' own, so that summing adds nothing to their rounding
# A true 0 has no relative accuracy. So no scale is less than this share of the absolute values of
# the terms in its sum, which is twice as many digits as float64 has.
VANISHING = EPS**2
# The quadratic part decides w even where the linear part dwarfs it, as at tiny C, so errors are
# measured against it. It may also be 0, so it is taken to be at least this share of the linear
# part: little enough that float64 cannot pass by it at the default tol.
LEAST_CURVATURE = 1e-6
# With cones there are no more digits than float64 to fall back on. So this takes the place of
# VANISHING, and at the default tol a sum that cancels must be right to 10⁻¹³ of its terms.
CONIC_FLOOR = 1e-4
FAR = 10.0  # times the constants of a cone and of the tight rows: the most that this floor can be


@dataclass(frozen=True, eq=False)
class Sums:
    """The residuals and objectives at a point (x, y), with what bounds their rounding errors.

    Each `*_sizes` adds up the absolute values of a quantity's terms. That quantity's rounding error
    is taken to be `unit` times it.
    """

    x: Vector
    y: Vector
    Px: Vector
    gradient: Vector
    """Px + q + Aᵀy."""
    excess: Vector
    """Ax − u."""
    curvature: float
    """xᵀPx."""
    objective: float
    """½xᵀPx + qᵀx + offset."""
    dual_objective: float
    """offset − ½xᵀPx − uᵀy."""
    Px_sizes: Vector
    """|P||x|."""
    gradient_sizes: Vector
    """|P||x| + |q| + |A|ᵀ|y|."""
    excess_sizes: Vector
    """|A||x| + |u|."""
    linear_size: float
    """|q|ᵀ|x| + |u|ᵀ|y|."""
    least_objective: float
    """VANISHING·(|offset| + linear_size + |x|ᵀ|P||x|). A smaller objective counts as 0."""
    unit: float
    """The relative rounding error of the arithmetic that was used."""
    y_sizes: Vector
    """|y|. Here and in `excess_sizes`, each row of a cone has the largest size in that cone."""
    floor: float
    """The least share of a sum's terms that its scale can be: VANISHING, or CONIC_FLOOR."""

    @classmethod
    def in_float64(cls, qp: StandardForm, x: Vector, y: Vector) -> Sums:
        return cls._of(qp, x, y, (qp.P @ x, qp.A @ x, qp.A.T @ y), ROUNDING)

    @classmethod
    def in_balls(cls, qp: StandardForm, x_limbs: Matrix, y_limbs: Matrix) -> Sums:
        """Return the sums of a point that is given as limbs, computed with all of its digits."""
        bits = LIMB_BITS * max(len(x_limbs), len(y_limbs))
        with precision(bits + GUARD_BITS):
            x, y = balls(x_limbs), balls(y_limbs)
            return cls._of(qp, x, y, (times(qp.P, x), times(qp.A, x), times(qp.A.T, y)), 2.0**-bits)

    @classmethod
    def _of(cls, qp: StandardForm, x: Any, y: Any, products: Any, unit: float) -> Sums:
        Px, Ax, ATy = products
        floats = rounded if x.dtype == object else np.asarray
        x_sizes, y_sizes, A = np.abs(floats(x)), tied(qp.cones, np.abs(floats(y))), abs(qp.A)
        curvature, Px_sizes = x @ Px, abs(qp.P) @ x_sizes
        linear_size = float(np.abs(qp.q) @ x_sizes + np.abs(qp.u) @ y_sizes)
        excess_sizes = tied(qp.cones, A @ x_sizes + np.abs(qp.u))
        objective = float(curvature / 2 + x @ qp.q + qp.offset)
        terms = abs(qp.offset) + linear_size + float(x_sizes @ Px_sizes)
        least_objective = VANISHING * terms
        if qp.cones:
            # Only rows that cancel can hide a 0. A huge slack, as in −log(t) far out, hides none.
            cancels = tied(qp.cones, np.abs(floats(Ax - qp.u))) <= EPS**0.5 * excess_sizes
            if abs(objective) <= ROUNDING * (terms + y_sizes @ (cancels * excess_sizes)):
                least_objective = CONIC_FLOOR * (terms + float(y_sizes @ excess_sizes))
                # Huge multipliers, as where the constraints have no interior, excuse nothing.
                reach = terms - linear_size + float(np.abs(qp.q).sum() * x_sizes.max())
                least_objective = min(least_objective, reach or math.inf)
        return cls(
            x=floats(x),
            y=floats(y),
            Px=floats(Px),
            gradient=floats(Px + qp.q + ATy),
            excess=floats(Ax - qp.u),
            curvature=float(curvature),
            objective=objective,
            dual_objective=float(qp.offset - curvature / 2 - y @ qp.u),
            Px_sizes=Px_sizes,
            gradient_sizes=Px_sizes + np.abs(qp.q) + A.T @ y_sizes,
            excess_sizes=excess_sizes,
            linear_size=linear_size,
            least_objective=least_objective,
            unit=unit,
            y_sizes=y_sizes,
            floor=CONIC_FLOOR if qp.cones else VANISHING,
        )

    def violations(self, qp: StandardForm) -> Vector:
        """Return |Ax − u| on the equalities and where y > 0, and the signed Ax − u elsewhere.

        Treating a row with y > 0 as an equality is what checks complementary slackness. On a
        cone it is how far u − Ax is from the slack of `complementary_pair`.
        """
        violations = np.where(qp.is_equality | (self.y > 0), np.abs(self.excess), self.excess)
        if qp.cones:
            slack = self.complementary_pair(qp)[0]
            violations[qp.is_curved] = np.abs(slack + self.excess)[qp.is_curved]
        return violations

    def complementary_pair(self, qp: StandardForm) -> tuple[Vector, Vector]:
        """Return u − Ax and y, moved on each cone to a pair with s ∈ K, y ∈ K* and sᵀy = 0.

        With each of the two divided by its size, y − s is split into its projection on K* and the
        rest. By Moreau's decomposition, those parts are such a pair. One that is so already stays.
        """
        s, y = -self.excess, self.y.copy()
        for cone in qp.cones:
            s_size, y_size = self.excess_sizes[cone.rows], self.y_sizes[cone.rows]
            z = y[cone.rows] / np.maximum(y_size, TINY) - s[cone.rows] / np.maximum(s_size, TINY)
            nearest = cone.project_on_dual(z)[0]
            s[cone.rows], y[cone.rows] = s_size * (nearest - z), y_size * nearest
        return s, y


def balls(limbs: Matrix | Vector) -> Balls:
    """Return a vector, or the sum of its limbs, as balls that NumPy can add and multiply."""
    return np.array(from_limbs(limbs), dtype=object)


def times(matrix: sp.sparray, vector: Balls) -> Balls:
    """Return matrix @ vector in ball arithmetic, at the current precision."""
    used = np.flatnonzero([not value.is_zero() for value in vector])
    rows, vector = sp.csr_array(matrix[:, used]), vector[used]
    product = np.full(matrix.shape[0], arb(), dtype=object)
    for i in np.flatnonzero(np.diff(rows.indptr)):
        place = slice(rows.indptr[i], rows.indptr[i + 1])
        product[i] = vector[rows.indices[place]].dot(rows.data[place])
    return product


def kkt_verdict(qp: StandardForm, sums: Sums, reported: Sums) -> Verdict:
    """Return the smallest tol at which a point is optimal, and the rule that sets it.

    With the rounding error of computing them added, the dual and the primal residual are

        r = |Px + q + Aᵀy| + unit·gradient_sizes
        e = `Sums.violations` + unit·excess_sizes

    The point is optimal at tol if all of these hold:

        stationarity     rⱼ ≤ tol·`_gradient_scales`ⱼ for each variable j
        the constraints  eᵢ ≤ tol·`_row_scales`ᵢ for each row i
        the objectives   E ≤ tol·`_objective_scale`, where E = |x|ᵀr + |y|ᵀ|e|, and
                         E + D ≤ tol·max(|objective|, least_objective), where
                         D = |reported dual objective − dual objective| + unit·|offset|

    The point is the exact optimum of a QP whose q and u differ by the residuals, so E bounds the
    error of its objective, to first order. `sums` must have y in the dual cone. `reported`
    is from the multipliers as they were given, whose objectives the user sees.
    """
    dual_residual = np.abs(sums.gradient) + sums.unit * sums.gradient_sizes
    primal_residual = sums.violations(qp) + sums.unit * sums.excess_sizes
    error = float(np.abs(sums.x) @ dual_residual + sums.y_sizes @ np.abs(primal_residual))
    reported_error = abs(reported.dual_objective - sums.dual_objective) + sums.unit * abs(qp.offset)

    objective_scale, gradient_scales, row_scales = scales_of(qp, sums)
    needed = {
        "stationarity": _worst_ratio(dual_residual, gradient_scales),
        "the constraints": _worst_ratio(primal_residual, row_scales),
        "the objectives": max(
            relative(error, objective_scale),
            relative(error + reported_error, max(abs(sums.objective), sums.least_objective)),
        ),
    }
    rule = max(needed, key=needed.__getitem__)
    return Verdict(max(needed[rule], EPS), rule)  # what is reported is rounded to float64


def scales_of(qp: StandardForm, sums: Sums) -> tuple[float, Vector, Vector]:
    """Return what the objective's error, the dual residual and the primal one are compared with."""
    of_objective, of_x = _objective_scale(sums), _variable_scales(qp)
    of_gradient = _gradient_scales(qp, sums, of_x)
    return of_objective, of_gradient, _row_scales(qp, sums, of_x, of_gradient, of_objective)


def _objective_scale(sums: Sums) -> float:
    """Return the scale that the objective's error is compared with.

    It is max(min(|objective|, c), least_objective), where c = max(xᵀPx, LEAST_CURVATURE·L) and
    L = |q|ᵀ|x| + |u|ᵀ|y|. If |P||x| = 0, as in an LP, then c = L.
    """
    curvature = max(sums.curvature, max(LEAST_CURVATURE, sums.floor) * sums.linear_size)
    deciding_part = curvature if sums.Px_sizes.any() else sums.linear_size
    return max(min(abs(sums.objective), deciding_part), sums.least_objective)


def _variable_scales(qp: StandardForm) -> Vector:
    """Return the change sⱼ in each xⱼ that moves its rows by about their right-hand sides.

    It is the least-squares fit sⱼ = Σᵢ|Aᵢⱼ||uᵢ| / ΣᵢAᵢⱼ² over the rows with uᵢ ≠ 0, or 0 if xⱼ is
    in no such row.
    """
    A = abs(qp.A)
    squares = A.multiply(A).T @ (qp.u != 0)
    return np.where(squares > 0, A.T @ np.abs(qp.u) / squares, 0.0)


def _gradient_scales(qp: StandardForm, sums: Sums, x_scales: Vector) -> Vector:
    """Return the scale gⱼ that each entry of the dual residual is compared with.

    If Pⱼⱼ = 0, it is the variable's own cost |qⱼ|, however small. With no cost it is
    gradient_sizesⱼ, the size of the multipliers that must cancel in that entry.

    If Pⱼⱼ ≠ 0, it is the smallest of these three that is not 0:

    1. The largest cost of such a variable, c = max{|qₖ| : Pₖₖ ≠ 0}.
    2. max(‖Px‖∞, LEAST_CURVATURE·c). If Px = 0, it is max{gradient_sizesₖ : Pₖₖ ≠ 0}.
    3. (|P|s)ⱼ, the change in the gradient when x moves by its scales s. This matters with large
       features, where a small error in w is a large one in f.

    The result is at least floor·gradient_sizesⱼ. If all three are 0, it is 0.
    """
    is_quadratic, costs = qp.P.diagonal() != 0, np.abs(qp.q)
    largest_cost = costs[is_quadratic].max(initial=0.0)
    if largest_Px := np.abs(sums.Px).max():
        Px_scale = max(largest_Px, LEAST_CURVATURE * largest_cost)
    else:
        Px_scale = sums.gradient_sizes[is_quadratic].max(initial=0.0)
    scales = np.where(
        is_quadratic,
        _least_nonzero(Px_scale, largest_cost, abs(qp.P) @ x_scales),
        np.where(costs > 0, costs, sums.gradient_sizes),
    )
    return np.where(scales < np.inf, np.maximum(scales, sums.floor * sums.gradient_sizes), 0.0)


def _row_scales(
    qp: StandardForm, sums: Sums, x_scales: Vector, gradient_scales: Vector, objective_scale: float
) -> Vector:
    """Return the scale that each row's violation is compared with.

    It is the smallest of these three that is not 0:

    1. The right-hand side, |uᵢ|.
    2. (|A|d)ᵢ, how far the row moves when x changes by a significant amount d. Here
       dⱼ = min(sⱼ, gⱼ/|Pⱼⱼ|, ‖x‖∞), with the variable scales s and the gradient scales g. Either
       of the first two is left out where it is 0 or undefined.
    3. objective_scale / max|yₖ|, the violation that would change the objective by its whole scale.
       The maximum is over the rows k of the same named constraint; unnamed rows count as one.

    The result is at least floor·excess_sizesᵢ. If all three are 0, it is 0.
    """
    diagonal = np.abs(qp.P.diagonal())
    newton_steps = np.where(diagonal > 0, gradient_scales / diagonal, 0.0)
    changes = np.minimum(_least_nonzero(x_scales, newton_steps), np.abs(sums.x).max())
    largest_y = sums.y_sizes.copy()
    constraints: list[slice | Mask] = [*qp.rows.values(), qp.unnamed_rows]
    for rows in constraints:
        largest_y[rows] = largest_y[rows].max(initial=0.0)
    by_objective = np.where(largest_y > 0, objective_scale / largest_y, 0.0)
    sides, moves = (tied(qp.cones, each) for each in (np.abs(qp.u), abs(qp.A) @ changes))
    scales, least = _least_nonzero(sides, moves, by_objective), sums.floor * sums.excess_sizes
    if qp.cones:  # or a far enough point would seem to meet ‖(x, 1)‖ ≤ x
        is_tight = np.abs(sums.excess) <= EPS**0.5 * sums.excess_sizes
        most = FAR * np.maximum(sides, np.abs(qp.u[is_tight]).max(initial=0.0))
        least = np.where(qp.is_curved & (sides > 0), np.minimum(least, most), least)
    return np.where(scales < np.inf, np.maximum(scales, least), 0.0)


def _least_nonzero(*scales: Vector | float) -> Vector:
    """Return the smallest positive scale, entry by entry, or ∞ where there is none."""
    return reduce(np.minimum, (np.where(scale > 0, scale, np.inf) for scale in scales))


def _worst_ratio(errors: Vector, scales: Vector) -> float:
    """Return the smallest tol with errors ≤ tol·scales, or ∞ if there is a NaN."""
    worst = float(np.where(errors <= 0, 0.0, errors / scales).max(initial=0.0))
    return math.inf if math.isnan(worst) else worst
