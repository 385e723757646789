"""The plane f(x) = w·φ(x) + b, which both primals declare in the same way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from svmqp.formulations import latex
from svmqp.formulations.base import BYTES_PER_ENTRY, Formulation, Named
from svmqp.kernels import Linear
from svmqp.problem.point import Point, to_plane
from svmqp.support.arrays import Vector, stored_entries, weighted_sum


@dataclass(frozen=True)
class Plane:
    f: cp.Expression
    """w·φ(xᵢ) + b on every row."""
    norm_squared: cp.Expression
    """‖w‖², plus b² if the intercept is penalized."""
    variables: dict[str, cp.Expression]


class Primal(Formulation):
    def _plane(self) -> Plane:
        data = self.instance
        entries = stored_entries(data.features) if data.explicit else data.n**2
        data.require_memory(
            BYTES_PER_ENTRY * (entries + 4 * data.n),
            f"Declaring the primal on {data.n:,} rows",
            "Solve with refine=True and strategy='working_set', which declares a subset",
        )
        w = cp.Variable(data.features.shape[1], name=self._w_name)
        f, norm_squared = data.features @ w, cp.sum_squares(w)
        variables = {self._w_name: w}
        if data.intercept != "none":
            variables[self._b_name] = b = cp.Variable(name=self._b_name)
            f += b
            if data.intercept == "penalized":
                norm_squared += cp.square(b)
        return Plane(f, norm_squared, variables | self._aliases(variables))

    @property
    def _w_name(self) -> str:
        return "w" if self.kernel == Linear() else "w_features"

    @property
    def _b_name(self) -> str:
        return "b_features" if isinstance(self.kernel, Linear) and self.kernel.offset else "b"

    def _aliases(self, values: Named) -> dict[str, Any]:
        """Every linear kernel has a "w" and "b" with f(x) = w·x + b, whatever its γ and offset."""
        if not isinstance(self.kernel, Linear) or self._w_name == "w":
            return {}
        w, b = to_plane(self.kernel, values["w_features"], values.get(self._b_name, 0.0))
        return {"w": w, "b": b} if self.kernel.offset else {"w": w}

    def _formula(self) -> latex.Formula:
        return latex.primal(self.instance)

    def _point(self, values: Named, multipliers: Named) -> Point:
        b = float(values.get(self._b_name, 0.0))
        return Point(multipliers["margin"], b, values[self._w_name], values.get("xi"))

    def _named(self, point: Point, xi: Vector, margins: Vector) -> tuple[Named, Named]:
        data = self.instance
        w = weighted_sum(data.features, point.alpha * data.y) if point.w is None else point.w
        values = {self._w_name: w} | ({} if data.intercept == "none" else {self._b_name: point.b})
        return values, {"margin": point.alpha}
