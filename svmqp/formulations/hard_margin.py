"""The hard-margin primal."""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp

from svmqp.formulations.primal import Primal
from svmqp.machines import CSVC
from svmqp.machines.declaration import Declaration
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT


class HardMarginPrimal(Primal):
    """minimise ½‖w‖² subject to yᵢf(xᵢ) ≥ 1, where f(x) = w·φ(x) + b.

    Variables "w" ("w_features" with a kernel) and "b"; constraint "margin", with multiplier α.
    A weight of zero excludes a row; other weights have no effect.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        kernel: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        intercept: str = "free",
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        super().__init__(
            CSVC(C=math.inf),
            X,
            y,
            kernel=kernel,
            sample_weight=sample_weight,
            class_weight=class_weight,
            intercept=intercept,
            memory_limit=memory_limit,
        )

    def _declare(self) -> Declaration:
        included = self.instance.included.astype(float)  # an excluded row reads 0 ≥ 0
        y = self.instance.y * included
        plane = self._plane()

        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2),
            variables=plane.variables,
            constraints={"margin": cp.multiply(y, plane.f) >= included},
        )
