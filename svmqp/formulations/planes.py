"""Find a model's planes in the answer to its standard form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.data.predictor import FittedPlane
from svmqp.data.training_set import TrainingSet
from svmqp.formulations.compilation import standard_form
from svmqp.formulations.rewriting import nodes
from svmqp.machines.declaration import F_LABEL, W_LABEL, Declaration
from svmqp.support.arrays import ROUNDING, Vector

SAME = 64 * ROUNDING  # two values of a sum are the same within this share of its terms' magnitudes


class PlaneNames(NamedTuple):
    """What a declaration calls a plane's variables. A plane without an intercept has no b."""

    w: str
    b: str | None


def slopes_in_f(
    declared: Declaration, training_sets: Sequence[TrainingSet], names: Sequence[PlaneNames]
) -> list[sp.csc_array]:
    """Return, for each plane, the derivative of q (row 0) and of Ax with respect to each f(xᵢ).

    With multipliers y, the dual coefficients are −slopesᵀ(1, y). The slopes are found by compiling
    again with a variable added to f, and keeping that variable's columns.
    """
    shifts = {
        f"shift of f {k}": cp.Variable(data.spanning_rows.shape[0])
        for k, data in enumerate(training_sets)
    }
    shift_of_w = {
        declared.variables[plane.w].id: shift
        for plane, shift in zip(names, shifts.values(), strict=True)
    }
    changes = {
        id(node): node + shift_of_w[variable.id]
        for root in (declared.objective, *declared.constraints.values())
        for node in nodes(root)
        if isinstance(node, cp.Expression) and node.label == F_LABEL
        for variable in node.variables()
        if variable.id in shift_of_w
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


def picking(places: Sequence[slice], length: int) -> sp.csr_array:
    """Return the matrix that picks these places, in order, from a vector of this length."""
    entries = np.concatenate([np.arange(place.start, place.stop) for place in places])
    return sp.eye_array(length, format="csr")[entries]


def multiplier_place(qp: StandardForm, name: str) -> slice:
    """Return where a constraint's multipliers are in the vector (x, y)."""
    return slice(len(qp.q) + qp.rows[name].start, len(qp.q) + qp.rows[name].stop)


def with_all_digits(plane: FittedPlane, names: PlaneNames, point: QPPoint) -> FittedPlane:
    """Return the plane with the extra digits that the answer keeps of its w and b, if any."""
    if point.limbs is None or not plane.data.explicit:
        return plane
    x, places = point.limbs[0], point.qp.variables
    b = x[:, places[names.b]] if names.b in places else np.zeros((len(x), 1))
    return replace(plane, w_limbs=np.hstack([x[:, places[names.w]], b]))


def without_cancellation(summed: Vector, sizes: Vector, point: QPPoint, unit: Vector) -> Vector:
    """Return a sum such as w = Σαᵢyᵢxᵢ with all its digits, if the answer holds them.

    On unscaled data that sum cancels. But where the objective squares it, CVXPY has made it an
    unnamed variable, equal to ±unit × the sum, which the solver has found accurately. That variable
    is recognised by being the same up to rounding. `sizes` are the magnitudes of the sum's terms.
    """
    qp = point.qp
    named = {place.start for place in qp.variables.values()}
    for (start, stop), sign in product(pairwise([*qp.column_starts, len(point.x)]), (1, -1)):
        if start not in named and stop - start == len(summed):
            solved = sign * point.x[start:stop] / unit
            if (np.abs(solved - summed) <= SAME * sizes).all():
                return solved
    return summed


def over_features(declared: Declaration, data: TrainingSet) -> Declaration | None:
    """Return a dual with ‖Φᵀβ‖² in place of βᵀKβ, or None if it has no such term or no explicit Φ.

    Rounding K costs twice the digits that rounding Φ does, and can make it indefinite. On unscaled
    data that decides the answer. X itself is not rounded at all, and a thin Φ is also much faster.
    """
    if not data.explicit:
        return None
    is_penalized, changes = data.intercept == "penalized", {}
    K = data.gram.block()
    K = (K + K.T) / 2 + is_penalized
    forms = [node for node in nodes(declared.objective) if isinstance(node, cp.QuadForm)]
    for form, signs in product(forms, (np.ones(data.n), data.y)):
        if np.array_equal(form.args[1].value, np.outer(signs, signs) * K):
            beta = cp.multiply(signs, form.args[0])
            w = (data.features.T @ beta).set_label(W_LABEL)
            w_and_b = cp.hstack([w, cp.sum(beta, keepdims=True)]) if is_penalized else w
            changes[id(form)] = cp.sum_squares(w_and_b)
    if not changes:
        return None
    objective = type(declared.objective)(declared.objective.expr.tree_copy(changes))
    return replace(declared, objective=objective)
