"""The proximal method of multipliers in high precision, where it can be as stiff as need be.

A bound only adds to the diagonal. The variables that are alone in P are eliminated, and so soften
the other rows. What is left is solved as a dense matrix, in the smaller of two forms.

Each step minimises a function that is strongly convex and has no constraints, so it needs no
feasible start, and no rule for dependent rows or flat directions.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from flint import arb, arb_mat

from svmqp.conic.check.rules import Balls, balls, times
from svmqp.conic.solver.scaled import Scaled
from svmqp.support.arrays import Mask, Vector
from svmqp.support.extended import precision, rounded
from svmqp.support.monitor import Monitor

MOST_UNKNOWNS = 700  # one solve then takes some seconds, during which Ctrl-C has to wait
BYTES_PER_BALL = 600.0  # with its digits, its copies, and the Python object that carries it
# A variable that a bound holds this much harder than P couples it is taken to be alone in P.
# One round of refinement then leaves an error of this share.
WEAK_COUPLING = 2.0**-20
# The stiffness is 2 to these powers. It starts where float64 gave up, and ends far past the
# conditioning of any problem whose data is float64.
STIFFNESS_BITS = range(24, 320, 8)
# A system's condition number is the stiffness squared, and a multiplier is a residual times it.
BASE_BITS, BITS_PER_STIFFNESS_BIT = 256, 3
# The scaled P has entries near 1. The first pulls must outweigh their rounding, so that the steps
# stay convex until they are near the answer.
LEAST_RATIO = 2.0**-8
NEWTON_STEPS = 200
MOST_WORK = 2e10  # the sum of the cubes of the systems' sizes: some minutes
LEAST_WORK = 200**3 / 2  # what a step is charged, however small: a few thousand steps in all


class MemoryLimited(Protocol):
    """What knows the memory limit: a formulation, or its rows."""

    def require_memory(self, needed: float, work: str, way_out: str, /) -> None: ...


class TooLarge(Exception):
    """The dense matrix would have more than MOST_UNKNOWNS rows."""


class BallSystem:
    """Make and use it at one precision."""

    def __init__(
        self, qp: Scaled, active: Mask, gain: float, pull: float, data: MemoryLimited
    ) -> None:
        self._qp, self._gain, self._pull = qp, gain, pull
        self._A = qp.A[np.flatnonzero(active)]
        bounds = qp.A[np.flatnonzero(active & qp.is_bound)]
        rows = qp.A[np.flatnonzero(active & ~qp.is_bound)]
        across = sp.csr_array(qp.P - sp.diags_array(qp.P.diagonal()))
        coupling = abs(across).sum(axis=1)
        alone = coupling <= WEAK_COUPLING * gain * bounds.power(2).sum(axis=0)
        # With few rows, their multipliers are unknowns. With many, they are eliminated too, which
        # is cheap if each eliminated variable is in one row only, as a slack is.
        slacks = alone & ((rows != 0).sum(axis=0) <= 1)
        self._keeps_rows = rows.shape[0] < np.sum(alone & ~slacks)
        self._gone = alone if self._keeps_rows else slacks
        self._is_exact = not coupling[self._gone].any()
        kept, gone = np.flatnonzero(~self._gone), np.flatnonzero(self._gone)
        self.size = len(kept) + self._keeps_rows * rows.shape[0]
        if self.size > MOST_UNKNOWNS:
            raise TooLarge
        length = len(gone) if self._keeps_rows else rows.shape[0]
        data.require_memory(
            BYTES_PER_BALL * self.size * (self.size + length),
            f"The precise finish on {self.size:,} unknowns",
            "Centre and scale X, raise tol",
        )

        held = _weighted_squares(bounds.T, balls(np.full(bounds.shape[0], gain)))
        diagonal = held + qp.P.diagonal() + pull
        self._give, self._on_gone, self._on_kept = 1 / diagonal[gone], rows[:, gone], rows[:, kept]
        H, B = across[kept][:, kept].toarray().astype(object), self._on_kept.toarray()
        np.fill_diagonal(H, diagonal[kept])
        if self._keeps_rows:
            softness = np.array(_gram(self._on_gone.T.toarray(), self._give).entries())
            softness[:: len(B) + 1] += 1 / balls(np.array([gain]))
            self._matrix = _ball_matrix(np.block([[H, B.T], [B, -softness.reshape(len(B), -1)]]))
        else:
            self._stiffness = gain / (_weighted_squares(self._on_gone, self._give) * gain + 1)
            self._matrix = _ball_matrix(H) + _gram(B, self._stiffness)

    def solve(self, force: Balls) -> Balls | None:
        """None if the matrix is singular, which only an indefinite P can make it."""
        try:
            dx = self._sweep(force)
            if not self._is_exact:
                pressure = times(self._A.T, times(self._A, dx)) * self._gain
                dx = dx + self._sweep(force - times(self._qp.P, dx) - dx * self._pull - pressure)
        except ZeroDivisionError:
            return None
        return midpoints(dx)

    def _sweep(self, force: Balls) -> Balls:
        gone, kept, dx = self._gone, ~self._gone, force.copy()
        yielded = times(self._on_gone, force[gone] * self._give)
        if self._keeps_rows:
            dx[kept], pressure = np.split(self._dense([*force[kept], *-yielded]), [kept.sum()])
        else:
            dx[kept] = self._dense(force[kept] - times(self._on_kept.T, self._stiffness * yielded))
            pressure = self._stiffness * (times(self._on_kept, dx[kept]) + yielded)
        dx[gone] = (force[gone] - times(self._on_gone.T, pressure)) * self._give
        return midpoints(dx)

    def _dense(self, right: Any) -> Balls:
        column = arb_mat(self.size, 1, list(right))
        return midpoints(self._matrix.solve(column, algorithm="approx").entries())


def midpoints(values: Balls) -> Balls:
    """Without radii, which would make comparisons undecided. The check does the verifying."""
    return np.array([value.mid() for value in values], dtype=object)


def _weighted_squares(matrix: Any, weights: Balls) -> Balls:
    """Σⱼ Mᵢⱼ²·weightsⱼ, without rounding the squares to float64."""
    entries, sums = sp.coo_array(matrix), balls(np.zeros(matrix.shape[0]))
    np.add.at(sums, entries.row, weights[entries.col] * entries.data * entries.data)
    return sums


def _gram(matrix: Any, weights: Balls) -> arb_mat:
    """Mᵀ·diag(weights)·M."""
    return _ball_matrix(matrix.T) * _ball_matrix(weights[:, None] * matrix)


def _ball_matrix(entries: Any) -> arb_mat:
    return arb_mat(*entries.shape, entries.ravel().tolist())


@dataclass(frozen=True, eq=False)
class Step:
    """Where a step ended in the scaled problem, and how long it was."""

    x: Balls
    y: Balls
    length: float


def proximal_steps(
    qp: Scaled, x_start: Vector, y_start: Vector, data: MemoryLimited, monitor: Monitor
) -> Iterator[Step]:
    """Ever stiffer steps, at ever more bits. The caller stops when it has what it needs."""
    with precision(BASE_BITS):
        x, y, work = balls(x_start), balls(y_start), 0.0
    ratio = max(qp.ratio, LEAST_RATIO)
    for power in STIFFNESS_BITS:
        bits = BASE_BITS + BITS_PER_STIFFNESS_BIT * power
        lagrangian = _AugmentedLagrangian(qp, x, y, ratio * 2.0**power, ratio / 2.0**power)
        with precision(bits):
            unclipped = lagrangian.unclipped(x)
        for _ in range(NEWTON_STEPS):
            with precision(bits):
                active = lagrangian.active(unclipped)
                system = BallSystem(qp, active, lagrangian.gain, lagrangian.pull, data)
                if (moved := lagrangian.newton_step(x, unclipped, system)) is None:
                    return
                x, unclipped = moved
            monitor.count_step()
            work += max(system.size**3, LEAST_WORK)
            if work > MOST_WORK or monitor.out_of_time:
                return
            if np.array_equal(active, lagrangian.active(unclipped)):
                break
        with precision(bits):
            y = lagrangian.clip(unclipped)
            length = qp.length(rounded(x - lagrangian.x), rounded(y - lagrangian.y))
        yield Step(x, y, length)


@dataclass(frozen=True, eq=False)
class _AugmentedLagrangian:
    """½zᵀPz + qᵀz + ½·pull·‖z − x‖² + ‖clip(y + gain·(Az − u))‖² / (2·gain), as a function of z."""

    qp: Scaled
    x: Balls
    y: Balls
    gain: float
    pull: float

    def unclipped(self, z: Balls) -> Balls:
        return midpoints(self.y + (times(self.qp.A, z) - self.qp.u) * self.gain)

    def active(self, unclipped: Balls) -> Mask:
        return self.qp.equal | (unclipped > 0)

    def clip(self, unclipped: Balls) -> Balls:
        return np.where(self.active(unclipped), unclipped, np.array(arb()))

    def newton_step(
        self, z: Balls, unclipped: Balls, system: BallSystem
    ) -> tuple[Balls, Balls] | None:
        """The next z and its unclipped multipliers; None if the function falls without end."""
        qp = self.qp
        smooth = times(qp.P, z) + qp.q + (z - self.x) * self.pull
        force = midpoints(-smooth - times(qp.A.T, self.clip(unclipped)))
        if (dz := system.solve(force)) is None:
            return None
        decrement = (dz @ force).mid()
        if decrement == 0:
            return z, unclipped
        if decrement < 0:  # P is indefinite by rounding, and downhill is the other way
            dz, decrement = -dz, -decrement
        speed = midpoints(times(qp.A, dz) * self.gain)
        bend = dz @ (times(qp.P, dz) + dz * self.pull)
        if (t := self._line_search(unclipped, speed, decrement, bend)) is None:
            return None
        return midpoints(z + dz * t), midpoints(unclipped + speed * t)

    def _line_search(self, unclipped: Balls, speed: Balls, decrement: arb, bend: arb) -> arb | None:
        """The first root of the derivative along the step, which is piecewise linear in t."""
        active, weights = self.active(unclipped), speed * speed / self.gain
        crossing = np.flatnonzero(~self.qp.equal & np.where(active, speed < 0, speed > 0))
        kinks = midpoints(-unclipped[crossing] / speed[crossing])
        t, value, slope = arb(), -decrement, (bend + weights[active].sum()).mid()
        for k in np.argsort(kinks):
            if (reached := (value + slope * (kinks[k] - t)).mid()) >= 0:
                break
            row = crossing[k]
            t, value = kinks[k], reached
            slope = (slope - weights[row] if active[row] else slope + weights[row]).mid()
        return (t - value / slope).mid() if slope > 0 else None
