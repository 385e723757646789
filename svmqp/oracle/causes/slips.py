"""Causes in which the right problem was solved, and the answer then written down wrongly.

Each cause yields hypotheses: the claim with that slip undone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from svmqp.data.tasks import DETECTION, REGRESSION
from svmqp.kernels import Linear
from svmqp.oracle.candidate import Claim, Finding
from svmqp.oracle.causes.hypothesis import EXACT, FAR_BETTER, NO_ERROR, PLAUSIBLE, Hypothesis
from svmqp.oracle.scoring import evaluate, is_feasible, score, stated_b
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, Vector
from svmqp.support.errors import InputError
from svmqp.terms.form import Terms

SAME = 1e-3  # as closely as a candidate's mean, sum or scale is known
DIGITS = range(2, 11)  # a program may print so many; fewer are no sign of rounding
ABOVE_ROUNDING, FLOAT32_FACTOR = 1e3, 5  # float32 is blamed for a real error that it mostly removes

# These two and `intercept_wrong` are also found by the audit on the standard form.
LABELS_FLIPPED = Finding("labels_flipped", "It is right with f negated.")
INTERCEPT_SIGN = Finding(
    "intercept_sign", "It is right with b negated: svmqp's f is w·x + b, not w·x − b."
)


def intercept_wrong(given: float | Vector, needed: float | Vector) -> Finding:
    """Return the finding that w is right and b is not. Several planes have one b each."""
    has, needs = (", ".join(f"{b:.6g}" for b in np.ravel(each)) for each in (given, needed))
    message = f"b is {has}, where this w needs {needs}."
    return Finding("intercept_wrong", message, {"b": np.squeeze(needed).tolist()})


def _read_as(claim: Claim, code: str, message: str, **details: Any) -> Hypothesis:
    """Return the hypothesis that this corrected claim is optimal, with its one finding."""
    return Hypothesis([Finding(code, message, details)], claim)


def rounded_output(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the numbers were printed with too few digits.

    The corrected claim is the point nearest to the optimum that would be printed like this one.
    """
    parts = (claim.w, claim.b, claim.coef, claim.spread)
    numbers = np.hstack([part for part in parts if part is not None])
    for style, words in (("f", "decimals"), ("g", "significant digits")):
        fitting = (k for k in (1, *DIGITS) if all(float(f"{x:.{k}{style}}") == x for x in numbers))
        if (digits := next(fitting, 0)) not in DIGITS:
            continue
        corrected = _nearest_claim(claim, optimum, partial(_printed_alike, digits, style))
        message = f"It is right but for being rounded to {digits} {words}. Print all 17 digits."
        yield _read_as(corrected, "rounded_output", message, digits=digits)


def _nearest_claim(claim: Claim, optimum: Solution, near: Callable[[Any, Any], Any]) -> Claim:
    """Return the claim with each part that it gives replaced by `near(part, the optimum's)`."""
    best, data = optimum.evaluation, optimum.evaluation.instance
    w = b = coef = spread = None
    if claim.w is not None:
        w = near(claim.w, optimum.w if isinstance(data.kernel, Linear) else optimum.w_features)
    if claim.b is not None:
        b = float(near(claim.b, optimum.b))
    if claim.coef is not None:
        coef = _with_its_sums(best.terms, partial(near, claim.beta(data)), best.point.beta)
    if claim.spread is not None:
        spread = float(near(claim.spread, best.values[data.machine.spread or ""]))
    return Claim(w, b, coef, spread)


def _printed_alike(digits: int, style: str, printed: Any, wanted: Any) -> Any:
    """Return the numbers nearest to `wanted` that round to `printed`, in this format."""
    magnitude = 0 if style == "f" else np.floor(np.log10(np.abs(printed))) + 1
    half_unit = 10.0 ** (magnitude - digits) / 2
    return np.clip(wanted, printed - half_unit, printed + half_unit)


def _with_its_sums(terms: Terms, nearest: Callable[[Vector], Vector], wanted: Vector) -> Vector:
    """Return `nearest(wanted)`, moved to meet the equality constraints as far as it allows."""
    beta = nearest(wanted)
    if not terms.constrained:
        return beta
    deficits = terms.sums - terms.totals(beta)
    room = nearest(np.where(terms.per_term(deficits) > 0, terms.upper, terms.lower)) - beta
    shares = np.nan_to_num(deficits / terms.totals(room)).clip(0, 1)
    return beta + terms.per_term(shares) * room


def flipped_labels(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the smaller label was taken as +1, so that f is negated."""
    data = optimum.evaluation.instance
    if data.classes is None:
        return
    negated = bool(claim.beta(data) @ data.terms.sign < 0)  # α does not change with the labels
    if claim.w is not None or negated:
        flipped = replace(claim.times(-1), spread=claim.spread)
        flipped = flipped if negated else replace(flipped, coef=claim.coef)
        yield Hypothesis([LABELS_FLIPPED.with_note("It takes the smaller label as +1.")], flipped)


def coefficient_signs(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that α was given for dual_coef or the reverse, or that dual_coef is negated."""
    data, coef = optimum.evaluation.instance, claim.coef
    if coef is None:
        return
    if data.classes is not None:
        if ((alpha := claim.beta(data) * data.terms.sign) < 0).any():
            message = "What it gives as α is αy. Swap the names alpha and dual_coef."
            yield _read_as(replace(claim, coef=alpha), "alpha_signed", message)
        return
    coef = data.row_sums(coef)
    message = "It is right with dual_coef negated: svmqp's f is K @ dual_coef + b."
    for b in {claim.b, claim.times(-1).b}:
        yield _read_as(replace(claim, coef=-coef, b=b), "dual_coef_sign", message)
    if data.task == REGRESSION and coef.min() >= 0:
        signed = replace(claim, coef=np.copysign(coef, data.y - optimum.evaluation.f))
        message = "What it gives as dual_coef is |α − α*|. Give it the sign of y − f."
        yield _read_as(signed, "alpha_signed", message)


def shifted_support(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the row numbers are off by one."""
    for values, signs in _row_values(claim, optimum):
        for shift, advice in ((1, "Subtract 1 from"), (-1, "Add 1 to")):
            message = f"{advice} support: it is right then. Rows are counted from 0."
            moved = replace(claim, coef=(np.roll(values, -shift, axis=1) * signs).ravel())
            yield _read_as(moved, "support_off_by_one", message, shift=shift)


def row_order(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the optimal α is given in another order of the rows.

    An α that is all on its bounds is weak evidence, so it needs a plane beside it.
    """
    best = optimum.evaluation
    if claim.coef is None or not (best.free.any() or claim.has_plane):
        return
    by_row = replace(claim, coef=best.instance.row_sums(claim.coef))
    for values, signs in _row_values(by_row, optimum):
        wanted, placed = best.dual_coef * signs, np.empty(best.instance.n)
        placed[np.argsort(wanted)] = np.sort(values[0])
        before, after = (np.abs(each - wanted).max() for each in (values[0], placed))
        if after <= SAME * np.abs(wanted).max() < before:
            message = (
                "It has the optimal α in another order. Give it in the order of the rows of X."
            )
            yield _read_as(replace(claim, coef=placed * signs), "row_order", message)


def _row_values(claim: Claim, optimum: Solution) -> Iterator[tuple[Matrix, Vector | float]]:
    """Yield what may have been put on the wrong rows, β or α, and the signs that make β of it."""
    data = optimum.evaluation.instance
    if claim.coef is not None:
        yield data.by_row(claim.coef), 1.0
        if data.classes is not None:
            yield data.by_row(claim.coef) * data.y, data.y


def inconsistent_w(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that α is right, and that w is not Σβx."""
    if claim.coef is not None and claim.w is not None:
        formula = "Σ dual_coefᵢxᵢ" if optimum.evaluation.instance.classes is None else "Σαᵢyᵢxᵢ"
        yield _read_as(
            replace(claim, w=None), "w_inconsistent", f"α is right, but w is not {formula}."
        )


def wrong_intercept(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that w is right, and that b is negated or otherwise wrong."""
    if claim.b is None:
        return
    data = optimum.evaluation.instance
    evaluation = evaluate(data, replace(claim, b=None), optimum.evaluation)
    best = stated_b(evaluation)
    negated, corrected = replace(claim, b=-claim.b), replace(claim, b=best)
    is_opposite = abs(best + claim.b) < abs(claim.b) / FAR_BETTER
    if is_opposite or score(negated, optimum.evaluation).worst <= EXACT:
        finding = INTERCEPT_SIGN
        if claim.w is None and data.classes is not None:
            finding = finding.with_note("Swapped labels would look the same.")
        yield from (Hypothesis([finding], each) for each in (negated, corrected))
    finding = intercept_wrong(claim.b, best)
    support = (optimum.evaluation if claim.coef is None else evaluation).active
    kinks = (data.terms.target - evaluation.scores)[support]
    if support.any() and math.isclose(kinks.mean(), claim.b - data.origin, rel_tol=SAME):
        note = "It is the mean over all support vectors; use the free ones only."
        finding = finding.with_note(note)
    yield Hypothesis([finding], corrected)


def wrong_margin(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the plane is right, and that its ρ or ε is wrong."""
    data = optimum.evaluation.instance
    if claim.spread is not None and (name := data.machine.spread):
        best = evaluate(data, replace(claim, spread=None), optimum.evaluation).values[name]
        message = f"{name} is {claim.spread:.6g}, where this plane needs {best:.6g}."
        yield _read_as(replace(claim, spread=best), "margin_wrong", message, **{name: best})


def wrong_scale(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that the answer is a multiple of the optimum.

    Where the sums set the scale of α, books and libraries differ on that scale.
    """
    best = optimum.evaluation
    data, total = best.instance, float(np.abs(best.terms.sums).sum())
    if not total or not claim.has_w:
        return
    if claim.coef is not None:
        factor = np.abs(data.row_sums(claim.coef)).sum() / total
    else:
        factor = evaluate(data, claim).g @ best.g / (best.g @ best.g)
    if not 0 < factor < math.inf or math.isclose(factor, 1, rel_tol=SAME):
        return
    message = f"It is {factor:.6g} times the optimum."
    if math.isclose(factor * total, 1, rel_tol=SAME) and data.task == DETECTION:
        message += f" It has Σα = 1, where svmqp and LIBSVM have Σα = νn = {total:.6g}."
    elif data.classes is not None and math.isclose(factor * best.f_scale, 1, rel_tol=PLAUSIBLE):
        message += " It is divided by ρ, as LIBSVM's model is. Give the raw f, or the model itself."
    yield _read_as(claim.times(1 / factor), "wrong_scale", message, factor=float(factor))


def float32_kernel(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Guess that K was rounded to float32.

    The test is the KKT violation, which is the spread of the b that the rows ask for. It must be
    far smaller with K rounded than with K exact.
    """
    data, terms = optimum.evaluation.instance, optimum.evaluation.terms
    beta, widths = claim.beta(data), terms.upper - terms.lower
    if not terms.constrained or not beta.any() or not is_feasible(claim, optimum.evaluation):
        return  # K is no part of α's constraints, so it cannot explain a violation of them
    gram, bound_tolerance = data.gram, NO_ERROR * np.minimum(widths, np.abs(beta).max())
    rounded = replace(gram, evaluate=lambda A, B: gram.evaluate(A, B).astype(np.float32))
    may_rise = terms.included & (beta < terms.upper - bound_tolerance)
    may_fall = terms.included & (beta > terms.lower + bound_tolerance)
    try:
        scores = [data.by_term(K.times(data.row_sums(beta))[0]) for K in (gram, rounded)]
    except InputError:  # beyond float32 altogether
        return
    kinks = (terms.gradient(beta, g, np.zeros(1)) for g in scores)
    true, single = (np.subtract(*terms.range_between(k, may_rise, may_fall)).max() for k in kinks)
    # With a sum other than 0, f is mostly a constant, and only its variation is to be resolved.
    f_scale = optimum.evaluation.scale if terms.sums.sum() else optimum.evaluation.f_scale
    if true > ABOVE_ROUNDING * optimum.evaluation.rounding_errors.max() and single < min(
        true / FLOAT32_FACTOR, PLAUSIBLE * f_scale
    ):
        message = (
            f"It misses the KKT conditions by {true:.1e}, but by only {max(single, 0):.1e} with K "
            "rounded to float32, as LIBSVM's cache does. Centre and scale X."
        )
        yield Hypothesis([Finding("float32_kernel", message)], claim, measured=0.0)
