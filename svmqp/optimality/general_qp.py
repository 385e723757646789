"""The KKT conditions of any convex QP in standard form: the check for modified models."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from svmqp.formulations.base import refuse_modified
from svmqp.formulations.standard_form import AUXILIARY, StandardForm
from svmqp.optimality.check import BEYOND_FLOAT64, Verdict, relative
from svmqp.optimality.kkt import KKTResiduals
from svmqp.support.arrays import EPS, ROUNDING, TINY, Vector

LEAST_FORCE = 1e-6  # of the largest cost: the scale of stationarity where Px vanishes


@dataclass(frozen=True)
class GeneralResiduals:
    """The largest absolute violation of each condition, for x and multipliers y."""

    stationarity: float
    """|Px + q + Aᵀy|."""
    primal_feasibility: float
    """max(0, Ax − u, l − Ax)."""
    dual_feasibility: float
    """max(0, −y) on the inequalities."""
    complementarity: float
    """|y(Ax − u)| on the inequalities."""
    per_constraint: Mapping[str, Mapping[str, float]]
    """The last three for each named constraint."""

    def to_dict(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if name != "per_constraint"}

    @property
    def max(self) -> float:
        return float(np.max(list(self.to_dict().values())))

    def __getattr__(self, name: str) -> Any:
        if name in KKTResiduals.__dataclass_fields__ or name == "per_row":
            refuse_modified(f"kkt.{name}")
        raise AttributeError(name)


@dataclass(frozen=True, eq=False)
class GeneralPoint:
    qp: StandardForm
    x: Vector
    y: Vector

    @cached_property
    def excess(self) -> Vector:
        return self.qp.A @ self.x - self.qp.u

    @cached_property
    def gradient(self) -> Vector:
        return self.qp.P @ self.x + self.qp.q + self.qp.A.T @ self.y

    def objectives(self) -> tuple[float, float]:
        """The minimising and the maximising side's objective, in the formulation's sign."""
        qp, x = self.qp, self.x
        other = qp.sign * float(qp.offset - x @ (qp.P @ x) / 2 - qp.u @ self.y)
        return (qp.objective(x), other) if qp.sign > 0 else (other, qp.objective(x))

    @property
    def primal_objective(self) -> float:
        return self.objectives()[0]

    @property
    def dual_objective(self) -> float:
        return self.objectives()[1]

    @property
    def relative_gap(self) -> float:
        primal, dual = self.objectives()
        return (primal - dual) / (max(abs(primal), abs(dual)) or 1.0)

    def residuals(self) -> GeneralResiduals:
        equal = self.qp.is_equality
        per_row = {
            "primal_feasibility": np.where(equal, np.abs(self.excess), np.maximum(self.excess, 0)),
            "dual_feasibility": np.where(equal, 0.0, np.maximum(-self.y, 0) + 0.0),
            "complementarity": np.where(equal, 0.0, np.abs(self.y * self.excess)),
        }
        places: dict[str, Any] = dict(self.qp.rows)
        unnamed = np.ones(len(equal), dtype=bool)
        for place in places.values():
            unnamed[place] = False
        if unnamed.any():
            places[AUXILIARY] = unnamed
        return GeneralResiduals(
            stationarity=float(np.abs(self.gradient).max()),
            **{kind: float(values.max()) for kind, values in per_row.items()},
            per_constraint={
                name: {kind: float(values[place].max()) for kind, values in per_row.items()}
                for name, place in places.items()
            },
        )

    def verdict(self) -> Verdict:
        """Each condition must hold to tol times its own scale, beyond eight rounding errors."""
        qp, x, y = self.qp, np.abs(self.x), np.abs(self.y)
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            return Verdict(math.inf, "values that are not finite")
        if (self.y[~qp.is_equality] < 0).any():
            return Verdict(math.inf, "a multiplier's sign")
        A, P, q, u = abs(qp.A), abs(qp.P), np.abs(qp.q), np.abs(qp.u)
        terms, row_terms = P @ x + q + A.T @ y, A @ x + u
        common = max(np.abs(qp.P @ self.x).max(), LEAST_FORCE * q.max())
        force = np.where(q > 0, np.clip(common, q, terms), common)  # a small cost still counts
        reach = np.maximum(u, np.minimum(A.max(axis=1).toarray().ravel() * x.max(), 1.0))
        violation = np.where(qp.is_equality | (y > 0), np.abs(self.excess), self.excess)
        low, high = self.objectives()
        size = float(x @ np.abs(qp.P @ self.x) + q @ x + u @ y)
        needed = {
            "stationarity": _worst(np.abs(self.gradient) - ROUNDING * terms, force),
            "the constraints": _worst(violation - ROUNDING * row_terms, reach),
            "the gap": relative(abs(high - low), size),
            BEYOND_FLOAT64: relative(EPS * float(x @ terms + y @ row_terms), size),
        }
        rule = max(needed, key=needed.__getitem__)
        return Verdict(needed[rule], rule)


def _worst(excess: Vector, scale: Vector) -> float:
    return float((excess / np.maximum(scale, TINY))[excess > 0].max(initial=0.0))
