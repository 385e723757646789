"""The kernelized dual."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from svmqp.formulations import latex
from svmqp.formulations.base import BYTES_PER_ENTRY, Formulation, Named
from svmqp.problem.declaration import Declaration
from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.support.arrays import Matrix, Vector, weighted_sum
from svmqp.support.memory import DEFAULT_MEMORY_LIMIT


class KernelDual(Formulation):
    """maximise Σαᵢ − ½ΣΣαᵢαⱼyᵢyⱼK(xᵢ, xⱼ) subject to 0 ≤ αᵢ ≤ Cᵢ and Σαᵢyᵢ = 0.

    Variable "alpha"; constraints "lower", with multiplier yf − 1 + ξ, "upper", with multiplier
    ξ, and "balance", with multiplier b. `C=math.inf` gives the hard-margin dual.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        C: float = 1.0,
        *,
        kernel: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        loss: str = "hinge",
        intercept: str = "free",
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        self.instance = Instance.build(
            X, y, C, kernel, sample_weight, class_weight, loss, intercept, memory_limit
        )

    def _declare(self) -> Declaration:
        data = self.instance
        Q = self._hessian()
        alpha = cp.Variable(data.n, name="alpha")
        bounded = np.isfinite(data.upper)

        constraints = {"lower": alpha >= 0}
        if bounded.all():
            constraints["upper"] = alpha <= data.upper
        elif bounded.any():  # only excluded rows have a bound
            constraints["upper"] = alpha[bounded] <= data.upper[bounded]
        if data.intercept == "free":
            constraints["balance"] = data.y @ alpha == 0
        # CVXPY's own convexity test rejects valid Gram matrices; the kernel is tested instead.
        objective = cp.Maximize(cp.sum(alpha) - cp.quad_form(alpha, cp.psd_wrap(Q)) / 2)
        return Declaration(objective, {"alpha": alpha}, constraints)

    def _hessian(self) -> Matrix:
        """Qᵢⱼ = yᵢyⱼKᵢⱼ. A penalized intercept adds 1 to K; the squared hinge, 1/(2Cᵢ) to Qᵢᵢ."""
        data = self.instance
        data.require_memory(
            BYTES_PER_ENTRY * data.n**2,
            f"Declaring the dual, with its {data.n:,} × {data.n:,} matrix,",
            "Solve with refine=True and strategy='working_set', which declares a subset",
        )
        K = data.gram.block()
        K = (K + K.T) / 2 + (1.0 if data.intercept == "penalized" else 0.0)
        return np.outer(data.y, data.y) * K + np.diag(data.ridge)

    def _formula(self) -> latex.Formula:
        return latex.dual(self.instance)

    def _point(self, values: Named, multipliers: Named) -> Point:
        data = self.instance
        alpha = values["alpha"]
        beta = alpha * data.y
        b = beta.sum() if data.intercept == "penalized" else multipliers.get("balance", 0.0)
        return Point(alpha, float(b), weighted_sum(data.features, beta) if data.explicit else None)

    def _named(self, point: Point, xi: Vector, margins: Vector) -> tuple[Named, Named]:
        data = self.instance
        bounded = np.isfinite(data.upper)
        multipliers: dict[str, Any] = {"lower": np.maximum(margins - 1, 0) * (point.alpha <= 0)}
        if bounded.any():
            multipliers["upper"] = np.where(data.included, xi, np.maximum(1 - margins, 0))[bounded]
        if data.intercept == "free":
            multipliers["balance"] = point.b
        return {"alpha": point.alpha}, multipliers
