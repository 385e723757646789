"""Refine the answer to any convex QP in float64: find its active rows, and solve on them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from svmqp.optimality.general_qp import GeneralPoint
from svmqp.solving.general.interior import central_path
from svmqp.solving.general.newton import on_face, proximal_path
from svmqp.solving.general.scaled import Scaled, typical
from svmqp.solving.monitor import Monitor
from svmqp.support.arrays import EPS, Mask, Vector

# Of the magnitudes in each condition: what float64 can reach, and where it is nearly there.
ROUNDING_LEVEL, NEARLY = 1e-14, 1e-11
ENOUGH, PASSING = 1e-12, 1e-9  # the same for the verdict; the second is the default tol
PATIENCE = 2  # more faces that are tried once nearly there
NOISE = 16 * EPS
CLOSE = 1e-3  # of the largest magnitudes: a guess with larger residuals has the wrong rows
MOST_FACES = 14  # that one method may suggest


def refined_general(
    scaled: Scaled, monitor: Monitor, guess: tuple[Vector, Vector] | None = None
) -> GeneralPoint:
    """The best point found. Each method runs only if those before it have not got there."""
    search = _Search(scaled, monitor, guess)
    if guess is not None and is_close(search.best):
        x, y = search.best_scaled()
        active = scaled.equal | (y > scaled.ratio * np.maximum(scaled.u - scaled.A @ x, 0))
        search.follow("active set", [(x, y, active)])
    if search.goes_on:
        search.follow("interior point", central_path(scaled, monitor))
    if search.goes_on:
        search.follow("Newton", proximal_path(scaled, *search.best_scaled(), monitor))
    return search.best


class _Search:
    def __init__(self, qp: Scaled, monitor: Monitor, guess: tuple[Vector, Vector] | None) -> None:
        self.best = GeneralPoint(qp.original, *(guess or (0 * qp.q, 0 * qp.u)))
        self._qp, self._monitor = qp, monitor
        self._merit = np.inf, np.inf

    @property
    def goes_on(self) -> bool:
        return not (self._is_near or self._monitor.out_of_time)

    @property
    def _is_near(self) -> bool:
        return self._merit[0] < NEARLY or self._merit[1] < PASSING

    def best_scaled(self) -> tuple[Vector, Vector]:
        qp = self._qp
        return self.best.x / qp.columns, qp.clip(self.best.y / qp.rows)

    def follow(self, method: str, guesses: Iterable[tuple[Vector, Vector, Mask]]) -> None:
        """Solve on each guess's face, until one gives the optimum, and record the stage."""
        qp, near = self._qp, 0
        for _, guess in zip(range(MOST_FACES), guesses, strict=False):
            x, y = on_face(qp, *guess)
            attempt = GeneralPoint(qp.original, x * qp.columns, y * qp.rows)
            if not np.isfinite(x.sum() + y.sum()):
                break
            tolerance, error = attempt.kkt_verdict.tolerance, _backward_error(attempt, qp)
            # Where float64 can verify nothing, the precise finish wants the smallest residuals.
            if (merit := (min(tolerance, error), tolerance)) <= self._merit:
                self.best, self._merit = attempt, merit
            if self._merit[0] >= CLOSE:
                self._fall_back_on(*guess)
            near += self._is_near
            done = tolerance < ENOUGH or error < ROUNDING_LEVEL
            if done or near > PATIENCE or self._monitor.out_of_time:
                break
        reached = self.best.kkt_verdict.tolerance
        self._monitor.record(method, len(qp.u), f"the standard form meets tol={reached:.1e}")

    def _fall_back_on(self, x: Vector, y: Vector, active: Mask) -> None:
        """A wrong face's solution can be far off, and the guess is then the better start."""
        qp = self._qp
        if is_close(guess := GeneralPoint(qp.original, x * qp.columns, y * active * qp.rows)):
            self.best, self._merit = guess, (CLOSE, np.inf)


def is_close(guess: GeneralPoint) -> bool:
    """Whether it is roughly feasible and stationary."""
    sums = guess.sums
    pairs = (np.abs(sums.gradient), sums.gradient_sizes), (sums.excess, sums.excess_sizes)
    return all(miss.max(initial=0.0) <= CLOSE * size.max(initial=0.0) for miss, size in pairs)


def _backward_error(point: GeneralPoint, qp: Scaled) -> float:
    """The largest residual, as a share of the magnitudes that were summed in it.

    A sum whose terms should all be 0 holds only the noise of the others, and is measured by that.
    """
    sums, held = point.sums, qp.equal | (point.y > 0)
    violations = np.where(held, np.abs(sums.excess), sums.excess)
    worst, length = 0.0, qp.length(point.x / qp.columns, point.y / qp.rows)
    for misses, sizes, whole in (
        (np.abs(sums.gradient) * qp.columns, sums.gradient_sizes * qp.columns, length * qp.ratio),
        (violations * qp.rows, sums.excess_sizes * qp.rows, length),
    ):
        shares = np.where(sizes <= NOISE * max(typical(sizes), whole), 0.0, misses / sizes)
        worst = max(worst, float(shares.max(initial=0.0)))
    return worst
