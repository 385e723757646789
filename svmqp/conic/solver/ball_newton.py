"""The proximal method of multipliers in high precision, where the penalty can be huge.

Each step minimises a function that is strongly convex and has no constraints, so it needs no
feasible start, and no rule for dependent rows or flat directions.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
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
# A variable's off-diagonal entries of P are ignored if they are below this share of the penalty on
# its active bound. One round of refinement then leaves an error of this share.
WEAK_COUPLING = 2.0**-20
# The penalty is 2 to these powers. It starts where float64 gave up, and ends far past the
# conditioning of any problem whose data is float64.
PENALTY_BITS = range(24, 320, 8)
# A system's condition number is the penalty squared, and a multiplier is a residual times it.
BASE_BITS, BITS_PER_PENALTY_BIT = 256, 3
# The scaled P has entries near 1. The first values of σ must outweigh their rounding, so that the
# steps stay convex until they are near the answer.
LEAST_RATIO = 2.0**-8
NEWTON_STEPS = 200
MOST_WORK = 2e10  # the sum of the cubes of the systems' sizes: some minutes
LEAST_WORK = 200**3 / 2  # what a step is charged, however small: a few thousand steps in all


class MemoryLimited(Protocol):
    """Anything that knows the memory limit: a formulation, or its training set."""

    def require_memory(self, needed: float, work: str, way_out: str, /) -> None: ...


class TooLarge(Exception):
    """The dense matrix would have more than MOST_UNKNOWNS rows."""


@dataclass(frozen=True, eq=False)
class Step:
    """Where a step ended in the scaled problem, and how long it was."""

    x: Balls
    y: Balls
    length: float


def proximal_steps(
    qp: Scaled, x_start: Vector, y_start: Vector, data: MemoryLimited, monitor: Monitor
) -> Iterator[Step]:
    """Yield steps with a growing penalty and precision. The caller stops when it has enough."""
    with precision(BASE_BITS):
        x, y, work = balls(x_start), balls(y_start), 0.0
    ratio = max(qp.ratio, LEAST_RATIO)
    for power in PENALTY_BITS:
        bits = BASE_BITS + BITS_PER_PENALTY_BIT * power
        lagrangian = _AugmentedLagrangian(qp, x, y, ratio * 2.0**power, ratio / 2.0**power)
        with precision(bits):
            unclipped = lagrangian.unclipped(x)
        for _ in range(NEWTON_STEPS):
            with precision(bits):
                active = lagrangian.active(unclipped)
                system = BallSystem(qp, active, lagrangian.rho, lagrangian.sigma, data)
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
    """The function of z: ½zᵀPz + qᵀz + ½σ‖z − x‖² + ‖clip(y + ρ(Az − u))‖²/2ρ."""

    qp: Scaled
    x: Balls
    y: Balls
    rho: float
    sigma: float

    def unclipped(self, z: Balls) -> Balls:
        """Return y + ρ(Az − u): the next multipliers, before negative ones are clipped."""
        return midpoints(self.y + (times(self.qp.A, z) - self.qp.u) * self.rho)

    def active(self, unclipped: Balls) -> Mask:
        return self.qp.equal | (unclipped > 0)

    def clip(self, unclipped: Balls) -> Balls:
        return np.where(self.active(unclipped), unclipped, np.array(arb()))

    def newton_step(
        self, z: Balls, unclipped: Balls, system: BallSystem
    ) -> tuple[Balls, Balls] | None:
        """Return the next z and its unclipped multipliers, or None if there is no minimum."""
        qp = self.qp
        smooth = times(qp.P, z) + qp.q + (z - self.x) * self.sigma
        residual = midpoints(-smooth - times(qp.A.T, self.clip(unclipped)))
        if (dz := system.solve(residual)) is None:
            return None
        decrement = (dz @ residual).mid()
        if decrement == 0:
            return z, unclipped
        if decrement < 0:  # P is indefinite by rounding, and downhill is the other way
            dz, decrement = -dz, -decrement
        dy = midpoints(times(qp.A, dz) * self.rho)
        curvature = dz @ (times(qp.P, dz) + dz * self.sigma)
        if (t := self._line_search(unclipped, dy, decrement, curvature)) is None:
            return None
        return midpoints(z + dz * t), midpoints(unclipped + dy * t)

    def _line_search(
        self, unclipped: Balls, dy: Balls, decrement: arb, curvature: arb
    ) -> arb | None:
        """Return the first root t of the piecewise linear derivative along the step, or None."""
        active, weights = self.active(unclipped), dy * dy / self.rho
        crossing = np.flatnonzero(~self.qp.equal & np.where(active, dy < 0, dy > 0))
        kinks = midpoints(-unclipped[crossing] / dy[crossing])
        t, value, slope = arb(), -decrement, (curvature + weights[active].sum()).mid()
        for k in np.argsort(kinks):
            if (reached := (value + slope * (kinks[k] - t)).mid()) >= 0:
                break
            row = crossing[k]
            t, value = kinks[k], reached
            slope = (slope - weights[row] if active[row] else slope + weights[row]).mid()
        return (t - value / slope).mid() if slope > 0 else None


class BallSystem:
    """The Newton matrix P + σI + ρAᵀA on the active rows. Make and use it at one precision.

    A bound only adds to the diagonal. Variables that P couples with no other are eliminated. What
    is left is solved as a dense matrix, in the smaller of two forms.
    """

    def __init__(
        self, qp: Scaled, active: Mask, rho: float, sigma: float, data: MemoryLimited
    ) -> None:
        self._qp, self._rho, self._sigma = qp, rho, sigma
        self._A = qp.A[np.flatnonzero(active)]
        bounds = qp.A[np.flatnonzero(active & qp.is_bound)]
        rows = qp.A[np.flatnonzero(active & ~qp.is_bound)]
        off_diagonal = sp.csr_array(qp.P - sp.diags_array(qp.P.diagonal()))
        coupling = abs(off_diagonal).sum(axis=1)
        alone = coupling <= WEAK_COUPLING * rho * bounds.power(2).sum(axis=0)
        # With few rows, their multipliers are unknowns. With many, they are eliminated too, which
        # is cheap if each eliminated variable is in one row only, as a slack is.
        slacks = alone & ((rows != 0).sum(axis=0) <= 1)
        self._keeps_rows = rows.shape[0] < np.sum(alone & ~slacks)
        self._eliminated = alone if self._keeps_rows else slacks
        self._is_exact = not coupling[self._eliminated].any()
        kept, eliminated = np.flatnonzero(~self._eliminated), np.flatnonzero(self._eliminated)
        self.size = len(kept) + self._keeps_rows * rows.shape[0]
        if self.size > MOST_UNKNOWNS:
            raise TooLarge
        length = len(eliminated) if self._keeps_rows else rows.shape[0]
        data.require_memory(
            BYTES_PER_BALL * self.size * (self.size + length),
            f"The precise finish on {self.size:,} unknowns",
            "Centre and scale X, raise tol",
        )

        from_bounds = _weighted_squares(bounds.T, balls(np.full(bounds.shape[0], rho)))
        diagonal = from_bounds + qp.P.diagonal() + sigma
        self._inverse_diagonal, self._A_eliminated, self._A_kept = (
            1 / diagonal[eliminated],
            rows[:, eliminated],
            rows[:, kept],
        )
        H, B = off_diagonal[kept][:, kept].toarray().astype(object), self._A_kept.toarray()
        np.fill_diagonal(H, diagonal[kept])
        if self._keeps_rows:
            dual_block = np.array(
                _gram(self._A_eliminated.T.toarray(), self._inverse_diagonal).entries()
            )
            dual_block[:: len(B) + 1] += 1 / balls(np.array([rho]))
            self._matrix = _ball_matrix(np.block([[H, B.T], [B, -dual_block.reshape(len(B), -1)]]))
        else:
            self._row_penalties = rho / (
                _weighted_squares(self._A_eliminated, self._inverse_diagonal) * rho + 1
            )
            self._matrix = _ball_matrix(H) + _gram(B, self._row_penalties)

    def solve(self, residual: Balls) -> Balls | None:
        """Return the Newton step, or None if the matrix is singular, as an indefinite P allows."""
        try:
            dx = self._solve_once(residual)
            if not self._is_exact:
                penalty_term = times(self._A.T, times(self._A, dx)) * self._rho
                rest = residual - times(self._qp.P, dx) - dx * self._sigma - penalty_term
                dx = dx + self._solve_once(rest)
        except ZeroDivisionError:
            return None
        return midpoints(dx)

    def _solve_once(self, residual: Balls) -> Balls:
        """Return the Newton step without the weak couplings of the eliminated variables."""
        eliminated, kept, dx = self._eliminated, ~self._eliminated, residual.copy()
        row_shift = times(self._A_eliminated, residual[eliminated] * self._inverse_diagonal)
        if self._keeps_rows:
            dx[kept], dy = np.split(self._solve_dense([*residual[kept], *-row_shift]), [kept.sum()])
        else:
            dx[kept] = self._solve_dense(
                residual[kept] - times(self._A_kept.T, self._row_penalties * row_shift)
            )
            dy = self._row_penalties * (times(self._A_kept, dx[kept]) + row_shift)
        dx[eliminated] = (
            residual[eliminated] - times(self._A_eliminated.T, dy)
        ) * self._inverse_diagonal
        return midpoints(dx)

    def _solve_dense(self, right: Iterable[arb]) -> Balls:
        column = arb_mat(self.size, 1, list(right))
        return midpoints(self._matrix.solve(column, algorithm="approx").entries())


def midpoints(values: Balls) -> Balls:
    """Return the balls without radii, which would leave comparisons undecided.

    Nothing is lost, since the check verifies the result.
    """
    return np.array([value.mid() for value in values], dtype=object)


def _weighted_squares(matrix: sp.sparray, weights: Balls) -> Balls:
    """Return Σⱼ Mᵢⱼ²·weightsⱼ for each row, without rounding the squares to float64."""
    entries, sums = sp.coo_array(matrix), balls(np.zeros(matrix.shape[0]))
    np.add.at(sums, entries.row, weights[entries.col] * entries.data * entries.data)
    return sums


def _gram(matrix: Any, weights: Balls) -> arb_mat:
    """Return Mᵀ·diag(weights)·M."""
    return _ball_matrix(matrix.T) * _ball_matrix(weights[:, None] * matrix)


def _ball_matrix(entries: Any) -> arb_mat:
    return arb_mat(*entries.shape, entries.ravel().tolist())
