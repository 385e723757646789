"""Why a claim failed. Each cause offers hypotheses, and the data chooses among them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from svmqp.oracle import rivals, slips
from svmqp.oracle.candidate import Claim, Finding, loss_of
from svmqp.oracle.hypothesis import BETTER, EXACT, FAR_BETTER, PLAUSIBLE, Hypothesis, solved
from svmqp.oracle.scoring import Score, score
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution

# The simplest first. To add a cause, write a function that yields its hypotheses, and list it.
CAUSES: tuple[Callable[[Claim, Solution], Iterable[Hypothesis]], ...] = (
    slips.flipped_labels,
    slips.coefficient_signs,
    slips.inconsistent_w,
    slips.wrong_intercept,
    slips.wrong_margin,
    slips.wrong_scale,
    slips.float32_kernel,
    rivals.other_variant,
    rivals.other_parameter,
    rivals.other_kernel_scale,
    rivals.other_C,
)
LESS_SIMPLE = 10  # a hypothesis must fit this many times better to displace a simpler one
PER_FAULT = 3  # and, within a cause, this many for each further fault that it needs
# With these, α is not what it is called, so its constraints say nothing more.
MISREAD = {"labels_flipped", "alpha_signed", "dual_coef_sign", "wrong_scale", "wrong_nu"}


def findings(
    claim: Claim,
    result: Score,
    declared: list[Finding],
    optimum: Solution,
    tol: float,
    seconds: float,
) -> list[Finding]:
    """For a failed claim: its cause, what its model's settings declare, and what it violates."""
    found = _explain(claim, optimum, tol) if seconds and not result.passes(tol) else []
    if seconds and declared and not found:
        found = declared + _beyond_settings(claim, declared, optimum, tol)
    codes = {finding.code for finding in found}
    found += [finding for finding in declared if finding.code not in codes]
    if codes & MISREAD:
        return found
    data, infeasible = optimum.evaluation.instance, result.infeasible(tol)
    if "box" in infeasible:
        found.append(_box_violated(claim, data))
    if "equality" in infeasible and not ("wrong_C" in codes and data.terms.sums.any()):
        found.append(_equality_violated(claim, data))
    found = found or [not_converged(result.worst)]
    if "margin" in infeasible:
        message = f"A row has yf = {1 - result.margin:.6g}, below 1."
        found.append(Finding("margin_violated", message))
    return found


def _explain(claim: Claim, optimum: Solution, tol: float) -> list[Finding]:
    """The simplest hypothesis that removes most of the error, unless another fits far better."""
    error = score(claim, optimum.evaluation).worst
    enough = max(min(error / FAR_BETTER, PLAUSIBLE), min(error / BETTER, tol))
    least, found = math.inf, list[Finding]()
    for cause in CAUSES:
        tried = [(guess.misfit(optimum), list(guess.findings)) for guess in cause(claim, optimum)]
        for misfit, named in sorted(tried, key=lambda pair: pair[0] * PER_FAULT ** len(pair[1])):
            if misfit <= enough and misfit < least / LESS_SIMPLE:
                least, found = misfit, named
        if least <= EXACT:
            break
    if found and least > tol and found[0].code in ("intercept_wrong", "margin_wrong"):
        found.append(not_converged(least))
    return found


def _beyond_settings(
    claim: Claim, declared: list[Finding], optimum: Solution, tol: float
) -> list[Finding]:
    """What is still wrong once a model is judged on the variant that it was set to solve."""
    codes, data = {finding.code for finding in declared}, optimum.evaluation.instance
    stated = loss_of(data), data.intercept
    loss, intercept = (
        next((name for name, finding in table.items() if finding.code in codes), default)
        for table, default in zip((rivals.LOSSES, rivals.INTERCEPTS), stated, strict=True)
    )
    differs = (loss, intercept) != stated and intercept in data.machine.intercepts
    own = solved(rivals.variant(data, loss, intercept)) if differs else None
    if own is None or (result := score(claim, own.evaluation)).passes(tol):
        return []
    return _explain(claim, own, tol) or [not_converged(result.worst)]


def not_converged(error: float) -> Finding:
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
