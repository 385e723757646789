"""Declare a standard form again under its names, which is how a saved model comes back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.formulations.changes import all_blocks
from svmqp.formulations.plane import marked
from svmqp.formulations.standard_form import StandardForm
from svmqp.problem.declaration import Declaration

Shapes = Mapping[str, Sequence[int]]


def redeclared(
    qp: StandardForm, variable_shapes: Shapes, row_shapes: Shapes, slopes: Mapping[str, Any]
) -> Declaration:
    """`slopes` is `General.slopes`, by the name of each plane's w."""
    variables = {
        name: cp.Variable(variable_shapes.get(name, place.stop - place.start), name=name)
        for name, place in all_blocks(qp.variables, qp.column_starts, len(qp.q), "t").items()
    }
    x = cp.hstack([cp.vec(variable, order="F") for variable in variables.values()])
    # These are 0. They mark where f was, so that a change of this model still finds its support.
    marks = [
        (sp.csr_array(S), marked(sp.csr_array((S.shape[1], variables[w].size)) @ variables[w]))
        for w, S in slopes.items()
    ]

    def linear(matrix: Any, rows: slice) -> cp.Expression:
        return sum((S[rows] @ zeros for S, zeros in marks if S[rows].nnz), matrix @ x)

    cost = cp.sum(linear(qp.q[None, :], slice(0, 1))) + qp.offset
    cost += cp.quad_form(x, cp.psd_wrap(qp.P)) / 2 if qp.P.count_nonzero() else 0
    A, constraints = sp.csr_array(qp.A), {}
    for name, place in all_blocks(qp.rows, qp.row_starts, len(qp.u), "lambda").items():
        excess = linear(A[place], slice(place.start + 1, place.stop + 1)) - qp.u[place]
        excess = cp.reshape(excess, tuple(row_shapes.get(name, excess.shape)), order="F")
        constraints[name] = excess == 0 if np.all(qp.is_equality[place]) else excess <= 0
    objective = cp.Minimize(cost) if qp.sign > 0 else cp.Maximize(-cost)
    return Declaration(objective, dict(variables), constraints)
