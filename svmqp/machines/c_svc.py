"""The classifier of Cortes and Vapnik."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from svmqp.machines.base import Formula, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.machines.tasks import Classifier
from svmqp.support.inputs import one_of, positive_number

LOSSES = ("hinge", "squared_hinge")


@dataclass(frozen=True, kw_only=True)
class CSVC(Classifier):
    """minimise ½‖w‖² + ΣCᵢ·max(0, 1 − yᵢf(xᵢ)), or that loss squared. C=inf is a hard margin."""

    C: float = 1.0
    loss: str = "hinge"

    def __post_init__(self) -> None:
        C, loss = positive_number("C", self.C, infinite=True), one_of("loss", self.loss, LOSSES)
        self._store(C=C, loss="hinge" if math.isinf(C) else loss)

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        if math.isinf(self.C):
            included = (rows.weights > 0) * 1.0  # an excluded row reads 0 ≥ 0
            margin = cp.multiply(rows.y * included, plane.f) >= included
            objective = cp.Minimize(plane.norm_squared / 2)
            return Declaration(objective, plane.variables, {"margin": margin})
        xi = cp.Variable(len(rows), name="xi")
        cost = rows.costs @ (xi if self.loss == "hinge" else cp.square(xi))
        constraints = {"margin": cp.multiply(rows.y, plane.f) >= 1 - xi, "slack": xi >= 0}
        objective = cp.Minimize(plane.norm_squared / 2 + cost)
        return Declaration(objective, plane.variables | {"xi": xi}, constraints)

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha = cp.Variable(len(rows), name="alpha")
        gain, cap = cp.sum(alpha) - span.norm_squared(alpha, rows.y) / 2, rows.costs
        if self.loss == "squared_hinge":
            gain, cap = gain - span.ridge(alpha, 2 * rows.costs) / 2, np.full(len(rows), math.inf)
        constraints = span.box(alpha, cap) | span.balance(rows.y @ alpha == 0)
        return Declaration(cp.Maximize(gain), {"alpha": alpha}, constraints)

    def terms(self, rows: Sample) -> list[Term]:
        if self.loss == "hinge":
            return [Term(sign=rows.y, target=rows.y, cap=rows.costs)]
        return [Term(sign=rows.y, target=rows.y, cap=math.inf, ridge=1 / (2 * rows.costs))]

    def formulas(self) -> tuple[Formula, Formula]:
        margin, slack = r"y_i\,(PLANE) \ge 1", r" - \xi_i,\quad \xi_i \ge 0"
        primal = Formula(r"\xi", r"NORM + \sum_i COST\,\xi_i", margin + slack)
        gain = r"\sum_i \alpha_i - \tfrac12\sum_{i,j} \alpha_i\alpha_j y_i y_j\,KERNEL"
        dual = Formula(r"\alpha", gain, r"0 \le \alpha_i", r"\textstyle\sum_i \alpha_i y_i = 0")
        if math.isinf(self.C):
            return Formula("", "NORM", margin), dual
        if self.loss == "hinge":
            return primal, dual._replace(constraints=r"0 \le \alpha_i \le COST")
        return (
            primal._replace(objective=primal.objective + "^2"),
            dual._replace(objective=gain + r" - \sum_i \frac{\alpha_i^2}{4COST}"),
        )
