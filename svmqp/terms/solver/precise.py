"""The precise finish: add digits to an answer that float64 cannot verify, until the check passes.

It is iterative refinement, with residuals in ball arithmetic and corrections in float64. If that
stalls, the active-set method of `precise_active_set` takes over.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from flint import arb

from svmqp.data import digits
from svmqp.support.arrays import EPS, Index, Mask, Vector
from svmqp.support.errors import MemoryLimitError
from svmqp.support.extended import LIMB_BITS, from_limbs, rational, rounded, to_limbs
from svmqp.support.monitor import Monitor, OutOfTime
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.extended import Balls, ExtendedEvaluation
from svmqp.terms.check.rules import check_conditions
from svmqp.terms.check.separability import refuse_with, witness_along
from svmqp.terms.exact_terms import ExactTerms
from svmqp.terms.form import chosen_multipliers
from svmqp.terms.solver.finish import Iterate, solve_equations
from svmqp.terms.solver.newton import ascend
from svmqp.terms.solver.precise_active_set import Pivoting
from svmqp.terms.solver.spaces import BYTES_PER_ENTRY, FeatureSpace, GramSpace, Space

REACH = 100.0  # terms within this many times the worst violation of the margin may change roles
SPARE_TERMS = 1000
LONG_STEP = 1e5  # times K: the free set is nearly right, so there is no need to start gently
LIMBS = (2, 5, 10, 18)  # more would leave float64's range of exponents
GOAL = 64 * EPS  # as in float64, it goes to rounding level whatever `tol` is
ROUNDS = 40  # at each precision
FEW_FREE = 60  # up to here, pivoting is as fast as anything
PROGRESS, PATIENCE = 16.0, 3  # corrections must shrink the error so much, once in so many rounds


def precise_finish(attempt: Evaluation, tol: float, monitor: Monitor) -> Evaluation:
    """Return the optimum with extra digits, or else the best answer so far."""
    best, least = attempt, check_conditions(attempt).tolerance
    outcome = "no better answer was found"
    try:
        for answer in _Refiner(attempt, monitor).answers():
            if (tolerance := check_conditions(answer).tolerance) <= least:
                best, least = answer, tolerance
                outcome = f"{LIMB_BITS * answer.limbs} bits"
            if tolerance <= max(min(tol, GOAL), EPS):
                break
    except OutOfTime:
        outcome = "out of time" if monitor.cut_short else "gave up"
    except MemoryLimitError as error:
        outcome = monitor.obstacle = str(error)
    monitor.record("precise finish", attempt.instance.n, outcome)
    return best


class _Refiner:
    """The current β and b in high precision, and the loop that improves them."""

    def __init__(self, attempt: Evaluation, monitor: Monitor) -> None:
        self.data, self.monitor = attempt.instance, monitor
        self.terms = ExactTerms.of(self.data)
        beta, b = (
            np.nan_to_num(v, posinf=0, neginf=0) for v in (attempt.point.beta, attempt.point.b)
        )
        self.beta: list[Any] = self.terms.feasible(map(rational, beta))
        self.b: list[Any] = b.tolist()
        self.patience = PATIENCE if attempt.free.sum() > FEW_FREE else 0
        # Summed from a rounded β, f may be far worse than the attempt's own.
        self.distance: Vector | None = attempt.distances
        self.large = digits.suits_two_limbs(self.data, self.data.n, int(np.count_nonzero(beta)))

    def answers(self) -> Iterator[ExtendedEvaluation]:
        """Yield ever better answers. Each is evaluated afresh from its limbs alone."""
        for limbs in LIMBS[0 if self.large else 1 :]:
            least, stuck = math.inf, False
            for _ in range(ROUNDS):
                answer, balls = self._evaluated(limbs)
                yield answer
                if stuck or (
                    (answer.violations <= answer.rounding_bounds).all()
                    and (answer.imbalance <= answer.sum_rounding_bounds).all()
                ):
                    break  # only more digits can help
                error = answer.violations.max()
                if self.patience:
                    self.patience = PATIENCE if error < least / PROGRESS else self.patience - 1
                    least = min(least, error)
                with digits.working_precision(2 * limbs):
                    if self.patience:
                        self.beta, self.b = corrected(answer, balls, self.monitor)
                    else:
                        stuck = not self._pivot(answer, balls)
            else:
                self.patience = 0

    def _pivot(self, answer: ExtendedEvaluation, balls: Balls) -> bool:
        """Run the active-set method. Return whether it reached the optimum of its working set."""
        distance = answer.distances if self.distance is None else self.distance
        pivoting, self.distance = Pivoting(answer, balls, distance, self.monitor), None
        reached = False
        with contextlib.suppress(ZeroDivisionError):  # a singular basis: more digits may mend it
            reached = pivoting.run()
        if pivoting.ray is not None and self.data.hard:
            refuse_with(self.data, witness_along(self.data, pivoting.ray))
        self.beta, self.b = pivoting.beta, pivoting.b
        return reached

    def _evaluated(self, count: int) -> tuple[ExtendedEvaluation, Balls]:
        """Return the evaluation of the current point, rounded to `count` limbs."""
        with digits.working_precision(count):
            beta, b = to_limbs(self.beta, count), to_limbs(self.b, count)
            balls = Balls.of(self.data, self.terms, (beta, b), self.monitor.tick)
            answer = ExtendedEvaluation.from_balls(self.data, (beta, b), balls)
            if (chosen := _chosen_b(answer, balls)) is not None:
                balls = replace(balls, b=from_limbs(b := to_limbs(chosen, count)))
                answer = ExtendedEvaluation.from_balls(self.data, (beta, b), balls)
            return answer, balls


def _chosen_b(answer: ExtendedEvaluation, balls: Balls) -> list[Any] | None:
    """Return the b that a float64 answer would have, or None if the free terms determine it.

    There is a choice if a group has no free term, or if rounding hides that ρ = 0.
    """
    terms, b = answer.terms, list(balls.b)
    if terms.constrained and terms.has_equal_targets and answer.has_provably_zero_w:
        return [balls.terms.target[terms.included.argmax()]] * len(b)
    pinned = terms.totals(answer.free) > 0
    if not terms.constrained or pinned.all():
        return None

    def end(pick: Any, may_move: Mask, group: int) -> Any:
        places = np.flatnonzero(may_move & (terms.group == group))
        return pick((balls.kinks[k].mid() for k in places), default=None)

    return chosen_multipliers(
        [
            (value, value)
            if pinned[g]
            else (end(max, answer.may_rise, g), end(min, answer.may_fall, g))
            for g, value in enumerate(b)
        ]
    )


def corrected(
    answer: ExtendedEvaluation, balls: Balls, monitor: Monitor
) -> tuple[list[arb], list[arb]]:
    """Return the next β and b, after one correction that is solved in float64.

    The correction solves a problem of the same form, whose targets are the gradient and whose
    bounds are moved by β. Being small, it is rounded far more finely than β was.
    """
    exact, worst = balls.terms, answer.violations.max()
    whole = replace(
        answer.terms,
        target=answer.gradient,
        lower=-answer.distances_to_bounds[0],
        upper=answer.distances_to_bounds[1],
        sums=rounded(exact.imbalance(balls.beta, balls.b)),
    )
    places = _near(answer, REACH * worst)
    terms, space = whole.take(places, np.zeros(len(whole))), _space(answer, places)
    zeros, free = np.zeros(len(places)), np.flatnonzero(answer.free[places])
    start = Iterate(zeros, space.combine(zeros), 0 * terms.sums, LONG_STEP / space.diagonal.mean())
    found = solve_equations(space, terms, start, free) if len(free) else start
    # While the free terms' own residuals dominate, the others' gradients say nothing yet.
    unresolved = np.abs(terms.target[free]).max(initial=0.0) >= worst / REACH
    if not (unresolved and np.array_equal(terms.clip(found.beta), found.beta)):
        found = ascend(space, terms, start, monitor)
    monitor.count_step()
    beta, steps = list(balls.beta), np.nan_to_num(found.beta).tolist()
    for k, step, low, high in zip(places, steps, terms.lower, terms.upper, strict=True):
        end = exact.lower[k] if step <= low else exact.upper[k] if step >= high else None
        beta[k] = beta[k] + step if end is None else arb(end)
    if terms.constrained:  # in each group, the term furthest from a bound absorbs the rounding
        to_bound = np.minimum(found.beta - terms.lower, terms.upper - found.beta)
        for group, deficit in enumerate(exact.lacks(beta)):
            own = np.where(terms.group == group, to_bound, 0.0)
            if own.max() > abs(float(deficit)):
                beta[places[own.argmax()]] += deficit
    b_steps = np.nan_to_num(found.b).tolist()
    return beta, [value + step for value, step in zip(balls.b, b_steps, strict=True)]


def _near(answer: ExtendedEvaluation, radius: float) -> Index:
    """Return the free terms, and up to SPARE_TERMS others within `radius` of the margin."""
    distance = answer.distances
    others = np.flatnonzero(answer.terms.included & ~answer.free & (distance <= radius))
    nearest = others[np.argsort(distance[others])[:SPARE_TERMS]]
    return np.union1d(np.flatnonzero(answer.free), nearest)


def _space(answer: ExtendedEvaluation, places: Index) -> Space:
    data, rows = answer.instance, answer.terms.row[places]
    if data.explicit:
        return FeatureSpace.of(data.features[rows], 0.0)
    work = f"The precise finish on {len(rows):,} rows"
    data.require_memory(BYTES_PER_ENTRY * len(rows) ** 2, work, "Leave fewer rows free")
    return GramSpace(data.gram.square(rows), np.zeros(len(rows)))
