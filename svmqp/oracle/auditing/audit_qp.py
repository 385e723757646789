"""Audit a candidate on the standard form: for an own or modified model, or one given by name."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import AUXILIARY
from svmqp.data.tasks import CLASSIFICATION
from svmqp.formulations import Formulation
from svmqp.kernels import Linear
from svmqp.oracle.auditing.qp_claim import Parts, QPClaim
from svmqp.oracle.auditing.qp_sides import Measured, QPSide, objective_unit
from svmqp.oracle.auditing.report import Audit, NotFinite
from svmqp.oracle.candidate import Candidate, Finding
from svmqp.oracle.causes import slips
from svmqp.oracle.causes.hypothesis import Budget
from svmqp.oracle.causes.search import unexplained
from svmqp.oracle.scoring import FEASIBILITY
from svmqp.solving import reports
from svmqp.solving.answers import QPAnswer
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index


class QPAuditor:
    """The `Auditor` for a standard form.

    The candidate's values are measured on the QP, and its multipliers on the QP's dual.
    """

    def __init__(self, candidate: Any, model: Formulation, optimum: Solution, tol: float) -> None:
        assert optimum.qp_point is not None
        self._model, self._optimum, self._best, self._tol = model, optimum, optimum.qp_point, tol
        self._candidate, self._claim = candidate, QPClaim.of(candidate, model, optimum)
        self.parts = [*self._claim.values.items(), *self._claim.multipliers.items()]

    @cached_property
    def _side(self) -> QPSide:
        return QPSide.own(self._best, self._tol)

    @cached_property
    def _values(self) -> Measured | None:
        return self._side.of_parts(self._claim.values)

    @cached_property
    def _multipliers(self) -> Measured | None:
        given = self._claim.multipliers
        return self._side.dual().of_parts(given) if given else None

    @property
    def _worst_error(self) -> float:
        return max(each.worst for each in (self._values, self._multipliers) if each)

    def score(self) -> Audit:
        best, tol = self._best, self._tol
        for name, part in self.parts:
            if not self._side.can_measure(part):
                raise NotFinite(f"The numbers in {name} are too large to judge.")
        sides = values, multipliers = self._values, self._multipliers
        passed = not self._claim.faults and all(each.passes(tol) for each in sides if each)
        primal, dual = sides if best.qp.sign > 0 else sides[::-1]  # the primal minimises
        report = Audit(
            passed,
            tol,
            self._optimum,
            primal_suboptimality=primal.suboptimality if primal else None,
            dual_suboptimality=dual.suboptimality if dual else None,
            worst_error=self._worst_error,
            declared=tuple(finding.code for finding in self._claim.faults),
        )
        if values is None:
            return report
        places = _indices_by_name(best.qp.rows, len(best.y))
        violations = {name: float(values.violations[rows].max()) for name, rows in places.items()}
        y = best.y if multipliers is None else multipliers.x[: len(best.y)]
        point = QPPoint(best.qp, values.x, y)
        kkt = None if multipliers is None else point.residuals()
        report = replace(report, violations=violations, kkt=kkt)
        if self._model.plane_names:
            report = _with_planes(report, self._model, point)
        return replace(report, by_row=report.by_row | self._by_row)

    @property
    def _by_row(self) -> dict[str, Any]:
        """The α or dual_coef of each row, as the candidate states them."""
        if not self._model.training_sets:
            return {}
        data, candidate = self._model.training_sets[0], self._candidate
        is_by_row = isinstance(candidate, Candidate) and candidate.support is None
        given = (vars(candidate) if is_by_row else {}) | self._claim.values
        names = [k for k in ("alpha", "dual_coef") if np.shape(given.get(k, ())) == (data.n,)]
        stated = {name: given[name] for name in names}
        if "dual_coef" in stated and data.task == CLASSIFICATION:
            stated.setdefault("alpha", data.y * stated["dual_coef"])
        return stated

    def explain(self, budget: Budget) -> list[Finding]:
        found = list(self._claim.faults)
        if self._values is not None and not self._values.passes(self._tol):
            with budget.running():
                found += self._slip(budget)
            found += _primal_violations(self._values, self._best, self._tol)
        if self._multipliers is not None:
            found += _dual_violations(self._multipliers, self._best, self._tol)
        return found or [unexplained(self._worst_error, budget)]

    def _slip(self, budget: Budget) -> list[Finding]:
        """Return the slip in w or b, if the plane fails as given and passes once that is undone."""
        values, names = self._claim.values, self._model.plane_names
        w = {name: values[name] for name, _ in names if name in values}
        b = {name: values[name] for _, name in names if name is not None and name in values}

        def passing(parts: Parts) -> Measured | None:
            budget.check()
            measured = self._side.of_parts(parts)
            return measured if measured and measured.passes(self._tol) else None

        if not w or (len(w | b) < len(values) and passing(w | b)):
            return []
        if passing(_negated(w | b)):
            return [slips.LABELS_FLIPPED]
        if b and passing(w | _negated(b)):
            return [slips.INTERCEPT_SIGN]
        if b and (completed := passing(w)):
            needed = [completed.x[self._best.qp.variables[name]] for name in b]
            return [slips.intercept_wrong(np.ravel(list(b.values())), np.ravel(needed))]
        return []

    def not_checked(self) -> Iterator[str]:
        claim, qp = self._claim, self._best.qp
        for parts, names, kind, objective in (
            (claim.values, qp.variables, "values", "feasibility, objective"),
            (claim.multipliers, qp.rows, "multipliers", "objective of the other side"),
        ):
            if names and not parts:
                yield f"{kind}: not given, so no {objective} or KKT residuals"
            elif left_out := [name for name in names if name not in parts]:
                yield f"{', '.join(left_out)}: not given, so the best {kind} are used"
        for name in claim.unused:
            yield f"{name}: this model does not solve for it, so it is not used"
        if not objective_unit(self._best):
            yield "relative error: the optimum and all its terms are 0, so errors are absolute"
        yield "support and predictions: this model's optimum is not known to be unique"


def _negated(parts: Parts) -> Parts:
    return {name: -part for name, part in parts.items()}


def _with_planes(report: Audit, model: Formulation, point: QPPoint) -> Audit:
    """Return the report with ‖w − w*‖ over all planes, and with the plane if there is only one."""
    theirs, ours = Solution(QPAnswer(model, point), report.tol), report.optimum
    if isinstance(model.kernel, Linear):
        difference = theirs.w - ours.w
    else:
        difference = theirs.w_features - ours.w_features
    plane = theirs.plane if len(theirs.planes) == 1 else None
    by_row = reports.columns_of(theirs)
    if report.kkt is None:  # then the point has the optimum's multipliers, not the candidate's
        by_row = {name: values for name, values in by_row.items() if name.startswith("decision")}
    return replace(report, w_distance=float(np.linalg.norm(difference)), plane=plane, by_row=by_row)


def _primal_violations(measured: Measured, best: QPPoint, tol: float) -> Iterator[Finding]:
    """Yield a finding for each constraint that the values violate."""
    places = _indices_by_name(best.qp.rows, len(best.y))
    for name, entry, miss in _worst_entries(measured, places, tol):
        if name == AUXILIARY:
            message = f"A variable's own sign or bound is missed by {miss:.3g}."
        else:
            where = f" in entry {entry}" if len(places[name]) > 1 else ""
            message = f"{name!r} is missed by {miss:.3g}{where}."
        details = {"constraint": name, "entry": entry, "violation": miss}
        yield Finding("constraint_violated", message, details)


def _dual_violations(measured: Measured, best: QPPoint, tol: float) -> Iterator[Finding]:
    """Yield a finding for each negative multiplier, and each variable that is not stationary."""
    qp, width = best.qp, len(best.x)
    sign_row = width + np.cumsum(~qp.is_equality) - 1  # the dual's row that says yᵢ ≥ 0
    signs = {name: sign_row[place][~qp.is_equality[place]] for name, place in qp.rows.items()}
    for name, entry, miss in _worst_entries(measured, signs, tol):
        message = f"The multiplier of {name!r} is {-miss:.3g} in entry {entry}, below 0."
        yield Finding("multiplier_negative", message, {"constraint": name, "entry": entry})
    for name, entry, miss in _worst_entries(measured, _indices_by_name(qp.variables, width), tol):
        message = f"The multipliers leave a gradient of {miss:.3g} in entry {entry} of {name!r}."
        yield Finding("stationarity_violated", message, {"variable": name, "entry": entry})


def _indices_by_name(named: dict[str, slice], length: int) -> dict[str, Index]:
    """Return each name's indices. What CVXPY added, such as a variable's bounds, is AUXILIARY."""
    indices, unnamed = np.arange(length), np.ones(length, dtype=bool)
    for place in named.values():
        unnamed[place] = False
    places: dict[str, Index] = {name: indices[place] for name, place in named.items()}
    return places | ({AUXILIARY: indices[unnamed]} if unnamed.any() else {})


def _worst_entries(
    measured: Measured, places: dict[str, Index], tol: float
) -> Iterator[tuple[str, int, float]]:
    """Yield each name that is violated, with its worst entry and that entry's residual."""
    severity = measured.violations / min(tol, FEASIBILITY)
    if measured.penalties.sum() > tol:  # they fail only together, so name the largest
        severity = np.maximum(severity, 2 * measured.penalties / measured.penalties.max())
    for name, rows in places.items():
        if len(rows) and severity[rows].max() > 1:
            entry = int(severity[rows].argmax())
            yield name, entry, float(measured.residuals[rows[entry]])
