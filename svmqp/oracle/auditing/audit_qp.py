"""Judge a candidate for an own or modified model, on the standard form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import AUXILIARY
from svmqp.formulations.base import QPModel
from svmqp.kernels import Linear
from svmqp.oracle.auditing.qp_claim import Parts, QPClaim, laid_out
from svmqp.oracle.auditing.qp_sides import Measured, QPSide, objective_unit
from svmqp.oracle.auditing.report import Audit, non_finite
from svmqp.oracle.candidate import Finding
from svmqp.oracle.causes.explanations import unexplained
from svmqp.oracle.causes.hypothesis import Budget, running_budget
from svmqp.oracle.scoring import FEASIBILITY
from svmqp.solving.answers import QPAnswer
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Mask

# Past this many times the optimum's largest number, squares overflow or no solver can complete it.
ABSURD = 1e30


def judged(claim: QPClaim, optimum: Solution, tol: float, seconds: float) -> Audit:
    model, best = cast(QPModel, optimum.formulation), cast(QPPoint, optimum.qp_point)
    parts = [*claim.values.items(), *claim.multipliers.items()]
    if broken := [name for name, part in parts if not np.isfinite(part).all()]:
        return non_finite(optimum, tol, f"There is NaN or inf in {' and '.join(broken)}.")
    limit = ABSURD * np.abs([1.0, *best.x, *best.y]).max()
    if broken := [name for name, part in parts if np.abs(part).max() > limit]:
        return non_finite(optimum, tol, f"The numbers in {broken[0]} are too large to judge.")

    side, found = QPSide.own(best, tol), list(claim.faults)
    own = _measured(side, claim.values) if claim.values else None
    budget = Budget(seconds)
    other = _measured(side.dual(), claim.multipliers) if claim.multipliers else None
    violations = {} if own is None else _by_constraint(own, side)
    if own is not None and not own.passes(tol):
        with budget.running():
            found += _cause(claim, model, side, tol)
        found += _violated(own, side, tol)
    if other is not None:
        found += _dual_violated(other, best, tol)
    sides = [each for each in (own, other) if each is not None]
    worst = max(each.worst for each in sides)
    if not found and not all(each.passes(tol) for each in sides):
        found.append(unexplained(worst, budget))

    primal, dual = [each and each.suboptimality for each in (own, other)][:: best.qp.sign]
    gaps = (*_gaps(claim, best), *budget.gaps * bool(found))
    report = Audit(not found, tol, optimum, tuple(found), gaps, primal, dual)
    report = replace(report, violations=violations, worst_error=worst)
    if own is None:
        return report
    point = QPPoint(best.qp, own.x, best.y if other is None else other.x[: len(best.y)])
    if other is not None:
        report = replace(report, kkt=point.residuals())
    return _with_planes(report, model, point) if model.plane_names else report


def _measured(side: QPSide, parts: Parts) -> Measured:
    running_budget().check()
    return side.measured(laid_out(parts, side.best.qp.variables, len(side.best.x)))


def _with_planes(report: Audit, model: QPModel, point: QPPoint) -> Audit:
    theirs = Solution(QPAnswer(model, point), report.tol)
    name = "w" if isinstance(model.kernel, Linear) else "w_features"
    apart = getattr(theirs, name) - getattr(report.optimum, name)
    plane = theirs.plane if len(theirs.planes) == 1 else None
    return replace(report, w_distance=float(np.linalg.norm(apart)), plane=plane)


def _places(named: dict[str, slice], among: Mask) -> dict[str, Any]:
    """The rows of each name, with what CVXPY added, such as a variable's own bounds."""
    rest, rows = among.copy(), np.arange(len(among))
    for place in named.values():
        rest[place] = False
    places = {name: rows[place] for name, place in named.items()}
    return places | ({AUXILIARY: rows[rest]} if rest.any() else {})


def _by_constraint(measured: Measured, side: QPSide) -> dict[str, float]:
    places = _places(side.best.qp.rows, np.ones(len(side.soft), dtype=bool))
    return {name: float(measured.violations[rows].max()) for name, rows in places.items()}


def _worst_entries(
    measured: Measured, places: dict[str, Any], tol: float
) -> Iterator[tuple[str, int, float]]:
    """For each name that is violated, its worst entry and how far that is off."""
    blame = measured.violations / min(tol, FEASIBILITY)
    if measured.worths.sum() > tol:  # together they buy too much, so blame the dearest
        blame = np.maximum(blame, 2 * measured.worths / measured.worths.max())
    for name, rows in places.items():
        if len(rows) and blame[rows].max() > 1:
            entry = int(blame[rows].argmax())
            yield name, entry, float(measured.misses[rows[entry]])


def _violated(measured: Measured, side: QPSide, tol: float) -> Iterator[Finding]:
    places = _places(side.best.qp.rows, np.ones(len(side.soft), dtype=bool))
    for name, entry, miss in _worst_entries(measured, places, tol):
        where = f" in entry {entry}" * (len(places[name]) > 1)
        what = "A variable's own sign or bound" if name == AUXILIARY else f"{name!r}"
        message = f"{what} is missed by {miss:.3g}{where * (name != AUXILIARY)}."
        details = {"constraint": name, "entry": entry, "violation": miss}
        yield Finding("constraint_violated", message, details)


def _dual_violated(measured: Measured, best: QPPoint, tol: float) -> Iterator[Finding]:
    qp, width = best.qp, len(best.x)
    sign_row = width + np.cumsum(~qp.is_equality) - 1
    signs = {name: sign_row[place][~qp.is_equality[place]] for name, place in qp.rows.items()}
    for name, entry, miss in _worst_entries(measured, signs, tol):
        message = f"The multiplier of {name!r} is {-miss:.3g} in entry {entry}, below 0."
        yield Finding("multiplier_negative", message, {"constraint": name, "entry": entry})
    columns = _places(qp.variables, np.ones(width, dtype=bool))
    for name, entry, miss in _worst_entries(measured, columns, tol):
        message = f"The multipliers leave a gradient of {miss:.3g} in entry {entry} of {name!r}."
        yield Finding("stationarity_violated", message, {"variable": name, "entry": entry})


def _cause(claim: QPClaim, model: QPModel, side: QPSide, tol: float) -> list[Finding]:
    """A slip in the plane, if the plane fails as it is and passes without that slip."""
    w, b = (
        {name: part for name, part in claim.values.items() if name in names}
        for names in ({pair[k] for pair in model.plane_names} for k in (0, 1))
    )
    if not w or (len(w | b) < len(claim.values) and _measured(side, w | b).passes(tol)):
        return []
    slips = [("labels_flipped", "It is optimal with f negated.", _negated(w | b))]
    if b:
        slips.append(("intercept_sign", "It is optimal with b negated.", w | _negated(b)))
        slips.append(("intercept_wrong", "Its w is optimal, but with another b.", w))
    passing = (slip for slip in slips if _measured(side, slip[2]).passes(tol))
    return [] if (slip := next(passing, None)) is None else [Finding(*slip[:2])]


def _negated(parts: Parts) -> Parts:
    return {name: -part for name, part in parts.items()}


def _gaps(claim: QPClaim, best: QPPoint) -> Iterator[str]:
    for parts, names, kind, objective in (
        (claim.values, best.qp.variables, "values", "feasibility, objective"),
        (claim.multipliers, best.qp.rows, "multipliers", "objective of the other side"),
    ):
        if names and not parts:
            yield f"{kind}: not given, so no {objective} or KKT residuals"
        elif left_out := [name for name in names if name not in parts]:
            yield f"{', '.join(left_out)}: not given, so the best {kind} are used"
    for name in claim.unused:
        yield f"{name}: this model does not solve for it, so it is not used"
    if not objective_unit(best):
        yield "relative error: the optimum and all its terms are 0, so errors are absolute"
    yield "support and predictions: this model's optimum is not known to be unique"
