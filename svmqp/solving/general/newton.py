"""The proximal method of multipliers by semismooth Newton, and the KKT equations of a face."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from svmqp.solving.general.scaled import Scaled, typical
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.proximal import line_search
from svmqp.support.arrays import EPS, Mask, Vector

PROXIMAL_STEPS, NEWTON_STEPS = 14, 40
SOFTEST, STIFFEST = 1e2, 1e9
REGULARISATION = 1e-10  # lets a degenerate face be factored; refinement takes it out again
MOST_REFINEMENTS = 20


def proximal_path(
    qp: Scaled, x: Vector, y: Vector, monitor: Monitor
) -> Iterator[tuple[Vector, Vector, Mask]]:
    """x, y and the active rows after each step, which is stiffer than the last."""
    for count in range(PROXIMAL_STEPS):
        x, y = _proximal_step(qp, x, y, min(SOFTEST * 10.0**count, STIFFEST), monitor)
        yield x, y, y > qp.lower


def _proximal_step(
    qp: Scaled, x: Vector, y: Vector, stiffness: float, monitor: Monitor
) -> tuple[Vector, Vector]:
    """Minimise the augmented Lagrangian plus a small pull towards x."""
    gain, pull, anchor = qp.ratio * stiffness, 1e-3 * qp.ratio / stiffness, x
    unclipped = y + gain * (qp.A @ x - qp.u)
    for _ in range(NEWTON_STEPS):
        active = unclipped > qp.lower
        force = -(qp.P @ x + qp.q + pull * (x - anchor) + qp.A.T @ qp.clip(unclipped))
        dx = qp.factor(active, pull, 1 / gain)(np.append(force, np.zeros(active.sum())))
        dx = dx[: len(x)]
        if not (decrement := float(dx @ force)) > 0:
            break
        bend, drift = float(dx @ (qp.P @ dx) + pull * dx @ dx), qp.A @ dx
        t = line_search(unclipped, qp.lower, np.inf, -drift, gain, decrement, bend)
        x, unclipped = x + t * dx, unclipped + t * gain * drift
        monitor.count_step()
        moved = np.sum((qp.clip(unclipped) - y) ** 2) / gain + pull * np.sum((x - anchor) ** 2)
        settled = np.array_equal(active, unclipped > qp.lower)
        if settled or max(t, 1) * decrement <= 1e-3 * moved or monitor.out_of_time:
            break
    return x, qp.clip(unclipped)


def on_face(qp: Scaled, x: Vector, y: Vector, active: Mask) -> tuple[Vector, Vector]:
    """The nearest solution of the KKT equations on the active rows, by iterative refinement."""
    y = np.where(active, y, 0.0)
    solve = qp.factor(active, REGULARISATION * min(qp.ratio, 1), REGULARISATION / max(qp.ratio, 1))
    previous = np.inf
    for _ in range(MOST_REFINEMENTS):
        force = -(qp.P @ x + qp.q + qp.A.T @ y)
        step = solve(np.append(force, (qp.u - qp.A @ x)[active]))
        x = x + step[: len(x)]
        y[active] += step[len(x) :]
        if not np.abs(step).max(initial=0.0) < previous / 2:
            break
        previous = np.abs(step).max(initial=0.0)
    # What is zero but for rounding becomes zero, so that a sparse w is sparse.
    x = np.where(np.abs(x) <= EPS * typical(x) / 16, 0.0, x)
    return qp.on_bounds(x, active), qp.clip(y)
