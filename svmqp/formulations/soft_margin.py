"""The soft-margin primal."""

from __future__ import annotations

from typing import Any

import cvxpy as cp

from svmqp.formulations.primal import Primal
from svmqp.machines import CSVC
from svmqp.machines.declaration import Declaration
from svmqp.support.errors import InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT


class SoftMarginPrimal(Primal):
    """minimise ½‖w‖² + ΣCᵢξᵢ subject to yᵢf(xᵢ) ≥ 1 − ξᵢ and ξᵢ ≥ 0, where f(x) = w·φ(x) + b.

    Variables "w" ("w_features" with a kernel), "b" and "xi"; constraints "margin", with
    multiplier α, and "slack", with multiplier C − α. Cᵢ = C × sample weight × class weight.
    """

    machine: CSVC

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
        super().__init__(
            CSVC(C=C, loss=loss),
            X,
            y,
            kernel=kernel,
            sample_weight=sample_weight,
            class_weight=class_weight,
            intercept=intercept,
            memory_limit=memory_limit,
        )
        if self.instance.hard:
            raise InputError("C must be finite here. For C = inf, use HardMarginPrimal.")

    def _declare(self) -> Declaration:
        y, C = self.instance.y, self.instance.costs
        plane = self._plane()
        xi = cp.Variable(len(y), name="xi")
        loss = xi if self.machine.loss == "hinge" else cp.square(xi)

        return Declaration(
            objective=cp.Minimize(plane.norm_squared / 2 + C @ loss),
            variables=plane.variables | {"xi": xi},
            constraints={"margin": cp.multiply(y, plane.f) >= 1 - xi, "slack": xi >= 0},
        )
