"""Restate a problem so that it suits the arithmetic, and map its answer back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.support.arrays import (
    Vector,
    centre_of,
    dense,
    first_identical,
    group_sums,
    shifted,
    used_columns,
    with_rows,
)
from svmqp.terms.form import middle
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point
from svmqp.terms.solver.finish import Iterate
from svmqp.terms.solver.spaces import FeatureSpace

DENSE_FILL, DENSE_ENTRIES = 1 / 4, 2**17  # features this full, or this few, multiply faster dense


class Merged:
    """A smaller instance, in which rows with the same x and y are one row of their total weight."""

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
        """Return the point on the merged rows. A β is exactly on a bound if all its parts are."""
        terms, merged = self.original.terms, self.instance.terms
        beta = terms.clip(point.beta)
        summed = self._sums(beta)
        for own, bound in ((terms.lower, merged.lower), (terms.upper, merged.upper)):
            summed = np.where(self._sums(1.0 * (beta != own)) > 0, summed, bound)
        return replace(point, beta=summed, xi=None)

    def scatter(self, point: Point) -> Point:
        """Return the point on the original rows. A β on its bound is exactly on theirs."""
        if self.instance is self.original:
            return point
        terms, merged = self.original.terms, self.instance.terms
        beta = terms.clip(self.shares(point.beta))
        for own, bound in ((terms.lower, merged.lower), (terms.upper, merged.upper)):
            beta = np.where(self.shares(point.beta == bound) > 0, own, beta)
        return replace(point, beta=beta)

    def shares(self, totals: Any) -> Vector:
        """Return each merged term's total divided among its rows, in proportion to weight."""
        shares = np.zeros((len(self.original.suffixes), self.original.n))
        fractions = self.original.weights[self._included] / self._weights[self.group]
        shares[:, self._included] = self.instance.by_row(totals)[:, self.group] * fractions
        return shares.ravel()

    def _sums(self, values: Vector) -> Vector:
        if self.instance is self.original:
            return values
        lines = self.original.by_row(values)[:, self._included]
        return np.concatenate([group_sums(self.group, line) for line in lines])


class Coordinates:
    """A change of variables that reduces rounding, between a `Point` and an `Iterate`.

    b is measured from its optimum at w = 0. Explicit features are centred, lose their empty
    columns, and are repeated for each term.
    """

    def __init__(self, data: Instance) -> None:
        terms = data.terms
        self._origin = np.zeros(len(terms.sums))
        if terms.constrained and np.isfinite(terms.upper - terms.lower).all():
            # At tiny C, b is within rounding of its value at w = 0; measure it from there.
            self._origin = middle(*terms.best_intercepts(np.zeros(len(terms))))
        self.terms = replace(terms, target=terms.target - terms.per_term(self._origin))
        self.features: FeatureSpace | None = None
        if data.explicit:
            Z = data.features
            self._width, self._columns = Z.shape[1], np.arange(Z.shape[1])
            if sp.issparse(Z):
                self._columns = used_columns(Z) if Z.nnz else self._columns[:1]
                Z = Z[:, self._columns]
                Z = dense(Z) if np.prod(Z.shape) < max(Z.nnz / DENSE_FILL, DENSE_ENTRIES) else Z
            self._centre = centre_of(Z) if terms.constrained else np.zeros(Z.shape[1])
            # Σβ is known, so what centring takes from Σβφ is a constant.
            constant = terms.sums.sum() * self._centre
            centred = data.by_term(shifted(Z, self._centre))
            self.features = FeatureSpace(centred, terms.f_scale, constant, np.abs(constant))

    def to_iterate(self, point: Point) -> Iterate:
        beta, b = self.terms.clip(point.beta), point.b - self._origin
        if self.features is None:
            return Iterate(beta, beta, b, 0.0)
        w = np.zeros(len(self._columns)) if point.w is None else point.w[self._columns]
        return Iterate(beta, w, b + self._centre @ w, 0.0)

    def to_point(self, current: Iterate) -> Point:
        beta, b = current.beta + 0.0, current.b + self._origin
        if self.features is None:
            return Point(beta, b)
        w = with_rows(np.zeros(self._width), self._columns, current.w)
        return Point(beta, b - self._centre @ current.w, w)
