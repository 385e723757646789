"""The ν-classifier of Schölkopf, Smola, Williamson and Bartlett."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.base import Classifier, Formula, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.arrays import EPS
from svmqp.support.errors import InputError
from svmqp.support.inputs import share


@dataclass(frozen=True, kw_only=True)
class NuSVC(Classifier):
    """A support vector classifier that is tuned by a share ν of the rows, in place of a cost C.

    It minimises ½‖w‖² − νnρ + Σ weightᵢ·max(0, ρ − yᵢf(xᵢ)) over w, b and ρ, where f(x) = w·φ(x) +
    b and n is the sum of the weights. The margins are at f = ±ρ. The intercept must be "free".

    Args:
        nu: The share ν in (0, 1]. At most this share of the rows violates the margin, and at least
            this share are support vectors. A formulation refuses a ν above twice the smaller
            class's share of the weight.

    Raises:
        InputError: If a parameter is out of range.
    """

    nu: float = 0.5

    intercepts = ("free",)
    spread = "rho"

    def __post_init__(self) -> None:
        self._store(nu=share("nu", self.nu))

    def validate(self, rows: Sample) -> None:
        bound = float(2 * self._smaller_class(rows) / rows.n)
        if self.nu > bound * (1 + 4 * EPS):  # the bound may have been rounded in another order
            raise InputError(
                f"nu = {self.nu!r} is infeasible: it can be at most {bound!r}, twice the smaller "
                "class's share of the weight. Lower nu, or give the smaller class more weight."
            )

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        xi, rho = cp.Variable(len(rows), name="xi"), cp.Variable(name="rho")
        cost = rows.weights @ xi - self.nu * rows.n * rho
        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + cost),
            variables=plane.variables | {"xi": xi, "rho": rho},
            constraints={"margin": cp.multiply(rows.y, plane.f) >= rho - xi, "slack": xi >= 0},
        )

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha = cp.Variable(len(rows), name="alpha")
        budget = self.nu * rows.n - cp.sum(alpha) == 0  # with this sign, its multiplier is +ρ
        return Declaration(
            objective=cp.Maximize(-span.norm_squared(alpha, rows.y) / 2),
            variables={"alpha": alpha},
            constraints=span.box(alpha, rows.weights)
            | {"balance": rows.y @ alpha == 0, "budget": budget},
        )

    def terms(self, rows: Sample) -> list[Term]:
        return [Term(sign=rows.y, target=0, cap=rows.weights, group=rows.y < 0)]

    def sums(self, rows: Sample) -> list[float]:
        half = min(self.nu * rows.n / 2, self._smaller_class(rows))
        return [half, -half]

    def formulas(self) -> tuple[Formula, Formula]:
        return Formula(
            r"\rho,\,\xi",
            r"NORM - \nu n\rho + \sum_i WEIGHT\,\xi_i",
            r"y_i\,(PLANE) \ge \rho - \xi_i,\quad \xi_i \ge 0",
        ), Formula(
            r"\alpha",
            r"-\tfrac12\sum_{i,j} \alpha_i\alpha_j y_i y_j\,KERNEL",
            r"0 \le \alpha_i \le WEIGHT",
            r"\textstyle\sum_i \alpha_i y_i = 0,\quad \sum_i \alpha_i = \nu n",
        )

    @staticmethod
    def _smaller_class(rows: Sample) -> float:
        """Return the total weight of the lighter class."""
        return min(rows.weights[rows.y > 0].sum(), rows.weights[rows.y < 0].sum())
