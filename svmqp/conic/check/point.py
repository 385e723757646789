"""A primal-dual point of a QP in standard form, with its residuals and its verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from svmqp.conic.check.rules import Sums, kkt_verdict
from svmqp.conic.form import AUXILIARY, StandardForm
from svmqp.support.arrays import EPS, Mask, Matrix, Vector
from svmqp.support.errors import refuse_modified
from svmqp.support.report import Verdict, relative

ROUNDED_P = "the rounding of the entries of P"
ROUNDED_FEATURES = "the rounding of the kernel's features or Cholesky factor"
# An answer fails if the rounding of the data can move its objective by a larger share than this.
MOST_DATA_ERROR = 1e-6
SHORT_BITS = 32  # a matrix whose entries all have so few digits, as integers do, is exact


@dataclass(frozen=True)
class QPResiduals:
    """The largest absolute violation of each condition, for x and multipliers y."""

    stationarity: float
    """|Px + q + Aᵀy|."""
    primal_feasibility: float
    """max(0, Ax − u, l − Ax), or the distance of u − Ax from its cone."""
    dual_feasibility: float
    """max(0, −y) on the inequalities, or the distance of y from its dual cone."""
    complementarity: float
    """|y(Ax − u)| on the inequalities, summed over each cone."""
    per_constraint: Mapping[str, Mapping[str, float]]
    """The last three for each named constraint."""

    def to_dict(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if name != "per_constraint"}

    @property
    def max(self) -> float:
        return float(np.max(list(self.to_dict().values())))

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("stationarity_", "complementarity_", "per_row")):  # a machine has these
            refuse_modified(f"kkt.{name}")
        raise AttributeError(name)


@dataclass(frozen=True, eq=False)
class QPPoint:
    """Variables x and multipliers y of a QP. They need not be optimal; `verdict` tells."""

    qp: StandardForm
    x: Vector
    y: Vector
    limbs: tuple[Matrix, Matrix] | None = None
    """The limbs of x and of y, if they have more digits than float64. All else then uses them."""
    feature_error_bound: float = 0.0
    """How far the rounding of a factored Gram matrix in A can move the objective."""
    holds_gram: bool = False
    """Whether P has kernel values, which count as rounded even if they look exact, as 1.0 does."""

    @classmethod
    def of_limbs(cls, qp: StandardForm, x: Matrix, y: Matrix) -> QPPoint:
        return cls(qp, x[0], y[0], (x, y))

    @cached_property
    def sums(self) -> Sums:
        if self.limbs is None:
            return Sums.in_float64(self.qp, self.x, self.y)
        return Sums.in_balls(self.qp, *self.limbs)

    @property
    def excess(self) -> Vector:
        return self.sums.excess

    @property
    def gradient(self) -> Vector:
        return self.sums.gradient

    def objectives(self) -> tuple[float, float]:
        """Return the minimising and the maximising side's objective, in the formulation's sign."""
        own, other = self.sums.objective, self.sums.dual_objective
        return (own, other) if self.qp.sign > 0 else (-other, -own)

    @property
    def primal_objective(self) -> float:
        return self.objectives()[0]

    @property
    def dual_objective(self) -> float:
        return self.objectives()[1]

    @property
    def relative_gap(self) -> float:
        primal, dual = self.objectives()
        return (primal - dual) / (max(abs(primal), abs(dual), self.sums.least_objective) or 1.0)

    def residuals(self) -> QPResiduals:
        equal = self.qp.is_equality
        per_row = {
            "primal_feasibility": np.where(equal, np.abs(self.excess), np.maximum(self.excess, 0)),
            "dual_feasibility": np.where(equal, 0.0, np.maximum(-self.y, 0) + 0.0),
            "complementarity": np.where(equal, 0.0, np.abs(self.y * self.excess)),
        }
        for cone in self.qp.cones:
            s, y = -self.excess[cone.rows], self.y[cone.rows]
            per_row["primal_feasibility"][cone.rows] = np.abs(s - cone.project(s)[0])
            per_row["dual_feasibility"][cone.rows] = np.abs(y - cone.project_on_dual(y)[0])
            per_row["complementarity"][cone.rows] = np.abs((s * y).sum(axis=1, keepdims=True))
        places: dict[str, slice | Mask] = dict(self.qp.rows)
        if (unnamed := self.qp.unnamed_rows).any():
            places[AUXILIARY] = unnamed
        return QPResiduals(
            stationarity=float(np.abs(self.gradient).max()),
            **{kind: float(values.max(initial=0.0)) for kind, values in per_row.items()},
            per_constraint={
                name: {kind: float(values[place].max()) for kind, values in per_row.items()}
                for name, place in places.items()
            },
        )

    def verdict(self) -> Verdict:
        """Return the worse of `kkt_verdict` and `data_verdict`."""
        return max(self.kkt_verdict, self.data_verdict, key=lambda verdict: verdict.tolerance)

    @cached_property
    def kkt_verdict(self) -> Verdict:
        """The verdict on the standard form, with its entries taken as exact."""
        if not all(np.isfinite(part).all() for part in self.limbs or (self.x, self.y)):
            return Verdict(math.inf, "values that are not finite")
        with np.errstate(all="ignore"):
            return kkt_verdict(self.qp, self._complementary().sums, self.sums)

    @cached_property
    def data_verdict(self) -> Verdict:
        """The verdict on the data: the share of the objective that its rounding can move.

        The error bound is the larger of `feature_error_bound` and, if P is rounded, EPS·|x|ᵀ|P||x|.
        A share of up to MOST_DATA_ERROR counts as 0.
        """
        sums, digits = self.sums, np.ldexp(np.frexp(self.qp.P.data)[0], SHORT_BITS)
        is_rounded = self.holds_gram or bool((digits != np.round(digits)).any())
        error_bound, cause = max(
            (is_rounded * EPS * float(np.abs(self.x) @ sums.Px_sizes), ROUNDED_P),
            (self.feature_error_bound, ROUNDED_FEATURES),
        )
        # A constant that cancels the objective makes the data no worse. But where kernel values
        # cancel each other, as in a small ball far from the origin, what is left is the answer.
        of_a_kernel = self.holds_gram or self.feature_error_bound
        uncancelled = abs(sums.objective - self.qp.offset) if of_a_kernel else sums.curvature / 2
        share = relative(error_bound, max(abs(sums.objective), uncancelled))
        return Verdict(share if share > MOST_DATA_ERROR else 0.0, cause)

    def _complementary(self) -> QPPoint:
        """Return the point with 0 for each inequality's multiplier that cannot be right.

        Those are the negative ones, and those that are small beside their row's slack: yᵢ/‖y‖∞ < (u
        − Ax)ᵢ / (‖Aᵢ‖₁‖x‖∞ + |uᵢ|). Any choice is sound, since a multiplier that was needed now
        shows in the dual residual. For the same reason a cone's multiplier may be replaced, by that
        of `Sums.complementary_pair`.
        """
        qp, y = self.qp, self.y
        row_sizes = abs(qp.A) @ np.full(len(self.x), np.abs(self.x).max()) + np.abs(qp.u)
        is_slack = -self.excess * np.abs(y).max(initial=0.0) > y * row_sizes
        dropped = qp.is_inequality & ((y < 0) | (y > 0) & is_slack)
        if qp.cones:
            return replace(self, y=np.where(dropped, 0.0, self.sums.complementary_pair(qp)[1]))
        if not dropped.any():
            return self
        limbs = self.limbs and (self.limbs[0], np.where(dropped, 0.0, self.limbs[1]))
        return replace(self, y=np.where(dropped, 0.0, y), limbs=limbs)
