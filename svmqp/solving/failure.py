"""Say why a solve has no verified answer: with a proof if there is one."""

from __future__ import annotations

import math
from decimal import ROUND_UP, Context

import numpy as np

from svmqp.formulations.base import QPModel
from svmqp.solving.solution import Solution
from svmqp.support.arrays import EPS
from svmqp.support.errors import ConvergenceError
from svmqp.support.monitor import Stage
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.rules import GIVEN_ROUNDING
from svmqp.terms.check.separability import conflict_witness, find_witness, refuse_with, separates
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point


def refuse_conflicting_rows(data: Instance) -> None:
    if data.hard:
        refuse_with(data, conflict_witness(data))


def refuse_if_not_separable(data: Instance, attempt: Solution | None) -> None:
    if data.hard and not (attempt is not None and separates(attempt.evaluation)):
        refuse_with(data, find_witness(data, None if attempt is None else attempt.alpha))


def no_numbers(stage: Stage) -> ConvergenceError:
    return ConvergenceError(
        f"{stage.name} gave no numbers: it {stage.outcome}, which is no proof. "
        "Use refine=True, or other solver_options."
    )


def not_converged(attempt: Solution, out_of_time: bool, obstacle: str = "") -> ConvergenceError:
    verdict = attempt.verdict
    # Rounded up, so that the figure works when it is passed as tol.
    reached = float(Context(prec=2, rounding=ROUND_UP).create_decimal(verdict.tolerance))
    ways = "Centre and scale X, make the margin softer"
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
        remedy = f"{ways}, or raise tol."
    message = (
        f"{'The time limit was reached' if out_of_time else 'No verified optimum was found'}: "
        f"the best attempt meets {f'tol={reached:.1e}' if reached < math.inf else 'no tolerance'}, "
        f"not tol={attempt.tol:g}, because of {verdict.limited_by}. {remedy}"
    )
    if (
        len(attempt.planes) == 1
        and attempt.evaluation.instance.hard
        and not separates(attempt.evaluation)
    ):
        message += (
            " Neither a separating plane nor a proof that none exists was found; a margin would "
            f"be at most {_margin_bound(attempt.evaluation):.1e} wide."
        )
    return ConvergenceError(message, attempt)


def _margin_bound(answer: Evaluation) -> float:
    """No margin is wider than the distance between any two of the classes' weighted means."""
    data, alpha = answer.instance, np.maximum(answer.terms.sign * answer.point.beta, 0)
    totals = np.where(data.y > 0, alpha[data.y > 0].sum(), alpha[data.y < 0].sum())
    weights = alpha / (alpha.sum() / 2 if data.intercept == "none" else totals)
    if not np.isfinite(weights).all():
        return math.inf
    means = Evaluation.of(data, Point(weights * data.y, np.zeros(1)))
    return math.sqrt(means.w_norm_squared + float(weights @ means.rounding_bounds))
