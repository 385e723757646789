"""Solve (P + pull + gain·AᵀA)·dx = force on the active rows of A, in high precision.

A bound only adds to the diagonal. A variable that is alone in P and in at most one other row, as
a slack is, only softens that row. What is left is the core, which is solved as a dense matrix.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from flint import arb_mat

from svmqp.optimality.general_sums import Balls, balls, times
from svmqp.problem.instance import Instance
from svmqp.solving.general.scaled import Scaled
from svmqp.support.arrays import Mask

MOST_UNKNOWNS = 700  # one solve then takes some seconds, during which Ctrl-C has to wait
BYTES_PER_BALL = 600.0  # with its digits, its copies, and the Python object that carries it
# A variable that a bound holds this much harder than P couples it is taken to be alone in P.
# One round of refinement then leaves an error of this share.
WEAK_COUPLING = 2.0**-20


class TooLarge(Exception):
    """The core has more than MOST_UNKNOWNS variables."""


class BallSystem:
    """Make and use it at one precision."""

    def __init__(self, qp: Scaled, active: Mask, gain: float, pull: float, data: Instance) -> None:
        self._qp, self._gain, self._pull = qp, gain, pull
        self._A = qp.A[np.flatnonzero(active)]
        bounds = qp.A[np.flatnonzero(active & qp.is_bound)]
        rows = qp.A[np.flatnonzero(active & ~qp.is_bound)]
        across = sp.csr_array(qp.P - sp.diags_array(qp.P.diagonal()))
        coupling, hold = abs(across).sum(axis=1), gain * bounds.power(2).sum(axis=0)
        self._alone = (coupling <= WEAK_COUPLING * hold) & ((rows != 0).sum(axis=0) <= 1)
        self._is_exact = not coupling[self._alone].any()
        core = np.flatnonzero(~self._alone)
        self.size = len(core)
        if self.size > MOST_UNKNOWNS:
            raise TooLarge
        data.require_memory(
            BYTES_PER_BALL * self.size * (self.size + rows.shape[0]),
            f"The precise finish on {self.size:,} unknowns",
            "Centre and scale X, raise tol",
        )

        held = _weighted_squares(bounds.T, balls(np.full(bounds.shape[0], gain)))
        self._diagonal = held + qp.P.diagonal() + pull
        self._own, self._shared = rows[:, np.flatnonzero(self._alone)], rows[:, core]
        softness = _weighted_squares(self._own, 1 / self._diagonal[self._alone])
        self._stiffness = gain / (softness * gain + 1)
        self._matrix = _ball_matrix(across[core][:, core].toarray())
        for k, j in enumerate(core):
            self._matrix[k, k] = self._diagonal[j]
        shared = self._shared.toarray()
        self._matrix += _ball_matrix(shared.T) * _ball_matrix(self._stiffness[:, None] * shared)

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
        alone, diagonal, dx = self._alone, self._diagonal[self._alone], force.copy()
        yielded = times(self._own, force[alone] / diagonal)
        if self.size:
            right = force[~alone] - times(self._shared.T, self._stiffness * yielded)
            solved = self._matrix.solve(_ball_matrix(right[:, None]), algorithm="approx")
            dx[~alone] = solved.entries()
        pressure = self._stiffness * (times(self._shared, dx[~alone]) + yielded)
        dx[alone] = (force[alone] - times(self._own.T, pressure)) / diagonal
        return midpoints(dx)


def midpoints(values: Balls) -> Balls:
    """Without radii, which would make comparisons undecided. The check does the verifying."""
    return np.array([value.mid() for value in values], dtype=object)


def _weighted_squares(matrix: Any, weights: Balls) -> Balls:
    """Σⱼ Mᵢⱼ²·weightsⱼ, without rounding the squares to float64."""
    entries, sums = sp.coo_array(matrix), balls(np.zeros(matrix.shape[0]))
    np.add.at(sums, entries.row, weights[entries.col] * entries.data * entries.data)
    return sums


def _ball_matrix(entries: Any) -> arb_mat:
    return arb_mat(*entries.shape, entries.ravel().tolist())
