"""One problem to hand to a solver."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from svmqp.formulations import Formulation, HardMarginPrimal, Primal, SoftMarginPrimal
from svmqp.kernels import Kernel
from svmqp.machines import CSVC
from svmqp.problem.machine import Machine
from svmqp.support.arrays import Matrix


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    id: str
    tags: frozenset[str]
    X: Matrix
    y: Any
    """−1.0 and +1.0; the targets in regression; None for a novelty detector."""
    C: float
    """Infinite for a hard margin, and 1 for a machine without C."""
    kernel: Kernel
    loss: str = "hinge"
    intercept: str = "free"
    template: Machine | None = field(default=None, kw_only=True)
    """The machine if it is not C-SVC. Read `machine` instead."""

    @property
    def machine(self) -> Any:
        """The machine, with this case's parameters: `case.machine.nu`, for example."""
        template = self.template or CSVC()
        own: Any = {name: getattr(self, name) for name in ("C", "loss") if hasattr(template, name)}
        return replace(template, **own)

    @property
    def gram(self) -> Matrix:
        """K(X, X)."""
        return self.kernel(self.X)

    @property
    def formulation(self) -> Formulation:
        """The problem as it is at this moment, on its own copy of the data."""
        X, y, kernel, intercept = self.X, self.y, self.kernel, self.intercept
        if self.template is not None:
            return Primal(self.machine, X, y, kernel=kernel, intercept=intercept)
        if math.isinf(self.C):
            return HardMarginPrimal(X, y, kernel=kernel, intercept=intercept)
        return SoftMarginPrimal(X, y, self.C, kernel=kernel, loss=self.loss, intercept=intercept)

    @property
    def __name__(self) -> str:  # pytest names a parameter by this
        return self.id

    def __repr__(self) -> str:
        return self.id
