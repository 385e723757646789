"""Hold a refined answer to the declaration, since refinement sees only the machine's terms."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp

from svmqp.formulations import Formulation
from svmqp.formulations.standard_form import StandardForm
from svmqp.optimality.general_qp import QPPoint
from svmqp.results.solution import Solution
from svmqp.support.arrays import ROUNDING, Mask, Vector
from svmqp.support.errors import InputError

SLACK = 100  # times the accuracy that the check found: this looks for slips, not for rounding


def is_built_in(formulation: Formulation) -> bool:
    """Whether the project's own tests hold this declaration to its terms."""
    return all(type(x).__module__.startswith("svmqp.") for x in (formulation, formulation.machine))


def require_declared(solution: Solution) -> None:
    """Raise unless the answer meets the KKT conditions of the declared problem, and its value."""
    qp = solution.formulation.lowered or solution.formulation.to_qp()
    values, multipliers = solution.named
    x, unnamed_x = _packed(solution, "variable", qp.variables, values, len(qp.q))
    y, unnamed_y = _packed(solution, "constraint", qp.rows, multipliers, len(qp.u))
    sizes = np.abs(x)
    if unnamed_x.any() or unnamed_y.any():
        sizes[unnamed_x] = _complete(solution, qp, x, y, unnamed_x, unnamed_y)
    point, answer = QPPoint(qp, x, y), solution.evaluation
    A, Px = abs(qp.A), abs(qp.P) @ sizes
    force, reach = Px + np.abs(qp.q) + np.abs(y) @ A, A @ sizes + np.abs(qp.u)
    accuracy, share = SLACK * solution.verdict.tolerance, (SLACK + len(x)) * ROUNDING
    f_error = accuracy * answer.f_scale + share * answer.sizes.max()
    gradient_error: Any = f_error + share * Px.max()
    constraint_error = 0.0
    if qp.sign > 0:  # f enters a primal's constraints and its slack, and a dual's gradient
        gradient_error = (accuracy + share) * answer.w_norm_squared**0.5 + f_error * qp.P.diagonal()
        constraint_error = f_error
    elif answer.has_own_w:  # the dual's f is that of Σβφ
        gradient_error += 2 * (abs(answer.instance.features) @ answer.w_error_bound).max()
    violation = np.where(qp.is_equality | (y != 0), np.abs(point.excess), point.excess)
    for fault, places, failing in (
        (
            "is not stationary in",
            qp.variables,
            abs(point.gradient) > share * force + gradient_error,
        ),
        ("misses", qp.rows, violation > share * reach + constraint_error),
        ("has a negative multiplier for", qp.rows, ~qp.is_equality & (y < 0)),
    ):
        if failing.any():
            names = [repr(name) for name, place in places.items() if failing[place].any()]
            _refuse(solution, f"{fault} {', '.join(names) or 'an unnamed part'}")
    declared, ours = qp.objective(x), solution.dual_objective
    size = np.abs(x) @ force + np.abs(y) @ reach
    doubt = abs(solution.primal_objective - ours) + f_error * np.abs(answer.dual_coef).sum()
    if abs(declared - ours) > share * size + 2 * doubt:
        _refuse(solution, f"has the declared objective {declared:.9g}, not {ours:.9g}")


def _packed(
    solution: Solution, kind: str, places: dict[str, slice], named: Any, length: int
) -> tuple[Vector, Mask]:
    vector, unnamed = np.zeros(length), np.ones(length, dtype=bool)
    for name, place in places.items():
        if np.size(named.get(name, ())) != place.stop - place.start:
            _refuse(solution, f"has no counterpart of the declared {kind} {name!r}")
        vector[place], unnamed[place] = np.ravel(named[name]), False
    return vector, unnamed


def _complete(
    solution: Solution, qp: StandardForm, x: Vector, y: Vector, columns: Mask, rows: Mask
) -> Vector:
    """Fill in the variables that CVXPY made for the arguments of quadratics, and their rows.

    It returns the magnitudes that went into those variables, which cancel in α − α*.
    """
    if columns.sum() != rows.sum() or not qp.is_equality[rows].all():
        _refuse(solution, "cannot be tested, since a function such as abs or pos hides its slack")
    defining = sp.linalg.splu(sp.csc_array(qp.A[:, columns][rows]))
    sizes = np.abs(defining.solve((np.abs(qp.u) + abs(qp.A) @ np.abs(x))[rows]))
    x[columns] = defining.solve((qp.u - qp.A @ x)[rows])
    y[rows] = defining.solve(-QPPoint(qp, x, y).gradient[columns], trans="T")
    return sizes


def _refuse(solution: Solution, fault: str) -> NoReturn:
    raise InputError(
        f"The declaration of {solution.formulation!r} is not the problem that its machine's terms "
        f"state: the terms' optimum {fault}. Correct one of the two, or change a model with "
        "formulation.modify."
    )
