"""Refine the answer to any convex QP: a proximal method of multipliers, by semismooth Newton."""

from __future__ import annotations

import numpy as np

from svmqp.optimality.general_qp import GeneralPoint
from svmqp.solving.general.scaled import Scaled, typical
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.proximal import line_search
from svmqp.support.arrays import EPS, Vector

PROXIMAL_STEPS, NEWTON_STEPS = 45, 150
STIFFEST = 1e9
# Of the magnitudes in each condition: what float64 can reach, and where it is nearly there.
ROUNDING_LEVEL, NEARLY = 1e-14, 1e-11
ENOUGH, PASSING = 1e-12, 1e-9  # the same for the verdict; the second is the default tol
PATIENCE = 3  # steps allowed once nearly there


def refined_general(start: GeneralPoint, scaled: Scaled, monitor: Monitor) -> GeneralPoint:
    """The best point found. Each step is stiffer than the last, and tries to finish exactly."""
    x, y = start.x / scaled.columns, scaled.clip(start.y / scaled.rows)
    best, least, stalled = start, (np.inf, np.inf), 0
    for count in range(PROXIMAL_STEPS):
        x, y = _proximal_step(scaled, x, y, min(5.0**count, STIFFEST), monitor)
        exact_x, exact_y = _finish(scaled, x, y)
        if not np.isfinite([*x, *y, *exact_x, *exact_y]).all():
            break
        attempt = GeneralPoint(start.qp, exact_x * scaled.columns, exact_y * scaled.rows)
        tolerance, error = attempt.kkt_verdict.tolerance, _backward_error(attempt)
        # Where float64 can verify nothing, the precise finish wants the smallest residuals.
        merit = min(tolerance, error), tolerance
        stalled = stalled + 1 if least[0] < NEARLY or least[1] < PASSING else 0
        if merit <= least:
            best, least = attempt, merit
        done = tolerance < ENOUGH or error < ROUNDING_LEVEL
        if done or stalled >= PATIENCE or monitor.out_of_time:
            break
    reached = best.kkt_verdict.tolerance
    monitor.record("Newton", len(y), f"the standard form meets tol={reached:.1e}")
    return best


def _backward_error(point: GeneralPoint) -> float:
    """The largest residual, as a share of the magnitudes that were summed in it."""
    sums = point.sums
    held = point.qp.is_equality | (point.y > 0)
    misses = np.append(np.abs(sums.gradient), np.where(held, np.abs(sums.excess), sums.excess))
    sizes = np.append(sums.gradient_sizes, sums.excess_sizes)
    return float((misses / sizes)[misses > 0].max(initial=0.0))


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


def _finish(qp: Scaled, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """Solve the KKT equations on the active rows by iterative refinement."""
    active, y = y > qp.lower, y.copy()
    solve = qp.factor(active, 1e-9 * min(qp.ratio, 1), 1e-9 / max(qp.ratio, 1))
    previous = np.inf
    for _ in range(20):
        force = -(qp.P @ x + qp.q + qp.A.T @ y)
        step = solve(np.append(force, (qp.u - qp.A @ x)[active]))
        x = x + step[: len(x)]
        y[active] += step[len(x) :]
        if not np.abs(step).max() < previous / 2:
            break
        previous = np.abs(step).max()
    # What is zero but for rounding becomes zero, so that a sparse w is sparse.
    x = np.where(np.abs(x) <= EPS * typical(x) / 16, 0.0, x)
    return qp.on_bounds(x, active), qp.clip(y)
