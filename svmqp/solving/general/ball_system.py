"""Solve (P + pull + gain·AᵀA)·dx = force on the active rows of A, in high precision.

A bound only adds to the diagonal. The variables that are alone in P are eliminated, and so soften
the other rows. What is left is solved as a dense matrix, in the smaller of two forms.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from flint import arb_mat

from svmqp.optimality.general_sums import Balls, balls, times
from svmqp.solving.general.scaled import Scaled
from svmqp.support.arrays import Mask

MOST_UNKNOWNS = 700  # one solve then takes some seconds, during which Ctrl-C has to wait
BYTES_PER_BALL = 600.0  # with its digits, its copies, and the Python object that carries it
# A variable that a bound holds this much harder than P couples it is taken to be alone in P.
# One round of refinement then leaves an error of this share.
WEAK_COUPLING = 2.0**-20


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
