"""A machine's primal, over the plane f(x) = w·φ(x) + b."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from svmqp.data.predictor import to_plane
from svmqp.formulations import latex
from svmqp.formulations.base import Formulation
from svmqp.formulations.changes import completed
from svmqp.formulations.dual import Dual
from svmqp.formulations.machine_formulation import WITHOUT_DECLARING, MachineFormulation
from svmqp.formulations.model import Model
from svmqp.formulations.planes import PlaneNames
from svmqp.kernels import Linear
from svmqp.machines.declaration import Declaration, Named, Plane, plane_names
from svmqp.support.arrays import Mask, Vector
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Point, intercept

OPPOSITE = "_opposite"  # ends the names on the negative side of a two-sided term


class Primal(MachineFormulation):
    """The primal of any machine, over the plane f(x) = w·φ(x) + b.

    A built-in machine has the variables "w" ("w_features" with a kernel), "b", "xi" and its own,
    and the constraints "margin", with multiplier α, and "slack". For example:

        svmqp.solve(svmqp.Primal(svmqp.machines.EpsilonSVR(C=1), X, y))
    """

    def _without_terms(self) -> Model:
        return Model.of_machine(self.instance, repr(self))

    def _with_terms(self) -> Declaration:
        plane = self._plane()
        if not self.machine.is_own:
            return self.machine.primal(plane, self.instance.sample)
        # Whatever the user calls things, the multiplier of "plane" is then dual_coef.
        f = cp.Variable(self.instance.n, name="f")
        given = Declaration(cp.Minimize(0), plane.variables | {"f": f}, {"plane": f == plane.f})
        plane.f = f
        stated = self.machine.primal(plane, self.instance.rows_for_primal)
        return completed(stated, given, f"{type(self.machine).__name__}.primal")

    def _plane(self) -> Plane:
        data = self.instance
        plane = Plane.on(data, len(data.suffixes), WITHOUT_DECLARING)
        plane.variables |= self.aliases(plane.variables)
        return plane

    def dual(self) -> Formulation:
        """Return the machine's `Dual` on the same data."""
        return Dual.of(self.instance)

    @property
    def plane_names(self) -> tuple[PlaneNames]:
        return (PlaneNames(*plane_names(self.instance)),)

    @property
    def _w_name(self) -> str:
        return plane_names(self.instance)[0]

    @property
    def _b_name(self) -> str:
        return plane_names(self.instance)[1]

    @property
    def _signed(self) -> Mask:
        """The terms whose β has no bound. One equality, with a signed ξ, declares each of them."""
        data = self.instance
        boundless = np.isinf(data.terms.lower) & np.isinf(data.terms.upper)
        return data.by_row(boundless).any(axis=1).repeat(data.n)

    def aliases(self, values: Named) -> dict[str, Any]:
        """Return the "w" and "b" of f(x) = w·x + b, for a linear kernel with a γ or an offset."""
        if not isinstance(self.kernel, Linear) or self._w_name == "w":
            return {}
        w, b = to_plane(self.kernel, values["w_features"], values.get(self._b_name, 0.0))
        return {"w": w, "b": b} if self.kernel.offset else {"w": w}

    def layout(self) -> latex.Layout:
        return latex.primal(self.instance) or super().layout()

    def point(self, values: Named, multipliers: Named) -> Point:
        def joined(named: Named, name: str, other_side: float) -> Vector:
            names = [name + suffix for suffix in self.instance.suffixes]
            return np.concatenate(
                [named[own] + other_side * named.get(own + OPPOSITE, 0.0) for own in names]
            )

        spread = np.mean(values[self.machine.spread]) if self.machine.spread else None
        b = self._multipliers(values.get(self._b_name, 0.0), spread)
        if self.machine.is_own:
            dual_coef = multipliers["plane"] / self.machine.objective_scale
            return Point(self.instance.terms.split(dual_coef), b, values[self._w_name])
        beta = self.instance.terms.sign * joined(multipliers, "margin", -1.0)
        has_slack = all("xi" + suffix in values for suffix in self.instance.suffixes)
        xi = joined(values, "xi", 1.0) / self.machine.objective_scale if has_slack else None
        if xi is not None:
            xi = np.where(self._signed, np.abs(xi), xi)
            xi += joined(values, "excess", 1.0) if "excess" in values else 0.0
        return Point(beta, b, values[self._w_name], xi)

    def named(self, answer: Evaluation) -> tuple[Named, Named]:
        point, dual_coef, xi, own = answer.point, answer.dual_coef, answer.xi, answer.values
        data, terms = self.instance, self.instance.terms
        values: dict[str, Any] = {self._w_name: point.predictor(data).w_features}
        if terms.has_intercept:
            values[self._b_name] = intercept(data, point.b)
        if self.machine.is_own:
            return values | dict(own), {"plane": self.machine.objective_scale * dual_coef}
        multipliers, deviations = {}, answer.significant_gradient + terms.ridge * point.beta
        for ending, direction in (("", terms.sign), (OPPOSITE, -terms.sign)):
            alpha = np.maximum(direction * point.beta, np.where(self._signed, -np.inf, 0)) + 0.0
            cap, other_side = (
                direction * terms.ends(direction),
                terms.two_sided & (direction * deviations < 0),
            )
            slack = np.where(other_side, np.where(self._signed, -xi, 0.0), xi)
            capped = np.isfinite(cap)
            for suffix, place in self._blocks():
                if ending and (self._signed[place].any() or not terms.two_sided[place].any()):
                    continue
                multipliers["margin" + suffix + ending] = alpha[place]
                if not terms.hard[place].any():
                    values["xi" + suffix + ending] = self.machine.objective_scale * slack[place]
                if not (terms.hard | self._signed)[place].any():
                    multipliers["slack" + suffix + ending] = np.where(capped, cap - alpha, 0.0)[
                        place
                    ]
                if (capped & (terms.ridge > 0))[place].any():  # the loss is linear past r·cap
                    squared = np.where(alpha < cap, slack, terms.ridge * alpha)
                    values["xi" + suffix + ending] = squared[place]
                    values["excess" + suffix + ending] = (slack - squared)[place]
        return values | dict(own), multipliers
