"""Regression with Vapnik's ε-insensitive loss."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.base import Formula, Regressor, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.inputs import one_of, positive_number

LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")


@dataclass(frozen=True, kw_only=True)
class EpsilonSVR(Regressor):
    """Support vector regression, which ignores errors inside a tube of half-width ε around f.

    It minimises ½‖w‖² + ΣCᵢ·max(0, |yᵢ − f(xᵢ)| − ε), where f(x) = w·φ(x) + b. α and ξ belong to
    the rows above the tube, and α* and ξ*, whose names end in "_star", to those below it.

    Args:
        C: The cost of the loss, above 0. Row i has Cᵢ = C × its weight.
        epsilon: The tube's half-width ε ≥ 0, in the units of y.
        loss: "epsilon_insensitive", or "squared_epsilon_insensitive" to square each row's loss.

    Raises:
        InputError: If a parameter is out of range.
    """

    C: float = 1.0
    epsilon: float = 0.1
    loss: str = "epsilon_insensitive"

    def __post_init__(self) -> None:
        self._store(
            C=positive_number("C", self.C),
            epsilon=positive_number("epsilon", self.epsilon, zero=True),
            loss=one_of("loss", self.loss, LOSSES),
        )

    @property
    def _squared(self) -> bool:
        return self.loss == "squared_epsilon_insensitive"

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        xi, xi_star = (cp.Variable(len(rows), name=name) for name in ("xi", "xi_star"))
        losses = cp.square(xi) + cp.square(xi_star) if self._squared else xi + xi_star
        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + rows.costs @ losses),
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
        linear = rows.y @ (alpha - star) - self.epsilon * cp.sum(alpha + star)
        cost, cap = span.norm_squared(alpha - star), math.inf if self._squared else rows.costs
        if self._squared:
            cost += span.ridge(alpha, 2 * rows.costs) + span.ridge(star, 2 * rows.costs)
        return Declaration(
            objective=cp.Maximize(linear - cost / 2),
            variables={"alpha": alpha, "alpha_star": star},
            constraints=span.box(alpha, cap)
            | span.box(star, cap, "_star")
            | span.balance(cp.sum(alpha - star) == 0),
        )

    def terms(self, rows: Sample) -> list[Term]:
        cap, ridge = (math.inf, 1 / (2 * rows.costs)) if self._squared else (rows.costs, 0)
        return [
            Term(sign=+1, target=rows.y - self.epsilon, cap=cap, ridge=ridge),
            Term(sign=-1, target=rows.y + self.epsilon, cap=cap, ridge=ridge, suffix="_star"),
        ]

    def formulas(self) -> tuple[Formula, Formula]:
        losses = r"\xi_i^2 + \xi_i^{*2}" if self._squared else r"\xi_i + \xi_i^*"
        ridge = r" - \sum_i \frac{\alpha_i^2 + \alpha_i^{*2}}{4COST}" if self._squared else ""
        return Formula(
            r"\xi,\,\xi^*",
            rf"NORM + \sum_i COST\,({losses})",
            r"-\varepsilon - \xi_i^* \le y_i - (PLANE) \le \varepsilon + \xi_i,\quad "
            r"\xi_i, \xi_i^* \ge 0",
        ), Formula(
            r"\alpha,\,\alpha^*",
            r"\sum_i y_i(\alpha_i - \alpha_i^*) - \varepsilon\sum_i(\alpha_i + \alpha_i^*) - "
            r"\tfrac12\sum_{i,j}(\alpha_i - \alpha_i^*)(\alpha_j - \alpha_j^*)\,KERNEL" + ridge,
            r"0 \le \alpha_i, \alpha_i^*" + ("" if self._squared else r" \le COST"),
            r"\textstyle\sum_i (\alpha_i - \alpha_i^*) = 0",
        )
