"""Regression with Vapnik's ε-insensitive loss."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.tasks import Regressor
from svmqp.problem.declaration import Declaration, Plane, Span
from svmqp.problem.machine import Formula, Sample
from svmqp.problem.terms import Term
from svmqp.support.inputs import positive_number


@dataclass(frozen=True, kw_only=True)
class EpsilonSVR(Regressor):
    """minimise ½‖w‖² + ΣCᵢ·max(0, |yᵢ − f(xᵢ)| − ε).

    α and ξ belong to the rows above the tube, and α* and ξ* ("_star") to those below it.
    """

    C: float = 1.0
    epsilon: float = 0.1

    def __post_init__(self) -> None:
        self._store(
            C=positive_number("C", self.C),
            epsilon=positive_number("epsilon", self.epsilon, zero=True),
        )

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        xi, xi_star = (cp.Variable(len(rows), name=name) for name in ("xi", "xi_star"))
        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + rows.costs @ (xi + xi_star)),
            variables=plane.variables | {"xi": xi, "xi_star": xi_star},
            constraints={
                "margin": rows.y - plane.f <= self.epsilon + xi,
                "margin_star": plane.f - rows.y <= self.epsilon + xi_star,
                "slack": xi >= 0,
                "slack_star": xi_star >= 0,
            },
        )

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha, star = (cp.Variable(len(rows), name=name) for name in ("alpha", "alpha_star"))
        gain = rows.y @ (alpha - star) - self.epsilon * cp.sum(alpha + star)
        return Declaration(
            objective=cp.Maximize(gain - span.norm_squared(alpha - star) / 2),
            variables={"alpha": alpha, "alpha_star": star},
            constraints=span.box(alpha, rows.costs)
            | span.box(star, rows.costs, "_star")
            | span.balance(cp.sum(alpha - star) == 0),
        )

    def terms(self, rows: Sample) -> list[Term]:
        return [
            Term(sign=+1, target=rows.y - self.epsilon, cap=rows.costs),
            Term(sign=-1, target=rows.y + self.epsilon, cap=rows.costs, suffix="_star"),
        ]

    def formulas(self) -> tuple[Formula, Formula]:
        return Formula(
            r"\xi,\,\xi^*",
            r"NORM + \sum_i COST\,(\xi_i + \xi_i^*)",
            r"-\varepsilon - \xi_i^* \le y_i - (PLANE) \le \varepsilon + \xi_i,\quad "
            r"\xi_i, \xi_i^* \ge 0",
        ), Formula(
            r"\alpha,\,\alpha^*",
            r"\sum_i y_i(\alpha_i - \alpha_i^*) - \varepsilon\sum_i(\alpha_i + \alpha_i^*) - "
            r"\tfrac12\sum_{i,j}(\alpha_i - \alpha_i^*)(\alpha_j - \alpha_j^*)\,KERNEL",
            r"0 \le \alpha_i, \alpha_i^* \le COST",
            r"\textstyle\sum_i (\alpha_i - \alpha_i^*) = 0",
        )
