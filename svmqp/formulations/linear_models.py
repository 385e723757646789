"""The problems that other libraries' linear classifiers solve and that no machine states.

They are declared here so that those libraries' fitted models can be audited.
"""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from svmqp.formulations.model import Model
from svmqp.machines import CSVC, Machine
from svmqp.machines.declaration import Plane
from svmqp.support.arrays import Rows, Vector


def _plane(X: Rows, intercept: str, scaling: float) -> tuple[Plane, cp.Expression]:
    """Return a plane and the vector that is regularised: w, or (w, b/scaling) if "penalized"."""
    plane = Plane(X, intercept="none" if intercept == "none" else "free")
    return plane, cp.hstack([plane.w, plane.b / scaling]) if intercept == "penalized" else plane.w


def elastic(
    machine: Machine,
    X: Rows,
    y: Any,
    weights: Vector,
    intercept: str,
    scaling: float,
    l2: float,
    l1: float,
) -> Model:
    """Return the SVM with an elastic-net penalty.

    It minimises l2·½‖w‖² + l1·‖w‖₁ + ΣCᵢξᵢ. The machine gives C, and says whether ξᵢ is squared.
    """
    assert isinstance(machine, CSVC)
    plane, w = _plane(X, intercept, scaling)
    xi = cp.Variable(len(y), name="xi")
    cost = (machine.C * weights) @ (xi if machine.loss == "hinge" else cp.square(xi))
    if l2:
        cost += l2 * (cp.sum_squares(w) / 2)
    if l1:
        cost += l1 * cp.norm1(w)
    signs = np.where(y == np.unique(y)[1], 1.0, -1.0)
    constraints = {"margin": cp.multiply(signs, plane.f) >= 1 - xi, "slack": xi >= 0}
    return Model(cp.Minimize(cost), constraints, plane=plane, y=y)


def crammer_singer(X: Rows, y: Any, costs: Vector, intercept: str, scaling: float) -> Model:
    """Return the multiclass SVM of Crammer and Singer, which has one plane for each class m.

    It minimises ½Σₘ‖wₘ‖² + ΣCᵢξᵢ subject to f_yᵢ(xᵢ) − fₘ(xᵢ) ≥ [m ≠ yᵢ] − ξᵢ.
    """
    member = (y == np.unique(y)[:, None]).astype(float)
    planes, weights = zip(*(_plane(X, intercept, scaling) for _ in member), strict=True)
    xi = cp.Variable(len(y), name="xi")
    true_f = sum(cp.multiply(rows, plane.f) for rows, plane in zip(member, planes, strict=True))
    constraints = {
        f"margin_{m}": true_f - plane.f >= 1 - member[m] - xi for m, plane in enumerate(planes)
    }
    cost = sum(map(cp.sum_squares, weights)) / 2 + costs @ xi
    return Model(cp.Minimize(cost), constraints, plane=list(planes), y=y)
