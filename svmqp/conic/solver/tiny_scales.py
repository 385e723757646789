"""Refine an answer whose check has scales far below float64's rounding.

Computed data often holds 10⁻¹⁶ where 0 was meant. Such a row must be met to 10⁻²⁵, and active rows
that depend on each other then contradict each other slightly. So only the KKT equations with tiny
scales, the strict ones, are solved exactly. The others take up the difference.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.optimize
from flint import arb

from svmqp.conic.check import rules
from svmqp.conic.check.point import QPPoint
from svmqp.conic.check.rules import times
from svmqp.conic.solver.ball_newton import Step
from svmqp.conic.solver.scaled import FACTOR_ACCURACY, Scaled, typical
from svmqp.support.arrays import EPS, Mask, Vector
from svmqp.support.extended import precision, rounded
from svmqp.support.monitor import Monitor

BITS = 256
ALLOWED = 1e-11  # of its scale: the residual that an equation may keep, well within the default tol
LENIENCY = 50  # how much more a row may keep when it takes up what the strict ones leave
HARD, SOFT = 1e-14, 1e-4  # the regularisation of the strict equations, and of the others
MOST_ROUNDS, MOST_STEPS = 8, 6
NEARBY = 1e4  # times the largest violation: a row with more slack is left out of the linear program
TIGHT = 1e-9  # of that violation: a smaller slack is the linear program's rounding


def strict_steps(qp: Scaled, start: QPPoint, monitor: Monitor) -> Iterator[Step]:
    """Yield a refined point for each choice of the active rows that leaves no row violated."""
    point = _Iterate(qp, *qp.from_original(start))
    n, active = len(qp.q), point.y > qp.lower
    # An equation is strict if it may keep less than the rounding of the largest y, or x.
    noise = EPS * np.repeat([np.abs(point.y).max(initial=0), np.abs(point.x).max()], [n, len(qp.u)])
    for count in range(MOST_ROUNDS):
        allowed = np.maximum(ALLOWED * _scales(qp, point), noise * EPS**1.5)
        strict = allowed < noise
        allowed[n:] *= np.where(strict[n:] | (count == 0), 1, LENIENCY)
        point.refine(active, strict, allowed, from_float64=not count)
        monitor.count_step()
        if not np.isfinite(point.residual).all():
            return
        slack, y = point.residual[n:], qp.clip(point.y)
        violated = np.where(active, np.abs(slack), -slack) > allowed[n:]
        if not violated.any():
            yield point.without(_unbalanced(qp, y))
        active, dx = (active & (point.y >= qp.lower)) | violated, np.zeros(n)
        if unit := np.abs(slack[violated & strict[n:]]).max(initial=0.0):
            rows = strict[n:] & (active | (slack <= NEARBY * unit))
            if found := _resolved(qp, rows, slack / unit, y, monitor):
                dx, y[rows], active[rows] = unit * found[0], found[1], found[2]
            elif noise[-1] > unit / 100:  # they do conflict, so fewer of them can be strict
                noise[n:] = min(unit, noise[-1] / 10)
            else:
                return
        if monitor.out_of_time:
            return
        point.move(np.append(dx, y - point.y), to_zero=np.append(np.zeros(n, dtype=bool), y == 0))


class _Iterate:
    """z = (x, y) in balls, with the exact residual of the KKT equations: (−q, u) − Kz."""

    def __init__(self, qp: Scaled, x: Vector, y: Vector) -> None:
        self._qp, self._z = qp, np.full(len(x) + len(y), arb())
        self._exact = np.append(-qp.q, qp.u).astype(object)
        self.move(np.append(x, y))

    def move(self, step: Vector, to_zero: Mask | None = None) -> None:
        """Add the step to z, but set these entries to exactly 0."""
        with precision(BITS):
            change = step.astype(object) + arb()
            if to_zero is not None:
                change[to_zero] = -self._z[to_zero]
            self._z, self._exact = self._z + change, self._exact - times(self._qp.K, change)
        self.x, self.y = np.split(rounded(self._z), [len(self._qp.q)])
        self.residual = rounded(self._exact)

    def refine(self, active: Mask, strict: Mask, allowed: Vector, from_float64: bool) -> None:
        """Refine z on these rows until each equation is within what is allowed, or that stalls."""
        qp, is_x = self._qp, np.arange(len(strict)) < len(self.x)
        kept = np.append(np.ones(len(self.x), dtype=bool), active)
        diagonal = np.where(is_x, qp.ratio, -1 / qp.ratio) * np.where(strict, HARD, SOFT)
        solve = qp.kkt_matrix(active).factor(diagonal[kept], FACTOR_ACCURACY)
        wanted, previous, step = strict | is_x | from_float64, np.inf, np.zeros(len(kept))
        for _ in range(MOST_STEPS):
            step[kept] = solve(np.where(wanted, self.residual, 0.0)[kept])
            self.move(step)
            unmet = kept & (np.abs(self.residual) > allowed)
            if not 0 < (worst := np.abs(self.residual[unmet]).max(initial=0.0)) < previous / 4:
                break
            wanted, previous = strict | unmet, worst

    def without(self, rows: Mask) -> Step:
        """Return z with 0 for the multipliers of these rows."""
        x, y = np.split(self._z, [len(self.x)])
        return Step(x, np.where(rows, np.array(arb()), y), 0.0)


def _scales(qp: Scaled, point: _Iterate) -> Vector:
    """Return the scales that the check compares the dual and then the primal residual with."""
    _, of_gradient, of_rows = rules.scales_of(qp.original, qp.to_original(point.x, point.y).sums)
    return np.append(of_gradient * qp.columns, of_rows * qp.rows)


def _unbalanced(qp: Scaled, y: Vector) -> Mask:
    """Return the mask of the multipliers that are only noise, since they fail to cancel.

    In the gradient of a variable that has no cost, the multipliers must cancel each other.
    """
    A = qp.A[:, np.flatnonzero((qp.q == 0) & (qp.P.diagonal() == 0))]
    sizes, y, is_small = abs(A), y.copy(), np.abs(y) <= ALLOWED * np.abs(y).max(initial=0.0)
    while True:
        fails = np.abs(y @ A) > 10 * ALLOWED * (np.abs(y) @ sizes)
        if not (noisy := is_small & (y != 0) & (sizes @ fails > 0)).any():
            break
        y[noisy] = 0.0
    return y == 0


def _resolved(
    qp: Scaled, rows: Mask, slack: Vector, y: Vector, monitor: Monitor
) -> tuple[Vector, Vector, Mask] | None:
    """Return a step d that meets these rows, their new multipliers, and which of them are active.

    So close to the optimum the problem is linear: minimise −yᵀAd subject to Ad ≤ slack, on these
    rows. Its multipliers have the same Aᵀy, so the point stays stationary. None if it is unsolved.
    """
    A, equal, slack, y = qp.A[np.flatnonzero(rows)], qp.equal[rows], slack[rows], y[rows]
    below, unit = ~equal, typical(y)
    program = scipy.optimize.linprog(
        -(y @ A) / unit,
        A[below],
        slack[below],
        A[equal],
        slack[equal],
        bounds=(None, None),
        options={"time_limit": max(monitor.seconds_left, 0.0)},
    )
    if not program.success:
        return None
    new_y, active = np.empty(len(y)), equal.copy()
    new_y[equal], new_y[below] = -program.eqlin.marginals, np.maximum(-program.ineqlin.marginals, 0)
    active[below] = program.ineqlin.residual <= TIGHT
    return program.x, unit * new_y, active | (new_y > 0)
