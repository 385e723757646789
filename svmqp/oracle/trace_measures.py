"""Measure one iterate against the optimum, to give a row of a trace.

An iterate is seldom feasible, and its objective may then be better than the optimum. So each
suboptimality is that of a true bound on the optimum, made from the iterate.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from svmqp.conic.check.point import QPPoint, QPResiduals
from svmqp.conic.form import unpacked
from svmqp.data.predictor import to_plane
from svmqp.formulations.base import QPModel
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels import Linear
from svmqp.oracle.auditing.adapters import as_candidate
from svmqp.oracle.auditing.qp_claim import QPClaim
from svmqp.oracle.auditing.qp_sides import Measured, QPSide
from svmqp.oracle.candidate import Claim, stated_values
from svmqp.oracle.scoring import beta_unit, evaluate, score, stated_b, with_values
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Mask, Vector
from svmqp.support.errors import InputError
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.rules import KKTResiduals, kkt_residuals

Row: TypeAlias = dict[str, float]
"""The measures of one iterate by name, without those that need a part it does not give."""

SUPPORT_SHARE = 1e-6  # of the optimum's largest multiplier: an iterate's zeros are seldom exact
ERRORS = ("primal_suboptimality", "dual_suboptimality", "infeasibility")
OVERFLOWED: Row = dict.fromkeys((*ERRORS, "kkt"), np.inf)


class OnTerms:
    """Measures a machine's iterates on its terms, as `audit` measures a candidate."""

    support_of = "rows"
    infeasible = (
        "the slack is recomputed from f; α is clipped to its box, and an error in its sum is "
        "priced at the optimal b"
    )

    def __init__(self, formulation: MachineFormulation, optimum: Solution) -> None:
        self._formulation, self._best = formulation, optimum.evaluation
        self._support_threshold = SUPPORT_SHARE * beta_unit(self._best)
        self.support = self._support(self._best)

    def of_point(self, point: QPPoint) -> Row:
        """Return the measures of an iterate of the standard form, such as OSQP's."""
        data, side, qp = self._best.instance, self._formulation, point.qp
        values = unpacked(point.x, qp.variables, side.variables)
        found = side.point(values, unpacked(point.y, qp.rows, side.constraints))
        w = found.w
        if isinstance(data.kernel, Linear):
            w = to_plane(data.kernel, w, 0.0)[0]
        b = stated_b(replace(self._best, point=found))
        spread = float(found.b[1] - found.b[0]) / 2 if data.machine.spread else None
        return self._row(Claim(w, b, found.beta, spread))

    def of_candidate(self, candidate: Any) -> Row:
        """Return the measures of anything that `audit` takes as a candidate."""
        data = self._best.instance
        answer = as_candidate(candidate, data)[0]
        if answer.is_by_name:
            raise InputError("It is by name, and the first was not. Give all in one form.")
        claim, values = Claim.of(answer, data), stated_values(answer)
        if not (claim.has_w or claim.has_plane or values):
            raise InputError("The candidate is empty. Give at least one of w, b, alpha, dual_coef.")
        if not _finite(*values.values(), claim.w, claim.b, claim.coef):
            return OVERFLOWED
        claim = with_values(claim, values, self._best)
        is_refined = isinstance(candidate, Solution) and candidate.has_active_set
        if is_refined and candidate.evaluation.instance is data:  # it may keep more digits
            claim = claim.backed_by(candidate.evaluation.point)
        return self._row(claim)

    def _row(self, claim: Claim) -> Row:
        if not _finite(claim.w, claim.b, claim.coef):
            return OVERFLOWED
        try:
            result = score(claim, self._best)
            found = None if claim.coef is None else evaluate(self._best.instance, claim)
        except InputError:  # the data is valid, so the iterate's size made Kβ overflow
            return OVERFLOWED
        row = {"primal_suboptimality": result.primal, "dual_suboptimality": result.dual}
        row["infeasibility"] = result.margin if found is None else max(result.box, result.equality)
        if found is not None:
            # With a tolerance on the bounds, ξ is taken as f implies it.
            found = replace(found, bound_tolerance=self._support_threshold)
            row |= _residuals(kkt_residuals(found))
            row |= _support_counts(self._support(found), self.support)
        return {name: value for name, value in row.items() if value is not None}

    def _support(self, found: Evaluation) -> Mask:
        return (
            np.abs(found.instance.row_sums(found.terms.clip(found.point.beta)))
            > self._support_threshold
        )


class OnStandardForm:
    """Measures the iterates of any other model, on its standard form.

    With (x*, y*) the optimum, L(x, y*) ≥ f* gives f(x) + |y*|ᵀ(the violation of each row) ≥ f*,
    which is tight at an optimum. The dual, as a QP of its own, is measured in the same way.
    """

    infeasible = "each violated constraint, of either side, is priced at its optimal multiplier"

    def __init__(self, formulation: QPModel, optimum: Solution) -> None:
        best = optimum.qp_point
        assert best is not None
        self._formulation, self._optimum, self._best = formulation, optimum, best
        self._own = QPSide.own(best)
        self._other = self._own.dual()
        self._curved = best.qp.P.diagonal() != 0
        self.support_of = "rows" if formulation.training_sets else "inequalities"
        sizes = self._support_sizes(best.x, best.y)
        self._support_threshold = SUPPORT_SHARE * (sizes.max(initial=0.0) or 1.0)
        self.support = sizes > self._support_threshold

    def of_point(self, point: QPPoint) -> Row:
        if not self._own.can_measure(point.x, point.y):
            return OVERFLOWED
        other = np.append(point.y, point.x[self._curved])
        return self._row(self._own.measured(point.x), self._other.measured(other))

    def of_candidate(self, candidate: Any) -> Row:
        claim = QPClaim.of(candidate, self._formulation, self._optimum)
        if claim.faults:
            raise InputError(claim.faults[0].message)
        if not self._own.can_measure(*claim.values.values(), *claim.multipliers.values()):
            return OVERFLOWED
        return self._row(self._own.of_parts(claim.values), self._other.of_parts(claim.multipliers))

    def _row(self, own: Measured | None, other: Measured | None) -> Row:
        """Return the measures, from the declared problem's point and its dual's, if given."""
        qp = self._best.qp
        x = np.full(len(qp.q), np.nan) if own is None else own.x
        y = np.full(len(qp.u), np.nan) if other is None else other.x[: len(qp.u)]
        names = ["primal_suboptimality", "dual_suboptimality"]
        if qp.sign < 0:  # "primal" is the side that minimises
            names.reverse()
        row = {k: side.suboptimality for k, side in zip(names, (own, other), strict=True) if side}
        primal, dual = (own, other) if qp.sign > 0 else (other, own)
        if side := dual or primal:
            row["infeasibility"] = float(side.violations.max(initial=0.0))
        if own and other:
            row |= _residuals(QPPoint(qp, x, y).residuals())
        if _finite(sizes := self._support_sizes(x, y)):  # else it needs the side that is left out
            row |= _support_counts(sizes > self._support_threshold, self.support)
        return row

    def _support_sizes(self, x: Vector, y: Vector) -> Vector:
        """Return each row's largest |dual_coef| or, without a plane, each inequality's y."""
        model, signed = self._formulation, self._best.qp.is_inequality
        y = np.where(signed, y.clip(0), y)
        if not model.training_sets:
            return y[signed]
        planes = model.planes(QPPoint(model.qp, x, y))
        return np.abs([plane.dual_coef for plane in planes]).max(axis=0)


def _finite(*parts: Any) -> bool:
    return all(np.isfinite(part).all() for part in parts if part is not None)


def _residuals(kkt: KKTResiduals | QPResiduals) -> Row:
    return {"kkt": kkt.max, **kkt.to_dict()}


def _support_counts(support: Mask, optimal: Mask) -> Row:
    return {
        "support_size": int(support.sum()),
        "support_missing": int((optimal & ~support).sum()),
        "support_extra": int((support & ~optimal).sum()),
    }
