"""One problem to hand to a solver."""

from __future__ import annotations

import math
from dataclasses import dataclass

from svmqp.formulations import Formulation, HardMarginPrimal, SoftMarginPrimal
from svmqp.kernels import Kernel
from svmqp.support.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    id: str
    tags: frozenset[str]
    X: Matrix
    y: Vector
    """−1.0 and +1.0."""
    C: float
    """Infinite for a hard margin."""
    kernel: Kernel
    loss: str = "hinge"
    intercept: str = "free"

    @property
    def gram(self) -> Matrix:
        """K(X, X)."""
        return self.kernel(self.X)

    @property
    def formulation(self) -> Formulation:
        """The problem as it is at this moment, on its own copy of the data."""
        X, y, kernel, intercept = self.X, self.y, self.kernel, self.intercept
        if math.isinf(self.C):
            return HardMarginPrimal(X, y, kernel=kernel, intercept=intercept)
        return SoftMarginPrimal(X, y, self.C, kernel=kernel, loss=self.loss, intercept=intercept)

    @property
    def __name__(self) -> str:  # pytest names a parameter by this
        return self.id

    def __repr__(self) -> str:
        return self.id
