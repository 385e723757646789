"""A machine's primal, over the plane f(x) = w·φ(x) + b."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from svmqp.formulations import latex
from svmqp.formulations.base import BYTES_PER_ENTRY, Named
from svmqp.formulations.side import Side
from svmqp.kernels import Linear
from svmqp.problem.declaration import Declaration, Plane
from svmqp.problem.point import Point, intercept, to_plane
from svmqp.support.arrays import Vector, stored_entries, weighted_sum

OPPOSITE = "_opposite"  # ends the names on the negative side of a two-sided term


class Primal(Side):
    """The primal of any machine in `svmqp.machines`.

    Variables "w" ("w_features" with a kernel), "b", "xi" and the machine's own; constraints
    "margin", with multiplier α, and "slack".
    """

    def _declare(self) -> Declaration:
        return self.machine.primal(self._plane(), self.instance.sample)

    def _plane(self) -> Plane:
        data = self.instance
        entries = stored_entries(data.features) if data.explicit else data.n**2
        data.require_memory(
            BYTES_PER_ENTRY * (entries + 4 * data.n) * len(data.suffixes),
            f"Declaring the primal on {data.n:,} rows",
            "Solve with refine=True and strategy='working_set', which declares a subset",
        )
        w = cp.Variable(data.features.shape[1], name=self._w_name)
        f, norm_squared, b = data.features @ w, cp.sum_squares(w), cp.Constant(0.0)
        variables = {self._w_name: w}
        if data.intercept != "none":
            variables[self._b_name] = b = cp.Variable(name=self._b_name)
            f += b
            if data.intercept == "penalized":
                norm_squared += cp.square(b)
        return Plane(f, b, norm_squared, variables | self.aliases(variables))

    @property
    def _w_name(self) -> str:
        return "w" if self.kernel == Linear() else "w_features"

    @property
    def _b_name(self) -> str:
        return "b_features" if isinstance(self.kernel, Linear) and self.kernel.offset else "b"

    def aliases(self, values: Named) -> dict[str, Any]:
        """Every linear kernel has a "w" and "b" with f(x) = w·x + b, whatever its γ and offset."""
        if not isinstance(self.kernel, Linear) or self._w_name == "w":
            return {}
        w, b = to_plane(self.kernel, values["w_features"], values.get(self._b_name, 0.0))
        return {"w": w, "b": b} if self.kernel.offset else {"w": w}

    def layout(self) -> latex.Layout | None:
        return latex.primal(self.instance)

    def point(self, values: Named, multipliers: Named) -> Point:
        def joined(named: Named, name: str, other_side: float) -> Vector:
            names = [name + suffix for suffix in self.instance.suffixes]
            return np.concatenate(
                [named[own] + other_side * named.get(own + OPPOSITE, 0.0) for own in names]
            )

        beta = self.instance.terms.sign * joined(multipliers, "margin", -1.0)
        b = self._multipliers(values.get(self._b_name, 0.0), values.get(self.machine.spread or ""))
        has_slack = all("xi" + suffix in values for suffix in self.instance.suffixes)
        xi = joined(values, "xi", 1.0) if has_slack else None
        return Point(beta, b, values[self._w_name], xi)

    def named(self, point: Point, xi: Vector, gradient: Vector) -> tuple[Named, Named]:
        data, terms = self.instance, self.instance.terms
        w = weighted_sum(data.features, data.row_sums(point.beta)) if point.w is None else point.w
        values: dict[str, Any] = {self._w_name: w}
        if terms.has_intercept:
            values[self._b_name] = intercept(data, point.b)
        multipliers, deviations = {}, gradient + terms.ridge * point.beta
        for ending, way in (("", terms.sign), (OPPOSITE, -terms.sign)):
            alpha = np.maximum(way * point.beta, 0) + 0.0
            unused = np.where(terms.ridge > 0, 0.0, way * terms.ends(way) - alpha)
            slack = np.where(terms.two_sided & (way * deviations < 0), 0.0, xi)
            for suffix, place in self._blocks():
                if ending and not terms.two_sided[place].any():
                    continue
                multipliers["margin" + suffix + ending] = alpha[place]
                if not terms.hard[place].any():
                    values["xi" + suffix + ending] = slack[place]
                    multipliers["slack" + suffix + ending] = unused[place]
        return values | self.machine.values(point.b), multipliers
