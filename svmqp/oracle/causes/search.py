"""The list of causes, and the search among them: for one fault, or else for two, keeping ties."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from svmqp.oracle.candidate import Claim, Finding, loss_of
from svmqp.oracle.causes import rivals, slips
from svmqp.oracle.causes.hypothesis import (
    BETTER,
    EXACT,
    FAR_BETTER,
    PLAUSIBLE,
    Budget,
    Hypothesis,
    running_budget,
    solved,
)
from svmqp.oracle.scoring import Score, evaluate, is_feasible, own_error, score
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError
from svmqp.terms.instance import Instance

LESS_SIMPLE = 10  # a hypothesis must fit this many times better to displace a simpler one
PER_FAULT = 3  # and, within a cause, this many for each further fault that it needs
TIE = 2  # misfits within this factor do not tell two causes apart
CONCLUSIVE = 1e-7  # as close as a rival is solved, so that the search may stop
FIRST_FAULTS = 3  # the first faults that a second is sought for; each costs a search of its own
# Two faults can be made to fit much, so they must do this many times better than one or none.
PAIR_FACTOR = 1e3
CLOSER, CLOSER_IN_PAIR = 2, 100  # and f must be this much nearer to a rival's than to ours
# These three are read from a model's settings, and never searched for.
TOPICS = {"wrong_loss": "loss", "wrong_weights": "weights", "support_misnumbered": "rows"}


@dataclass(frozen=True)
class Cause:
    """One kind of fault. To add one, write a function that yields hypotheses, and list it below."""

    hypotheses: Callable[[Claim, Solution], Iterable[Hypothesis]]
    topics: Mapping[str, str] = field(default_factory=dict)
    """The topic of each code that it finds. An explanation has at most one finding on a topic.
    A code that is not listed is a topic of its own."""
    as_first: bool = False
    """Whether it can be guessed while a second fault is still there."""
    as_second: bool = True
    """Whether it is looked for once a first fault is undone."""
    misreads_alpha: bool = False
    """Whether, under the listed codes, α means something else, so that its violations are moot."""
    confounded: bool = False
    """Whether it changes numbers that may stand in for each other, as C and δ do."""
    flexible: bool = False
    """Whether it can fit almost any α that has few distinct values, as another kernel can."""


# The simplest first.
CAUSES = (
    Cause(slips.rounded_output, {"rounded_output": "digits"}, as_second=False, misreads_alpha=True),
    Cause(slips.flipped_labels, {"labels_flipped": "signs"},
          as_first=True, as_second=False, misreads_alpha=True),
    Cause(slips.coefficient_signs, {"alpha_signed": "signs", "dual_coef_sign": "signs"},
          as_first=True, as_second=False, misreads_alpha=True),
    Cause(slips.shifted_support, {"support_off_by_one": "rows"},
          as_first=True, misreads_alpha=True),
    Cause(slips.inconsistent_w, as_first=True),
    Cause(slips.wrong_intercept, {"intercept_sign": "b", "intercept_wrong": "b"}),
    Cause(slips.wrong_margin),
    Cause(slips.wrong_scale, {"wrong_scale": "scale"},
          as_first=True, confounded=True, misreads_alpha=True),
    Cause(slips.float32_kernel, as_second=False),
    Cause(rivals.float32_data, {"float32_data": "data"}, as_second=False),
    Cause(slips.row_order, {"row_order": "rows"}, misreads_alpha=True),
    Cause(rivals.ignored_weights, {"weights_ignored": "weights"}, as_first=True, confounded=True),
    Cause(rivals.other_variant, rivals.VARIANT_TOPICS, as_first=True, confounded=True),
    Cause(rivals.standardized_features, {"standardized_features": "data"}, flexible=True),
    Cause(rivals.other_degree, {"wrong_degree": "kernel"}, flexible=True),
    Cause(rivals.other_C, as_first=True, confounded=True),
    Cause(rivals.other_parameter, {"wrong_nu": "wrong_nu"},
          as_first=True, confounded=True, misreads_alpha=True),
    Cause(rivals.usual_kernel, {"wrong_kernel": "kernel"}, flexible=True),
    Cause(rivals.other_kernel_scale, {"wrong_kernel_scale": "kernel"}, flexible=True),
    Cause(rivals.other_offset, {"wrong_offset": "kernel"}, flexible=True),
    Cause(rivals.other_kernel, {"wrong_kernel": "kernel"}, as_second=False, flexible=True),
)  # fmt: skip

TOPICS |= {code: name for cause in CAUSES for code, name in cause.topics.items()}

KERNEL_CODES = {code for code, name in TOPICS.items() if name == "kernel"}
MISREAD = {code for cause in CAUSES if cause.misreads_alpha for code in cause.topics}


def topic(finding: Finding) -> str:
    """Return the question that a finding answers, such as "kernel" for a wrong degree."""
    return TOPICS.get(finding.code, finding.code)


class CauseSearch:
    """A search for the simplest explanation that removes most of a claim's error.

    A less simple one is taken only if it fits far better. After `run`, `found` has its findings,
    and `misfit` the relative error that it leaves.
    """

    def __init__(
        self, claim: Claim, optimum: Solution, tol: float, ruled_out: Collection[str]
    ) -> None:
        self.found: list[Finding] = []
        self._ruled_out = ruled_out
        self._others: list[tuple[float, list[Finding]]] = []
        self._cause: Cause | None = None
        self.misfit = math.inf
        self._claim, self._optimum, self._tol = claim, optimum, tol
        self._error = score(claim, optimum.evaluation).worst
        self._is_feasible = is_feasible(claim, optimum.evaluation)
        self._is_coarse = rivals.is_coarse(claim, optimum)
        self._settled = max(EXACT, min(CONCLUSIVE, self._error * CONCLUSIVE**0.5))

    @property
    def explanations(self) -> list[list[Finding]]:
        """The explanation that was found, then all that fit as well with no more faults."""
        tied = {frozenset(finding.code for finding in self.found): self.found}
        for misfit, named in self._others:
            if misfit <= max(self._settled, TIE * self.misfit):
                tied.setdefault(frozenset(finding.code for finding in named), named)
        fewest = min(map(len, tied))
        return [named for named in tied.values() if len(named) == fewest]

    def run(self) -> None:
        """Try each cause alone and then, unless one explains the claim, pairs of causes."""
        claim, optimum, error = self._claim, self._optimum, self._error
        enough = max(min(error / FAR_BETTER, PLAUSIBLE), min(error / BETTER, self._tol))
        leading: list[Hypothesis] = []
        for cause in filter(self._is_worth_trying, CAUSES):
            guesses = list(cause.hypotheses(claim, optimum))
            leading += [guess for guess in guesses if cause.as_first and len(guess.findings) == 1]
            self._choose(cause, [(self._fit(g), g.findings) for g in guesses], enough)
        if self.misfit <= max(self._tol, self._settled):
            return
        enough = min(min(error, self.misfit) / PAIR_FACTOR, self._tol)
        following = [cause for cause in CAUSES if cause.as_second]
        for cause, pair in self._pairs(leading, following):
            self._choose(cause, [(self._fit(pair, in_pair=True), pair.findings)], enough)

    def _is_worth_trying(self, cause: Cause) -> bool:
        """Whether to try a cause. Once an explanation is exact, only those that may tie are."""
        if self._cause is None or self.misfit > self._settled:
            return True
        if self._is_coarse:
            return cause.confounded or cause.flexible
        return cause.confounded and self._cause.confounded

    def _pairs(
        self, leading: list[Hypothesis], following: list[Cause]
    ) -> Iterator[tuple[Cause, Hypothesis]]:
        """Yield hypotheses of two faults, each with the cause that was looked for second."""
        leads = self._promising(leading)
        for cause in filter(self._is_worth_trying, following):
            for first, optimum in leads:
                for second in cause.hypotheses(first.claim, optimum):
                    yield cause, first.then(second)
        if self.misfit > self._settled and self._claim.b is not None and self._claim.has_w:
            yield from self._with_another_b(following)

    def _promising(self, leading: list[Hypothesis]) -> list[tuple[Hypothesis, Solution]]:
        """Return the few first faults that bring the claim nearest to their optimum, with it.

        Those that take the claim further away are left out.
        """
        as_given, ranked = _nearness(self._claim, self._optimum), []
        for guess in leading if self._claim.has_w else ():
            if topic(guess.findings[0]) in self._ruled_out:
                continue
            optimum = self._optimum if guess.rival is None else guess.solution
            if optimum and (nearness := _nearness(guess.claim, optimum)) >= as_given:
                ranked.append((nearness, guess, optimum))
        ranked.sort(key=lambda lead: lead[0], reverse=True)
        return [lead[1:] for lead in ranked[:FIRST_FAULTS]]

    def _with_another_b(self, causes: list[Cause]) -> Iterator[tuple[Cause, Hypothesis]]:
        """Yield pairs of any fault and a wrong b.

        The right b depends on the other fault, so that one is looked for without b.
        """
        claim, optimum = replace(self._claim, b=None), self._optimum
        if score(claim, optimum.evaluation).passes(self._tol):
            return
        for cause in filter(self._is_worth_trying, causes):
            for first in cause.hypotheses(claim, optimum):
                if self._fit(first, in_pair=True) <= self._tol:
                    restored = replace(first.claim, b=self._claim.b)
                    for second in slips.wrong_intercept(restored, first.solution or optimum):
                        yield cause, first.then(second)

    def _fit(self, guess: Hypothesis, in_pair: bool = False) -> float:
        """Return the error that remains under a hypothesis, or inf if it is rejected.

        A large duality gap of α rejects most rivals without a solve. A single fault in a claim
        without b gets its solve anyway, since α may only be rough.
        """
        running_budget().check()
        claim, rival = guess.claim, guess.rival
        if any(topic(finding) in self._ruled_out for finding in guess.findings):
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
        """Whether the hypothesis fits only because every α is on its bound.

        A uniform feasible start is the optimum of any problem whose box it fills.
        """
        if not self._is_feasible or self._claim.coef is None or guess.solution is None:
            return False
        best = guess.solution.evaluation
        is_full = (best.active & ~best.free)[best.terms.included].all()
        return bool(is_full and (best.terms.sums.any() or not self._claim.has_plane))

    def _choose(
        self, cause: Cause, tried: Iterable[tuple[float, Sequence[Finding]]], enough: float
    ) -> None:
        """Keep a (misfit, findings) within `enough`: as the best if far better, else as a tie."""
        for misfit, named in sorted(tried, key=lambda pair: pair[0] * PER_FAULT ** len(pair[1])):
            if not misfit <= enough:
                continue
            if self.misfit > self._settled and misfit < self.misfit / LESS_SIMPLE:
                self.misfit, self.found, self._cause = misfit, list(named), cause
            elif (cause.confounded or cause.flexible) and not self._is_less_specific(named):
                self._others.append((misfit, list(named)))

    def _is_less_specific(self, named: Sequence[Finding]) -> bool:
        """Whether this only calls b wrong, where the best explanation already calls it negated."""
        found, codes = ({finding.code for finding in each} for each in (self.found, named))
        return "intercept_sign" in found and "intercept_wrong" in codes


def _nearness(claim: Claim, optimum: Solution) -> tuple[bool, float]:
    """Return a key that is larger for a claim nearer to the optimum.

    It is whether the claim is feasible, then the cosine between the two sets of coefficients, or
    else of scores.
    """
    best = optimum.evaluation
    if claim.coef is not None:
        one, other = best.instance.row_sums(claim.coef), best.dual_coef
    else:
        one, other = (g - g.mean() for g in (evaluate(best.instance, claim).g, best.g))
    cosine = one @ other / np.linalg.norm(one) / np.linalg.norm(other)
    return is_feasible(claim, best), float(np.nan_to_num(cosine))


def explain(
    claim: Claim,
    result: Score,
    declared: list[Finding],
    optimum: Solution,
    tol: float,
    budget: Budget,
    ruled_out: Collection[str],
) -> list[Finding]:
    """Return why a claim failed: what its model's settings declare, its cause, what it violates.

    `ruled_out` has the topics that are not searched.
    """
    found = list(declared)
    if budget.seconds and not result.passes(tol):
        with budget.running():
            found = _with_causes(claim, declared, ruled_out, optimum, tol, budget)
    codes = {code for finding in found for code in finding.causes}
    if codes & MISREAD:
        return found
    data, infeasible = optimum.evaluation.instance, result.infeasible(tol)
    if "box" in infeasible:
        found.append(_box_violated(claim, data))
    if "equality" in infeasible and not ("wrong_C" in codes and data.terms.sums.any()):
        found.append(_equality_violated(claim, data))
    found = found or [unexplained(result.worst, budget)]
    if "margin" in infeasible:
        message = f"A row has yf = {1 - result.margin:.6g}, below 1."
        found.append(Finding("margin_violated", message))
    return found


def _with_causes(
    claim: Claim,
    declared: list[Finding],
    ruled_out: Collection[str],
    optimum: Solution,
    tol: float,
    budget: Budget,
) -> list[Finding]:
    """Return the findings `declared` by the settings, with the causes that the search finds.

    Settings are facts, so the search adds only what neither repeats nor contradicts them.
    """
    own, modelled = _optimum_of_settings(declared, optimum)
    if own is not optimum:
        claim = replace(claim)  # drop its point, which belongs to our problem
    if score(claim, own.evaluation).passes(tol):
        return list(declared)
    search = CauseSearch(claim, own, tol, ruled_out)
    with budget.running():
        search.run()
    stated = {finding.code for finding in declared}
    agreeing = [each for each in search.explanations if stated & {f.code for f in each}]
    causes = _merge_ties(agreeing or search.explanations)
    searched = {finding.code: finding for finding in causes}
    if not declared:
        is_partial = search.misfit > tol and searched.keys() & {"intercept_wrong", "margin_wrong"}
        return [*causes, unexplained(search.misfit, budget)] if is_partial else causes
    found = [replace(f, details=searched.get(f.code, f).details | f.details) for f in declared]
    accounts_for_all = all(f.code in modelled | searched.keys() for f in declared)
    if accounts_for_all or search.misfit <= CONCLUSIVE:
        found += [f for f in causes if topic(f) not in map(topic, declared)]
    return found


def _merge_ties(explanations: list[list[Finding]]) -> list[Finding]:
    """Return the findings that all explanations share, and an "ambiguous" one for the rest."""
    shared = set.intersection(*({finding.code for finding in each} for each in explanations))
    found = [finding for finding in explanations[0] if finding.code in shared]
    rests = [[f for f in each if f.code not in shared] for each in explanations]
    if len(rests) == 1:
        return found
    listed = " Or ".join(" And ".join(map(str, rest)) for rest in rests)
    message = f"These explain it equally well. Try another problem to tell them apart. {listed}"
    alternatives = [vars(f) | {"group": k} for k, rest in enumerate(rests) for f in rest]
    return [*found, Finding("ambiguous", message, {"alternatives": alternatives})]


def narrowed(findings: Iterable[Finding], holds: Callable[[Finding], bool]) -> tuple[Finding, ...]:
    """Return the findings that hold. An ambiguous one keeps the explanations that wholly do."""
    kept: list[Finding] = []
    for finding in findings:
        groups = defaultdict(list)
        for each in finding.alternatives:
            groups[each["group"]].append(Finding(each["code"], each["message"], each["details"]))
        if possible := [group for group in groups.values() if all(map(holds, group))]:
            kept += [finding] if len(possible) == len(groups) else _merge_ties(possible)
    return tuple(kept)


def _optimum_of_settings(declared: list[Finding], optimum: Solution) -> tuple[Solution, set[str]]:
    """Return the optimum with the loss and intercept that the model was set to use.

    The second result is the codes that this accounts for. If that is none, the optimum is ours.
    """
    codes, data = {finding.code for finding in declared}, optimum.evaluation.instance
    stated, tables = (loss_of(data), data.intercept), (rivals.LOSSES, rivals.INTERCEPTS)
    loss, intercept = (
        next((name for name, finding in table.items() if finding.code in codes), default)
        for table, default in zip(tables, stated, strict=True)
    )
    differs = (loss, intercept) != stated and intercept in data.machine.intercepts
    if differs and (own := solved(rivals.variant(data, loss if stated[0] else "", intercept))):
        return own, {finding.code for table in tables for finding in table.values()}
    return optimum, set()


def unexplained(error: float, budget: Budget) -> Finding:
    """Return the finding for an error that has no known cause."""
    if not budget.seconds:
        message = f"Its error is {error:.1e}. No cause was looked for; diagnose=True does that."
        return Finding("undiagnosed", message)
    return unexplained_error(error)


def unexplained_error(error: float) -> Finding:
    message = (
        f"No known cause explains its error of {error:.1e}. If more iterations do not help, the "
        "solver has a bug. On a large case, testing.shrink helps to find it."
    )
    return Finding("not_converged", message)


def _box_violated(claim: Claim, data: Instance) -> Finding:
    terms, beta = data.terms, claim.beta(data)
    k = int(np.abs(beta - terms.clip(beta)).argmax())
    row, sign, name = int(terms.row[k]), terms.sign[k], "α" + data.suffixes[k // data.n]
    low, high = sorted(sign * np.array([terms.lower[k], terms.upper[k]]) + 0.0)
    message = f"{name} is {sign * beta[k]:.6g} in row {row}, outside [{low:g}, {high:g}]."
    return Finding("box_violated", message.replace("_star", "*"), {"row": row})


def _equality_violated(claim: Claim, data: Instance) -> Finding:
    sums, totals = data.terms.sums, data.terms.totals(claim.beta(data))
    if len(sums) > 1:
        found, wanted = (" and ".join(f"{s:.6g}" for s in side) for side in (totals, sums))
        message = f"With their signs, the α of the two sides add up to {found}, not {wanted}."
    else:
        name, digits = "Σ dual_coef" if data.classes is None else "Σαy", 8 if sums[0] else 3
        message = f"{name} is {totals[0]:.{digits}g}, not {sums[0]:.8g}."
    return Finding("equality_violated", message)
