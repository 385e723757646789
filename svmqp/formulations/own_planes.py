"""Read a user's own planes from the answer to a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.formulations.base import QPModel, Reader
from svmqp.formulations.compilation import standard_form
from svmqp.formulations.plane import F_LABEL
from svmqp.formulations.rewriting import nodes
from svmqp.machines.tasks import Regressor
from svmqp.support.arrays import Vector
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point

SHIFT = "shift of f"


@dataclass(frozen=True, eq=False)
class PlanesReader(Reader):
    """A user's own planes, each with the names of its w and b."""

    instances: tuple[Instance, ...]
    names: tuple[tuple[str, str | None], ...]
    classes: NDArray[Any] | None = None

    def points(self, model: QPModel, x: Vector, y: Vector) -> list[Point]:
        values, found = model.named(x, y)[0], []
        for data, (w_name, b_name), slopes in zip(
            self.instances, self.names, model.slopes, strict=True
        ):
            w, b = values[w_name], float(values.get(b_name or "", 0.0))
            gap = data.terms.sign * (data.terms.target - data.features @ w - b)
            xi = np.abs(gap) if isinstance(data.machine, Regressor) else np.maximum(gap, 0)
            dual_coef = 0.0 - slopes.T @ np.append(1.0, y)
            found.append(Point(dual_coef, np.array([b]), w, xi))
        return found

    def slopes(self, model: QPModel) -> list[Any]:
        """Compile again with each f shifted by a variable, and keep those columns of q and A."""
        declared = model.declaration
        roots = [declared.objective, *declared.constraints.values()]
        shifts = {f"{SHIFT} {k}": cp.Variable(data.n) for k, data in enumerate(self.instances)}
        owners = {
            declared.variables[w_name].id: shift
            for (w_name, _), shift in zip(self.names, shifts.values(), strict=True)
        }
        changes = {
            id(node): node + owners[variable.id]
            for root in roots
            for node in nodes(root)
            if getattr(node, "label", None) == F_LABEL
            for variable in node.variables()
            if variable.id in owners
        }
        shifted = replace(declared, variables={}).substituted(changes)
        used = {variable.id for variable in shifted.problem.variables()}
        shifted.variables.update({k: shift for k, shift in shifts.items() if shift.id in used})
        qp = standard_form(shifted)
        whole = sp.vstack([sp.csr_array(qp.q[None, :]), qp.A], format="csc")
        return [
            whole[:, qp.variables[name]]
            if name in qp.variables
            else sp.csc_array((whole.shape[0], shift.size))
            for name, shift in shifts.items()
        ]
