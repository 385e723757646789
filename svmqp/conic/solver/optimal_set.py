"""Find how far a linear function, such as the intercept b, can move among the optima of a QP.

Given one optimum (x, y), the others are (x + dx, y + dy) with

    P dx = 0,   A dx = 0 on the rows with a multiplier,   A(x + dx) ≤ u on the rest,
    Aᵀdy = 0,   dy = 0 on the rows with slack,            y + dy ≥ 0 on the inequalities.

So the two ends of the function's range are the optima of two linear programs. The rows of
curved cones are held as they are, in both x and y.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from svmqp.conic.check.point import QPPoint
from svmqp.conic.cones import tied
from svmqp.conic.solver.scaled import equilibrated
from svmqp.support.arrays import ROUNDING, TINY, Index, Mask, Vector, with_rows
from svmqp.support.errors import NotApplicableError

NOISE = 8 * ROUNDING  # of the largest multiplier: a smaller one counts as 0
TIGHT = 1e-10  # of a row's magnitudes: a smaller slack counts as 0
PROGRAM = {"primal_feasibility_tolerance": 1e-10, "presolve": False}
UNBOUNDED = 3  # linprog's status


class Moves(NamedTuple):
    """The steps d = (dx, dy) that keep an optimum optimal: Ed = 0 and Gd ≤ h, where `is_free`."""

    E: sp.csr_array
    G: sp.csr_array
    h: Vector
    is_free: Mask

    @classmethod
    def at(cls, point: QPPoint, functions: sp.csr_array, *, relaxed: bool = False) -> Moves:
        """Return the steps from this optimum that also hold all of `functions` but the last.

        `relaxed` frees the slack of a cone without a multiplier, and the multiplier of one without
        slack. It ignores that they must stay in the cone, so it may allow too much.
        """
        qp, y, slack = point.qp, point.y, -point.excess
        A, equal = sp.csr_array(qp.A), qp.is_equality
        is_active = equal | (point.sums.y_sizes > NOISE * np.abs(y).max(initial=0.0))
        is_tight = tied(qp.cones, np.abs(slack)) <= TIGHT * point.sums.excess_sizes
        is_tight = np.where(qp.is_curved, is_tight & relaxed, is_tight | is_active)
        is_active |= qp.is_curved & (not relaxed)
        signed, loose = qp.is_inequality, qp.is_inequality & ~is_active
        on_x = sp.vstack([sp.csr_array(qp.P), A[is_active]])
        E = sp.vstack([sp.block_diag([on_x, A.T]), functions[:-1]], format="csr")
        E = _without_rounding(E, functions[[-1]].nonzero()[1])
        signs = -sp.eye_array(len(y), format="csr")[signed]
        G = sp.block_diag([A[loose], signs], format="csr")
        h = np.maximum(np.append(slack[loose], y[signed]), 0.0)
        is_free = np.append(np.ones(len(point.x), dtype=bool), is_tight)
        return cls(E, G, h, _not_pinned(E, is_free))

    def range(self, cost: Vector) -> tuple[float, float]:
        """Return the least and the greatest cost·d."""
        if not cost[self.is_free].any():
            return 0.0, 0.0
        down, up = self.best(cost), self.best(-cost)
        low = -math.inf if down is None else min(float(cost @ down), 0.0)
        high = math.inf if up is None else max(float(cost @ up), 0.0)
        return low, high

    def best(self, cost: Vector, change: float | None = None) -> Vector | None:
        """Return a step that minimises cost·d, or one with cost·d = `change`. None if unbounded."""
        is_free = self.is_free & _linked(sp.vstack([self.E, self.G]), self.is_free, cost != 0)
        free = np.flatnonzero(is_free)
        M, sides = sp.vstack([self.G, self.E, cost[None, :]], format="csr")[:, free], self.h
        # HiGHS's tolerances are absolute, so the program gets entries and right-hand sides near 1.
        scales = equilibrated(sp.block_array([[None, M], [M.T, None]]))
        rows, columns = scales[: M.shape[0]], scales[M.shape[0] :]
        M = sp.csr_array(sp.diags_array(rows) @ M @ sp.diags_array(columns))
        sides = rows * np.concatenate([sides, np.zeros(self.E.shape[0]), [change or 0.0]])
        sides[np.diff(M.indptr) == 0] = 0.0
        unit = float(np.median(np.abs(sides[sides != 0]))) if sides.any() else 1.0
        below, equal = slice(len(self.h)), slice(len(self.h), -1 if change is None else None)
        program = scipy.optimize.linprog(
            M[[-1]].toarray()[0],
            M[below],
            sides[below] / unit,
            M[equal],
            sides[equal] / unit,
            bounds=(None, None),
            options=PROGRAM,
        )
        if program.status == UNBOUNDED:
            return None
        if not program.success:
            raise NotApplicableError(
                "The optimum may not be unique, and its range could not be found. Scale X and y."
            )
        return with_rows(np.zeros(len(cost)), free, program.x * columns * unit)


def _linked(M: sp.sparray, is_free: Mask, is_wanted: Mask) -> Mask:
    """Return the entries of d that rows of M tie to wanted ones, by way of free entries."""
    pattern = sp.csr_array(M != 0, dtype=float) @ sp.diags_array(1.0 * is_free)
    pattern.eliminate_zeros()
    graph = sp.block_array([[None, pattern.T], [pattern, None]])
    parts = connected_components(graph, directed=False)[1][: len(is_free)]
    return np.isin(parts, parts[is_wanted])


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
    cost = functions[[-1]].toarray()[0]
    found = Moves.at(point, functions).range(cost)
    if point.qp.cones:
        widest = Moves.at(point, functions, relaxed=True).range(cost)
        if not np.allclose(found, widest, atol=TIGHT * np.abs(point.x).max()):
            raise NotApplicableError(
                "b may not be unique, and its interval may end at a curved constraint, where svmqp "
                "cannot find it. Penalize the intercept to make it unique."
            )
    return found


def moved(point: QPPoint, functions: sp.csr_array, change: float) -> QPPoint:
    """Return an optimum at which the last function has moved by `change`, and no other has."""
    cost = functions[[-1]].toarray()[0]
    step = Moves.at(point, functions).best(cost, change)
    assert step is not None  # the cost is fixed, so it is bounded
    y = point.y + step[len(point.x) :]
    is_gone = np.abs(y) <= NOISE * np.abs(point.y)
    return QPPoint(point.qp, point.x + step[: len(point.x)], np.where(is_gone, 0.0, y))


def centred(point: QPPoint, held: sp.csr_array, functions: sp.csr_array, values: Vector) -> QPPoint:
    """Return an optimum with each function in turn at the middle of its range, or its finite end.

    `values` are the functions' present values. One whose range has no end goes to 0. `held` stays.
    """
    start = np.append(point.x, point.y)
    for k in range(functions.shape[0]):
        so_far = sp.vstack([held, functions[: k + 1]], format="csr")
        low, high = range_of(point, so_far)
        if high - low > NOISE * abs(values[k]):
            value = values[k] + (so_far @ (np.append(point.x, point.y) - start))[-1]
            ends = [end for end in (low, high) if math.isfinite(end)]
            point = moved(point, so_far, float(np.mean(ends) if ends else -value))
    return point
