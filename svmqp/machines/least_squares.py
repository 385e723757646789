"""The least-squares classifier of Suykens and Vandewalle."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cvxpy as cp

from svmqp.machines.base import Classifier, Formula, Sample, Term
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.inputs import positive_number


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Classifier):
    """A classifier that fits f to the labels ±1 by ridge regression (the LS-SVM).

    It minimises ½‖w‖² + ΣCᵢ(1 − yᵢf(xᵢ))², where f(x) = w·φ(x) + b. The slack ξ and α = 2Cξ may
    have either sign, and as a rule every row is a support vector.

    Args:
        C: The cost of the loss, above 0. Row i has Cᵢ = C × its weight.

    Raises:
        InputError: If a parameter is out of range.
    """

    C: float = 1.0

    def __post_init__(self) -> None:
        self._store(C=positive_number("C", self.C))

    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        xi = cp.Variable(len(rows), name="xi")
        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + rows.costs @ cp.square(xi)),
            variables=plane.variables | {"xi": xi},
            constraints={"margin": 1 - xi == cp.multiply(rows.y, plane.f)},
        )

    def dual(self, span: Span, rows: Sample) -> Declaration:
        alpha = cp.Variable(len(rows), name="alpha")
        cost = span.norm_squared(alpha, rows.y) + span.ridge(alpha, 2 * rows.costs)
        return Declaration(
            objective=cp.Maximize(cp.sum(alpha) - cost / 2),
            variables={"alpha": alpha},
            constraints=span.box(alpha, math.inf, floor=-math.inf)
            | span.balance(rows.y @ alpha == 0),
        )

    def terms(self, rows: Sample) -> list[Term]:
        ridge = 1 / (2 * rows.costs)
        return [Term(sign=rows.y, target=rows.y, floor=-math.inf, cap=math.inf, ridge=ridge)]

    def formulas(self) -> tuple[Formula, Formula]:
        return Formula(
            r"\xi", r"NORM + \sum_i COST\,\xi_i^2", r"y_i\,(PLANE) = 1 - \xi_i"
        ), Formula(
            r"\alpha",
            r"\sum_i \alpha_i - \tfrac12\sum_{i,j} \alpha_i\alpha_j y_i y_j\,KERNEL"
            r" - \sum_i \frac{\alpha_i^2}{4COST}",
            r"\alpha_i \in \mathbb{R}",
            r"\textstyle\sum_i \alpha_i y_i = 0",
        )
