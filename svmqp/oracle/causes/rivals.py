"""Causes in which another problem was solved: one with another loss, weight, parameter or kernel.

Each cause yields hypotheses, with that other problem as their `rival`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize

from svmqp.data.tasks import REGRESSION
from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Linear, Polynomial
from svmqp.oracle.candidate import Claim, Finding, loss_of
from svmqp.oracle.causes.hypothesis import (
    HOPELESS,
    NO_ERROR,
    OCTAVES,
    Hypothesis,
    best_value,
    better_value,
    solved,
    solves_with,
)
from svmqp.oracle.scoring import evaluate, is_feasible, own_error
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Vector, squared_norms
from svmqp.support.errors import InputError
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import COST_RANGE, Instance

SAME_C, SAME_FACTOR = 1e-6, 0.05  # as closely as each is found
NEAR_THE_LARGEST = 0.98  # a largest α above this share of the optimum's is no sign of a lower C
DECADES = 8  # how far C is searched, up and down
SOLVED_OCTAVES = 4  # and a parameter, where each try takes a solve
FEWEST_VALUES, FEWEST_ROWS = 4, 10  # to tell a kernel by α's values, or by its support alone
COARSE = 6  # an α with no more values than this, its bounds included, fits many problems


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
VARIANT_TOPICS = {finding.code: "loss" for finding in LOSSES.values()}
VARIANT_TOPICS |= {finding.code: "intercept" for finding in INTERCEPTS.values()}


def variant(data: Instance, loss: str, intercept: str) -> Instance:
    """Return the problem with this loss and intercept, and with the matching origin of y."""
    origin = data.machine.origin(data.y[data.included]) if intercept == "free" else 0.0
    data = data.with_machine(loss=loss) if loss else data
    return replace(data, intercept=intercept, origin=origin)


def other_variant(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that it has another loss, another kind of intercept, or both."""
    data, own_loss = optimum.evaluation.instance, loss_of(optimum.evaluation.instance)
    losses = [own_loss]
    for loss in LOSSES if own_loss else ():
        with suppress(InputError):  # another machine's loss
            if loss_of(data.with_machine(loss=loss)) != own_loss:
                losses.append(loss)
    for loss, intercept in itertools.product(losses, data.machine.intercepts):
        findings = [LOSSES[loss]] if loss != own_loss else []
        findings += [INTERCEPTS[intercept]] if intercept != data.intercept else []
        if findings and not (intercept == "none" and claim.b):
            yield Hypothesis(findings, replace(claim), variant(data, loss, intercept))


def ignored_weights(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the rows' weights were ignored."""
    data = optimum.evaluation.instance
    readings: dict[str, Vector] = {"every row at weight 1": np.ones(data.n)}
    if not data.included.all():
        readings["every row of non-zero weight at weight 1"] = data.included.astype(np.float64)
    for text, weights in readings.items():
        if (weights != data.weights).any():
            finding = Finding("weights_ignored", f"It solves the problem with {text}.")
            yield Hypothesis([finding], replace(claim), replace(data, weights=weights))


def standardized_features(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that each column was given mean 0 and variance 1, as R's libraries do by default.

    In regression they do the same to y. A linear answer may be in either set of units.
    """
    data = optimum.evaluation.instance
    if not _has_plain_rows(data) or data.n < FEWEST_ROWS:
        return
    X, mean = np.asarray(data.X), np.mean(data.X, axis=0)
    for ddof in (1, 0):
        deviation = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0, ddof=ddof), 1.0)
        rival = replace(data, X=(X - mean) / deviation)
        message = "It solves the problem with each feature standardized. Turn its scaling off."
        finding = Finding("standardized_features", message)
        yield Hypothesis([finding], replace(claim), rival)
        if claim.w is not None and isinstance(data.kernel, Linear):
            b = None if claim.b is None else claim.b + claim.w @ mean
            yield Hypothesis([finding], replace(claim, w=claim.w * deviation, b=b), rival)
        if data.task == REGRESSION and np.ptp(data.y):
            y = (data.y - data.y.mean()) / data.y.std(ddof=ddof)
            finding = finding.with_note("It standardizes y too.")
            yield Hypothesis([finding], replace(claim), replace(rival, y=y, origin=0.0))


def float32_data(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that X and y were rounded to float32, as OpenCV does."""
    data = optimum.evaluation.instance
    if _has_plain_rows(data):
        X, y = (np.asarray(part, np.float32).astype(float) for part in (data.X, data.y))
        if (X != data.X).any() or (y != data.y).any():
            message = "It solves the problem with the data rounded to float32. Centre the data."
            rival = replace(data, X=X, y=y)
            yield Hypothesis([Finding("float32_data", message)], replace(claim), rival)


def _has_plain_rows(data: Instance) -> bool:
    """Whether X is a dense table of features, and not a Gram matrix or objects."""
    return isinstance(data.X, np.ndarray) and data.kernel.has_exact_values


def other_parameter(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that a parameter other than C, such as ε or ν, has another value."""
    data = optimum.evaluation.instance
    numbers = {k: v for k, v in vars(data.machine).items() if isinstance(v, float) and k != "C"}
    if not numbers or not claim.has_w:
        return
    readings = [replace(claim)]
    if not data.terms.f_scale:
        # Without targets a model may come in any scale. Its largest α is probably on the bound.
        ratio = _bound_ratio(claim, data)
        if 0 < ratio < math.inf and not math.isclose(ratio, 1, rel_tol=SAME_C):
            readings.append(claim.times(1 / ratio))
    for (name, wanted), reading in itertools.product(numbers.items(), readings):
        value = _likeliest(reading, optimum, name)
        if value is not None:
            finding = solves_with(f"wrong_{name}", name, value, wanted)
            if reading is not readings[0]:
                finding = finding.with_note("That is, once rescaled.")
            yield Hypothesis([finding], reading, data.with_machine(**{name: value}), optimum)


def _likeliest(claim: Claim, optimum: Solution, name: str) -> float | None:
    """Return the value of a parameter that fits the claim best, or None if the stated one does."""
    data = optimum.evaluation.instance
    wanted, total = getattr(data.machine, name), np.abs(data.terms.sums).sum()
    if name == "nu" and total and claim.coef is not None:  # Σ|β| is in proportion to ν
        value = min(float(wanted * np.abs(data.row_sums(claim.coef)).sum() / total), 1.0)
        return value if value > 0 and not math.isclose(value, wanted, rel_tol=SAME_C) else None
    octaves = SOLVED_OCTAVES if claim.coef is None else OCTAVES
    error = partial(_error_at, claim, optimum, name)
    return better_value(error, wanted, octaves, data.terms.f_scale / 2 ** (octaves - 1))


def _error_at(claim: Claim, optimum: Solution, name: str, value: float) -> float:
    """Return how badly the claim fits the problem in which the parameter has this value."""
    data = optimum.evaluation.instance.with_machine(**{name: value})
    data.machine.validate(data.sample)
    if claim.coef is not None:
        return max(own_error(data, claim), _bound_ratio(claim, data) - 1)
    if (rival := solved(data, optimum)) is None:
        return HOPELESS
    # The distance between the planes is easier to search than the objective's error.
    plane = evaluate(data, claim)
    misses = plane.f - rival.evaluation.f
    misses -= misses.mean() if claim.b is None else 0.0
    return float(np.linalg.norm(misses) / (np.linalg.norm(plane.g) or 1.0))


def _bound_ratio(claim: Claim, data: Instance, wrong_side: float = math.inf) -> float:
    """Return the largest ratio of a row's coefficient to its bound.

    A coefficient whose bound on that side is 0 counts as `wrong_side`.
    """
    coef, terms = data.row_sums(claim.beta(data)), data.terms
    ends = np.where(coef > 0, data.row_sums(terms.upper), data.row_sums(terms.lower))
    shares = np.divide(coef, ends, out=np.full(data.n, wrong_side), where=ends != 0)
    return float(shares[coef != 0].max(initial=0.0))


def other_C(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess another C: one that puts the largest α on its bound, or gives the same loss."""
    data = optimum.evaluation.instance
    if not data.has_C or not claim.has_w:
        return
    unit, guesses = data.with_machine(C=1.0), []
    if claim.coef is not None:
        largest, optimal = (
            _bound_ratio(each, unit, wrong_side=0.0)
            for each in (claim, Claim(coef=optimum.evaluation.point.beta))
        )
        # Where no optimal α reaches C, a bound at about the largest of them changes nothing.
        if not (optimal < data.C and NEAR_THE_LARGEST * optimal < largest < data.C):
            guesses.append(largest)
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
    """Return the C whose optimum has the same loss as this plane, or NaN if none is found.

    That C fits the plane best. The optimum's loss falls as C grows, so it can be bracketed.
    """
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


DEGREES = range(1, 7)  # higher ones are hardly used

# The radial kernels, each as a function of γ.
FAMILIES: dict[type, Callable[[float], Kernel]] = {
    Gaussian: lambda gamma: Gaussian(gamma=gamma),
    Laplacian: lambda gamma: Laplacian(gamma=gamma),
    Cauchy: lambda gamma: Cauchy(sigma=gamma**-0.5 if gamma else 0.0),
}


def other_degree(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the polynomial kernel has another degree."""
    kernel = optimum.evaluation.instance.kernel
    if type(kernel) is Polynomial and _may_be_the_kernel(claim, optimum):
        for degree in (degree for degree in DEGREES if degree != kernel.degree):
            finding = solves_with("wrong_degree", "degree", degree, kernel.degree)
            yield _with_kernel(replace(kernel, degree=degree), finding, claim, optimum)


def other_kernel_scale(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the kernel has another γ or σ. A linear kernel's γ is only another C."""
    kernel = optimum.evaluation.instance.kernel
    if type(kernel) in (*FAMILIES, Polynomial) and getattr(kernel, "degree", None) != 1:
        name = "sigma" if isinstance(kernel, Cauchy) else "gamma"
        yield from _other_value("wrong_kernel_scale", name, claim, optimum)


def other_offset(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the polynomial kernel has another offset."""
    if type(optimum.evaluation.instance.kernel) is Polynomial:
        yield from _other_value("wrong_offset", "offset", claim, optimum)


def usual_kernel(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess another family of kernels, with the problem's own γ or with LIBSVM's default."""
    data = optimum.evaluation.instance
    if not _may_be_the_kernel(claim, optimum):
        return
    gammas = dict.fromkeys([_gamma(data.kernel), 1 / data.X.shape[1]])
    kernels = [Linear(), *(make(gamma) for make in FAMILIES.values() for gamma in gammas)]
    if type(data.kernel) is not Polynomial:
        kernels += [
            Polynomial(degree, gamma=gamma, offset=offset)
            for degree in (2, 3)
            for gamma in gammas
            for offset in (0, 1)
        ]
    others = (kernel for kernel in kernels if type(kernel) is not type(data.kernel))
    yield _other_family(min(others, key=partial(_gap_under, claim, data)), claim, optimum)


def other_kernel(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess another family of radial kernels, at any width."""
    data = optimum.evaluation.instance
    if not _may_be_the_kernel(claim, optimum):
        return
    spread = float(np.mean(squared_norms(data.X - data.X[[0] * data.n]))) or 1.0
    for family, make in FAMILIES.items():
        if type(data.kernel) is not family:
            centre = spread ** (-0.5 if family is Laplacian else -1)
            gamma, _ = best_value(lambda g, make=make: _gap_under(claim, data, make(g)), centre)  # type: ignore[misc]
            yield _other_family(make(gamma), claim, optimum)


def _may_be_the_kernel(claim: Claim, optimum: Solution) -> bool:
    """Whether another kernel could explain the claim, and could be told from its α.

    A kernel is no part of α's constraints, so it cannot explain a violation of them.
    """
    data = optimum.evaluation.instance
    return (
        data.kernel.has_exact_values
        and claim.coef is not None
        and not (claim.w is not None and isinstance(data.kernel, Linear))
        and is_feasible(claim, optimum.evaluation)
        and _is_distinctive(data.row_sums(claim.coef), data)
    )


def _is_distinctive(coef: Vector, data: Instance) -> bool:
    """Whether α is varied enough to identify a kernel.

    A uniform α is optimal for any narrow kernel, and a few bounds for some kernel or other.
    """
    values = _distinct_values(coef, data)
    return len(values) >= FEWEST_VALUES or (data.included.sum() >= FEWEST_ROWS and values[0] == 0)


def is_coarse(claim: Claim, optimum: Solution) -> bool:
    """Whether its α is nearly all on bounds, and so says little about the problem."""
    data = optimum.evaluation.instance
    return (
        claim.coef is not None and len(_distinct_values(data.row_sums(claim.coef), data)) <= COARSE
    )


def _distinct_values(coef: Vector, data: Instance) -> Vector:
    """Return the distinct values of |α|/weight, to float32's precision, in increasing order."""
    sizes = np.abs(coef[data.included]) / data.weights[data.included]
    return np.unique(sizes.astype(np.float32)).astype(np.float64)


def _other_value(code: str, name: str, claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Yield the hypotheses that the kernel's parameter `name` has another value."""
    if not _may_be_the_kernel(claim, optimum):
        return
    data = optimum.evaluation.instance
    kernel: Any = data.kernel

    def changed(value: float) -> Any:
        return replace(kernel, **{name: value})

    def with_b(value: float) -> float:
        return own_error(replace(data, kernel=changed(value)), claim)

    wanted = getattr(kernel, name)
    values = [better_value(lambda v: _gap_under(claim, data, changed(v)), wanted)]
    if claim.b is not None and is_coarse(claim, optimum):  # then only b tells the value
        values.append(better_value(with_b, wanted))
    for value in values:
        if value is not None:
            yield _with_kernel(
                changed(value), solves_with(code, name, value, wanted), claim, optimum
            )


def _gamma(kernel: Kernel) -> float:
    return float(kernel.sigma**-2 if isinstance(kernel, Cauchy) else getattr(kernel, "gamma", 1))


def _gap_under(claim: Claim, data: Instance, kernel: Kernel) -> float:
    """Return α's duality gap under this kernel, at the best b, since b changes much with K."""
    return own_error(replace(data, kernel=kernel), replace(claim, b=None))


def _other_family(kernel: Kernel, claim: Claim, optimum: Solution) -> Hypothesis:
    message = f"It solves the problem with {kernel!r}, not {optimum.formulation.kernel!r}."
    return _with_kernel(
        kernel, Finding("wrong_kernel", message, {"kernel": repr(kernel)}), claim, optimum
    )


def _with_kernel(kernel: Kernel, finding: Finding, claim: Claim, optimum: Solution) -> Hypothesis:
    """Return the hypothesis that the claim's α and b are optimal under this kernel."""
    rival = replace(optimum.evaluation.instance, kernel=kernel)
    return Hypothesis([finding], replace(claim, w=None), rival)
