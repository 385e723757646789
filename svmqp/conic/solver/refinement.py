"""Refine the answer to any convex QP in float64: find its active rows, and solve on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.conic.solver.interior import central_path
from svmqp.conic.solver.scaled import Scaled, typical
from svmqp.support.arrays import EPS, Mask, Vector
from svmqp.support.line_search import line_search
from svmqp.support.monitor import Monitor

PROXIMAL_STEPS, NEWTON_STEPS = 14, 40
SOFTEST, STIFFEST = 1e2, 1e9
REGULARISATION = 1e-10  # lets a degenerate face be factored; refinement takes it out again
MOST_REFINEMENTS = 20
# Of the magnitudes in each condition: what float64 can reach, and where it is nearly there.
ROUNDING_LEVEL, NEARLY = 1e-14, 1e-11
ENOUGH, PASSING = 1e-12, 1e-9  # the same for the verdict; the second is the default tol
PATIENCE = 2  # more faces that are tried once nearly there
NOISE = 16 * EPS
CLOSE = 1e-3  # of the largest magnitudes: a guess with larger residuals has the wrong rows
MOST_FACES = 28  # that one method may suggest: many, where a tiny P breaks the ties of an LP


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


def refined_general(
    scaled: Scaled, monitor: Monitor, guess: tuple[Vector, Vector] | None = None
) -> QPPoint:
    """The best point found, at the size of x that `scaled` assumes."""
    return refined_at_some_size([scaled], monitor, guess)[0]


def refined_at_some_size(
    variants: list[Scaled], monitor: Monitor, guess: tuple[Vector, Vector] | None
) -> tuple[QPPoint, Scaled]:
    """The best point and its scaling. Each method runs only if those before it fell short."""
    untried, searches = list(variants), []
    latest = guess[0] if guess else np.zeros(len(variants[0].q))
    while untried:
        untried.remove(qp := min(untried, key=lambda variant: variant.misfit(latest)))
        searches.append(search := _Search(qp, monitor, guess))
        if guess is not None and is_close(search.best):
            x, y = search.best_scaled()
            active = qp.equal | (y > qp.ratio * np.maximum(qp.u - qp.A @ x, 0))
            search.follow("active set", [(x, y, active)])
        if search.goes_on:
            search.follow("interior point", central_path(qp, monitor))
        latest = search.best.x
        # At too large a size, the whole answer may pass for rounding.
        fits = all(qp.misfit(latest) <= other.misfit(latest) for other in untried)
        if search.merit[1] < PASSING or (search.is_near and fits) or monitor.out_of_time:
            break
    search = min(searches, key=lambda other: (not other.is_near, other.merit[::-1]))
    if search.merit[1] >= PASSING:  # its x tells the size better than it tells the face
        x = search.best.x
        search = min(searches, key=lambda other: (other.qp.misfit(x), other is not search))
    if search.goes_on:
        search.follow("Newton", proximal_path(search.qp, *search.best_scaled(), monitor))
    return search.best, search.qp


class _Search:
    def __init__(self, qp: Scaled, monitor: Monitor, guess: tuple[Vector, Vector] | None) -> None:
        self.best = QPPoint(qp.original, *(guess or (0 * qp.q, 0 * qp.u)))
        self.qp, self._monitor = qp, monitor
        self.merit = np.inf, np.inf

    @property
    def goes_on(self) -> bool:
        return not (self.is_near or self._monitor.out_of_time)

    @property
    def is_near(self) -> bool:
        return self.merit[0] < NEARLY or self.merit[1] < PASSING

    def best_scaled(self) -> tuple[Vector, Vector]:
        qp = self.qp
        return self.best.x / qp.columns, qp.clip(self.best.y / qp.rows)

    def follow(self, method: str, guesses: Iterable[tuple[Vector, Vector, Mask]]) -> None:
        """Solve on each guess's face, until one gives the optimum, and record the stage."""
        qp, near = self.qp, 0
        for _, guess in zip(range(MOST_FACES), guesses, strict=False):
            x, y = on_face(qp, *guess)
            attempt = QPPoint(qp.original, x * qp.columns, y * qp.rows)
            if not np.isfinite(x.sum() + y.sum()):
                break
            tolerance, error = attempt.kkt_verdict.tolerance, _backward_error(attempt, qp)
            # Where float64 can verify nothing, the precise finish wants the smallest residuals.
            if (merit := (min(tolerance, error), tolerance)) <= self.merit:
                self.best, self.merit = attempt, merit
            if self.merit[0] >= CLOSE:
                self._fall_back_on(*guess)
            near += self.is_near
            done = tolerance < ENOUGH or error < ROUNDING_LEVEL
            if done or near > PATIENCE or self._monitor.out_of_time:
                break
        reached = self.best.kkt_verdict.tolerance
        self._monitor.record(method, len(qp.u), f"the standard form meets tol={reached:.1e}")

    def _fall_back_on(self, x: Vector, y: Vector, active: Mask) -> None:
        """A wrong face's solution can be far off, and the guess is then the better start."""
        qp = self.qp
        guess = QPPoint(qp.original, x * qp.columns, y * active * qp.rows)
        reached = self.best.kkt_verdict.tolerance
        if is_close(guess) and (reached >= CLOSE or guess.kkt_verdict.tolerance < reached):
            self.best, self.merit = guess, (CLOSE, np.inf)


def is_close(guess: QPPoint) -> bool:
    """Whether it is roughly feasible and stationary."""
    sums = guess.sums
    pairs = (np.abs(sums.gradient), sums.gradient_sizes), (sums.excess, _row_sizes(guess))
    return all(miss.max(initial=0.0) <= CLOSE * size.max(initial=0.0) for miss, size in pairs)


def _row_sizes(point: QPPoint) -> Vector:
    """The magnitudes summed in each row, with u counted no further than Ax reaches."""
    qp = point.qp
    reached = abs(qp.A) @ np.abs(point.x)
    return reached + np.where(qp.is_equality, np.abs(qp.u), np.abs(np.minimum(qp.u, reached)))


def _backward_error(point: QPPoint, qp: Scaled) -> float:
    """The largest residual, as a share of the magnitudes that were summed in it.

    A sum whose terms should all be 0 holds only the noise of the others, and is measured by that.
    """
    sums, held = point.sums, qp.equal | (point.y > 0)
    violations = np.where(held, np.abs(sums.excess), sums.excess)
    worst, length = 0.0, qp.length(point.x / qp.columns, point.y / qp.rows)
    for misses, sizes, whole in (
        (np.abs(sums.gradient) * qp.columns, sums.gradient_sizes * qp.columns, length * qp.ratio),
        (violations * qp.rows, _row_sizes(point) * qp.rows, length),
    ):
        shares = np.where(sizes <= NOISE * max(typical(sizes), whole), 0.0, misses / sizes)
        worst = max(worst, float(shares.max(initial=0.0)))
    return worst
