"""Refine the answer to any convex QP: a proximal method of multipliers, by semismooth Newton."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

from svmqp.optimality.general_qp import GeneralPoint
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.proximal import line_search
from svmqp.support.arrays import EPS, Mask, Vector

PROXIMAL_STEPS, NEWTON_STEPS = 45, 150
STIFFEST = 1e9


def refined_general(start: GeneralPoint, monitor: Monitor) -> GeneralPoint:
    """The best point found. Each step is stiffer than the last, and tries to finish exactly."""
    scaled = _Scaled(start)
    x, y = start.x / scaled.columns, scaled.clip(start.y / scaled.rows)
    best, best_tolerance, stalled = start, np.inf, 0
    for count in range(PROXIMAL_STEPS):
        x, y = scaled.proximal_step(x, y, min(5.0**count, STIFFEST), monitor)
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            break
        exact_x, exact_y = scaled.finish(x, y)
        attempt = replace(start, x=exact_x * scaled.columns, y=exact_y * scaled.rows)
        tolerance = attempt.verdict().tolerance
        stalled = stalled + 1 if best_tolerance < 1e-9 else 0
        if tolerance <= best_tolerance:
            best, best_tolerance = attempt, tolerance
        if best_tolerance < 1e-13 or stalled > 2 or monitor.out_of_time:
            break
    monitor.record("Newton", len(y), f"the standard form meets tol={best_tolerance:.1e}")
    return best


class _Scaled:
    """The QP with its rows and columns brought to one size (Ruiz's equilibration)."""

    def __init__(self, start: GeneralPoint) -> None:
        qp, width = start.qp, len(start.x)
        whole = abs(sp.block_array([[qp.P, qp.A.T], [qp.A, None]], format="csr"))
        scales = np.ones(whole.shape[0])
        for _ in range(8):
            largest = (whole @ sp.diags_array(scales)).max(axis=1).toarray().ravel() * scales
            scales /= np.sqrt(np.where(largest > 0, largest, 1.0))
        scales = np.exp2(np.round(np.log2(scales)))  # powers of two add no rounding
        self.columns, self.rows = scales[:width], scales[width:]
        D, E = sp.diags_array(self.columns), sp.diags_array(self.rows)
        self.P, self.A = sp.csr_array(D @ qp.P @ D), sp.csr_array(E @ qp.A @ D)
        self.q, self.u = qp.q * self.columns, qp.u * self.rows
        self.lower = np.where(qp.is_equality, -np.inf, 0.0)
        # Multipliers are about as large as q, and x as u.
        self.ratio = _typical(self.q) / _typical(self.u)

    def clip(self, y: Vector) -> Vector:
        return np.maximum(y, self.lower)

    def proximal_step(
        self, x: Vector, y: Vector, stiffness: float, monitor: Monitor
    ) -> tuple[Vector, Vector]:
        """Minimise the augmented Lagrangian plus a small pull towards x."""
        gain, pull, anchor = self.ratio * stiffness, 1e-3 * self.ratio / stiffness, x
        unclipped = y + gain * (self.A @ x - self.u)
        for _ in range(NEWTON_STEPS):
            active = unclipped > self.lower
            force = -(self.P @ x + self.q + pull * (x - anchor) + self.A.T @ self.clip(unclipped))
            dx = self._system(active, pull, 1 / gain)(np.append(force, np.zeros(active.sum())))
            dx = dx[: len(x)]
            if not (decrement := float(dx @ force)) > 0:
                break
            bend, drift = float(dx @ (self.P @ dx) + pull * dx @ dx), self.A @ dx
            t = line_search(unclipped, self.lower, np.inf, -drift, gain, decrement, bend)
            x, unclipped = x + t * dx, unclipped + t * gain * drift
            monitor.count_step()
            moved = np.sum((self.clip(unclipped) - y) ** 2) / gain + pull * np.sum(
                (x - anchor) ** 2
            )
            settled = np.array_equal(active, unclipped > self.lower)
            if settled or max(t, 1) * decrement <= 1e-3 * moved or monitor.out_of_time:
                break
        return x, self.clip(unclipped)

    def finish(self, x: Vector, y: Vector) -> tuple[Vector, Vector]:
        """Solve the KKT equations on the active rows by iterative refinement."""
        active, y = y > self.lower, y.copy()
        solve = self._system(active, 1e-9 * min(self.ratio, 1), 1e-9 / max(self.ratio, 1))
        previous = np.inf
        for _ in range(20):
            force = -(self.P @ x + self.q + self.A.T @ y)
            step = solve(np.append(force, (self.u - self.A @ x)[active]))
            x = x + step[: len(x)]
            y[active] += step[len(x) :]
            if not np.abs(step).max() < previous / 2:
                break
            previous = np.abs(step).max()
        # What is zero but for rounding becomes zero, so that a sparse w is sparse.
        x = np.where(np.abs(x) <= EPS * _typical(x) / 16, 0.0, x)
        return x, self.clip(y)

    def _system(self, active: Mask, pull: float, give: float) -> Callable[[Vector], Vector]:
        A = self.A[np.flatnonzero(active)]
        top = self.P + pull * sp.eye_array(self.P.shape[0])
        M: Any = sp.block_array([[top, A.T], [A, -give * sp.eye_array(A.shape[0])]], format="csc")
        if M.nnz > M.shape[0] ** 2 / 8:
            lu, pivots, _ = scipy.linalg.lapack.dgetrf(M.toarray())
            return lambda r: scipy.linalg.lapack.dgetrs(lu, pivots, r)[0]
        try:
            options = {"permc_spec": "COLAMD", "diag_pivot_thresh": 0.01}
            return sp.linalg.splu(M, **options).solve
        except RuntimeError:  # singular to working precision
            return np.zeros_like


def _typical(values: Vector) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, 0.75)) if len(sizes) else 1.0
