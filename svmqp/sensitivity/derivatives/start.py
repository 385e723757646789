"""The optimum to move from, where there are several.

The objective is a maximum over the optimal β and a minimum over the optimal b. So at the first
step each jumps to the one that the direction favours.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.optimize

from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.intercept import multiplier_intervals
from svmqp.optimality.roles import terms_on_margin
from svmqp.optimality.uniqueness import kept_by
from svmqp.sensitivity.derivatives.rates import ON_BOUND
from svmqp.support.arrays import ROUNDING, Mask, Vector
from svmqp.support.errors import ConvergenceError, InputError

NO_GAIN = 1e-10  # of the magnitudes in it: a gain that is only rounding


def favoured_beta(answer: Evaluation, gains: Vector, sizes: Vector) -> Vector | None:
    """The optimal β with the largest gains·β, or None if this one is as good as any."""
    terms, beta = answer.terms, answer.point.beta
    margin = np.flatnonzero(terms_on_margin(answer) & answer.has_kink)
    if len(margin) == 0 or not (gains := gains[margin]).any():
        return None
    unit, scale = np.abs(beta).max() or 1.0, np.abs(gains).max()
    kept = kept_by(answer, margin)
    rooms = np.column_stack([terms.lower - beta, terms.upper - beta])[margin] / unit
    found = scipy.optimize.linprog(
        -gains / scale, A_eq=kept, b_eq=np.zeros(len(kept)), bounds=rooms
    )
    if not found.success:
        raise ConvergenceError("α is not unique, and the one to move from was not found. Scale X.")
    if gains @ found.x <= NO_GAIN * sizes[margin] @ np.abs(found.x):
        return None
    moved = beta.copy()
    moved[margin] += unit * found.x
    for bound in (terms.lower, terms.upper):
        moved = np.where(np.abs(moved - bound) <= ON_BOUND * unit, bound, moved)
    return moved


def favoured_b(
    answer: Evaluation, bound_rates: Vector, sum_rates: Vector
) -> tuple[Evaluation, Mask]:
    """The answer, and the groups whose multiplier had to go to an end of its interval.

    If the bounded terms alone do not keep a group's sum, one at that end leaves its bound.
    """
    low, high = multiplier_intervals(answer)
    lack = sum_rates - answer.terms.totals(bound_rates)
    noise = ROUNDING * (np.abs(sum_rates) + answer.terms.totals(np.abs(bound_rates)))
    forced = (high - low > answer.rounding_bounds.min()) & (np.abs(lack) > noise)
    b = np.where(forced, np.where(lack > 0, low, high), answer.point.b)
    if np.isinf(b).any():
        raise InputError("The problem becomes infeasible that way. Take the other side.")
    moved = replace(answer, point=replace(answer.point, b=b)) if forced.any() else answer
    return moved, b != answer.point.b
