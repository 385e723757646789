"""Kernel quantile regression, with the pinball loss."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.base import Formula, Regressor, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number


@dataclass(frozen=True, kw_only=True)
class QuantileRegression(Regressor):
    """Regression that estimates a quantile of y given x, such as the median.

    It minimises ½‖w‖² + ΣCᵢ·max(τuᵢ, (τ − 1)uᵢ), where uᵢ = yᵢ − f(xᵢ) and f(x) = w·φ(x) + b.

    Args:
        C: The cost of the loss, above 0. Row i has Cᵢ = C × its weight.
        tau: The quantile τ in (0, 1). With a free intercept, at most a share τ of the rows lies
            below f, and at most 1 − τ above it.

    Raises:
        InputError: If a parameter is out of range.
    """

    C: float = 1.0
    tau: float = 0.5

    def __post_init__(self) -> None:
        self._store(C=positive_number("C", self.C), tau=positive_number("tau", self.tau))
        if self.tau >= 1:
            raise InputError(f"tau is a quantile, so keep it between 0 and 1, not {self.tau!r}.")

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        above, below = (cp.Variable(len(rows), name=name) for name in ("xi", "xi_opposite"))
        cost = rows.costs @ (self.tau * above + (1 - self.tau) * below)
        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + cost),
            variables=plane.variables | {"xi": above, "xi_opposite": below},
            constraints={
                "margin": rows.y - plane.f <= above,
                "margin_opposite": plane.f - rows.y <= below,
                "slack": above >= 0,
                "slack_opposite": below >= 0,
            },
        )

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha = cp.Variable(len(rows), name="alpha")
        return Declaration(
            objective=cp.Maximize(rows.y @ alpha - span.norm_squared(alpha) / 2),
            variables={"alpha": alpha},
            constraints=span.box(alpha, rows.costs * self.tau, floor=rows.costs * (self.tau - 1))
            | span.balance(cp.sum(alpha) == 0),
        )

    def terms(self, rows: Sample) -> list[Term]:
        return [Term(target=rows.y, floor=rows.costs * (self.tau - 1), cap=rows.costs * self.tau)]

    def formulas(self) -> tuple[Formula, Formula]:
        return Formula(
            r"\xi,\,\xi^*",
            r"NORM + \sum_i COST\,(\tau\xi_i + (1 - \tau)\xi_i^*)",
            r"-\xi_i^* \le y_i - (PLANE) \le \xi_i,\quad \xi_i, \xi_i^* \ge 0",
        ), Formula(
            r"\alpha",
            r"\sum_i y_i\alpha_i - \tfrac12\sum_{i,j} \alpha_i\alpha_j\,KERNEL",
            r"(\tau - 1)\,COST \le \alpha_i \le \tau\,COST",
            r"\textstyle\sum_i \alpha_i = 0",
        )
