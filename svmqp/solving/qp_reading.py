"""Read a point of the standard form in the formulation's own terms."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.formulations.base import QPModel
from svmqp.kernels import Polynomial
from svmqp.solving.solution import Solution
from svmqp.support.arrays import EPS, squared_norms
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Instance


def as_solution(formulation: QPModel, point: QPPoint, tol: float) -> Solution:
    """A primal's w is its variable's value, and α < C does not rule out slack."""
    planes, doubt = [], 0.0
    found = zip(formulation.instances, formulation.points(point.x, point.y), strict=True)
    for k, (data, own) in enumerate(found):
        plane = Evaluation.of(data, own)
        own = replace(own, xi=plane.shortfall) if own.xi is None else own
        if point.limbs is not None and formulation.reader.names and data.explicit:
            # A dual's K is rounded already, so more digits of α would not bring f closer.
            x, places = point.limbs[0], point.qp.variables
            w_name, b_name = formulation.reader.names[k]
            b = x[:, places[b_name]] if b_name in places else np.zeros((len(x), 1))
            own = replace(own, plane_limbs=np.hstack([x[:, places[w_name]], b]))
        if is_factored(formulation):
            # ΦΦᵀ misses Kᵢⱼ by about ε‖φᵢ‖‖φⱼ‖, and the objective moves as βᵀKβ does.
            doubt += EPS * (np.abs(plane.dual_coef) @ np.sqrt(squared_norms(data.features))) ** 2
        elif has_rounded_monomials(formulation):  # each moves f by its share of |Φ||w|
            doubt += EPS * float(np.abs(plane.dual_coef) @ plane.sizes)
        if _depends_on_the_diagonal(data):
            doubt += EPS * float(np.abs(plane.dual_coef) @ data.diagonal)
        planes.append(replace(plane, point=own))
    if doubt or holds_gram(formulation) != point.holds_gram:
        point = replace(point, feature_error_bound=float(doubt), holds_gram=holds_gram(formulation))
    return Solution(formulation, planes, tol, formulation.named(point.x, point.y), point)


def _depends_on_the_diagonal(data: Instance) -> bool:
    """Whether the machine's targets hold Kᵢᵢ, which is rounded even where the features are not."""
    low, high = (
        data.machine.terms(replace(data.sample, find_diagonal=partial(np.full, data.n, level)))
        for level in (1.0, 2.0)
    )
    return not all(np.array_equal(a.target, b.target) for a, b in zip(low, high, strict=True))


def holds_gram(formulation: QPModel) -> bool:
    return bool(formulation.instances) and not formulation.reader.is_over_features


def is_factored(formulation: QPModel) -> bool:
    """Whether it is written over a Cholesky factor of the Gram matrix."""
    return formulation.reader.is_over_features and not formulation.instances[0].explicit


def has_rounded_monomials(formulation: QPModel) -> bool:
    """Whether it is written over explicit features other than X itself."""
    if not formulation.reader.is_over_features or is_factored(formulation):
        return False
    kernel = formulation.kernel
    return isinstance(kernel, Polynomial) and (kernel.degree, kernel.gamma) != (1, 1)
