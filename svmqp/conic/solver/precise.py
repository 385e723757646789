"""The precise finish of any convex QP: go on with more digits where float64 cannot verify."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.conic.check.rules import Balls, balls, times
from svmqp.conic.solver.ball_newton import (
    MOST_UNKNOWNS,
    MemoryLimited,
    Step,
    TooLarge,
    proximal_steps,
)
from svmqp.conic.solver.refinement import DEFAULT_TOL, is_close
from svmqp.conic.solver.scaled import Scaled
from svmqp.conic.solver.tiny_scales import strict_steps
from svmqp.support.arrays import EPS, Mask, Vector
from svmqp.support.extended import LIMB_BITS, precision, rounded, to_limbs
from svmqp.support.monitor import Monitor

LIMBS = 5  # enough to verify to EPS a sum that cancels to EPS²
BITS = LIMBS * LIMB_BITS + 64
GOAL = 4 * EPS  # whatever tol is, the finish goes on until the rounded answer is right
REGULARISATION = 1e-12  # lets float64 factor a singular system; refinement takes it out again
LEAST_PROGRESS = 4  # refinement has stalled when a step is not this much shorter than the last
TINY = 1e-11  # of the size of x: a smaller right-hand side is lost in float64's rounding
NEGLIGIBLE = 1e-6  # of the largest change of a multiplier: smaller changes count as 0
MOST_REFINEMENTS, MOST_EXCHANGES = 40, 4
HOPELESS_DATA_ERROR = 1e-3  # a `data_verdict` far past what passes; it only grows as x does
BYTES_PER_ENTRY = 100.0  # of P and A: their scaled and sliced copies, and the factor


class PreciseFinish:
    """Improves `best` beyond float64. Call `refine` first, and the costlier `search` if need be."""

    def __init__(self, start: QPPoint, qp: Scaled, data: MemoryLimited, monitor: Monitor) -> None:
        self.best, self._start = start, start
        self._qp, self._data, self._monitor = qp, data, monitor
        self.drift: QPPoint | None = None
        """The leading part of where `search` ended, which is a direction if it diverged."""
        self.obstacle = ""
        """Why the finish could not go on, if it was for its size."""

    def refine(self) -> None:
        """Solve the KKT equations of the active rows, with a factor in float64."""
        qp = self._qp
        self._data.require_memory(
            BYTES_PER_ENTRY * (qp.P.nnz + 2 * qp.A.nnz), "The precise finish", "Raise tol"
        )
        has_tiny_side = ((qp.u != 0) & (np.abs(qp.u) < TINY * qp.size)).any()
        for is_strict_only in (has_tiny_side, not has_tiny_side):
            if not is_strict_only:
                self._follow(self._refinements(), "refined on a float64 factor")
            elif is_close(self._start):
                steps = strict_steps(qp, self._start, self._monitor)
                self._follow(steps, "refined where the scales are tiny", DEFAULT_TOL)
            if self.best.kkt_verdict.tolerance <= DEFAULT_TOL or self._monitor.out_of_time:
                break

    def search(self) -> None:
        """Find the active rows too, with every operation in high precision."""
        try:
            self._follow(self._proximal_steps(), "solved in balls")
        except TooLarge:
            self.obstacle = f"more than {MOST_UNKNOWNS:,} coupled unknowns"
            self._record(f"stopped at {self.obstacle}")

    def _follow(self, steps: Iterator[Step], method: str, goal: float = GOAL) -> None:
        """Keep the best of the steps until one meets the goal, and record the stage."""
        for step in steps:
            attempt = self._as_point(step)
            if attempt.kkt_verdict.tolerance < self.best.kkt_verdict.tolerance:
                self.best = attempt
            if self.best.kkt_verdict.tolerance <= goal or self._monitor.out_of_time:
                break
        self._record(method)

    def _proximal_steps(self) -> Iterator[Step]:
        """Yield proximal steps, until x is so large that the data's rounding rules it out."""
        qp, start = self._qp, self._start
        x, y = qp.from_original(start)
        if start.kkt_verdict.tolerance >= 1 and qp.P.nnz > len(x):
            x, y = np.zeros_like(x), np.zeros_like(y)  # the rounding of P led float64 astray
        for step in proximal_steps(qp, x, y, self._data, self._monitor):
            yield step
            self.drift = self._as_point(replace(step, length=EPS**2 * step.length))
            if self.drift.data_verdict.tolerance > HOPELESS_DATA_ERROR:
                self.best = self.drift
                return

    def _record(self, method: str) -> None:
        outcome = f"{method}; reached a relative error of {self.best.kkt_verdict.tolerance:.1e}"
        self._monitor.record("precise finish", len(self._qp.u), outcome)

    def _as_point(self, step: Step) -> QPPoint:
        """Return the step's end as a point of the original QP.

        Entries that are smaller than the step's length become 0, so that a sparse w is sparse.
        """
        qp = self._qp
        with precision(BITS):
            x, y = to_limbs(step.x, LIMBS), to_limbs(step.y, LIMBS)
        noise = max(step.length, 2.0 ** (-(LIMBS - 1) * LIMB_BITS) * qp.length(x[0], y[0]))
        x[:, np.abs(x[0]) <= noise] = 0.0
        y[:, (np.abs(y[0]) <= noise * qp.ratio) | (y[0] < qp.lower)] = 0.0
        return QPPoint.of_limbs(qp.original, x * qp.columns, y * qp.rows)

    def _refinements(self) -> Iterator[Step]:
        """Yield steps of iterative refinement, changing the active set a few times at most."""
        qp = self._qp
        with precision(BITS):
            x, y = map(balls, qp.from_original(self._start))
        active = rounded(y) > qp.lower
        for _ in range(MOST_EXCHANGES):
            solve = qp.factor(active, *qp.regularisation(REGULARISATION))
            previous, wanted = math.inf, active
            for count in range(MOST_REFINEMENTS):
                with precision(BITS):
                    dual_residual = -(times(qp.P, x) + qp.q + times(qp.A.T, y))
                    primal_residual = -(times(qp.A[np.flatnonzero(active)], x) - qp.u[active])
                    dx, dy = np.split(solve(rounded([*dual_residual, *primal_residual])), [len(x)])
                    length = qp.length(dx, dy)
                    if not length < previous / LEAST_PROGRESS or self._monitor.out_of_time:
                        wanted = self._without_conflicts(active, dx, dy)
                        break
                    x, y, previous = x + dx, y.copy(), length
                    y[active] += dy
                self._monitor.count_step()
                if count or not length:  # the first step is as long as float64's error
                    yield Step(x, y, length)
                    wanted = self._next_active_set(x, y, active, length)
                    if not np.array_equal(wanted, active):
                        break
            if np.array_equal(wanted, active) or self._monitor.out_of_time:
                return
            active, y = wanted, np.where(wanted, y, balls(np.zeros(len(y))))

    def _without_conflicts(self, active: Mask, dx: Vector, dy: Vector) -> Mask:
        """Return the active set without the rows that contradict tighter ones.

        Rows such as x ≥ 0 and x ≥ 10⁻²⁰ look alike in float64, but cannot both be equalities. Then
        x stands still while the multipliers drift, and those of the looser rows fall.
        """
        qp, wanted, drift = self._qp, active.copy(), np.abs(dy).max(initial=0.0)
        if np.abs(dx).max() * qp.ratio < NEGLIGIBLE * drift:
            wanted[active] = qp.equal[active] | (dy >= -NEGLIGIBLE * drift)
        return wanted

    def _next_active_set(self, x: Balls, y: Balls, active: Mask, noise: float) -> Mask:
        """Return the mask of the active rows with y ≥ 0, and of the others that are violated."""
        qp, others = self._qp, np.flatnonzero(~active)
        wanted = rounded(y) >= qp.lower - noise * qp.ratio
        with precision(BITS):
            wanted[others] = rounded(times(qp.A[others], x) - qp.u[others]) > noise
        return wanted
