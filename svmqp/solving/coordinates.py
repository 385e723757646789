"""Coordinates that suit the arithmetic, and the way back to the user's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.problem.terms import middle
from svmqp.solving.linear.spaces import FeatureSpace
from svmqp.solving.newton.iterate import Iterate
from svmqp.support.arrays import centre_of, dense, shifted, used_columns, with_rows

DENSE_FILL, DENSE_ENTRIES = 1 / 4, 2**17  # features this full, or this few, multiply faster dense


class Coordinates:
    """b from a nearby origin, and explicit features centred, compacted and listed by term."""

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
            held = terms.sums.sum() * self._centre
            centred = data.by_term(shifted(Z, self._centre))
            self.features = FeatureSpace(centred, terms.f_scale, held, np.abs(held))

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
