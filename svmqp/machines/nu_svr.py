"""The ν-regression of Schölkopf, Smola, Williamson and Bartlett."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.base import Formula, Regressor, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.arrays import Vector
from svmqp.support.inputs import positive_number, share


@dataclass(frozen=True, kw_only=True)
class NuSVR(Regressor):
    """Support vector regression that finds the tube's half-width ε itself, from a share ν.

    It minimises ½‖w‖² + Cνnε + ΣCᵢ·max(0, |yᵢ − f(xᵢ)| − ε) over w, b and ε, where f(x) = w·φ(x) +
    b and n is the sum of the weights. The intercept must be "free".

    Args:
        C: The cost of the loss, above 0. Row i has Cᵢ = C × its weight.
        nu: The share ν in (0, 1]. At most this share of the rows lies outside the tube, if ε > 0,
            and at least this share are support vectors.

    Raises:
        InputError: If a parameter is out of range.
    """

    C: float = 1.0
    nu: float = 0.5

    intercepts = ("free",)
    spread = "epsilon"

    def __post_init__(self) -> None:
        self._store(C=positive_number("C", self.C), nu=share("nu", self.nu))

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        xi, xi_star = (cp.Variable(len(rows), name=name) for name in ("xi", "xi_star"))
        epsilon = cp.Variable(name="epsilon")
        cost = self.C * self.nu * rows.n * epsilon + rows.costs @ (xi + xi_star)
        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + cost),
            variables=plane.variables | {"xi": xi, "xi_star": xi_star, "epsilon": epsilon},
            constraints={
                "margin": rows.y - plane.f <= epsilon + xi,
                "margin_star": plane.f - rows.y <= epsilon + xi_star,
                "slack": xi >= 0,
                "slack_star": xi_star >= 0,
            },
        )

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha, star = (cp.Variable(len(rows), name=name) for name in ("alpha", "alpha_star"))
        return Declaration(
            objective=cp.Maximize(rows.y @ (alpha - star) - span.norm_squared(alpha - star) / 2),
            variables={"alpha": alpha, "alpha_star": star},
            constraints=span.box(alpha, rows.costs)
            | span.box(star, rows.costs, "_star")
            | {
                "balance": cp.sum(alpha - star) == 0,
                "budget": cp.sum(alpha + star) == self.C * self.nu * rows.n,
            },
        )

    def terms(self, rows: Sample) -> list[Term]:
        return [
            Term(sign=+1, target=rows.y, cap=rows.costs, group=1),
            Term(sign=-1, target=rows.y, cap=rows.costs, group=0, suffix="_star"),
        ]

    def sums(self, rows: Sample) -> list[float]:
        half = self.C * self.nu * rows.n / 2
        return [-half, half]

    def values(self, b: Vector, w_norm_squared: float) -> dict[str, float]:
        return {"epsilon": max(0.0, float(b[1] - b[0]) / 2)}  # only rounding can make it negative

    def formulas(self) -> tuple[Formula, Formula]:
        return Formula(
            r"\varepsilon,\,\xi,\,\xi^*",
            r"NORM + C\nu n\varepsilon + \sum_i COST\,(\xi_i + \xi_i^*)",
            r"-\varepsilon - \xi_i^* \le y_i - (PLANE) \le \varepsilon + \xi_i,\quad "
            r"\xi_i, \xi_i^* \ge 0",
        ), Formula(
            r"\alpha,\,\alpha^*",
            r"\sum_i y_i(\alpha_i - \alpha_i^*) - "
            r"\tfrac12\sum_{i,j}(\alpha_i - \alpha_i^*)(\alpha_j - \alpha_j^*)\,KERNEL",
            r"0 \le \alpha_i, \alpha_i^* \le COST",
            r"\textstyle\sum_i (\alpha_i - \alpha_i^*) = 0,\quad "
            r"\sum_i (\alpha_i + \alpha_i^*) = C\nu n",
        )
