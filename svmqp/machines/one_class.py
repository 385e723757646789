"""The one-class machine of Schölkopf, Platt, Shawe-Taylor, Smola and Williamson."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.base import Detector, Formula, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.arrays import Vector
from svmqp.support.inputs import share


@dataclass(frozen=True, kw_only=True)
class OneClass(Detector):
    """A novelty detector that separates the rows from the origin of the feature space.

    It takes no y, and minimises ½‖w‖² − νnρ + Σ weightᵢ·max(0, −f(xᵢ)), where f(x) = w·φ(x) − ρ and
    n is the sum of the weights. A row with f < 0 is an outlier. The intercept must be "free".

    Args:
        nu: The share ν in (0, 1]. At most this share of the rows are outliers, and at least this
            share are support vectors.

    Raises:
        InputError: If a parameter is out of range.
    """

    nu: float = 0.5

    def __post_init__(self) -> None:
        self._store(nu=share("nu", self.nu))

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        xi, rho = cp.Variable(len(rows), name="xi"), -plane.b
        cost = rows.weights @ xi - self.nu * rows.n * rho
        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + cost),
            variables=plane.variables | {"xi": xi, "rho": rho},
            constraints={"margin": plane.f >= -xi, "slack": xi >= 0},
        )

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha = cp.Variable(len(rows), name="alpha")
        balance = cp.sum(alpha) == self.nu * rows.n
        return Declaration(
            objective=cp.Maximize(-span.norm_squared(alpha) / 2),
            variables={"alpha": alpha},
            constraints=span.box(alpha, rows.weights) | {"balance": balance},
        )

    def terms(self, rows: Sample) -> list[Term]:
        return [Term(target=0, cap=rows.weights)]

    def sums(self, rows: Sample) -> list[float]:
        return [self.nu * rows.n]

    def values(self, b: Vector, w_norm_squared: float) -> dict[str, float]:
        return {"rho": 0.0 - b[0]}

    def formulas(self) -> tuple[Formula, Formula]:
        return Formula(
            r"\xi",
            r"NORM - \nu n\rho + \sum_i WEIGHT\,\xi_i",
            r"PLANE \ge -\xi_i,\quad \xi_i \ge 0,\quad \rho = -b",
        ), Formula(
            r"\alpha",
            r"-\tfrac12\sum_{i,j} \alpha_i\alpha_j\,KERNEL",
            r"0 \le \alpha_i \le WEIGHT",
            r"\textstyle\sum_i \alpha_i = \nu n",
        )
