"""Raise the number of digits until the check passes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.optimality.check import check_conditions
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.extended import Balls, ExtendedEvaluation
from svmqp.optimality.separability import witness_along
from svmqp.problem import digits
from svmqp.problem.exact_terms import ExactTerms, rational
from svmqp.problem.terms import chosen_multipliers
from svmqp.solving.failure import refuse_with
from svmqp.solving.monitor import Monitor, OutOfTime
from svmqp.solving.precise.corrections import corrected
from svmqp.solving.precise.pivots import Pivoting
from svmqp.support.arrays import EPS, Mask, Vector
from svmqp.support.errors import MemoryLimitError
from svmqp.support.extended import LIMB_BITS, from_limbs, to_limbs

LIMBS = (2, 5, 10, 18)  # more would leave float64's range of exponents
GOAL = 64 * EPS  # as in float64, it goes to rounding level whatever `tol` is
ROUNDS = 40  # at each precision
FEW_FREE = 60  # up to here, pivoting is as fast as anything
PROGRESS, PATIENCE = 16.0, 3  # corrections must shrink the error so much, once in so many rounds


def precise_finish(attempt: Evaluation, tol: float, monitor: Monitor) -> Evaluation:
    """The optimum with extra digits, or else the best answer so far."""
    best, least, outcome = (
        attempt,
        check_conditions(attempt).tolerance,
        "no better answer was found",
    )
    try:
        for answer in _Climb(attempt, monitor).answers():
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


class _Climb:
    def __init__(self, attempt: Evaluation, monitor: Monitor) -> None:
        self.data, self.terms, self.monitor = (
            attempt.instance,
            ExactTerms.of(attempt.instance),
            monitor,
        )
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
        """Ever better ones. Each is evaluated afresh from its limbs, and from nothing else."""
        for limbs in LIMBS[0 if self.large else 1 :]:
            least, stuck = math.inf, False
            for _ in range(ROUNDS):
                answer, balls = self._evaluated(limbs)
                yield answer
                if stuck or (
                    (answer.violations <= answer.rounding_bounds).all()
                    and (answer.imbalance <= answer.sum_rounding_bounds).all()
                ):
                    break  # what is missing is digits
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
        with digits.working_precision(count):
            beta, b = to_limbs(self.beta, count), to_limbs(self.b, count)
            balls = Balls.of(self.data, self.terms, (beta, b), self.monitor.tick)
            answer = ExtendedEvaluation.from_balls(self.data, (beta, b), balls)
            if (chosen := _chosen_b(answer, balls)) is not None:
                balls = replace(balls, b=from_limbs(b := to_limbs(chosen, count)))
                answer = ExtendedEvaluation.from_balls(self.data, (beta, b), balls)
            return answer, balls


def _chosen_b(answer: ExtendedEvaluation, balls: Balls) -> list[Any] | None:
    """The b that a float64 answer would have, where there is a choice or rounding hides ρ = 0."""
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
