"""Causes that change the problem: the answer is right for another loss, weight or parameter."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.optimize

from svmqp.optimality.evaluation import Evaluation
from svmqp.oracle.candidate import Claim, Finding, loss_of
from svmqp.oracle.completion import evaluate
from svmqp.oracle.hypothesis import (
    HOPELESS,
    NO_ERROR,
    OCTAVES,
    Hypothesis,
    better_value,
    solved,
    solves_with,
)
from svmqp.oracle.scoring import own_error
from svmqp.problem.instance import COST_RANGE, Instance
from svmqp.results.solution import Solution
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError

LOSSES = {
    "squared_hinge": Finding("squared_hinge", "It minimises ΣCξ², not ΣCξ."),
    "hinge": Finding("plain_hinge", "It minimises ΣCξ, not ΣCξ²."),
    "squared_epsilon_insensitive": Finding("squared_loss", "It minimises ΣCξ², not ΣCξ."),
    "epsilon_insensitive": Finding("plain_loss", "It minimises ΣCξ, not ΣCξ²."),
}
INTERCEPTS = {
    "penalized": Finding("penalized_intercept", "It adds ½b² to the objective."),
    "none": Finding("no_intercept", "It solves the problem without an intercept."),
    "free": Finding("free_intercept", "It leaves b free."),
}
SAME_C, SAME_FACTOR = 1e-6, 0.05  # as closely as each is found
DECADES = 8  # how far C is searched, each way
SOLVED_OCTAVES = 4  # and a parameter, where each try takes a solve


def variant(data: Instance, loss: str, intercept: str) -> Instance:
    """With another intercept, the targets are measured from where that one has them."""
    origin = data.machine.origin(data.y[data.included]) if intercept == "free" else 0.0
    data = data.with_machine(loss=loss) if loss else data
    return replace(data, intercept=intercept, origin=origin)


def other_variant(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    data, own_loss = optimum.evaluation.instance, loss_of(optimum.evaluation.instance)
    losses = [own_loss]
    for loss in LOSSES if own_loss else ():
        with suppress(InputError):  # another machine's loss
            losses += [loss] * (loss_of(data.with_machine(loss=loss)) != own_loss)
    for loss, intercept in itertools.product(losses, data.machine.intercepts):
        findings = [LOSSES[loss]] if loss != own_loss else []
        findings += [INTERCEPTS[intercept]] if intercept != data.intercept else []
        if findings and not (intercept == "none" and claim.b):
            yield Hypothesis(findings, replace(claim), variant(data, loss, intercept))


def ignored_weights(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    data = optimum.evaluation.instance
    readings: dict[str, Vector] = {"every row at weight 1": np.ones(data.n)}
    if not data.included.all():
        readings["every row of non-zero weight at weight 1"] = data.included.astype(np.float64)
    for text, weights in readings.items():
        if (weights != data.weights).any():
            finding = Finding("weights_ignored", f"It solves the problem with {text}.")
            yield Hypothesis([finding], replace(claim), replace(data, weights=weights))


def other_parameter(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Each of the machine's numbers but C, such as ε or ν."""
    data = optimum.evaluation.instance
    numbers = {k: v for k, v in vars(data.machine).items() if isinstance(v, float) and k != "C"}
    if not numbers or not claim.has_w:
        return
    readings = [replace(claim)]
    if not data.terms.f_scale and 0 < (fullness := _fullness(claim, data)) < math.inf:
        # Without targets a model may come in any scale. Its largest α is probably on the bound.
        readings += [claim.times(1 / fullness)] * (not math.isclose(fullness, 1, rel_tol=SAME_C))
    for (name, wanted), reading in itertools.product(numbers.items(), readings):
        value = _likeliest(reading, optimum, name)
        if value is not None:
            finding = solves_with(f"wrong_{name}", name, value, wanted)
            if reading is not readings[0]:
                finding = replace(finding, message=f"{finding.message} That is, once rescaled.")
            yield Hypothesis([finding], reading, data.with_machine(**{name: value}), optimum)


def _likeliest(claim: Claim, optimum: Solution, name: str) -> float | None:
    data = optimum.evaluation.instance
    wanted, total = getattr(data.machine, name), np.abs(data.terms.sums).sum()
    if name == "nu" and total and claim.coef is not None:  # Σ|β| is in proportion to ν
        value = min(float(wanted * np.abs(data.row_sums(claim.coef)).sum() / total), 1.0)
        return value if value > 0 and not math.isclose(value, wanted, rel_tol=SAME_C) else None
    octaves = SOLVED_OCTAVES if claim.coef is None else OCTAVES
    error = partial(_error_at, claim, optimum, name)
    return better_value(error, wanted, octaves, data.terms.f_scale / 2 ** (octaves - 1))


def _error_at(claim: Claim, optimum: Solution, name: str, value: float) -> float:
    data = optimum.evaluation.instance.with_machine(**{name: value})
    data.machine.validate(data.sample)
    if claim.coef is not None:
        return max(own_error(data, claim), _fullness(claim, data) - 1)
    if (rival := solved(data, optimum)) is None:
        return HOPELESS
    # The distance between the planes is easier to search than the objective's error.
    plane = evaluate(data, claim)
    misses = plane.f - rival.evaluation.f
    misses -= misses.mean() if claim.b is None else 0.0
    return float(np.linalg.norm(misses) / (np.linalg.norm(plane.g) or 1.0))


def _fullness(claim: Claim, data: Instance, wrong_side: float = math.inf) -> float:
    """The largest share of its bound that a row's coefficient takes."""
    coef, terms = data.row_sums(claim.beta(data)), data.terms
    ends = np.where(coef > 0, data.row_sums(terms.upper), data.row_sums(terms.lower))
    shares = np.divide(coef, ends, out=np.full(data.n, wrong_side), where=ends != 0)
    return float(shares[coef != 0].max(initial=0.0))


def other_C(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    data = optimum.evaluation.instance
    if not hasattr(data.machine, "C") or not claim.has_w:
        return
    unit, guesses = data.with_machine(C=1.0), []
    if claim.coef is not None:
        guesses.append(_fullness(claim, unit, wrong_side=0.0))
    if not data.hard and (claim.coef is None or data.terms.ridge.any()):
        guesses.append(_C_with_the_same_loss(evaluate(data, claim), optimum))
    for C in guesses:
        if COST_RANGE[0] < C < COST_RANGE[1] and not math.isclose(C, data.C, rel_tol=SAME_C):
            message = f"It solves the problem with C = {C:.4g}, not {data.C:g}."
            if math.isclose(max(C / data.C, data.C / C), data.n, rel_tol=SAME_FACTOR):
                message += " The factor is n: a solver with λ and a mean loss has C = 1/(nλ)."
            finding = Finding("wrong_C", message, {"C": C})
            yield Hypothesis([finding], replace(claim), data.with_machine(C=C), optimum)


def _C_with_the_same_loss(evaluation: Evaluation, optimum: Solution) -> float:
    """A plane fits best the C whose optimum has the same loss, and that loss falls as C grows."""
    data, latest = evaluation.instance, optimum
    sums = data.with_machine(C=2 * data.C).terms.sums - data.terms.sums  # ν-SVR's Cνnε is a loss

    def loss(plane: Evaluation) -> float:
        return float(data.terms.losses(plane.deviations).sum() + sums @ plane.point.b) / data.C

    def excess(log_C: float) -> float:
        nonlocal latest
        latest = solved(data.with_machine(C=math.exp(log_C)), latest) or latest
        difference = loss(latest.evaluation) - loss(evaluation)
        negligible = NO_ERROR * data.weights.sum() * data.terms.f_scale
        return 0.0 if abs(difference) <= negligible else difference

    near = math.log(data.C)
    direction = np.sign(excess(near))
    for _ in range(DECADES):
        far = near + direction * math.log(10)
        if direction * excess(far) <= 0:
            return math.exp(scipy.optimize.brentq(excess, near, far, xtol=1e-9, disp=False))
        near = far
    return math.nan
