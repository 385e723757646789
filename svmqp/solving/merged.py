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
    """Identical rows with one target become one row with the sum of their weights."""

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
        """A merged β is on a bound, exactly, if all its parts are."""
        terms, merged = self.original.terms, self.instance.terms
        beta = terms.clip(point.beta)
        summed = self._sums(beta)
        for own, bound in ((terms.lower, merged.lower), (terms.upper, merged.upper)):
            summed = np.where(self._sums(1.0 * (beta != own)) > 0, summed, bound)
        return replace(point, beta=summed, xi=None)

    def scatter(self, point: Point) -> Point:
        """Back to the original rows. A β on its bound stays exactly on theirs."""
        if self.instance is self.original:
            return point
        terms, merged = self.original.terms, self.instance.terms
        beta = terms.clip(self.shares(point.beta))
        for own, bound in ((terms.lower, merged.lower), (terms.upper, merged.upper)):
            beta = np.where(self.shares(point.beta == bound) > 0, own, beta)
        return replace(point, beta=beta)

    def shares(self, totals: Any) -> Vector:
        """Divide each merged term's total among its rows, in proportion to their weights."""
        shares = np.zeros((len(self.original.suffixes), self.original.n))
        fractions = self.original.weights[self._included] / self._weights[self.group]
        shares[:, self._included] = self.instance.by_row(totals)[:, self.group] * fractions
        return shares.ravel()

    def _sums(self, values: Vector) -> Vector:
        if self.instance is self.original:
            return values
        lines = self.original.by_row(values)[:, self._included]
        return np.concatenate([group_sums(self.group, line) for line in lines])
