"""Audit a candidate for a machine, on the machine's terms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from svmqp.data.tasks import DETECTION, REGRESSION
from svmqp.formulations import Formulation
from svmqp.kernels import Linear
from svmqp.oracle.auditing.adapters import as_candidate, ruled_out
from svmqp.oracle.auditing.report import Audit, NotFinite
from svmqp.oracle.candidate import Claim, Finding, stated_values
from svmqp.oracle.causes.hypothesis import Budget
from svmqp.oracle.causes.search import explain
from svmqp.oracle.compare import w_distance
from svmqp.oracle.scoring import Score, beta_unit, evaluate, score, with_values
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index
from svmqp.support.errors import InputError
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import fitted_plane, roles
from svmqp.terms.check.rules import kkt_residuals
from svmqp.terms.instance import Instance

BOUND_SHARE = 1e-6  # of the largest α: a candidate's α this close to a bound is on it
WORST_ROWS = 5


class TermsAuditor:
    """The `Auditor` for a machine that is solved on its terms."""

    def __init__(
        self, candidate: Any, formulation: Formulation, optimum: Solution, tol: float
    ) -> None:
        data = formulation.instance
        self._candidate, self._data, self._optimum, self._tol = candidate, data, optimum, tol
        self._answer, self._declared = as_candidate(candidate, data)
        self._given, self._values = Claim.of(self._answer, data), stated_values(self._answer)
        self._unused = [name for name in self._values if name not in optimum.evaluation.values]
        parts = {"w": self._given.w, "b": self._given.b, "alpha": self._given.coef} | self._values
        self.parts: list[tuple[str, Any]] = [
            (name, part)
            for name, part in parts.items()
            if part is not None and name not in self._unused
        ]
        if not self.parts:
            raise InputError(
                "The candidate is empty. Give at least one of w, b, alpha, dual_coef, expansion."
            )

    @cached_property
    def _claim(self) -> Claim:
        """What was given, with the b that its values imply, and with a Solution's extra digits."""
        claim = with_values(self._given, self._values, self._optimum.evaluation)
        if isinstance(self._candidate, Solution) and _point_fits(self._candidate, self._data):
            return claim.backed_by(self._candidate.evaluation.point)
        return claim

    @cached_property
    def _errors(self) -> Score:
        return score(self._claim, self._optimum.evaluation)

    def score(self) -> Audit:
        claim, optimum, tol = self._claim, self._optimum, self._tol
        with _reporting_overflow():
            errors = self._errors
            report = Audit(
                errors.passes(tol) and not self._declared,
                tol,
                optimum,
                primal_suboptimality=errors.primal,
                dual_suboptimality=errors.dual,
                worst_error=errors.worst,
                declared=tuple(finding.code for finding in self._declared),
            )
            if not claim.has_w:
                return report
            evaluation = evaluate(optimum.evaluation.instance, claim)
            report = _with_plane(report, evaluation)
            return report if claim.coef is None else _with_alpha(report, evaluation)

    def explain(self, budget: Budget) -> list[Finding]:
        known = ruled_out(self._candidate, self._data, self._declared)
        with _reporting_overflow():
            return explain(
                self._claim, self._errors, self._declared, self._optimum, self._tol, budget, known
            )

    def not_checked(self) -> Iterator[str]:
        claim, spread = self._claim, self._data.machine.spread
        if claim.coef is None:
            yield "alpha: not given, so no dual objective, KKT residuals or support"
        if claim.b is None:
            yield "b: not given, so the best b for this w is used"
        if spread and claim.spread is None:
            yield f"{spread}: not given, so the best one for this plane is used"
        if not claim.has_w:
            yield "w: not given, so b is judged with the optimal w"
        for name in self._unused:
            yield f"{name}: this machine does not solve for it, so it is not used"
        for name in ("values", "multipliers"):
            if getattr(self._answer, name) is not None:
                yield f"{name}: not used beside w, b or alpha, so give them alone"


@contextmanager
def _reporting_overflow() -> Iterator[None]:
    """Turn InputError into NotFinite. The data is valid, so the candidate made Kβ overflow."""
    try:
        yield
    except InputError:
        raise NotFinite("Its numbers are so large that f overflows.") from None


def _point_fits(solution: Solution, ours: Instance) -> bool:
    """Whether a refined solution's own point means the same in this problem as in its own."""
    if not solution.has_active_set:
        return False
    theirs = solution.evaluation.instance
    one, other = (
        (type(data.machine), data.kernel, data.X.shape, data.intercept, data.origin)
        for data in (ours, theirs)
    )
    return one == other and np.array_equal(ours.y, theirs.y)


def _with_plane(report: Audit, evaluation: Evaluation) -> Audit:
    """Return the report with the candidate's plane, and how that differs from the optimal one."""
    plane, kernel = fitted_plane(evaluation), evaluation.instance.kernel
    to_input_space = math.sqrt(kernel.gamma) if isinstance(kernel, Linear) else 1.0
    return replace(
        report,
        w_distance=to_input_space * w_distance(plane, report.optimum.plane)[0],
        prediction_differences=_prediction_differences(evaluation, report.optimum),
        plane=plane,
        by_row={"decision": plane.decision_values},
    )


def _prediction_differences(theirs: Evaluation, optimum: Solution) -> Index | None:
    """Return the rows that the candidate classifies unlike every optimal plane.

    A regressor has no classes, so the result is then None.
    """
    best, data = optimum.evaluation, theirs.instance
    if data.task == REGRESSION:
        return None
    # A detector's boundary is at its targets, and a classifier's halfway between them.
    level = data.terms.target[: data.n] if data.task == DETECTION else 0.0
    low, high = (best.f - level + end - optimum.b for end in optimum.b_interval)
    rounding = data.by_row(best.rounding_bounds).max(axis=0)
    return np.flatnonzero(np.where(theirs.f > level, high < -rounding, low > rounding))


def _with_alpha(report: Audit, evaluation: Evaluation) -> Audit:
    """Return the report with α's KKT residuals, and how its support differs from the optimal."""
    optimum = report.optimum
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
    data, coef = evaluation.instance, evaluation.dual_coef
    by_row = {"alpha": data.task.alpha(coef, data.y), "dual_coef": coef, "role": roles(evaluation)}
    return replace(
        report,
        by_row=report.by_row | by_row,
        kkt=kkt,
        worst_rows=worst,
        support_missing=np.flatnonzero(missing),
        support_extra=np.flatnonzero(extra),
        not_checked=not_checked,
    )
