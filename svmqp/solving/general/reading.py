"""Read a point of the standard form in the formulation's own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.formulations import Formulation
from svmqp.formulations.standard_form import StandardForm
from svmqp.kernels import Polynomial
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.general_qp import GeneralPoint
from svmqp.problem.point import Point
from svmqp.results.solution import Solution
from svmqp.support.arrays import EPS, Vector, squared_norms


def as_solution(formulation: Formulation, point: GeneralPoint, tol: float) -> Solution:
    """A primal's w is its variable's value, and α < C does not rule out slack."""
    data = formulation.instance
    plane = Evaluation.of(data, plane_point(formulation, point))
    if plane.point.xi is None:
        plane = replace(plane, point=replace(plane.point, xi=plane.shortfall))
    if point.limbs is not None and point.qp.sign > 0 and data.explicit:
        # A dual's K is rounded already, so more digits of α would not bring f closer.
        x, places = point.limbs[0], point.qp.variables
        w = next(x[:, places[name]] for name in ("w_features", "w") if name in places)
        b = next((x[:, places[k]] for k in ("b_features", "b") if k in places), 0 * w[:, :1])
        plane = replace(plane, point=replace(plane.point, plane_limbs=np.hstack([w, b])))
    if is_factored(formulation, point.qp):
        # ΦΦᵀ misses Kᵢⱼ by about ε‖φᵢ‖‖φⱼ‖, and the objective moves as βᵀKβ does.
        reach = np.abs(plane.dual_coef) @ np.sqrt(squared_norms(data.features))
        point = replace(point, feature_doubt=float(EPS * reach**2))
    elif has_rounded_monomials(formulation, point.qp):  # each moves f by its share of |Φ||w|
        point = replace(point, feature_doubt=float(EPS * np.abs(plane.dual_coef) @ plane.sizes))
    return Solution(formulation, plane, tol, _by_name(formulation, point), point)


def plane_point(formulation: Formulation, point: GeneralPoint) -> Point:
    return formulation.point(*_by_name(formulation, point))


def is_factored(formulation: Formulation, qp: StandardForm) -> bool:
    """Whether it is a primal over a Cholesky factor of the Gram matrix."""
    return qp.sign > 0 and not formulation.instance.explicit


def has_rounded_monomials(formulation: Formulation, qp: StandardForm) -> bool:
    """Whether it is a primal over explicit features other than X itself."""
    kernel = formulation.kernel
    explicit = qp.sign > 0 and formulation.instance.explicit
    return explicit and isinstance(kernel, Polynomial) and (kernel.degree, kernel.gamma) != (1, 1)


def unpacked(vector: Vector, places: dict[str, slice], items: Mapping[str, Any]) -> dict[str, Any]:
    return {k: vector[place].reshape(items[k].shape, order="F") for k, place in places.items()}


def _by_name(formulation: Formulation, point: GeneralPoint) -> tuple[Any, Any]:
    values = unpacked(point.x, point.qp.variables, formulation.variables)
    return values, unpacked(point.y, point.qp.rows, formulation.constraints)
