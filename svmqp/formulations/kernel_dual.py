"""The kernelized dual."""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
import numpy as np

from svmqp.formulations.dual import Dual
from svmqp.machines import CSVC
from svmqp.machines.declaration import Declaration
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT


class KernelDual(Dual):
    """maximise Σαᵢ − ½ΣΣαᵢαⱼyᵢyⱼK(xᵢ, xⱼ) subject to 0 ≤ αᵢ ≤ Cᵢ and Σαᵢyᵢ = 0.

    Variable "alpha"; constraints "lower", with multiplier yf − 1 + ξ, "upper", with multiplier
    ξ, and "balance", with multiplier b. `C=math.inf` gives the hard-margin dual.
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

    def _declare(self) -> Declaration:
        y, C = self.instance.y, self.instance.costs
        span = self._span()
        alpha = cp.Variable(len(y), name="alpha")
        objective = cp.sum(alpha) - span.norm_squared(alpha, y) / 2
        if self.machine.loss == "squared_hinge":
            objective, C = objective - span.ridge(alpha, 2 * C) / 2, np.full(len(y), math.inf)

        return Declaration(
            objective=cp.Maximize(objective),
            variables={"alpha": alpha},
            constraints=span.box(alpha, C) | span.balance(y @ alpha == 0),
        )
