"""A classifier whose hinge has its corner rounded."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.base import Classifier, Formula, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.inputs import positive_number


@dataclass(frozen=True, kw_only=True)
class HuberHinge(Classifier):
    """A classifier with a smooth loss: quadratic for small margin violations, and linear beyond.

    It minimises ½‖w‖² + ΣCᵢ·h(max(0, 1 − yᵢf(xᵢ))), where f(x) = w·φ(x) + b, and h(u) is u²/2δ up
    to u = δ and then u − δ/2. The primal splits the slack into "xi", up to δ, and the "excess".

    Args:
        C: The cost of the loss, above 0. Row i has Cᵢ = C × its weight.
        delta: The width δ > 0 of the quadratic part. As δ → 0, the loss becomes the hinge.

    Raises:
        InputError: If a parameter is out of range.
    """

    C: float = 1.0
    delta: float = 0.5

    def __post_init__(self) -> None:
        self._store(C=positive_number("C", self.C), delta=positive_number("delta", self.delta))

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        xi, excess = (cp.Variable(len(rows), name=name) for name in ("xi", "excess"))
        cost = rows.costs @ excess
        cost += rows.costs / (2 * self.delta) @ cp.square(xi)
        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + cost),
            variables=plane.variables | {"xi": xi, "excess": excess},
            constraints={
                "margin": cp.multiply(rows.y, plane.f) >= 1 - xi - excess,
                "slack": excess >= 0,
            },
        )

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha = cp.Variable(len(rows), name="alpha")
        cost = span.norm_squared(alpha, rows.y) + span.ridge(alpha, rows.costs / self.delta)
        return Declaration(
            objective=cp.Maximize(cp.sum(alpha) - cost / 2),
            variables={"alpha": alpha},
            constraints=span.box(alpha, rows.costs) | span.balance(rows.y @ alpha == 0),
        )

    def terms(self, rows: Sample) -> list[Term]:
        return [Term(sign=rows.y, target=rows.y, cap=rows.costs, ridge=self.delta / rows.costs)]

    def formulas(self) -> tuple[Formula, Formula]:
        return Formula(
            r"\xi,\,e",
            r"NORM + \sum_i COST\,\big(\tfrac{1}{2\delta}\xi_i^2 + e_i\big)",
            r"y_i\,(PLANE) \ge 1 - \xi_i - e_i,\quad e_i \ge 0",
        ), Formula(
            r"\alpha",
            r"\sum_i \alpha_i - \tfrac12\sum_{i,j} \alpha_i\alpha_j y_i y_j\,KERNEL"
            r" - \sum_i \frac{\delta\alpha_i^2}{2COST}",
            r"0 \le \alpha_i \le COST",
            r"\textstyle\sum_i \alpha_i y_i = 0",
        )
