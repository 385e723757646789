"""How the groups' multipliers enter the linear systems."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmqp.problem.terms import Terms
from svmqp.support.arrays import Matrix, Vector


@dataclass(frozen=True)
class Border:
    """E, the curvature ρ, and a lift λ.

    Adding λEEᵀ to the Gram matrix keeps it regular when there is one more free term per group
    than its rank, and changes no solution.
    """

    members: Matrix
    """E: a column for each group, with 1 on its terms. Without an intercept it is zero."""
    curvature: float
    lift: float = 0.0

    @classmethod
    def of(cls, terms: Terms, places: Any = slice(None)) -> Border:
        members = (np.eye(len(terms.sums)) * terms.has_intercept)[terms.group[places]]
        return cls(members, terms.curvature if terms.has_intercept else 0.0)

    def lifted(self, lift: float) -> Border:
        return replace(self, lift=lift if self.members.any() else 0.0)

    def lifted_for(self, diagonal: Vector) -> Border:
        """With a lift that adds an eigenvalue of the size of a diagonal entry."""
        return self.lifted(float(diagonal.mean() / len(diagonal)) or 1.0)

    def between(self) -> Any:
        """λEEᵀ, as a number if its entries are all equal."""
        if self.members.shape[1] == 1:
            return self.lift
        return self.lift * self.members @ self.members.T

    def times(self, x: Vector) -> Vector:
        return self.members @ (self.lift * (x @ self.members))

    @property
    def idle(self) -> Any:
        """The groups whose multiplier these terms do not determine."""
        return ~self.members.any(axis=0) & (self.curvature == 0)
