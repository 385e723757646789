"""The plane f(x) = w·φ(x) + b, which both primals declare in the same way."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from svmqp.arrays import Vector, stored_entries, weighted_sum
from svmqp.formulations.base import BYTES_PER_ENTRY, Formulation, Named
from svmqp.kernels import Linear
from svmqp.point import Point


@dataclass(frozen=True)
class Plane:
    f: cp.Expression
    """w·φ(xᵢ) + b on every row."""
    norm_squared: cp.Expression
    """‖w‖², plus b² if the intercept is penalized."""
    variables: dict[str, cp.Expression]


class Primal(Formulation):
    def _plane(self) -> Plane:
        data = self._instance
        entries = stored_entries(data.features) if data.explicit else data.n**2
        data.require_memory(
            BYTES_PER_ENTRY * (entries + 4 * data.n),
            f"Declaring the primal on {data.n:,} rows",
            "Solve with strategy='working_set', which declares it on a subset",
        )
        w = cp.Variable(data.features.shape[1], name=self._w_name)
        if data.intercept == "none":
            return Plane(data.features @ w, cp.sum_squares(w), self._w_entries(w))
        b = cp.Variable(name="b")
        norm_squared = cp.sum_squares(w)
        if data.intercept == "penalized":
            norm_squared += cp.square(b)
        return Plane(data.features @ w + b, norm_squared, self._w_entries(w) | {"b": b})

    @property
    def _w_name(self) -> str:
        return "w" if self.kernel == Linear() else "w_features"

    def _w_entries(self, w: Any) -> dict[str, Any]:
        """The weights by name. Every linear kernel has a "w" in the user's coordinates."""
        if isinstance(self.kernel, Linear) and self._w_name != "w":
            width = self._instance.X.shape[1]
            return {"w_features": w, "w": math.sqrt(self.kernel.gamma) * w[:width]}
        return {self._w_name: w}

    def _point(self, values: Named, multipliers: Named) -> Point:
        b = float(values.get("b", 0.0))
        return Point(multipliers["margin"], b, values[self._w_name], values.get("xi"))

    def _named(self, point: Point, xi: Vector, margins: Vector) -> tuple[Named, Named]:
        data = self._instance
        w = weighted_sum(data.features, point.alpha * data.y) if point.w is None else point.w
        values = {self._w_name: w} | ({} if data.intercept == "none" else {"b": point.b})
        return values, {"margin": point.alpha}
