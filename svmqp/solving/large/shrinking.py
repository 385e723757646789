"""Many rows with explicit features: set aside the rows that are far from the margin."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.problem.terms import Terms
from svmqp.solving.linear.spaces import FeatureSpace
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import PROXIMAL_STEPS, ascend, is_steady, next_step
from svmqp.solving.newton.finish import kkt_error
from svmqp.solving.newton.iterate import NEARLY_SETTLED, SETTLED, Iterate
from svmqp.solving.newton.proximal import proximal_step
from svmqp.support.arrays import Mask, with_rows

FEW_ROWS = 1500  # below this a step's cost is all overhead
REACH = 2.0  # keep the rows within this many times the last step's movement of the margin
WORTH_SHRINKING, STILL_WORTH_IT = 0.5, 0.7  # shares of the rows that are kept


def ascend_shrinking(
    space: FeatureSpace, terms: Terms, current: Iterate, monitor: Monitor
) -> Iterate:
    """Step on all the rows only until most have settled at a bound, then recurse on the rest."""
    if len(current.beta) <= FEW_ROWS:
        return ascend(space, terms, current, monitor)
    f = space.scores(current.w) + terms.per_term(current.b)
    for _ in range(PROXIMAL_STEPS):
        monitor.note(f"{len(f):,} rows in play")
        before, f_before = current, f
        current, newton_steps = proximal_step(space, terms, current, monitor)
        current = replace(current, step=next_step(space, terms, current, newton_steps))
        g = space.scores(current.w)
        f = g + terms.per_term(current.b)
        gradient, free = terms.gradient(current.beta, g, current.b), terms.free(current.beta)
        radius = REACH * float(np.sqrt(np.mean((f - f_before) ** 2)))
        near = free | (terms.violations(current.beta, gradient) > 0) | (np.abs(gradient) <= radius)
        if monitor.out_of_time or not np.isfinite(radius):
            break
        if free.any() and near.mean() <= WORTH_SHRINKING:
            return _ascend_near(space, terms, current, near, radius, monitor)
        if is_steady(np.count_nonzero(free != terms.free(before.beta)), free):
            break
    return ascend(space, terms, current, monitor)


def _ascend_near(
    space: FeatureSpace, terms: Terms, current: Iterate, near: Mask, radius: float, monitor: Monitor
) -> Iterate:
    """Solve on the `near` rows, and admit more for as long as others violate the conditions."""
    step = current.step
    while near.mean() <= STILL_WORTH_IT:
        rows = np.flatnonzero(near)
        part = Iterate(current.beta[rows], current.w, current.b, step)
        part = ascend_shrinking(*space.restrict(terms, rows, current.beta), part, monitor)
        whole = replace(part, beta=with_rows(current.beta, rows, part.beta))
        whole = replace(whole, error=kkt_error(space, terms, whole))
        if whole.error <= max(SETTLED, min(2 * part.error, NEARLY_SETTLED)) or monitor.out_of_time:
            return whole
        gradient = terms.gradient(whole.beta, space.scores(whole.w), whole.b)
        admitted = ~near & (terms.violations(whole.beta, gradient) > 0)
        if part.error > NEARLY_SETTLED or not admitted.any():
            break  # the rows set aside were not to blame, or left the rest no solution
        current, near = whole, near | admitted | (np.abs(gradient) <= radius)
    return ascend(space, terms, replace(current, step=step), monitor)
