"""Judge a solver's raw answer, which meets its bounds and sums only roughly."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from svmqp.optimality.check import Verdict, check, relative
from svmqp.optimality.evaluation import Evaluation, relative_gap


@dataclass(frozen=True)
class RawAnswer:
    """It passes if it is within `tol` of a feasible point that passes the check."""

    answer: Evaluation
    tol: float

    @cached_property
    def feasible(self) -> Evaluation:
        """β in its box, on any bound that its gradient presses it to, and with its sums met."""
        answer, terms = self.answer, self.answer.terms
        if not np.isfinite(answer.gradient).all():
            return answer
        beta, bound = terms.clip(answer.point.beta), terms.ends(answer.gradient)
        pressure = np.abs(answer.gradient) / (answer.scale or 1.0)
        beta = np.where(
            np.abs(bound - beta) <= np.minimum(pressure, self.tol) * self._size, bound, beta
        )
        if terms.constrained:
            room = np.minimum(np.minimum(beta - terms.lower, terms.upper - beta), self._size)
            totals = np.where(terms.totals(room) > 0, terms.totals(room), 1.0)
            beta = terms.clip(
                beta - room * terms.per_term(terms.imbalance(beta, answer.point.b) / totals)
            )
            beta = terms.balanced(beta, answer.gradient)
        return Evaluation.of(answer.instance, replace(answer.point, beta=beta, xi=None))

    @property
    def _size(self) -> float:
        return float(np.abs(self.answer.point.beta).max())

    def verdict(self) -> Verdict:
        answer, feasible = self.answer, self.feasible
        with np.errstate(all="ignore"):
            moved = np.abs(feasible.point.beta - answer.point.beta).max()
            shift = np.abs(feasible.scores - answer.scores) - answer.rounding_bounds
            distance = max(relative(moved, self._size), relative(shift.max(), answer.f_scale))
            gap = abs(self.relative_gap)
        verdicts = check(feasible), Verdict(distance, "the bounds on α"), Verdict(gap, "the gap")
        return max(verdicts, key=lambda v: math.inf if math.isnan(v.tolerance) else v.tolerance)

    @property
    def primal_objective(self) -> float:
        return self.answer.primal_objective

    @property
    def dual_objective(self) -> float:
        return self.feasible.dual_objective

    @property
    def relative_gap(self) -> float:
        return relative_gap(self.primal_objective, self.dual_objective)
