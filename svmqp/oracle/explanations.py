"""Why a claim failed. Each suspicion is put to the data: does the claim fit if it is true?"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.optimize

from svmqp.formulations import KernelDual
from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Polynomial
from svmqp.machines.c_svc import LOSSES
from svmqp.optimality.evaluation import Evaluation
from svmqp.oracle.candidate import Claim, Finding, loss_of
from svmqp.oracle.scoring import caps, evaluate, own_gap, score
from svmqp.problem.instance import INTERCEPTS, Instance
from svmqp.results.solution import Solution
from svmqp.solving.driver import solve
from svmqp.support.errors import ConvergenceError, InputError, NotSeparableError

VARIANTS = {
    "squared_hinge": ("squared_hinge", "It minimises ΣCξ², not ΣCξ."),
    "hinge": ("plain_hinge", "It minimises ΣCξ, not ΣCξ²."),
    "penalized": ("penalized_intercept", "It adds ½b² to the objective."),
    "none": ("no_intercept", "It solves the problem without an intercept."),
    "free": ("free_intercept", "It leaves b free."),
}
# A suspicion fits if it divides the error by FAR_BETTER and leaves a PLAUSIBLE one, or divides it
# by BETTER and passes. To displace a simpler one it must be LESS_SIMPLE times better again.
FAR_BETTER, PLAUSIBLE, BETTER, LESS_SIMPLE = 20, 1e-2, 4, 10
EXACT = 1e-9  # nothing can fit better
NO_ERROR, HOPELESS = 1e-12, 1e9  # the ends of the scale, kept finite for the searches
SAME_C, SAME_GAMMA, SAME_MEAN, SAME_FACTOR = 1e-6, 1e-4, 1e-3, 0.05  # as closely as each is found
OCTAVES, DECADES = 14, 8  # how far γ and C are searched, each way
ABOVE_ROUNDING, FLOAT32_GAIN = 1e3, 5  # float32 is blamed for a real error that it mostly removes
RIVAL_TOL = 1e-7  # another problem's optimum need only be finer than any candidate
UNSOLVED = (ConvergenceError, InputError, NotSeparableError)


@dataclass(frozen=True)
class Suspicion:
    misfit: float
    """The claim's worst relative error if the suspicion is true."""
    findings: list[Finding]


def explain(claim: Claim, optimum: Solution, tol: float) -> list[Finding]:
    """The simplest suspicion that removes most of the error, unless another fits far better."""
    error, best = score(claim, optimum.evaluation).worst, None
    for test in (_signs, _assembly, _intercept, _float32, _variants, _kernel_scale, _cost):
        for suspicion in test(claim, optimum):
            misfit = suspicion.misfit
            fits = misfit <= min(error / FAR_BETTER, PLAUSIBLE) or misfit <= min(
                error / BETTER, tol
            )
            if fits and (best is None or misfit < best.misfit / LESS_SIMPLE):
                best = suspicion
        if best is not None and best.misfit <= EXACT:
            break
    if best and best.misfit > tol and best.findings[0].code == "intercept_wrong":
        return [*best.findings, not_converged(best.misfit)]
    return best.findings if best else []


def beyond_settings(
    claim: Claim, declared: list[Finding], optimum: Solution, tol: float
) -> list[Finding]:
    """What is still wrong once a model is judged on the variant that it was set to solve."""
    codes, data = {finding.code for finding in declared}, optimum.evaluation.instance
    changes: dict[str, Any] = {
        "loss" if value in LOSSES else "intercept": value
        for value, (code, _) in VARIANTS.items()
        if code in codes
    }
    own = _solved(_variant(data, **changes), None) if changes else None
    if own is None or (result := score(claim, own.evaluation)).passes(tol):
        return []
    return explain(claim, own, tol) or [not_converged(result.worst)]


def _variant(data: Instance, loss: str | None = None, intercept: str | None = None) -> Instance:
    return replace(
        data.with_machine(loss=loss or loss_of(data)), intercept=intercept or data.intercept
    )


def not_converged(error: float) -> Finding:
    message = f"An error of {error:.1e} is unexplained. It stopped early, or has another fault."
    return Finding("not_converged", message)


def _suspect(misfit: float, code: str, message: str, **details: Any) -> Suspicion:
    return Suspicion(misfit, [Finding(code, message, details)])


def _signs(claim: Claim, optimum: Solution) -> Iterator[Suspicion]:
    negated = claim.alpha is not None and claim.alpha.sum() < 0
    if claim.w is not None or negated:
        w, b = (None if part is None else -part for part in (claim.w, claim.b))
        flipped: Any = (
            w,
            b,
            np.abs(claim.alpha) if negated and claim.alpha is not None else claim.alpha,
        )
        message = "It is right with f negated: it takes the smaller label as +1."
        yield _suspect(score(Claim(*flipped), optimum.evaluation).worst, "labels_flipped", message)


def _assembly(claim: Claim, optimum: Solution) -> Iterator[Suspicion]:
    if claim.alpha is not None and claim.alpha.min() < 0:
        unsigned = replace(claim, alpha=claim.alpha * optimum.evaluation.instance.y)
        message = "What it gives as α is αy. Swap the names alpha and dual_coef."
        yield _suspect(score(unsigned, optimum.evaluation).worst, "alpha_signed", message)
    if claim.alpha is not None and claim.w is not None:
        misfit = score(replace(claim, w=None), optimum.evaluation).worst
        yield _suspect(misfit, "w_inconsistent", "α is right, but w is not Σαᵢyᵢxᵢ.")


def _intercept(claim: Claim, optimum: Solution) -> Iterator[Suspicion]:
    if claim.b is None:
        return
    data = optimum.evaluation.instance
    negated = score(replace(claim, b=-claim.b), optimum.evaluation)
    evaluation = evaluate(data, replace(claim, b=None), optimum.evaluation)
    corrected = score(replace(claim, b=evaluation.point.b[0]), optimum.evaluation).worst
    if abs(evaluation.point.b[0] + claim.b) < abs(claim.b) / FAR_BETTER or negated.worst <= EXACT:
        message = "It is right with b negated: svmqp's f is w·x + b, not w·x − b."
        also = "" if claim.w is not None else " Swapped labels would look the same."
        yield _suspect(min(negated.worst, corrected), "intercept_sign", message + also)
    message = f"b is {claim.b:.6g}, where this w needs {evaluation.point.b[0]:.6g}."
    support = (optimum.alpha if claim.alpha is None else claim.alpha) > 0
    if support.any() and math.isclose(
        np.mean((data.y - evaluation.g)[support]), claim.b, rel_tol=SAME_MEAN
    ):
        message += " It is the mean over all support vectors; use the free ones only."
    yield _suspect(corrected, "intercept_wrong", message, b=float(evaluation.point.b[0]))


def _float32(claim: Claim, optimum: Solution) -> Iterator[Suspicion]:
    """Compare the spread of b that the rows ask for, with K exact and with K in float32."""
    data, alpha = optimum.evaluation.instance, claim.alpha
    if (
        alpha is None
        or data.intercept != "free"
        or not alpha.any()
        or (alpha > (1 + SAME_MEAN) * caps(data)).any()
    ):
        return
    gram, beta = data.gram, alpha * data.y
    rounded = replace(gram, evaluate=lambda A, B: gram.evaluate(A, B).astype(np.float32))
    rising = np.where(data.y > 0, alpha < caps(data), alpha > 0) & data.included
    falling = np.where(data.y > 0, alpha > 0, alpha < caps(data)) & data.included
    try:
        kinks = [data.y - K.times(beta)[0] - data.terms.ridge * beta for K in (gram, rounded)]
    except InputError:  # beyond float32 altogether
        return
    true, single = (k[rising].max(initial=-np.inf) - k[falling].min(initial=np.inf) for k in kinks)
    if true > ABOVE_ROUNDING * optimum.evaluation.floors.max() and single < min(
        true / FLOAT32_GAIN, PLAUSIBLE
    ):
        message = (
            f"It misses the KKT conditions by {true:.1e}, but by only {max(single, 0):.1e} with K "
            "rounded to float32, as LIBSVM's cache does. Centre and scale X."
        )
        yield _suspect(0.0, "float32_kernel", message)


def _variants(claim: Claim, optimum: Solution) -> Iterator[Suspicion]:
    data, found = optimum.evaluation.instance, []
    for loss, intercept in itertools.product(LOSSES[: 1 if data.hard else 2], INTERCEPTS):
        changes = [
            new for new, old in ((loss, loss_of(data)), (intercept, data.intercept)) if new != old
        ]
        if changes and not (intercept == "none" and claim.b):
            other = _solved(_variant(data, loss, intercept), None)
            if other is not None:
                findings = [Finding(*VARIANTS[change]) for change in changes]
                found.append(Suspicion(_misfit(claim, other, optimum), findings))
    yield from sorted(found, key=lambda suspicion: suspicion.misfit * 3 ** len(suspicion.findings))


def _kernel_scale(claim: Claim, optimum: Solution) -> Iterator[Suspicion]:
    data = optimum.evaluation.instance
    if claim.alpha is None or _rescaled(data.kernel, 1.0) is None:
        return
    if not np.array_equal(claim.alpha, np.clip(claim.alpha, 0, caps(data) * (1 + SAME_C))):
        return

    def gap(log_factor: float) -> float:
        try:
            kernel: Any = _rescaled(data.kernel, math.exp(log_factor))
            return min(own_gap(replace(data, kernel=kernel), claim), HOPELESS)
        except InputError:
            return HOPELESS

    step = math.log(2)
    rough = min(step * np.arange(-OCTAVES, OCTAVES + 1), key=lambda t: (gap(t), abs(t)))
    search = {"bounds": (rough - step, rough + step), "options": {"xatol": 1e-8}}
    fine = min(rough, scipy.optimize.minimize_scalar(gap, **search).x, key=gap)
    kernel: Any = _rescaled(data.kernel, math.exp(fine))
    promising = abs(fine) > SAME_GAMMA and gap(fine) < gap(0.0) / BETTER
    if promising and (other := _solved(replace(data, kernel=kernel), optimum)) is not None:
        name = "sigma" if isinstance(kernel, Cauchy) else "gamma"
        value, wanted = getattr(kernel, name), getattr(data.kernel, name)
        message = f"It solves the problem with {name} = {value:.4g}, not {wanted:.4g}."
        misfit = score(replace(claim, w=None), other.evaluation).worst
        yield _suspect(misfit, "wrong_kernel_scale", message, **{name: value})


def _rescaled(kernel: Kernel, factor: float) -> Kernel | None:
    if isinstance(kernel, Cauchy):
        return Cauchy(sigma=kernel.sigma * factor)
    if isinstance(kernel, Gaussian | Laplacian | Polynomial):
        return replace(kernel, gamma=kernel.gamma * factor)
    return None


def _cost(claim: Claim, optimum: Solution) -> Iterator[Suspicion]:
    data = optimum.evaluation.instance
    if claim.alpha is not None and loss_of(data) == "hinge":
        C = float((claim.alpha[data.included] / data.weights[data.included]).max())
    elif (claim.alpha is not None or claim.w is not None) and not data.hard:
        C = _C_with_the_same_loss(evaluate(data, claim), optimum)
    else:
        return
    changed = 0 < C < math.inf and not math.isclose(C, data.C, rel_tol=SAME_C)
    if changed and (other := _solved(data.with_machine(C=C), optimum)) is not None:
        message = f"It solves the problem with C = {C:.4g}, not {data.C:g}."
        if math.isclose(max(C / data.C, data.C / C), data.n, rel_tol=SAME_FACTOR):
            message += " The factor is n: a solver with λ and a mean loss has C = 1/(nλ)."
        yield _suspect(_misfit(claim, other, optimum), "wrong_C", message, C=C)


def _C_with_the_same_loss(evaluation: Evaluation, optimum: Solution) -> float:
    """A plane fits best the C whose optimum has the same loss, and that loss falls as C grows."""
    data, latest = evaluation.instance, optimum

    def loss(plane: Evaluation) -> float:
        return float(data.terms.losses(plane.deviations).sum()) / data.C

    def excess(log_C: float) -> float:
        nonlocal latest
        latest = _solved(data.with_machine(C=math.exp(log_C)), latest) or latest
        difference = loss(latest.evaluation) - loss(evaluation)
        return 0.0 if abs(difference) <= NO_ERROR * data.weights.sum() else difference

    near = math.log(data.C)
    direction = np.sign(excess(near))
    for _ in range(DECADES):
        far = near + direction * math.log(10)
        if direction * excess(far) <= 0:
            return math.exp(scipy.optimize.brentq(excess, near, far, xtol=1e-9, disp=False))
        near = far
    return math.nan


def _misfit(claim: Claim, other: Solution, optimum: Solution) -> float:
    """The claim's error on another problem, if it really resembles that problem's optimum.

    A lenient objective is not enough: a smaller C forgives any small fault, and a tiny C any w.
    """
    misfit, own = score(claim, other.evaluation).worst, score(claim, optimum.evaluation)
    if claim.w is None and claim.alpha is None:
        return math.inf
    if max(own.dual or 0.0, own.box, own.equality) > FAR_BETTER * max(misfit, NO_ERROR):
        return misfit
    evaluation = evaluate(optimum.evaluation.instance, claim)
    there, here = (np.std(evaluation.g - s.evaluation.g) for s in (other, optimum))
    return misfit if there <= min(here, np.std(other.evaluation.g)) / 2 else math.inf


def _solved(data: Instance, start: Solution | None) -> Solution | None:
    try:
        return solve(
            KernelDual.of(data), strategy="working_set", start=start, tol=RIVAL_TOL, progress=False
        )
    except UNSOLVED:
        return None
