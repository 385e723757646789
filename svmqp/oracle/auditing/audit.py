"""Judge another solver's answer against the verified optimum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from svmqp.formulations import Dual
from svmqp.formulations.model import as_formulation
from svmqp.oracle.auditing.audit_qp import QPAuditor
from svmqp.oracle.auditing.audit_terms import TermsAuditor
from svmqp.oracle.auditing.report import Audit, NotFinite
from svmqp.oracle.candidate import Candidate, Finding
from svmqp.oracle.causes.hypothesis import Budget
from svmqp.oracle.compare import reference
from svmqp.solving.solution import Solution
from svmqp.support.inputs import positive_number
from svmqp.support.threads import numerical_work

SECONDS = 5.0  # the default time for a diagnosis: a small problem needs a second or two at most


def audit(
    formulation: Any,
    candidate: Any,
    *,
    tol: float = 1e-3,
    optimum: Solution | None = None,
    diagnose: bool | float = True,
) -> Audit:
    """Check that a candidate is feasible and within `tol` of the optimum, and if not, say why.

    Args:
        formulation: The problem, as a formulation or a cvxpy.Problem.
        candidate: A Candidate, a Solution, a LIBSVM model, or a fitted scikit-learn SVM of two
            classes, or with a plane for each of more.
        tol: The largest relative error that passes.
        optimum: A solution of this problem, to save the solve. A machine's may be of either side.
        diagnose: Whether to search for the cause of a failure, or the most seconds to spend on
            that. The verdict and the measures do not depend on it.

    Returns:
        An `Audit`, which is true if the candidate passed. A wrong answer raises nothing.

    Raises:
        InputError: If the candidate is empty or does not fit the problem, or if `optimum` is not
            this problem's verified optimum.
        ConvergenceError: If the optimum, or the best values for what the candidate leaves out,
            cannot be verified. Any other error of `solve` is passed on too.
    """
    formulation, tol = as_formulation(formulation, "audit"), positive_number("tol", tol)
    seconds = _seconds(diagnose)
    by_name = isinstance(candidate, Candidate) and candidate.is_by_name
    judged, optimum = reference(formulation, optimum, tol, by_name=by_name)
    auditor: Auditor
    if optimum.qp_point is None:
        auditor = TermsAuditor(candidate, judged, optimum, tol)
    else:
        auditor = QPAuditor(candidate, judged, optimum, tol)
    try:
        with numerical_work():
            report = _run(auditor, seconds)
    except NotFinite as error:
        finding = Finding("non_finite", str(error))
        return Audit(False, tol, optimum, (finding,), ("everything else: it needs finite numbers",))
    parts = dict(auditor.parts)
    is_dual_with_terms = by_name and isinstance(formulation, Dual) and formulation.has_terms
    if report and is_dual_with_terms and parts.keys() == formulation.variables.keys():
        # A good dual objective can hide a poor plane, so α alone is judged on the primal too.
        point = formulation.point(parts, optimum.multipliers)
        plane = Candidate(dual_coef=point.dual_coef(formulation.instance))
        if not (on_both := audit(formulation, plane, tol=tol, diagnose=diagnose)):
            return on_both
    return report


class Auditor(Protocol):
    """A candidate that has been read into one form: a machine's terms, or a standard form."""

    parts: list[tuple[str, Any]]
    """The numbers of the candidate that are used, each with its name."""

    def score(self) -> Audit:
        """Return the verdict and the measures, with the best values for what was left out."""

    def explain(self, budget: Budget) -> list[Finding]:
        """Return why the candidate failed: the cause, if one is found, and what it violates."""

    def not_checked(self) -> Iterator[str]:
        """Yield "what: why" for each thing that was left out, or given and not used."""


def _run(auditor: Auditor, seconds: float) -> Audit:
    """Reject NaN, complete and score the candidate, explain a failure, and list what is left."""
    if broken := [name for name, part in auditor.parts if not np.isfinite(part).all()]:
        raise NotFinite(f"There is NaN or inf in {' and '.join(broken)}.")
    report = auditor.score()
    not_checked = (*auditor.not_checked(), *report.not_checked)
    if report.passed:
        return replace(report, not_checked=not_checked)
    budget = Budget(seconds)
    findings = tuple(auditor.explain(budget))
    return replace(report, findings=findings, not_checked=(*not_checked, *budget.not_checked()))


def _seconds(diagnose: Any) -> float:
    if isinstance(diagnose, bool | np.bool_):
        return SECONDS if diagnose else 0.0
    return positive_number("diagnose", diagnose, zero=True, infinite=True)
