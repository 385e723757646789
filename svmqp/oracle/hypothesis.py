"""A guess at what went wrong, and how well it fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from svmqp.formulations import Dual
from svmqp.oracle.candidate import Claim, Finding
from svmqp.oracle.completion import evaluate
from svmqp.oracle.scoring import score
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.solving.driver import solve
from svmqp.support.errors import ConvergenceError, InputError, NotSeparableError

# A hypothesis fits if it divides the error by FAR_BETTER and leaves a PLAUSIBLE one, or divides it
# by BETTER and passes.
FAR_BETTER, PLAUSIBLE, BETTER = 20, 1e-2, 4
EXACT = 1e-9  # nothing can fit better
NO_ERROR = 1e-12
RIVAL_TOL = 1e-7  # another problem's optimum need only be finer than any candidate


@dataclass(frozen=True)
class Hypothesis:
    """That `claim`, the candidate put right, is the optimum of the problem or of a `rival`."""

    findings: Sequence[Finding]
    claim: Claim
    rival: Solution | None = None
    measured: float | None = None
    """The misfit, from a cause that has a test of its own."""

    def misfit(self, optimum: Solution) -> float:
        """The worst relative error that remains if it is true.

        A rival's lenient objective is not enough: a smaller C forgives any small fault, and a tiny
        C any w. The claim must also resemble the rival's optimum.
        """
        if self.measured is not None:
            return self.measured
        claim, own = self.claim, score(self.claim, optimum.evaluation)
        if self.rival is None:
            return own.worst
        if not claim.has_w:
            return math.inf
        rival = self.rival.evaluation
        misfit = score(claim, rival).worst
        if max(own.dual or 0.0, own.box, own.equality) > FAR_BETTER * max(misfit, NO_ERROR):
            return misfit
        g = evaluate(optimum.evaluation.instance, claim).g
        there, here = np.std(g - rival.g), np.std(g - optimum.evaluation.g)
        return misfit if there <= min(here, np.std(rival.g)) / 2 else math.inf


def solved(data: Instance, start: Solution | None = None) -> Solution | None:
    """A rival problem's optimum, if it has one that can be found."""
    try:
        data.machine.validate(data.sample)
        return solve(
            Dual.of(data), strategy="working_set", start=start, tol=RIVAL_TOL, progress=False
        )
    except (ConvergenceError, InputError, NotSeparableError):
        return None
