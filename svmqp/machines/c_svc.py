"""The classifier of Cortes and Vapnik: its hard-margin primal, soft-margin primal and dual."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from svmqp.machines.base import Classifier, Formula, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.inputs import one_of, positive_number

LOSSES = ("hinge", "squared_hinge")


def hard_margin_primal(plane: Plane, rows: Sample) -> Declaration:
    """minimise ½‖w‖² subject to yᵢf(xᵢ) ≥ 1."""
    one = np.where(rows.weights > 0, 1.0, 0.0)  # a row of weight 0 reads 0 ≥ 0
    return Declaration(
        objective=cp.Minimize(plane.norm_squared / 2),
        variables=plane.variables,
        constraints={"margin": cp.multiply(one * rows.y, plane.f) >= one},
    )


def soft_margin_primal(plane: Plane, rows: Sample) -> Declaration:
    """minimise ½‖w‖² + ΣCᵢξᵢ subject to yᵢf(xᵢ) ≥ 1 − ξᵢ and ξᵢ ≥ 0."""
    y, C = rows.y, rows.costs
    xi = cp.Variable(len(y), name="xi")
    return Declaration(
        objective=cp.Minimize(plane.norm_squared / 2 + C @ xi),
        variables=plane.variables | {"xi": xi},
        constraints={"margin": cp.multiply(y, plane.f) >= 1 - xi, "slack": xi >= 0},
    )


def kernel_dual(span: Span, rows: Sample) -> Declaration:
    """maximise Σαᵢ − ½‖Σαᵢyᵢφ(xᵢ)‖² subject to 0 ≤ αᵢ ≤ Cᵢ and Σαᵢyᵢ = 0."""
    y, C = rows.y, rows.costs
    alpha = cp.Variable(len(y), name="alpha")
    return Declaration(
        objective=cp.Maximize(cp.sum(alpha) - span.norm_squared(alpha, y) / 2),
        variables={"alpha": alpha},
        constraints=span.box(alpha, C) | span.balance(y @ alpha == 0),
    )


@dataclass(frozen=True, kw_only=True)
class CSVC(Classifier):
    """The standard support vector classifier, which separates two classes by the widest margin.

    It minimises ½‖w‖² + ΣCᵢ·max(0, 1 − yᵢf(xᵢ)), where f(x) = w·φ(x) + b and yᵢ = ±1.

    Args:
        C: The cost of violating the margin, above 0. Row i has Cᵢ = C × its weight.
            `math.inf` gives the hard margin, which allows no violation.
        loss: "hinge", or "squared_hinge" to square each row's loss.

    Raises:
        InputError: If a parameter is out of range.
    """

    C: float = 1.0
    loss: str = "hinge"

    def __post_init__(self) -> None:
        C, loss = positive_number("C", self.C, infinite=True), one_of("loss", self.loss, LOSSES)
        self._store(C=C, loss="hinge" if math.isinf(C) else loss)

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        if math.isinf(self.C):
            return hard_margin_primal(plane, rows)
        primal = soft_margin_primal(plane, rows)
        if self.loss == "hinge":
            return primal
        squares = rows.costs @ cp.square(primal.variables["xi"])
        return replace(primal, objective=cp.Minimize(plane.norm_squared / 2 + squares))

    def dual(self, span: Span, rows: Sample) -> Declaration:
        if self.loss == "hinge":
            return kernel_dual(span, rows)
        # Squaring the slack removes the upper bound on α, and subtracts Σαᵢ²/4Cᵢ.
        dual = kernel_dual(span, replace(rows, costs=np.full(len(rows), math.inf)))
        ridge = span.ridge(dual.variables["alpha"], 2 * rows.costs) / 2
        return replace(dual, objective=cp.Maximize(dual.objective.expr - ridge))

    def terms(self, rows: Sample) -> list[Term]:
        if self.loss == "hinge":
            return [Term(sign=rows.y, target=rows.y, cap=rows.costs)]
        return [Term(sign=rows.y, target=rows.y, cap=math.inf, ridge=1 / (2 * rows.costs))]

    def formulas(self) -> tuple[Formula, Formula]:
        margin, slack = r"y_i\,(PLANE) \ge 1", r" - \xi_i,\quad \xi_i \ge 0"
        primal = Formula(r"\xi", r"NORM + \sum_i COST\,\xi_i", margin + slack)
        objective = r"\sum_i \alpha_i - \tfrac12\sum_{i,j} \alpha_i\alpha_j y_i y_j\,KERNEL"
        balance = r"\textstyle\sum_i \alpha_i y_i = 0"
        dual = Formula(r"\alpha", objective, r"0 \le \alpha_i", balance)
        if math.isinf(self.C):
            return Formula("", "NORM", margin), dual
        if self.loss == "hinge":
            return primal, dual._replace(constraints=r"0 \le \alpha_i \le COST")
        return (
            primal._replace(objective=primal.objective + "^2"),
            dual._replace(objective=objective + r" - \sum_i \frac{\alpha_i^2}{4COST}"),
        )
