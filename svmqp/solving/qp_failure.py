"""Say why a modified model has no verified answer: with a certificate if there is one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from svmqp.conic.check.certificates import Rationals, descent_rays
from svmqp.conic.check.point import ROUNDED_P, QPPoint
from svmqp.conic.form import AUXILIARY, StandardForm, unpacked
from svmqp.conic.solver.exact_point import _farkas_vector, _feasible_point, exact_point
from svmqp.formulations.base import QPModel
from svmqp.solving import failure
from svmqp.solving.qp_reading import has_rounded_monomials, is_factored
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Vector
from svmqp.support.errors import ConvergenceError, InfeasibleError, UnboundedError
from svmqp.support.monitor import Monitor
from svmqp.terms.check.separability import find_witness

CLEAR_OF_ROUNDING = 1e-12  # a thousand times what rounding can do to a certificate's rows


def refuse_if_unsolvable(
    formulation: QPModel, qp: StandardForm, monitor: Monitor, drift: QPPoint | None = None
) -> None:
    """Raise InfeasibleError or UnboundedError, if a certificate is found and verified.

    Proximal steps run off along a certificate, so their `drift` can suggest one.
    """
    x_hint = None if drift is None else drift.x / -(qp.q @ drift.x)
    y_hint = None if drift is None else drift.y / -(qp.u @ drift.y)
    no_x, no_y = np.zeros(len(qp.q)), np.zeros(len(qp.u))
    if (farkas := _farkas_vector(qp, monitor, y_hint)) is not None:
        y = _direction(farkas, len(qp.u))
        if _holds_for_the_kernel(formulation, QPPoint(qp, no_x, y)):
            certificate = _named(y, qp.rows, formulation.constraints)
            infeasible = InfeasibleError(
                f"The model is infeasible: no point meets all of {_involved(certificate)} "
                "(see .certificate). Relax or remove a constraint, or use a soft margin."
            )
            infeasible.certificate = certificate
            raise infeasible
    elif (descent := exact_point(descent_rays(qp), monitor, x_hint)) is not None:
        d, start = _direction(descent, len(qp.q)), _feasible_point(qp, monitor)
        if start is not None and _holds_for_the_kernel(formulation, QPPoint(qp, d, no_y)):
            ray = _named(d, qp.variables, formulation.variables)
            unbounded = UnboundedError(
                f"The model is unbounded: it improves without end along {_involved(ray)} "
                "(see .point and .ray). Bound those variables, or change the penalty."
            )
            point = _named(_rounded(start, len(qp.q)), qp.variables, formulation.variables)
            unbounded.point, unbounded.ray = point, ray
            raise unbounded


def not_verified(attempt: Solution, obstacle: str, monitor: Monitor) -> ConvergenceError:
    assert attempt.general is not None
    doubt = attempt.general.data_verdict
    if doubt.tolerance > attempt.tol and not monitor.cut_short:
        if doubt.limited_by != ROUNDED_P:
            remedy = "Centre and scale X, regularise more, or solve the unmodified model"
        elif attempt.general.qp.sign < 0:
            remedy = "Modify the primal instead, or centre and scale X"
        else:
            remedy = "Write the penalty as a sum of squares, in place of its matrix"
        return ConvergenceError(
            f"No verified optimum was found, since {doubt.limited_by} decides the answer: at the "
            f"best attempt it can move the objective by {doubt.tolerance:.1e} of itself. {remedy}.",
            attempt,
        )
    error = failure.not_converged(attempt, monitor.cut_short)
    if obstacle:
        return ConvergenceError(f"{error} The precise finish stopped at {obstacle}.", attempt)
    return error


def _holds_for_the_kernel(formulation: QPModel, certificate: QPPoint) -> bool:
    """Rounding can make a Gram matrix singular, and so make separable classes look inseparable."""
    if not any(point.beta.any() for point in formulation.points(certificate.x, certificate.y)):
        return True
    data = formulation.instances[0]
    if has_rounded_monomials(formulation):
        if certificate.y.any() and _survives_rounding(certificate):
            return True
    elif formulation.reader.is_over_features and not (
        is_factored(formulation) and len(data.cholesky[1]) < data.n
    ):
        return True
    return data.hard and find_witness(data) is not None


def _survives_rounding(certificate: QPPoint) -> bool:
    """Whether y > 0 with Aᵀy = 0 on rows of full rank, so that nearby rows have such a y too."""
    used = np.flatnonzero(certificate.y)
    rows, y = certificate.qp.A[used].toarray(), np.abs(certificate.y[used])
    rows = rows[:, rows.any(axis=0)] * y[:, None]
    singular = np.linalg.svd(rows / np.abs(rows).max(axis=0), compute_uv=False)
    terms = certificate.qp.u[used] * certificate.y[used]
    clear = singular[-1] * abs(terms.sum()) > CLEAR_OF_ROUNDING * singular[0] * np.abs(terms).sum()
    return len(rows) > rows.shape[1] and bool(clear)


def _direction(z: Rationals, length: int) -> Vector:
    largest = max(map(abs, z.values()))
    return _rounded({j: value / largest for j, value in z.items()}, length)


def _rounded(z: Rationals, length: int) -> Vector:
    return np.array([int(z[j].p) / int(z[j].q) if j in z else 0.0 for j in range(length)])


def _named(vector: Vector, places: dict[str, slice], items: Mapping[str, Any]) -> dict[str, Any]:
    """By name, with what CVXPY added under AUXILIARY, in the standard form's order."""
    named, unnamed = unpacked(vector, places, items), np.ones(len(vector), dtype=bool)
    for place in places.values():
        unnamed[place] = False
    return named | ({AUXILIARY: vector[unnamed]} if unnamed.any() else {})


def _involved(named: dict[str, Any]) -> str:
    names = [name for name, part in named.items() if part.any() and name != AUXILIARY]
    return ", ".join(names) or "the variables' own bounds"
