"""Find how far a linear function, such as the intercept b, can move among the optima of a QP.

Given one optimum (x, y), the others are (x + dx, y + dy) with

    P dx = 0,   A dx = 0 on the rows with a multiplier,   A(x + dx) ≤ u on the rest,
    Aᵀdy = 0,   dy = 0 on the rows with slack,            y + dy ≥ 0 on the inequalities.

So the two ends of the function's range are the optima of two linear programs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.support.arrays import ROUNDING, TINY, Index, Mask, Vector

NOISE = 8 * ROUNDING  # of the largest multiplier: a smaller one counts as 0
TIGHT = 1e-10  # of a row's magnitudes: a smaller slack counts as 0
UNBOUNDED = 3  # linprog's status


class Moves(NamedTuple):
    """The steps d = (dx, dy) that keep an optimum optimal: Ed = 0 and Gd ≤ h, where `is_free`."""

    E: sp.csr_array
    G: sp.csr_array
    h: Vector
    is_free: Mask

    @classmethod
    def at(cls, point: QPPoint, functions: sp.csr_array) -> Moves:
        """Return the steps from this optimum that also hold all of `functions` but the last."""
        qp, y, slack = point.qp, point.y, np.maximum(-point.excess, 0.0)
        A, equal = sp.csr_array(qp.A), qp.is_equality
        is_active = equal | (y > NOISE * np.abs(y).max(initial=0.0))
        is_tight = is_active | (slack <= TIGHT * point.sums.excess_sizes)
        on_x = sp.vstack([sp.csr_array(qp.P), A[is_active]])
        E = sp.vstack([sp.block_diag([on_x, A.T]), functions[:-1]], format="csr")
        E = _without_rounding(E, functions[[-1]].nonzero()[1])
        signs = -sp.eye_array(len(y), format="csr")[~equal]
        G = sp.block_diag([A[~is_active], signs], format="csr")
        h = np.append(slack[~is_active], np.maximum(y[~equal], 0.0))
        is_free = np.append(np.ones(len(point.x), dtype=bool), is_tight)
        return cls(E, G, h, _not_pinned(E, is_free))

    def best(self, cost: Vector, change: float | None = None) -> Vector | None:
        """Return a step that minimises cost·d, or one with cost·d = `change`. None if unbounded."""
        free = np.flatnonzero(self.is_free)
        E, sides = self.E[:, free], np.zeros(self.E.shape[0])
        if change is not None:
            E, sides = sp.vstack([E, sp.csr_array(cost[None, free])]), np.append(sides, change)
        program = scipy.optimize.linprog(
            cost[free], self.G[:, free], self.h, E, sides, bounds=(None, None)
        )
        if program.status == UNBOUNDED:
            return None
        step = np.zeros(len(cost))
        if program.success:
            step[free] = program.x
        return step


def _without_rounding(E: sp.csr_array, columns: Index) -> sp.csr_array:
    """Return E with 0 for the entries of these columns that are only rounding.

    Σ(zᵢ − z̄)f(xᵢ) gives b a coefficient near 1e-17, which must not pin it. An entry is taken as a
    share of its row's largest, and compared with the other shares in its column.
    """
    entries = E.tocoo()
    largest = abs(E).max(axis=1).toarray().ravel()
    shares = np.abs(entries.data) / np.maximum(largest[entries.row], TINY)
    for column in columns:
        own = entries.col == column
        entries.data = np.where(
            own & (shares <= NOISE * shares[own].max(initial=0)), 0, entries.data
        )
    return sp.csr_array(entries)


def _not_pinned(E: sp.csr_array, is_free: Mask) -> Mask:
    """Return the entries of d that stay free once each equation with one unknown has set it to 0.

    A support vector on the margin pins b in this way, which saves the linear programs.
    """
    pattern = sp.csr_array(E != 0, dtype=float)
    while (is_single := pattern @ is_free == 1).any():
        is_free = is_free & (is_single @ pattern == 0)
    return is_free


def range_of(point: QPPoint, functions: sp.csr_array) -> tuple[float, float]:
    """Return how far the last of these linear functions of (x, y) can fall and rise.

    The others are held at their values.
    """
    moves, cost = Moves.at(point, functions), functions[[-1]].toarray()[0]
    if not cost[moves.is_free].any():
        return 0.0, 0.0
    down, up = moves.best(cost), moves.best(-cost)
    low = -math.inf if down is None else min(float(cost @ down), 0.0)
    high = math.inf if up is None else max(float(cost @ up), 0.0)
    return low, high


def moved(point: QPPoint, functions: sp.csr_array, change: float) -> QPPoint:
    """Return an optimum at which the last function has moved by `change`, and no other has."""
    cost = functions[[-1]].toarray()[0]
    step = Moves.at(point, functions).best(cost, change)
    assert step is not None  # the cost is fixed, so it is bounded
    y = point.y + step[len(point.x) :]
    is_gone = np.abs(y) <= NOISE * np.abs(point.y)
    return QPPoint(point.qp, point.x + step[: len(point.x)], np.where(is_gone, 0.0, y))
