"""Polish the answer to any convex QP in float64: find its active set, and solve on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.conic.solver.interior import central_path
from svmqp.conic.solver.scaled import Scaled, typical
from svmqp.conic.solver.start import Guess, clarabel_guesses
from svmqp.support.arrays import EPS, Mask, Vector, line_search
from svmqp.support.monitor import Monitor

PROXIMAL_STEPS, NEWTON_STEPS = 14, 40
LEAST_PENALTY, MOST_PENALTY = 1e2, 1e9  # of the augmented Lagrangian, in units of `Scaled.ratio`
REGULARISATION = 1e-10  # lets a degenerate active set be factored; refinement takes it out again
# With dependent rows, y drifts by the rounding of u over the regularisation, and a tiny multiplier
# may turn negative. This one converges more slowly, but does not drift.
STIFF_REGULARISATION = 1e-4
MOST_REFINEMENTS = 20
# Backward errors: the best that float64 can reach, and one that is nearly as good.
ROUNDING_LEVEL, NEAR_BACKWARD_ERROR = 1e-14, 1e-11
ENOUGH, DEFAULT_TOL = 1e-12, 1e-9  # the same two levels for the check's tolerance
PATIENCE = 2  # more active sets that are tried once the best point is nearly optimal
NOISE = 16 * EPS
NOISE_LEVELS = (1e-13, NOISE, EPS**1.5)  # shares of the largest entry, below which one may be 0
CLOSE = 1e-3  # a guess with larger relative residuals has the wrong active set
MOST_ACTIVE_SETS = 28  # from one method: many, where a tiny P breaks the ties of an LP


def refined_at_one_size(
    scaled: Scaled, monitor: Monitor, guess: tuple[Vector, Vector] | None = None
) -> QPPoint:
    """Return the best point found, at the one size of x that `scaled` assumes."""
    return refined_at_some_size([scaled], monitor, guess)[0]


def refined_at_some_size(
    variants: list[Scaled], monitor: Monitor, guess: tuple[Vector, Vector] | None
) -> tuple[QPPoint, Scaled]:
    """Return the best point found, and the variant of the scaled QP that gave it.

    The variants assume different sizes of x. Active sets come from the guess, then from the two
    interior-point methods, then from proximal steps. Each runs only if those before it fell short.
    """
    searches = _searches(variants, monitor, guess)
    search = min(searches, key=lambda s: (not s.is_near, s.merit.tolerance, s.merit.error))
    if search.merit.tolerance >= DEFAULT_TOL:
        # The active set may be wrong, but x still shows which of the sizes to go on with.
        x = search.best.x
        search = min(searches, key=lambda other: (other.qp.misfit(x), other is not search))
    if search.goes_on:
        x, y = search.qp.from_original(search.best)
        search.follow("Newton", proximal_path(search.qp, x, y, monitor))
    return search.best, search.qp


def _searches(
    variants: list[Scaled], monitor: Monitor, guess: tuple[Vector, Vector] | None
) -> list[_ActiveSetSearch]:
    """Return the searches that were made, trying each method at each size until one succeeds."""
    methods = [("Clarabel", clarabel_guesses), ("interior point", central_path)]
    searches: dict[Scaled, _ActiveSetSearch] = {}
    latest = guess[0] if guess else np.zeros(len(variants[0].q))
    for name, method in reversed(methods) if variants[0].is_dense else methods:
        untried = list(variants)
        while untried:
            untried.remove(qp := min(untried, key=lambda variant: variant.misfit(latest)))
            if qp not in searches:
                searches[qp] = _ActiveSetSearch(qp, monitor, guess)
            if (search := searches[qp]).goes_on:
                search.follow(name, method(qp, monitor))
            latest = search.best.x
            # At too large a size, the whole answer may pass for rounding.
            fits = all(qp.misfit(latest) <= other.misfit(latest) for other in untried)
            is_solved = search.merit.tolerance < DEFAULT_TOL or (search.is_near and fits)
            if is_solved or monitor.out_of_time:
                return list(searches.values())
    return list(searches.values())


class _Merit(NamedTuple):
    """How good a point is. Smaller is better, and `error` is compared first.

    Where float64 can verify nothing, the precise finish wants the smallest residuals.
    """

    error: float
    """The smaller of the point's backward error and `tolerance`."""
    tolerance: float
    """The smallest tol at which the point passes the KKT check."""


class _ActiveSetSearch:
    """The best point so far for one scaled QP, as methods suggest active sets for it."""

    def __init__(self, qp: Scaled, monitor: Monitor, guess: tuple[Vector, Vector] | None) -> None:
        self.best = QPPoint(qp.original, *(guess or (0 * qp.q, 0 * qp.u)))
        self.qp, self._monitor = qp, monitor
        self.merit = _Merit(error=np.inf, tolerance=np.inf)
        if guess is not None and is_close(self.best):
            self.follow("active set", self._active_sets_of_guess())

    def _active_sets_of_guess(self) -> Iterator[Guess]:
        """Yield the rows that look active, and then also those that their solution just violates.

        At a degenerate optimum, an active row can have no multiplier, and so look inactive.
        """
        qp = self.qp
        x, y = qp.from_original(self.best)
        active = qp.equal | (y > qp.ratio * np.maximum(qp.u - qp.A @ x, 0))
        while True:
            yield x, y, active
            x, y = qp.from_original(self.best)
            if not self.is_near or not (violated := ~active & (qp.A @ x > qp.u)).any():
                return
            active = active | violated

    @property
    def goes_on(self) -> bool:
        return not (self.is_near or self._monitor.out_of_time)

    @property
    def is_near(self) -> bool:
        """Whether the best point passes the check, or is nearly as good as float64 allows."""
        return self.merit.error < NEAR_BACKWARD_ERROR or self.merit.tolerance < DEFAULT_TOL

    def follow(self, method: str, guesses: Iterable[Guess]) -> None:
        """Solve on each guess's active set until one gives the optimum, and record the stage."""
        qp, near = self.qp, 0
        for _, guess in zip(range(MOST_ACTIVE_SETS), guesses, strict=False):
            if not (tried := self._try(guess, REGULARISATION)):
                break
            tolerance, error = tried
            if self.goes_on and error < CLOSE:
                self._try(guess, STIFF_REGULARISATION)
            if self.merit.error >= CLOSE:
                self._fall_back_on(*guess)
            near += self.is_near
            done = tolerance < ENOUGH or error < ROUNDING_LEVEL
            if done or near > PATIENCE or self._monitor.out_of_time:
                break
        reached = self.best.kkt_verdict.tolerance
        self._monitor.record(method, len(qp.u), f"reached a relative error of {reached:.1e}")

    def _try(self, guess: Guess, regularisation: float) -> tuple[float, float] | None:
        """Return the tolerance and the backward error of the guess's solution, if that is finite.

        The solution is kept if it is the best so far.
        """
        x, y = _solve_on_active_set(self.qp, *guess, regularisation)
        if not np.isfinite(x.sum() + y.sum()):
            return None
        attempt = _with_exact_zeros(self.qp, x, y)
        tolerance, error = attempt.kkt_verdict.tolerance, _backward_error(attempt, self.qp)
        if (merit := _Merit(min(tolerance, error), tolerance)) <= self.merit:
            self.best, self.merit = attempt, merit
        return tolerance, error

    def _fall_back_on(self, x: Vector, y: Vector, active: Mask) -> None:
        """Keep the guess itself if it is better: a wrong active set's solution can be far off."""
        guess = self.qp.to_original(x, y * active)
        reached = self.best.kkt_verdict.tolerance
        if is_close(guess) and (reached >= CLOSE or guess.kkt_verdict.tolerance < reached):
            self.best, self.merit = guess, _Merit(error=CLOSE, tolerance=np.inf)


def is_close(guess: QPPoint) -> bool:
    """Return whether the point is roughly feasible and stationary, to a relative CLOSE."""
    sums = guess.sums
    pairs = (np.abs(sums.gradient), sums.gradient_sizes), (sums.excess, _row_sizes(guess))
    return all(
        residual.max(initial=0.0) <= CLOSE * size.max(initial=0.0) for residual, size in pairs
    )


def _row_sizes(point: QPPoint) -> Vector:
    """Return the size of each row's terms, |A||x| + |u|, with an inequality's u cut to |A||x|."""
    qp = point.qp
    reached = abs(qp.A) @ np.abs(point.x)
    return reached + np.where(qp.is_equality, np.abs(qp.u), np.abs(np.minimum(qp.u, reached)))


def _backward_error(point: QPPoint, qp: Scaled) -> float:
    """Return the largest KKT residual, relative to the absolute values of its terms.

    A residual is left out if its terms are only rounding noise beside those of the others.
    """
    sums, violations = point.sums, point.sums.violations(point.qp)
    worst, length = 0.0, qp.length(point.x / qp.columns, point.y / qp.rows)
    for residuals, sizes, overall_size in (
        (np.abs(sums.gradient) * qp.columns, sums.gradient_sizes * qp.columns, length * qp.ratio),
        (violations * qp.rows, _row_sizes(point) * qp.rows, length),
    ):
        shares = np.where(
            sizes <= NOISE * max(typical(sizes), overall_size), 0.0, residuals / sizes
        )
        worst = max(worst, float(shares.max(initial=0.0)))
    return worst


def _solve_on_active_set(
    qp: Scaled, x: Vector, y: Vector, active: Mask, regularisation: float
) -> tuple[Vector, Vector]:
    """Return the solution nearest (x, y) of Px + q + Aᵀy = 0 and Ax = u on the active rows.

    It is found by iterative refinement on a regularised factor.
    """
    y = np.where(active, y, 0.0)
    solve = qp.factor(active, *qp.regularisation(regularisation))
    previous = np.inf
    for _ in range(MOST_REFINEMENTS):
        dual_residual = -(qp.P @ x + qp.q + qp.A.T @ y)
        step = solve(np.append(dual_residual, (qp.u - qp.A @ x)[active]))
        x = x + step[: len(x)]
        y[active] += step[len(x) :]
        if not np.abs(step).max(initial=0.0) < previous / 2:
            break
        previous = np.abs(step).max(initial=0.0)
    return qp.on_bounds(x, active), qp.clip(y)


def _with_exact_zeros(qp: Scaled, x: Vector, y: Vector) -> QPPoint:
    """Return the point with 0 in place of rounding noise, and x on the bounds that it touches.

    A tiny entry may also be right. So lower levels of noise are tried in turn, until the check
    finds the point no worse for the change.
    """
    plain = qp.to_original(x, y)
    for level in NOISE_LEVELS:
        x_noise, y_noise = (level * np.abs(part).max(initial=0.0) for part in (x, y))
        touched = np.abs(qp.A @ x - qp.u) <= np.minimum(x_noise, level * np.abs(qp.u))
        exact_x = qp.on_bounds(np.where(np.abs(x) <= x_noise, 0.0, x), touched | (y > y_noise))
        exact_y = np.where(np.abs(y) <= y_noise, 0.0, y)
        if np.array_equal(exact_x, x) and np.array_equal(exact_y, y):
            break
        exact = qp.to_original(exact_x, exact_y)
        reached = exact.kkt_verdict.tolerance
        if reached <= ENOUGH or reached <= 2 * plain.kkt_verdict.tolerance:
            return exact
    return plain


def proximal_path(qp: Scaled, x: Vector, y: Vector, monitor: Monitor) -> Iterator[Guess]:
    """Yield x, y and the active rows after each step of the proximal method of multipliers."""
    for count in range(PROXIMAL_STEPS):
        x, y = _proximal_step(qp, x, y, min(LEAST_PENALTY * 10.0**count, MOST_PENALTY), monitor)
        yield x, y, y > qp.lower


def _proximal_step(
    qp: Scaled, x: Vector, y: Vector, penalty: float, monitor: Monitor
) -> tuple[Vector, Vector]:
    """Return the next x and y, by semismooth Newton steps on the augmented Lagrangian.

    It is ½xᵀPx + qᵀx + ½σ‖x − x0‖² + ‖clip(y + ρ(Ax − u))‖²/2ρ, where x0 is the x that is given. ρ
    grows with the penalty, and σ falls with it.
    """
    rho, sigma, x0 = qp.ratio * penalty, 1e-3 * qp.ratio / penalty, x
    unclipped = y + rho * (qp.A @ x - qp.u)
    for _ in range(NEWTON_STEPS):
        active = unclipped > qp.lower
        dual_residual = -(qp.P @ x + qp.q + sigma * (x - x0) + qp.A.T @ qp.clip(unclipped))
        solve = qp.factor(active, sigma, 1 / rho)
        dx = solve(np.append(dual_residual, np.zeros(active.sum())))[: len(x)]
        if not (decrement := float(dx @ dual_residual)) > 0:
            break
        curvature, A_dx = float(dx @ (qp.P @ dx) + sigma * dx @ dx), qp.A @ dx
        t = line_search(unclipped, qp.lower, np.inf, -A_dx, rho, decrement, curvature)
        x, unclipped = x + t * dx, unclipped + t * rho * A_dx
        monitor.count_step()
        moved = np.sum((qp.clip(unclipped) - y) ** 2) / rho
        moved += sigma * np.sum((x - x0) ** 2)
        settled = np.array_equal(active, unclipped > qp.lower)
        if settled or max(t, 1) * decrement <= 1e-3 * moved or monitor.out_of_time:
            break
    return x, qp.clip(unclipped)
