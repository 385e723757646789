"""Choose among hypotheses: one fault if that explains a claim, otherwise two, and keep the ties."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from svmqp.oracle.candidate import Claim, Finding
from svmqp.oracle.causes.hypothesis import (
    BETTER,
    EXACT,
    FAR_BETTER,
    PLAUSIBLE,
    Hypothesis,
    running_budget,
)
from svmqp.oracle.causes.rivals import is_coarse
from svmqp.oracle.causes.slips import wrong_intercept
from svmqp.oracle.scoring import evaluate, is_feasible, own_error, score
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError

LESS_SIMPLE = 10  # a hypothesis must fit this many times better to displace a simpler one
PER_FAULT = 3  # and, within a cause, this many for each further fault that it needs
TIE = 2  # misfits within this factor do not tell two causes apart
BEYOND_DOUBT = 1e-7  # as close as a rival is solved, so that the search may stop
LEADS = 3  # the first faults that a second is sought for; each costs a search of its own
# Two faults can be bent to fit much, so they must do this many times better than one or none.
PAIR_GAIN = 1e3
CLOSER, CLOSER_IN_PAIR = 2, 100  # and f must be this much nearer to a rival's than to ours
# Codes that answer the same question. An audit has at most one of each.
TOPICS = {
    "kernel": ("wrong_kernel", "wrong_kernel_scale", "wrong_degree", "wrong_offset"),
    "loss": ("squared_hinge", "plain_hinge", "squared_loss", "plain_loss", "wrong_loss"),
    "intercept": ("penalized_intercept", "no_intercept", "free_intercept"),
    "b": ("intercept_sign", "intercept_wrong"),
    "signs": ("labels_flipped", "alpha_signed", "dual_coef_sign"),
    "rows": ("support_off_by_one", "row_order", "support_misnumbered"),
    "weights": ("weights_ignored", "wrong_weights"),
}


def topic(finding: Finding) -> str:
    return next((name for name, codes in TOPICS.items() if finding.code in codes), finding.code)


@dataclass(frozen=True)
class Cause:
    hypotheses: Callable[[Claim, Solution], Iterable[Hypothesis]]
    leads: bool = False
    """Whether it can be guessed while another fault is still there."""
    follows: bool = True
    """Whether it is looked for once another is put right."""
    trades: bool = False
    """Whether it changes numbers that may stand in for each other, as C and δ do."""
    bends: bool = False
    """Whether it fits almost any α that has few values, as a kernel does."""


class CauseSearch:
    """The simplest explanation that removes most of the error, unless another fits far better."""

    def __init__(
        self, claim: Claim, optimum: Solution, tol: float, ruled_out: Collection[str] = ()
    ) -> None:
        self.found: list[Finding] = []
        self._ruled_out = ruled_out
        self._others: list[tuple[float, list[Finding]]] = []
        self._cause: Cause | None = None
        self.misfit = math.inf
        self._claim, self._optimum, self._tol = claim, optimum, tol
        self._error = score(claim, optimum.evaluation).worst
        self._is_feasible = is_feasible(claim, optimum.evaluation)
        self._is_coarse = is_coarse(claim, optimum)
        self._settled = max(EXACT, min(BEYOND_DOUBT, self._error * BEYOND_DOUBT**0.5))

    @property
    def explanations(self) -> list[list[Finding]]:
        """What was found, then all that fits as well with no more faults."""
        tied = {frozenset(finding.code for finding in self.found): self.found}
        for misfit, named in self._others:
            if misfit <= max(self._settled, TIE * self.misfit):
                tied.setdefault(frozenset(finding.code for finding in named), named)
        fewest = min(map(len, tied))
        return [named for named in tied.values() if len(named) == fewest]

    def run(self, causes: Sequence[Cause]) -> None:
        claim, optimum, error = self._claim, self._optimum, self._error
        enough = max(min(error / FAR_BETTER, PLAUSIBLE), min(error / BETTER, self._tol))
        leading: list[Hypothesis] = []
        for cause in filter(self._is_worth_trying, causes):
            guesses = list(cause.hypotheses(claim, optimum))
            leading += [guess for guess in guesses if cause.leads and len(guess.findings) == 1]
            self._choose(cause, [(self._fit(g), g.findings) for g in guesses], enough)
        if self.misfit <= max(self._tol, self._settled):
            return
        enough = min(min(error, self.misfit) / PAIR_GAIN, self._tol)
        following = [cause for cause in causes if cause.follows]
        for cause, pair in self._pairs(leading, following):
            self._choose(cause, [(self._fit(pair, in_pair=True), pair.findings)], enough)

    def _is_worth_trying(self, cause: Cause) -> bool:
        """Once an explanation is beyond doubt, only what may fit equally is."""
        if self._cause is None or self.misfit > self._settled:
            return True
        if self._is_coarse:
            return cause.trades or cause.bends
        return cause.trades and self._cause.trades

    def _pairs(
        self, leading: list[Hypothesis], following: list[Cause]
    ) -> Iterator[tuple[Cause, Hypothesis]]:
        leads = self._promising(leading)
        for cause in filter(self._is_worth_trying, following):
            for first, optimum in leads:
                for second in cause.hypotheses(first.claim, optimum):
                    yield cause, first.then(second)
        if self.misfit > self._settled and self._claim.b is not None and self._claim.has_w:
            yield from self._with_another_b(following)

    def _promising(self, leading: list[Hypothesis]) -> list[tuple[Hypothesis, Solution]]:
        """The few that bring the claim nearest to their optimum, of those that bring it nearer."""
        as_given, ranked = _nearness(self._claim, self._optimum), []
        for guess in leading if self._claim.has_w else ():
            if guess.findings[0].code in self._ruled_out:
                continue
            optimum = self._optimum if guess.rival is None else guess.solution
            if optimum and (nearness := _nearness(guess.claim, optimum)) >= as_given:
                ranked.append((nearness, guess, optimum))
        ranked.sort(key=lambda lead: lead[0], reverse=True)
        return [lead[1:] for lead in ranked[:LEADS]]

    def _with_another_b(self, causes: list[Cause]) -> Iterator[tuple[Cause, Hypothesis]]:
        """The right b depends on the other fault, so that is looked for without b."""
        claim, optimum = replace(self._claim, b=None), self._optimum
        if score(claim, optimum.evaluation).passes(self._tol):
            return
        for cause in filter(self._is_worth_trying, causes):
            for first in cause.hypotheses(claim, optimum):
                if self._fit(first, in_pair=True) <= self._tol:
                    restored = replace(first.claim, b=self._claim.b)
                    for second in wrong_intercept(restored, first.solution or optimum):
                        yield cause, first.then(second)

    def _fit(self, guess: Hypothesis, in_pair: bool = False) -> float:
        """α's own duality gap saves most solves. Alone, a rough α deserves one anyway."""
        running_budget().check()
        claim, rival = guess.claim, guess.rival
        if any(finding.code in self._ruled_out for finding in guess.findings):
            return math.inf
        if len(set(map(topic, guess.findings))) < len(guess.findings):
            return math.inf
        try:
            can_screen = claim.coef is not None and (in_pair or claim.b is not None)
            if rival and can_screen and claim.w is None and own_error(rival, claim) > 2 * PLAUSIBLE:
                return math.inf
            misfit = guess.misfit(self._optimum, CLOSER_IN_PAIR if in_pair else CLOSER)
        except InputError:  # the rival's kernel overflows
            return math.inf
        return math.inf if misfit <= PLAUSIBLE and self._is_vacuous(guess) else misfit

    def _is_vacuous(self, guess: Hypothesis) -> bool:
        """A uniform feasible start is the optimum of any problem whose box it fills."""
        if not self._is_feasible or self._claim.coef is None or guess.solution is None:
            return False
        best = guess.solution.evaluation
        is_full = (best.active & ~best.free)[best.terms.included].all()
        return bool(is_full and (best.terms.sums.any() or not self._claim.has_plane))

    def _choose(
        self, cause: Cause, tried: Iterable[tuple[float, Sequence[Finding]]], enough: float
    ) -> None:
        for misfit, named in sorted(tried, key=lambda pair: pair[0] * PER_FAULT ** len(pair[1])):
            if not misfit <= enough:
                continue
            if self.misfit > self._settled and misfit < self.misfit / LESS_SIMPLE:
                self.misfit, self.found, self._cause = misfit, list(named), cause
            elif (cause.trades or cause.bends) and not self._only_widens(named):
                self._others.append((misfit, list(named)))

    def _only_widens(self, named: Sequence[Finding]) -> bool:
        """A b that is right once negated is a wrong b too, which is no other explanation."""
        found, codes = ({finding.code for finding in each} for each in (self.found, named))
        return "intercept_sign" in found and "intercept_wrong" in codes


def _nearness(claim: Claim, optimum: Solution) -> tuple[bool, float]:
    """Whether it is feasible; and the cosine between the coefficients, or else the scores."""
    best = optimum.evaluation
    if claim.coef is not None:
        one, other = best.instance.row_sums(claim.coef), best.dual_coef
    else:
        one, other = (g - g.mean() for g in (evaluate(best.instance, claim).g, best.g))
    cosine = one @ other / np.linalg.norm(one) / np.linalg.norm(other)
    return is_feasible(claim, best), float(np.nan_to_num(cosine))
