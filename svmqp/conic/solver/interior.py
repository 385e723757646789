"""Mehrotra's predictor-corrector method. Its cost hardly depends on scale or degeneracy.

It follows Px + q + Aᵀy = 0, Ax + s = u and sᵢyᵢ = μ as μ falls, with s = 0 on the equalities.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator

import numpy as np

from svmqp.conic.solver.scaled import Scaled
from svmqp.support.arrays import EPS, Mask, Vector
from svmqp.support.monitor import Monitor

MOST_STEPS = 120
# How far inside to start. From a start much smaller than the optimum, the steps jam.
DEPTHS = (2.0, 1e5, 1e10)
TO_BOUNDARY = 0.995
REGULARISATION = 1e-13  # keeps flat directions and dependent rows from making a system singular
ACCURACY = 1e-9  # of each factor. The next step makes up for what is left.
NEAR = 1e-7  # a gap of this share of the objective: from here on, the active rows may be right
DEEP = 1e-12  # of the first μ: the same, where the objective is 0
STALLED_STEPS = 15  # without halving the infeasibility or μ, as when there is no optimum
DEEPEST = EPS**2  # of the first μ: the path is lost in rounding long before


def central_path(qp: Scaled, monitor: Monitor) -> Iterator[tuple[Vector, Vector, Mask]]:
    """Yield x, y and the rows that look active, at each step near the end and at the last one.

    A run that does not become feasible is repeated from a start deeper inside s, y > 0.
    """
    system = _NewtonSystem(qp)
    for depth in DEPTHS:
        is_feasible = yield from _path(qp, system, depth, monitor)
        if is_feasible or qp.equal.all() or monitor.out_of_time:
            return


def _path(
    qp: Scaled, system: _NewtonSystem, depth: float, monitor: Monitor
) -> Generator[tuple[Vector, Vector, Mask], None, bool]:
    """Yield as `central_path` does, from one start. Return whether the run became feasible."""
    below = ~qp.equal
    x, y, s = _start(qp, system, depth)
    active, count = qp.equal, max(int(below.sum()), 1)
    first = least = float(s @ y) / count
    infeasibility, least_infeasibility, stalled, is_near = 1.0, 1.0, 0, False
    for _ in range(MOST_STEPS if below.any() else 0):
        mu, Px = float(s @ y) / count, qp.P @ x
        dual_residual, primal_residual = -(Px + qp.q + qp.A.T @ y), qp.u - qp.A @ x - s
        divisor = np.where(below, y, 1.0)
        solve = system.factor(s / divisor)

        def direction(change: Vector) -> tuple[Vector, Vector, Vector, float]:
            """Return the step that changes each sᵢyᵢ by this, and a length that keeps s, y > 0."""
            dx, dy = solve(dual_residual, primal_residual - below * change / divisor)  # noqa: B023
            ds = below * (change - s * dy) / divisor  # noqa: B023
            fastest = max((-ds / s)[below].max(), (-dy / y)[below].max())  # noqa: B023
            return dx, dy, ds, TO_BOUNDARY / max(fastest, TO_BOUNDARY)

        dx, dy, ds, t = direction(-s * y)
        centring = (float((s + t * ds) @ (y + t * dy)) / count / mu) ** 3
        # The predictor's second-order term misleads where little of that step can be taken.
        dx, dy, ds, t = direction(min(centring, 1) * mu - s * y - min(1, 3 * t) * ds * dy)
        if not np.isfinite(dx.sum() + dy.sum() + t):
            break
        # Tapia's indicator, which needs no scale: a row is active if s falls faster than y.
        active = qp.equal | (ds * y < dy * s)
        x, y, s, infeasibility = x + t * dx, y + t * dy, s + t * ds, (1 - t) * infeasibility
        monitor.count_step()
        mu, stalled = float(s @ y) / count, stalled + 1
        if mu < least / 2 or EPS < infeasibility < least_infeasibility / 2:
            least, least_infeasibility, stalled = min(mu, least), infeasibility, 0
        is_small = count * mu < NEAR * abs(x @ Px / 2 + qp.q @ x) or mu < DEEP * first
        if is_near := is_small and infeasibility < NEAR:
            yield x, y, active
        if stalled >= STALLED_STEPS or not mu > DEEPEST * first or monitor.out_of_time:
            break
    if not is_near:
        yield x, y, active
    return infeasibility < NEAR


def _start(qp: Scaled, system: _NewtonSystem, depth: float) -> tuple[Vector, Vector, Vector]:
    """Return the starting x, y and s: the least-squares point, shifted well inside s, y > 0.

    Rows with huge right-hand sides would drag it away. They are left out, and get a tiny yᵢ that
    makes their sᵢyᵢ like the others'.
    """
    below, far = ~qp.equal, qp.far
    solve = system.factor(below / qp.ratio * np.where(far, (qp.u / qp.size) ** 2, 1.0))
    x, y = solve(-qp.q, np.where(far, 0.0, qp.u))
    if not np.isfinite(x.sum() + y.sum()):
        x, y = np.zeros_like(x), np.zeros_like(y)
    shift = depth * (np.abs(y[below & ~far]).max(initial=0.0) or qp.ratio * qp.size)
    s = np.where(below, (shift - y) / qp.ratio, 0.0)
    s = np.where(far, np.maximum(qp.u - qp.A @ x, shift / qp.ratio), s)
    return x, np.where(far, shift * (shift / qp.ratio / s), y + below * shift), s


class _NewtonSystem:
    """The matrix [P, Aᵀ; A, −diag(D)], where D = s/y.

    An inequality on a single variable is eliminated, and only adds to the diagonal of P.
    """

    def __init__(self, qp: Scaled) -> None:
        self._qp, self._is_bound = qp, qp.is_bound & ~qp.equal
        self._bounds = qp.A[np.flatnonzero(self._is_bound)]
        self._bounds_T, self._matrix = self._bounds.T, qp.kkt_matrix(~self._is_bound)

    def factor(self, D: Vector) -> Callable[[Vector, Vector], tuple[Vector, Vector]]:
        """Return a function from the dual and the primal residual to the step (dx, dy)."""
        bounds, kept = self._is_bound, ~self._is_bound
        primal_reg, dual_reg = self._qp.regularisation(REGULARISATION)
        on_x = self._bounds_T.power(2) @ (1 / D[bounds]) + primal_reg
        inner = self._matrix.factor(np.append(on_x, -(D[kept] + dual_reg)), ACCURACY)

        def solve(dual_residual: Vector, primal_residual: Vector) -> tuple[Vector, Vector]:
            reduced = dual_residual + self._bounds_T @ (primal_residual[bounds] / D[bounds])
            z = inner(np.append(reduced, primal_residual[kept]))
            dx, dy = z[: len(reduced)], np.empty_like(primal_residual)
            dy[kept] = z[len(reduced) :]
            dy[bounds] = (self._bounds @ dx - primal_residual[bounds]) / D[bounds]
            return dx, dy

        return solve
