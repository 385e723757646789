"""The check of any convex QP. Rounding error counts against an answer, never for it.

Each residual, plus the error of computing it, must be within tol of a scale that does not grow
with the magnitudes that cancel in it. docs/general-solver.md states the rules.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from svmqp.formulations.standard_form import StandardForm
from svmqp.optimality.check import Verdict, relative
from svmqp.optimality.general_sums import VANISHING, Sums
from svmqp.support.arrays import EPS, Vector

# The quadratic part decides w even where the linear part dwarfs it, as at tiny C, so errors are
# measured against it. It may also be 0, so it is taken to be at least this share of the linear
# part: little enough that float64 cannot pass by it at the default tol.
LEAST_BEND = 1e-6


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
