"""A machine's dual, over the span of the rows in feature space."""

from __future__ import annotations

from typing import Any

import numpy as np

from svmqp.formulations import latex
from svmqp.formulations.base import BYTES_PER_ENTRY, Named
from svmqp.formulations.side import Side
from svmqp.problem.declaration import Declaration, Span
from svmqp.problem.point import Point, intercept
from svmqp.support.arrays import Vector, weighted_sum


class Dual(Side):
    """The dual of any machine in `svmqp.machines`.

    Variable "alpha"; constraints "lower" and "upper", "balance", with multiplier b, and for a
    machine with two sums "budget".
    """

    def _declare(self) -> Declaration:
        return self.machine.dual(self._span(), self.instance.sample)

    def _span(self) -> Span:
        data = self.instance
        data.require_memory(
            BYTES_PER_ENTRY * data.n**2,
            f"Declaring the dual, with its {data.n:,} × {data.n:,} matrix,",
            "Solve with refine=True and strategy='working_set', which declares a subset",
        )
        K = data.gram.block()
        K = (K + K.T) / 2 + (1.0 if data.intercept == "penalized" else 0.0)
        return Span(K, data.included, data.intercept == "free")

    def layout(self) -> latex.Layout | None:
        return latex.dual(self.instance)

    def point(self, values: Named, multipliers: Named) -> Point:
        data = self.instance
        beta = data.terms.sign * np.concatenate([values["alpha" + s] for s in data.suffixes])
        b = beta.sum() if data.intercept == "penalized" else multipliers.get("balance", 0.0)
        w = weighted_sum(data.features, data.row_sums(beta)) if data.explicit else None
        return Point(beta, self._multipliers(b, multipliers.get("budget")), w)

    def named(self, point: Point, xi: Vector, gradient: Vector) -> tuple[Named, Named]:
        data, terms = self.instance, self.instance.terms
        values, multipliers = dict[str, Any](), dict[str, Any]()
        for name, way in (("lower", -terms.sign), ("upper", terms.sign)):
            bound = terms.ends(way)
            pressure = np.maximum(way * gradient, 0) * (point.beta == bound)
            for suffix, place in self._blocks():
                values["alpha" + suffix] = (terms.sign * point.beta + 0.0)[place]
                if (bounded := np.isfinite(bound[place])).any():
                    multipliers[name + suffix] = pressure[place][bounded]
        if terms.constrained:
            multipliers["balance"] = intercept(data, point.b)
        if self.machine.spread:
            multipliers["budget"] = self.machine.values(point.b)[self.machine.spread]
        return values, multipliers
