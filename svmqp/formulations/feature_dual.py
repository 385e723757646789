"""A modified dual over explicit features: ‖Φᵀβ‖² in place of βᵀKβ.

Rounding K costs twice the digits that rounding Φ does, and can make it indefinite. On unscaled data
that decides the answer. X itself is not rounded at all, and a thin Φ is also much faster.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np

from svmqp.formulations.reader import SAME, Named, Reader
from svmqp.formulations.rewriting import nodes
from svmqp.machines.declaration import Declaration
from svmqp.support.arrays import Vector
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point


def over_features(declared: Declaration, reader: Reader) -> tuple[Declaration, Reader]:
    """The same problem without its Gram matrix, if it holds one and the features are explicit."""
    if reader.is_over_features or len(reader.instances) != 1 or not reader.instances[0].explicit:
        return declared, reader
    data, changes = reader.instances[0], {}
    K = data.gram.block()
    K = (K + K.T) / 2 + (data.intercept == "penalized")
    for form in nodes(declared.objective):
        for signs in (np.ones(data.n), data.y) if isinstance(form, cp.QuadForm) else ():
            if np.array_equal(form.args[1].value, np.outer(signs, signs) * K):
                changes[id(form)] = cp.sum_squares(_plane(data, cp.multiply(signs, form.args[0])))
    if not changes:
        return declared, reader
    objective = type(declared.objective)(declared.objective.expr.tree_copy(changes))
    return replace(declared, objective=objective), FeatureDualReader(reader)


def _plane(data: Instance, beta: cp.Expression) -> cp.Expression:
    """w, followed by b if that is penalized too."""
    w = data.features.T @ beta
    return cp.hstack([w, cp.sum(beta, keepdims=True)]) if data.intercept == "penalized" else w


@dataclass(frozen=True, eq=False)
class FeatureDualReader(Reader):
    """The sum w = Φᵀβ cancels, so w is read from the variable that CVXPY has made of it."""

    plain: Reader

    def __post_init__(self) -> None:
        vars(self).update(instances=self.plain.instances, side=self.plain.side)

    @property
    def is_over_features(self) -> bool:
        return True

    def points(self, model: Any, x: Vector, y: Vector) -> list[Point]:
        (point,), (data,), qp = self.plain.points(model, x, y), self.instances, model.qp
        assert point.w is not None
        summed, sizes = point.w, abs(data.features).T @ data.row_sums(np.abs(point.beta))
        if is_penalized := data.intercept == "penalized":
            summed = np.append(summed, point.beta.sum())
            sizes = np.append(sizes, np.abs(point.beta).sum())
        named = {place.start for place in qp.variables.values()}
        for start, stop in pairwise([*qp.column_starts, len(x)]):
            own = x[start:stop]
            fits = start not in named and len(own) == len(summed)
            if fits and (np.abs(own - summed) <= SAME * sizes).all():
                b = np.array([own[-1] - data.origin]) if is_penalized else point.b
                return [replace(point, w=own[: len(point.w)], b=b)]
        return [point]

    def aliases(self, values: Named) -> dict[str, Any]:
        return self.plain.aliases(values)
