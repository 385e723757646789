"""The part that each row plays at the optimum."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from svmqp.optimality.evaluation import Evaluation
from svmqp.support.arrays import Mask, Vector

RAW_ACCURACY = 1e-4  # how finely an unrefined answer is read
REFINED_ACCURACY = 1e-11  # refined margins are good to rounding, whatever `tol` was


def terms_on_margin(answer: Evaluation) -> Mask:
    """The terms with f at their target, as in yf = 1, whatever their β."""
    close = np.abs(answer.deviations) <= _allowances(answer)
    return answer.terms.included & (close | (answer.has_kink & answer.free))


def in_any_term(answer: Evaluation, holds: Mask) -> Mask:
    return answer.instance.by_row(holds).any(axis=0)


def support(answer: Evaluation) -> Mask:
    """The rows that count in f. Two terms of a row can cancel, as α and α* do at ε = 0."""
    return in_any_term(answer, answer.active) & (np.abs(answer.dual_coef) > answer.bound_tolerance)


def roles(answer: Evaluation) -> NDArray[np.str_]:
    """One role per row. Under a squared loss every support vector has slack."""
    data = answer.instance
    rounding = data.by_row(_allowances(answer)).max(axis=0)
    alpha = data.machine.alpha(answer.dual_coef, data.y)
    return np.select(
        [
            ~data.included,
            ~support(answer),
            in_any_term(answer, answer.free & answer.has_kink),
            in_any_term(answer, terms_on_margin(answer) & answer.active & ~answer.free),
        ],
        ["excluded", "non_support", "free", "bounded_on_margin"],
        data.machine.slack_roles(answer.f, data.y, alpha, rounding),
    )


def _allowances(answer: Evaluation) -> Vector:
    accuracy = RAW_ACCURACY if answer.bound_tolerance else REFINED_ACCURACY
    return accuracy * answer.scale + answer.rounding_bounds
