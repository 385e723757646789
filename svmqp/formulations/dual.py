"""A machine's dual, over the span of the rows in feature space."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.formulations import latex
from svmqp.formulations.base import DerivedDual, Formulation
from svmqp.formulations.machine_formulation import WITHOUT_DECLARING, MachineFormulation
from svmqp.formulations.model import Model
from svmqp.formulations.planes import multiplier_place, picking
from svmqp.machines.declaration import BYTES_PER_ENTRY, Declaration, Named, Span
from svmqp.support.arrays import weighted_sum
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Point, intercept

SUMS = ("balance", "budget")


class Dual(MachineFormulation):
    """The dual of any machine, in which the rows appear only through the kernel.

    A built-in machine has the variable "alpha", and the constraints "lower", "upper" and "balance",
    whose multiplier is b. A ν-machine has a second sum, "budget". A machine that states only its
    primal gets the Lagrangian dual of that. For example:

        svmqp.solve(svmqp.Dual(svmqp.machines.NuSVC(nu=0.2), X, y))
    """

    def _without_terms(self) -> DerivedDual:
        return DerivedDual(Model.of_machine(self.instance, repr(self).replace("Dual", "Primal", 1)))

    def _with_terms(self) -> Declaration:
        span = self._span()
        return self.machine.dual(span, self.instance.sample) or self._from_terms(span)

    def _from_terms(self, span: Span) -> Declaration:
        """Return the dual that the machine's terms state, for one that declares none of its own."""
        data, terms = self.instance, self.instance.terms
        alphas = {"alpha" + s: cp.Variable(data.n, name="alpha" + s) for s in data.suffixes}
        floor, cap = np.sort([terms.sign * terms.lower, terms.sign * terms.upper], axis=0)
        constraints, betas = dict[str, cp.Constraint](), []
        for (suffix, place), alpha in zip(self._blocks(), alphas.values(), strict=True):
            constraints |= span.box(alpha, cap[place], suffix, floor[place])
            betas.append(cp.multiply(terms.sign[place], alpha))
        beta, total = cp.hstack(betas), terms.sums.sum()
        gain = (terms.target + data.origin) @ beta - data.origin * total
        cost = span.norm_squared(sum(betas[1:], betas[0])) + terms.ridge @ cp.square(beta)
        constraints |= span.balance(cp.sum(beta) == total)
        if self.machine.spread:
            constraints["budget"] = (2 * terms.group - 1) @ beta == terms.sums[1] - terms.sums[0]
        objective = cp.Maximize(self.machine.objective_scale * (gain - cost / 2))
        return Declaration(objective, dict(alphas), constraints)

    def _span(self) -> Span:
        data = self.instance
        data.require_memory(
            BYTES_PER_ENTRY * data.n**2,
            f"Declaring the dual, with its {data.n:,} × {data.n:,} matrix,",
            WITHOUT_DECLARING,
        )
        K = data.gram.block()
        K = (K + K.T) / 2 + (1.0 if data.intercept == "penalized" else 0.0)
        return Span(K, data.included, data.intercept == "free")

    def layout(self) -> latex.Layout:
        return latex.dual(self.instance) or super().layout()

    def plane_functions(self, model: Formulation) -> sp.csr_array | None:
        if "balance" not in model.qp.rows:
            return None
        b = picking([multiplier_place(model.qp, "balance")], sum(model.qp.A.shape))
        return b / self.machine.objective_scale  # α gives w, and it does not move with b

    def point(self, values: Named, multipliers: Named) -> Point:
        data = self.instance
        beta = data.terms.sign * np.concatenate([values["alpha" + s] for s in data.suffixes])
        b, spread = (multipliers.get(k, 0.0) / self.machine.objective_scale for k in SUMS)
        b = beta.sum() if data.intercept == "penalized" else b
        w = weighted_sum(data.features, data.row_sums(beta)) if data.explicit else None
        return Point(beta, self._multipliers(b, spread), w)

    def named(self, answer: Evaluation) -> tuple[Named, Named]:
        point, gradient, own = answer.point, answer.significant_gradient, answer.values
        data, terms = self.instance, self.instance.terms
        values, multipliers = dict[str, Any](), dict[str, Any]()
        for name, direction in (("lower", -terms.sign), ("upper", terms.sign)):
            bound = terms.ends(direction)
            pressure = np.maximum(direction * gradient, 0) * (point.beta == bound)
            for suffix, place in self._blocks():
                values["alpha" + suffix] = (terms.sign * point.beta + 0.0)[place]
                if (bounded := np.isfinite(bound[place])).any():
                    multipliers[name + suffix] = pressure[place][bounded]
        if terms.constrained:
            multipliers["balance"] = intercept(data, point.b)
        if self.machine.spread:
            multipliers["budget"] = own[self.machine.spread]
        return values, {k: self.machine.objective_scale * v for k, v in multipliers.items()}
