"""The problems of other libraries' linear classifiers that are not a machine's."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from svmqp.formulations.model import Model
from svmqp.machines.declaration import Plane
from svmqp.support.arrays import Rows, Vector


def _plane(X: Rows, intercept: str, scaling: float) -> tuple[Plane, cp.Expression]:
    """A plane and its penalized weights, of which b/scaling may be one."""
    plane = Plane(X, intercept="none" if intercept == "none" else "free")
    return plane, cp.hstack([plane.w, plane.b / scaling]) if intercept == "penalized" else plane.w


def elastic(
    machine: Any,
    X: Rows,
    y: Any,
    weights: Vector,
    intercept: str,
    scaling: float,
    l2: float,
    l1: float,
) -> Model:
    """minimise l2·½‖w‖² + l1·‖w‖₁ + ΣCᵢξᵢ, with a CSVC's C, and with ξᵢ² if its loss is squared."""
    (plane, w), xi = _plane(X, intercept, scaling), cp.Variable(len(y), name="xi")
    cost = (machine.C * weights) @ (xi if machine.loss == "hinge" else cp.square(xi))
    for share, penalty in ((l2, cp.sum_squares(w) / 2), (l1, cp.norm1(w))):
        cost = cost + share * penalty if share else cost
    signs = np.where(y == np.unique(y)[1], 1.0, -1.0)
    constraints = {"margin": cp.multiply(signs, plane.f) >= 1 - xi, "slack": xi >= 0}
    return Model(cp.Minimize(cost), constraints, plane=plane, y=y)


def crammer_singer(X: Rows, y: Any, costs: Vector, intercept: str, scaling: float) -> Model:
    """minimise ½Σₘ‖wₘ‖² + ΣCᵢξᵢ, with f_yᵢ(xᵢ) − fₘ(xᵢ) ≥ [m ≠ yᵢ] − ξᵢ for each class m."""
    member = (y == np.unique(y)[:, None]).astype(float)
    planes, weights = zip(*(_plane(X, intercept, scaling) for _ in member), strict=True)
    xi = cp.Variable(len(y), name="xi")
    own = sum(cp.multiply(rows, plane.f) for rows, plane in zip(member, planes, strict=True))
    constraints = {
        f"margin_{m}": own - plane.f >= 1 - member[m] - xi for m, plane in enumerate(planes)
    }
    cost = sum(map(cp.sum_squares, weights)) / 2 + costs @ xi
    return Model(cp.Minimize(cost), constraints, plane=list(planes), y=y)
