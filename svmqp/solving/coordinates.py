"""Coordinates that suit the arithmetic, and the way back to the user's."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.solving.linear.spaces import FeatureSpace
from svmqp.solving.newton.iterate import Box, Iterate, with_rows
from svmqp.support.arrays import centre_of, dense, shifted, used_columns


class Coordinates:
    """β in place of α, b from a nearby origin, and explicit features centred and compacted."""

    def __init__(self, data: Instance) -> None:
        self._y, free_b = data.y, data.intercept == "free"
        # At tiny C, b is within rounding of the heavier class's label; measure it from there.
        self._origin = float(np.sign(data.y @ data.weights)) if free_b and not data.hard else 0.0
        self.box = Box.of(data, self._origin)
        self.features: FeatureSpace | None = None
        if data.explicit:
            Z = data.features
            self._width, self._columns = Z.shape[1], np.arange(Z.shape[1])
            if sp.issparse(Z):
                self._columns = used_columns(Z) if Z.nnz else self._columns[:1]
                Z = Z[:, self._columns]
                Z = dense(Z) if np.prod(Z.shape) < max(4 * Z.nnz, 2**17) else Z
            self._centre = centre_of(Z) if free_b else np.zeros(Z.shape[1])
            self.features = FeatureSpace.of(shifted(Z, self._centre))

    def to_iterate(self, point: Point) -> Iterate:
        beta, b = self.box.clip(point.alpha * self._y), point.b - self._origin
        if self.features is None:
            return Iterate(beta, beta, b, 0.0)
        w = np.zeros(len(self._columns)) if point.w is None else point.w[self._columns]
        return Iterate(beta, w, b + float(self._centre @ w), 0.0)

    def to_point(self, at: Iterate) -> Point:
        alpha, b = np.abs(at.beta), at.b + self._origin
        if self.features is None:
            return Point(alpha, b)
        w = with_rows(np.zeros(self._width), self._columns, at.w)
        return Point(alpha, b - float(self._centre @ at.w), w)
