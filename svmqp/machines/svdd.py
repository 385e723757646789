"""The support vector data description of Tax and Duin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.base import Detector, Formula, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.arrays import EPS, Vector
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number


@dataclass(frozen=True, kw_only=True)
class SVDD(Detector):
    """A novelty detector that finds the smallest ball in feature space around most of the rows.

    It takes no y, and minimises R² + ΣCᵢ·max(0, ‖φ(xᵢ) − w‖² − R²) over the centre w and the radius
    R. Writing R² = 2b + ‖w‖² makes this a QP, since then R² − ‖φ(x) − w‖² = 2f(x) − K(x, x) for
    f(x) = w·φ(x) + b. That is the decision value, which is negative outside the ball. The intercept
    must be "free".

    Args:
        C: The cost of a row outside the ball, above 0. Row i has Cᵢ = C × its weight, and Cᵢ ≥ 1
            keeps it inside. A formulation refuses ΣCᵢ < 1.

    Raises:
        InputError: If a parameter is out of range.
    """

    C: float = 1.0

    objective_scale = 2

    def __post_init__(self) -> None:
        self._store(C=positive_number("C", self.C))

    def validate(self, rows: Sample) -> None:
        bound = float(1 / rows.n)
        if bound * (1 - 4 * EPS) > self.C:  # the bound may have been rounded in another order
            raise InputError(
                f"C = {self.C!r} is infeasible: it must be at least {bound!r}, 1 over the sum of "
                "the weights, or else R² falls without end. Raise C."
            )

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        xi, radius_squared = cp.Variable(len(rows), name="xi"), 2 * plane.b + plane.norm_squared
        return Declaration(
            objective=cp.Minimize(radius_squared + rows.costs @ xi),
            variables=plane.variables | {"xi": xi, "radius_squared": radius_squared},
            constraints={"margin": rows.diagonal - 2 * plane.f <= xi, "slack": xi >= 0},
        )

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha = cp.Variable(len(rows), name="alpha")
        return Declaration(
            objective=cp.Maximize(rows.diagonal @ alpha - span.norm_squared(alpha)),
            variables={"alpha": alpha},
            constraints=span.box(alpha, rows.costs) | {"balance": cp.sum(alpha) == 1},
        )

    def terms(self, rows: Sample) -> list[Term]:
        return [Term(target=rows.diagonal / 2, cap=rows.costs)]

    def sums(self, rows: Sample) -> list[float]:
        return [min(1.0, rows.costs.sum())]

    def values(self, b: Vector, w_norm_squared: float) -> dict[str, float]:
        return {"radius_squared": max(0.0, float(2 * b[0] + w_norm_squared))}

    def decision(self, f: Vector, diagonal: Callable[[], Vector]) -> Vector:
        return 2 * f - diagonal()

    def formulas(self) -> tuple[Formula, Formula]:
        return Formula(
            r"\xi",
            r"R^2 + \sum_i COST\,\xi_i",
            r"\|\varphi(x_i) - w\|^2 \le R^2 + \xi_i,\quad \xi_i \ge 0,\quad R^2 = 2b + \|w\|^2",
        ), Formula(
            r"\alpha",
            r"\sum_i \alpha_i K(x_i, x_i) - \sum_{i,j} \alpha_i\alpha_j\,KERNEL",
            r"0 \le \alpha_i \le COST",
            r"\textstyle\sum_i \alpha_i = 1",
        )
