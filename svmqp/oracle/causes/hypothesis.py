"""A guess at what went wrong, how well it fits, and the time budget for trying guesses."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, cached_property
from time import perf_counter

import numpy as np
import scipy.optimize

from svmqp.formulations import Dual
from svmqp.oracle.candidate import Claim, Finding
from svmqp.oracle.scoring import evaluate, score
from svmqp.solving.driver import solve
from svmqp.solving.solution import Solution
from svmqp.support.errors import ConvergenceError, InputError, NotSeparableError
from svmqp.terms.instance import Instance

# A hypothesis fits if it divides the error by FAR_BETTER and leaves a PLAUSIBLE one, or divides it
# by BETTER and passes.
FAR_BETTER, PLAUSIBLE, BETTER = 20, 1e-2, 4
EXACT = 1e-9  # nothing can fit better
NO_ERROR = 1e-12
RIVAL_TOL = 1e-7  # another problem's optimum need only be finer than any candidate
HOPELESS = 1e9  # the error of an impossible value, kept finite for the searches
SAME_VALUE = 1e-4  # as closely as a search finds a parameter
OCTAVES = 14  # how far a parameter is searched, up and down
ONE_SOLVE = 0.25  # of the budget, so that one hard problem leaves time for the other causes


@dataclass(frozen=True)
class Hypothesis:
    """A guess that `claim`, the corrected candidate, is optimal.

    It is optimal for the audited problem or, if to_rival is a `rival`, for that other problem.
    """

    findings: Sequence[Finding]
    claim: Claim
    rival: Instance | None = None
    start: Solution | None = None
    """Where the rival's solve may begin."""
    measured: float | None = None
    """The misfit, from a cause that has a test of its own."""

    @cached_property
    def solution(self) -> Solution | None:
        """The rival's optimum, solved for when first needed. None if to_rival is none."""
        if self.start is not None and self.start.evaluation.instance is self.rival:
            return self.start
        return None if self.rival is None else solved(self.rival, self.start)

    def then(self, second: Hypothesis) -> Hypothesis:
        """Return both hypotheses as one. `second` was made from this one's claim and problem."""
        findings = [*self.findings, *second.findings]
        if second.rival is not None:
            return replace(second, findings=findings)
        return Hypothesis(findings, second.claim, self.rival, self.solution)

    def misfit(self, optimum: Solution, closer: float) -> float:
        """Return the worst relative error that remains if the hypothesis is true, or inf.

        A small error in a rival's objective is not enough: a smaller C forgives any small fault,
        and a tiny C or a very wide kernel any w. The claim's f must also be `closer` times as near
        to the rival's as to ours.
        """
        if self.measured is not None:
            return self.measured
        claim = self.claim
        if self.rival is None:
            return score(claim, optimum.evaluation).worst
        if not claim.has_w or self.solution is None:
            return math.inf
        rival = self.solution.evaluation
        misfit, own = score(claim, rival).worst, score(claim, optimum.evaluation)
        factor = max(FAR_BETTER, closer**2)  # the dual's error is quadratic in the distance
        excludes_ours = max(own.dual or 0.0, own.box, own.equality) > factor * max(misfit, NO_ERROR)
        # Two problems can share their α, and so their w, and differ only in b.
        excludes_ours |= claim.coef is not None and misfit <= min(RIVAL_TOL, own.worst / factor)
        if excludes_ours and self.rival.kernel == optimum.formulation.kernel:
            return misfit
        to_ours = np.std(evaluate(optimum.evaluation.instance, claim).g - optimum.evaluation.g)
        to_rival = np.std(evaluate(self.rival, claim).g - rival.g)
        return misfit if to_rival <= min(to_ours, np.std(rival.g)) / closer else math.inf


def solved(data: Instance, start: Solution | None = None) -> Solution | None:
    """Return a rival problem's optimum, or None if it has none that can be found in time."""
    try:
        data.machine.validate(data.sample)
        data.kernel.validate(data.X)
        with running_budget().step() as seconds:
            return solve(
                Dual.of(data),
                strategy="working_set",
                start=start,
                tol=RIVAL_TOL,
                time_limit=seconds if seconds < math.inf else None,
                progress=False,
            )
    except (ConvergenceError, InputError, NotSeparableError):
        return None


def best_value(
    error: Callable[[float], float], centre: float, octaves: int = OCTAVES
) -> tuple[float, float]:
    """Return the best of 0 and the values within `octaves` of `centre`, and its error."""
    step = math.log(2)

    @cache
    def at(log_factor: float) -> float:
        return error_at(error, centre * math.exp(log_factor))

    grid = step * np.arange(-octaves, octaves + 1)
    rough, errors = min(grid, key=lambda t: (at(t), abs(t))), np.array([at(t) for t in grid])
    # The true value may lie in a narrow dip, whose grid point is above some distant plateau.
    dip = grid[1 + np.argmin(errors[1:-1] / (np.minimum(errors[:-2], errors[2:]) + NO_ERROR))]
    search = {"bounds": (-step, step), "options": {"xatol": 1e-9}}

    def refined(near: float) -> float:
        return near + float(scipy.optimize.minimize_scalar(lambda t: at(near + t), **search).x)

    best = min(rough, -math.inf, *map(refined, dict.fromkeys([rough, dip])), key=at)
    return centre * math.exp(best), at(best)


def better_value(
    error: Callable[[float], float], wanted: float, octaves: int = OCTAVES, for_zero: float = 1.0
) -> float | None:
    """Return the value near `wanted` with the least error, or None if it is hardly better.

    The search is on a log scale, so if `wanted` is 0 it is centred on `for_zero`.
    """
    value, least = best_value(error, wanted or for_zero, octaves)
    differs = not math.isclose(value, wanted, rel_tol=SAME_VALUE)
    return value if differs and least < error_at(error, wanted) / BETTER else None


def error_at(error: Callable[[float], float], value: float) -> float:
    """Return `error(value)`, capped at HOPELESS, once the budget has been checked."""
    running_budget().check()
    try:
        return min(HOPELESS, error(value))
    except InputError:  # not a value that the parameter can take
        return HOPELESS


def solves_with(code: str, name: str, value: float, wanted: float) -> Finding:
    """Return the finding that the candidate solves the problem with another value of `name`."""
    message = f"It solves the problem with {name} = {value:.4g}, not {wanted:.4g}."
    return Finding(code, message, {name: value})


class OutOfBudget(Exception):
    """The time is up. This unwinds the search, which keeps the best that it has found."""


class Budget:
    """The time that a diagnosis may take, counted from when this is made."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._deadline = seconds, perf_counter() + seconds
        self.cut_short = False

    def check(self) -> float:
        """Return the seconds that are left, or raise OutOfBudget."""
        if (left := self._deadline - perf_counter()) <= 0:
            self.cut_short = True
            raise OutOfBudget
        return left

    @contextmanager
    def step(self) -> Iterator[float]:
        """Yield the seconds that one solve may take. If it uses them up, a cause goes untried."""
        seconds, began = min(self.check(), ONE_SOLVE * self.seconds), perf_counter()
        try:
            yield seconds
        finally:
            self.cut_short |= perf_counter() - began >= seconds

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the block under this budget, and leave it quietly when the time is up."""
        token = _RUNNING.set(self)
        try:
            with suppress(OutOfBudget):
                yield
        finally:
            _RUNNING.reset(token)

    def not_checked(self) -> Iterator[str]:
        """Yield a note if the diagnosis was skipped or cut short."""
        if not self.seconds:
            yield "diagnosis: not asked for, so no cause was looked for"
        elif self.cut_short:
            limit = f"{self.seconds:g} s"
            yield f"diagnosis: cut short by its budget of {limit}; diagnose= sets another"


_RUNNING: ContextVar[Budget] = ContextVar("budget")


def running_budget() -> Budget:
    """Return the budget of the enclosing `Budget.running`, or else an unlimited one."""
    return _RUNNING.get(Budget(math.inf))
