"""Scale each feature by what the training rows show of it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from svmqp.support.arrays import Matrix, Rows, Vector, dense


class Scaling(NamedTuple):
    """The map that takes each feature's `low` to −1 and its `high` to +1, or a constant to 0."""

    kind: str
    """Either "minmax", from the extremes, or "standard", from mean ± standard deviation."""
    low: Vector
    high: Vector

    @classmethod
    def of(cls, kind: str, X: Rows) -> Scaling:
        X = dense(X)
        low, high = X.min(axis=0), X.max(axis=0)
        if kind == "standard":
            mean, deviation = X.mean(axis=0), X.std(axis=0) * (low < high)
            low, high = mean - deviation, mean + deviation
        return cls(kind, low, high)

    def __call__(self, X: Rows) -> Matrix:
        width = self.high - self.low
        return np.where(width > 0, 2 * (dense(X) - self.low) / np.where(width, width, 1) - 1, 0.0)

    def inverse(self, X: Matrix) -> Matrix:
        return self.low + (X + 1) / 2 * (self.high - self.low)
