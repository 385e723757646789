"""Judge another solver's answer against the verified optimum."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from svmqp.formulations import Formulation
from svmqp.formulations.base import QPModel
from svmqp.formulations.model import as_formulation
from svmqp.kernels import Linear
from svmqp.machines.base import Detector, Regressor
from svmqp.oracle.auditing import audit_qp
from svmqp.oracle.auditing.adapters import as_candidate, ruled_out
from svmqp.oracle.auditing.qp_claim import QPClaim
from svmqp.oracle.auditing.report import Audit, non_finite
from svmqp.oracle.candidate import Candidate, Claim, Finding, stated_values
from svmqp.oracle.causes.explanations import findings
from svmqp.oracle.causes.hypothesis import Budget
from svmqp.oracle.compare import w_distance
from svmqp.oracle.reference import reference
from svmqp.oracle.scoring import beta_unit, evaluate, score, with_values
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number
from svmqp.support.threads import numerical_work
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.fitted_plane import fitted_plane
from svmqp.terms.check.residuals import kkt_residuals

SECONDS = 5.0  # for a diagnosis: a small problem needs a second or two at most
BOUND_SHARE = 1e-6  # of the largest α: a candidate's α this close to a bound is on it
WORST_ROWS = 5


def audit(
    formulation: Any,
    candidate: Any,
    *,
    tol: float = 1e-3,
    optimum: Solution | None = None,
    diagnose: bool | float = True,
) -> Audit:
    """Pass a candidate that is feasible and within `tol` of the optimal objective; else say why.

    formulation: or a cvxpy.Problem.
    candidate: a Candidate, a Solution, a LIBSVM model, or a fitted scikit-learn SVM of two
        classes, or with a plane for each of more.
    optimum: a solution of this problem, to save the solve. A machine's may be of either side.
    diagnose: whether to search for the cause of a failure, or the most seconds to spend on that.
        The verdict and the measures do not depend on it.
    """
    formulation, tol = as_formulation(formulation, "audit"), positive_number("tol", tol)
    seconds = _seconds(diagnose)
    by_name = isinstance(candidate, Candidate) and candidate.is_by_name
    formulation, optimum = reference(formulation, optimum, tol, by_name=by_name)
    if isinstance(formulation, QPModel):
        named = QPClaim.of(candidate, formulation)
        with numerical_work():
            return audit_qp.judged(named, optimum, tol, seconds)
    answer, declared = as_candidate(candidate, formulation.instance)
    known = ruled_out(candidate, formulation.instance, declared)
    claim, values = Claim.of(answer, formulation.instance), stated_values(answer)
    unused = [name for name in values if name not in optimum.evaluation.values]
    parts = {"w": claim.w, "b": claim.b, "alpha": claim.coef} | values
    parts = {name: part for name, part in parts.items() if part is not None and name not in unused}
    if not parts:
        raise InputError(
            "The candidate is empty. Give at least one of w, b, alpha, dual_coef, expansion."
        )
    if broken := [name for name, part in parts.items() if not np.isfinite(cast(Any, part)).all()]:
        return non_finite(optimum, tol, f"There is NaN or inf in {' and '.join(broken)}.")
    with numerical_work():
        claim = with_values(claim, values, optimum.evaluation)
        if isinstance(candidate, Solution) and _shares_the_plane(candidate, formulation):
            claim = claim.backed_by(candidate.evaluation.point)
        try:
            report = _judged(claim, declared, known, optimum, tol, seconds)
        except InputError:  # the data is valid, so the candidate's size made Kβ overflow
            finding = Finding("non_finite", "Its numbers are so large that f overflows.")
            return Audit(False, tol, optimum, (finding,), ("everything else: f overflows",))
    notes = (f"{name}: this machine does not solve for it, so it is not used" for name in unused)
    mixed = (
        f"{name}: not used beside w, b or alpha, so give them alone"
        for name in ("values", "multipliers")
        if getattr(answer, name) is not None
    )
    return replace(report, not_checked=(*report.not_checked, *notes, *mixed))


def _shares_the_plane(solution: Solution, formulation: Formulation) -> bool:
    """Whether a refined solution's own numbers mean the same in this problem."""
    if not solution.has_active_set:
        return False
    ours, theirs = formulation.instance, solution.evaluation.instance
    one, other = (
        (type(data.machine), data.kernel, data.X.shape, data.intercept, data.origin)
        for data in (ours, theirs)
    )
    return one == other and np.array_equal(ours.y, theirs.y)


def _seconds(diagnose: Any) -> float:
    if isinstance(diagnose, bool | np.bool_):
        return SECONDS if diagnose else 0.0
    return positive_number("diagnose", diagnose, zero=True, infinite=True)


def _judged(
    claim: Claim,
    declared: list[Finding],
    known: set[str],
    optimum: Solution,
    tol: float,
    seconds: float,
) -> Audit:
    result = score(claim, optimum.evaluation)
    passed = result.passes(tol) and not declared
    budget = Budget(seconds)
    found = () if passed else tuple(findings(claim, result, declared, optimum, tol, budget, known))
    gaps = _gaps(claim, optimum.formulation.machine.spread) + budget.gaps * (not passed)
    report = Audit(passed, tol, optimum, found, gaps, result.primal, result.dual)
    report = replace(report, worst_error=result.worst)
    if not claim.has_w:
        return report
    evaluation = evaluate(optimum.evaluation.instance, claim)
    plane = fitted_plane(evaluation)
    kernel = optimum.formulation.kernel
    to_user = math.sqrt(kernel.gamma) if isinstance(kernel, Linear) else 1.0
    report = replace(
        report,
        w_distance=to_user * w_distance(plane, optimum.plane)[0],
        prediction_differences=_prediction_differences(evaluation, optimum),
        plane=plane,
    )
    return report if claim.coef is None else _with_alpha(report, evaluation, optimum)


def _prediction_differences(theirs: Evaluation, optimum: Solution) -> Index | None:
    best, data = optimum.evaluation, theirs.instance
    if isinstance(data.machine, Regressor):
        return None
    # A detector's boundary is at its targets, and a classifier's halfway between them.
    level = data.terms.target[: data.n] if isinstance(data.machine, Detector) else 0.0
    low, high = (best.f - level + end - optimum.b for end in optimum.b_interval)
    doubt = data.by_row(best.rounding_bounds).max(axis=0)
    return np.flatnonzero(np.where(theirs.f > level, high < -doubt, low > doubt))


def _with_alpha(report: Audit, evaluation: Evaluation, optimum: Solution) -> Audit:
    # Read the bounds to the accuracy asked for, and take ξ as f implies it.
    evaluation = replace(
        evaluation, bound_tolerance=min(report.tol, BOUND_SHARE) * beta_unit(optimum.evaluation)
    )
    kkt = kkt_residuals(evaluation)
    worst = {
        name: [
            int(row) for row in np.argsort(-values, kind="stable")[:WORST_ROWS] if values[row] > 0
        ]
        for name, values in kkt.per_row.items()
    }
    active = evaluation.instance.by_row(evaluation.active).any(axis=0)
    active &= np.abs(evaluation.dual_coef) > evaluation.bound_tolerance
    missing = (np.abs(optimum.dual_coef) > 2 * evaluation.bound_tolerance) & ~active
    extra = active & (optimum.dual_coef == 0)
    not_checked = report.not_checked
    if ((missing | extra) & optimum.on_margin).any() and not optimum.alpha_unique:
        missing, extra = missing & ~optimum.on_margin, extra & ~optimum.on_margin
        not_checked += ("support on the margin: α is not unique there",)
    return replace(
        report,
        kkt=kkt,
        worst_rows=worst,
        support_missing=np.flatnonzero(missing),
        support_extra=np.flatnonzero(extra),
        not_checked=not_checked,
    )


def _gaps(claim: Claim, spread: str | None) -> tuple[str, ...]:
    gaps = []
    if claim.coef is None:
        gaps.append("alpha: not given, so no dual objective, KKT residuals or support")
    if claim.b is None:
        gaps.append("b: not given, so the best b for this w is used")
    if spread and claim.spread is None:
        gaps.append(f"{spread}: not given, so the best one for this plane is used")
    if not claim.has_w:
        gaps.append("w: not given, so b is judged with the optimal w")
    elif not claim.has_plane:
        gaps.append("primal objective: neither w nor b is given")
    return tuple(gaps)
