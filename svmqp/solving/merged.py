"""An instance without its excluded and repeated rows, and the way back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.support.arrays import Vector, group_sums
from svmqp.support.duplicates import first_identical


class Merged:
    """Identical rows with one label become one row with the sum of their weights."""

    def __init__(self, original: Instance) -> None:
        self.original = original
        self._included = np.flatnonzero(original.included)
        everything = len(self._included) == original.n
        X = original.X if everything else original.X[self._included]
        first = first_identical(X, original.y[self._included])
        is_first = first == np.arange(len(first))
        self.group = (np.cumsum(is_first) - 1)[first]
        self._weights = group_sums(self.group, original.weights[self._included])
        unchanged = everything and is_first.all()
        rows = self.representatives = self._included[is_first]
        self.instance = original if unchanged else original.take(rows, self._weights)

    def gather(self, point: Point) -> Point:
        alpha = np.clip(point.alpha, 0, self.original.upper)[self._included]
        summed = group_sums(self.group, alpha)
        room = np.bincount(self.group, alpha < self.original.upper[self._included])
        return replace(point, alpha=np.where(room > 0, summed, self.instance.upper))

    def scatter(self, point: Point) -> Point:
        """Back to the original rows. An α on its bound stays exactly on theirs."""
        if self.instance is self.original:
            return point
        bounded = self.shares(point.alpha == self.instance.upper) > 0
        upper = self.original.upper
        return replace(
            point, alpha=np.where(bounded, upper, np.minimum(self.shares(point.alpha), upper))
        )

    def shares(self, totals: Any) -> Vector:
        """Divide each merged row's total among its rows, in proportion to their weights."""
        shares = np.zeros(self.original.n)
        fractions = self.original.weights[self._included] / self._weights[self.group]
        shares[self._included] = totals[self.group] * fractions
        return shares
