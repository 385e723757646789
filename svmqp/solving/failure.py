"""Say why a solve has no verified answer: with a proof if there is one."""

from __future__ import annotations

import math
from decimal import ROUND_UP, Context
from typing import Any

import numpy as np

from svmqp.conic.check.bounds import Rationals, descent_rays
from svmqp.conic.check.point import ROUNDED_P, QPPoint
from svmqp.conic.form import AUXILIARY, unpacked
from svmqp.conic.solver.exact_point import exact_point, find_farkas_vector, find_feasible_point
from svmqp.formulations import Formulation
from svmqp.formulations.base import QPModel
from svmqp.machines.declaration import Named
from svmqp.solving.answers import has_rounded_monomials, is_factored
from svmqp.solving.solution import Solution
from svmqp.support.arrays import EPS, Mask, Vector
from svmqp.support.errors import ConvergenceError, InfeasibleError, UnboundedError
from svmqp.support.monitor import Monitor, Stage
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.rules import GIVEN_ROUNDING
from svmqp.terms.check.separability import conflict_witness, find_witness, refuse_with, separates
from svmqp.terms.instance import Instance, Point

CLEAR_OF_ROUNDING = 1e-12  # a thousand times what rounding can do to a certificate's rows


def refuse_conflicting_rows(data: Instance) -> None:
    """Raise NotSeparableError if a hard margin has two identical rows with different labels."""
    if data.hard:
        refuse_with(data, conflict_witness(data))


def refuse_if_not_separable(data: Instance, attempt: Evaluation | None) -> None:
    """Raise NotSeparableError if no hard margin can exist. An attempt guides the search."""
    if data.hard and not (attempt is not None and separates(attempt)):
        alpha = None if attempt is None else data.task.alpha(attempt.dual_coef, data.y)
        refuse_with(data, find_witness(data, alpha))


def no_numbers(stage: Stage) -> ConvergenceError:
    """Return the error for a solver that ended without an answer."""
    return ConvergenceError(
        f"{stage.name} gave no numbers: it {stage.outcome}, which is no proof. "
        "Use refine=True, or other solver_options."
    )


def not_converged(attempt: Solution, out_of_time: bool, obstacle: str = "") -> ConvergenceError:
    """Return the error for an attempt that failed its check, with the cause and the remedy."""
    verdict = attempt.verdict
    # Rounded up, so that the figure works when it is passed as tol.
    reached = float(Context(prec=2, rounding=ROUND_UP).create_decimal(verdict.tolerance))
    if out_of_time:
        resumable = not isinstance(attempt.formulation, QPModel)
        resume = ", or in Python go on with start=error.solution" if resumable else ""
        remedy = f"Raise the time limit{resume}."
    elif obstacle:
        remedy = obstacle
    elif verdict.limited_by == GIVEN_ROUNDING:
        remedy = (
            "That rounding decides the answer, and no precision undoes it. Pass the rows and one "
            "of svmqp's kernels, which it can compute with more digits, or centre and scale X."
        )
    elif verdict.tolerance <= EPS:
        remedy = "Results are float64, so raise tol."
    else:
        remedy = "Centre and scale X, make the margin softer, or raise tol."
    message = (
        f"{'The time limit was reached' if out_of_time else 'No verified optimum was found'}: "
        f"the best attempt meets {f'tol={reached:.1e}' if reached < math.inf else 'no tolerance'}, "
        f"not tol={attempt.tol:g}, because of {verdict.limited_by}. {remedy}"
    )
    if (
        attempt.qp_point is None
        and attempt.formulation.instance.hard
        and not separates(attempt.evaluation)
    ):
        message += (
            " Neither a separating plane nor a proof that none exists was found; a margin would "
            f"be at most {_margin_bound(attempt.evaluation):.1e} wide."
        )
    return ConvergenceError(message, attempt)


def _margin_bound(answer: Evaluation) -> float:
    """Return a bound on the width of any margin: the distance between the classes' α-weighted
    means.
    """
    data, alpha = answer.instance, np.maximum(answer.terms.sign * answer.point.beta, 0)
    totals = np.where(data.y > 0, alpha[data.y > 0].sum(), alpha[data.y < 0].sum())
    weights = alpha / (alpha.sum() / 2 if data.intercept == "none" else totals)
    if not np.isfinite(weights).all():
        return math.inf
    means = Evaluation.of(data, Point(weights * data.y, np.zeros(1)))
    return math.sqrt(means.w_norm_squared + float(weights @ means.rounding_bounds))


def refuse_if_unsolvable(
    formulation: Formulation, monitor: Monitor, drift: QPPoint | None = None
) -> None:
    """Raise InfeasibleError or UnboundedError, if a certificate is found and verified.

    On such a problem the proximal steps run off along a certificate. `drift` is where they got to.
    """
    qp = formulation.qp
    x_hint = None if drift is None else drift.x / -(qp.q @ drift.x)
    y_hint = None if drift is None else drift.y / -(qp.u @ drift.y)
    no_x, no_y = np.zeros(len(qp.q)), np.zeros(len(qp.u))
    if (farkas := find_farkas_vector(qp, monitor, y_hint)) is not None:
        y = _direction(farkas, len(qp.u))
        if _holds_for_the_kernel(formulation, QPPoint(qp, no_x, y)):
            certificate = _named(y, qp.rows, formulation.constraints, qp.unnamed_rows)
            infeasible = InfeasibleError(
                f"The model is infeasible: no point meets all of {_involved(certificate)} "
                "(see .certificate). Relax or remove a constraint, or use a soft margin."
            )
            infeasible.certificate = certificate
            raise infeasible
    elif (descent := exact_point(descent_rays(qp), monitor, x_hint)) is not None:
        d, start = _direction(descent, len(qp.q)), find_feasible_point(qp, monitor)
        if start is not None and _holds_for_the_kernel(formulation, QPPoint(qp, d, no_y)):
            ray = _named(d, qp.variables, formulation.variables, qp.unnamed_columns)
            unbounded = UnboundedError(
                f"The model is unbounded: it improves without end along {_involved(ray)} "
                "(see .point and .ray). Bound those variables, or change the penalty."
            )
            point = _named(
                _rounded(start, len(qp.q)), qp.variables, formulation.variables, qp.unnamed_columns
            )
            unbounded.point, unbounded.ray = point, ray
            raise unbounded


def not_verified(attempt: Solution, monitor: Monitor) -> ConvergenceError:
    """Return `not_converged` for a standard form, where the data's rounding may be the cause."""
    assert attempt.qp_point is not None
    rounding = attempt.qp_point.data_verdict
    if rounding.tolerance > attempt.tol and not monitor.cut_short:
        if rounding.limited_by != ROUNDED_P:
            remedy = "Centre and scale X, regularise more, or solve the unmodified model"
        elif attempt.qp_point.qp.sign < 0:
            remedy = "Modify the primal instead, or centre and scale X"
        else:
            remedy = "Write the penalty as a sum of squares, in place of its matrix"
        return ConvergenceError(
            f"No verified optimum was found, since {rounding.limited_by} decides the answer: at "
            f"the best attempt it can move the objective by {rounding.tolerance:.1e} of itself. "
            f"{remedy}.",
            attempt,
        )
    error = not_converged(attempt, monitor.cut_short)
    if monitor.obstacle:
        return ConvergenceError(
            f"{error} The precise finish stopped at {monitor.obstacle}.", attempt
        )
    return error


def _holds_for_the_kernel(formulation: Formulation, certificate: QPPoint) -> bool:
    """Whether a certificate for the rounded matrices is also one for the true kernel.

    Rounding can make a Gram matrix singular, and so make separable classes look inseparable.
    """
    if not any(plane.dual_coef.any() for plane in formulation.planes(certificate)):
        return True
    data = formulation.training_sets[0]
    if has_rounded_monomials(formulation):
        if certificate.y.any() and _survives_rounding(certificate):
            return True
    elif formulation.is_over_features and not (
        is_factored(formulation) and len(data.cholesky[1]) < data.n
    ):
        return True
    return isinstance(data, Instance) and data.hard and find_witness(data) is not None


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
    """Return a rational vector in float64, scaled so that its largest entry is ±1."""
    largest = max(map(abs, z.values()))
    return _rounded({j: value / largest for j, value in z.items()}, length)


def _rounded(z: Rationals, length: int) -> Vector:
    return np.array([int(z[j].p) / int(z[j].q) if j in z else 0.0 for j in range(length)])


def _named(vector: Vector, places: dict[str, slice], items: Named, unnamed: Mask) -> dict[str, Any]:
    """Return a vector's parts by name, with the entries that CVXPY added under AUXILIARY."""
    named = unpacked(vector, places, items)
    return named | {AUXILIARY: vector[unnamed]} if unnamed.any() else named


def _involved(named: dict[str, Any]) -> str:
    """Return the names of the parts that are not zero, for a message."""
    names = [name for name, part in named.items() if part.any() and name != AUXILIARY]
    return ", ".join(names) or "the variables' own bounds"
