"""Say why a claim for a machine failed, from its model's settings and the search for a cause."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from svmqp.oracle.candidate import Claim, Finding, loss_of
from svmqp.oracle.causes import rivals
from svmqp.oracle.causes.hypothesis import Budget, solved
from svmqp.oracle.causes.search import CONCLUSIVE, MISREAD, CauseSearch, topic
from svmqp.oracle.scoring import Score, score
from svmqp.solving.solution import Solution
from svmqp.terms.instance import Instance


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
    message = f"An error of {error:.1e} is unexplained. It stopped early, or has another fault."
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
