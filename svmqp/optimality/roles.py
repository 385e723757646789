"""The part that each row plays at the optimum."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from svmqp.optimality.check import margin_scale
from svmqp.optimality.evaluation import Evaluation
from svmqp.support.arrays import Mask, Vector

RAW_ACCURACY = 1e-4  # how finely an unrefined answer is read


def on_margin(at: Evaluation, tol: float) -> Mask:
    """The rows with yf = 1, whatever their α."""
    close = np.abs(at.margins - 1) <= _allowance(at, tol)
    if at.instance.loss == "hinge":
        close |= at.above_zero & at.below_bound
    return at.instance.included & close


def roles(at: Evaluation, tol: float) -> NDArray[np.str_]:
    """One role per row. Under the squared hinge every support vector has slack."""
    return np.select(
        [
            ~at.instance.included,
            ~at.above_zero,
            at.below_bound & (at.instance.loss == "hinge"),
            on_margin(at, tol) & ~at.below_bound,
            at.margins >= -_allowance(at, tol),
        ],
        ["excluded", "non_support", "free", "bounded_on_margin", "inside_margin"],
        "misclassified",
    )


def _allowance(at: Evaluation, tol: float) -> Vector:
    return tol * margin_scale(at) + 8 * at.floors
