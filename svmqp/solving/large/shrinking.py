"""Many rows with explicit features: set aside the rows that are far from the margin."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.solving.linear.spaces import FeatureSpace
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import PROXIMAL_STEPS, ascend, next_step
from svmqp.solving.newton.finish import ROUNDING, kkt_error
from svmqp.solving.newton.iterate import Box, Iterate, with_rows
from svmqp.solving.newton.proximal import proximal_step
from svmqp.support.arrays import Mask

FEW_ROWS = 1500  # below this a step's cost is all overhead
REACH = 2.0  # keep the rows within this many times the last step's movement of the margin


def ascend_shrinking(space: FeatureSpace, box: Box, at: Iterate, monitor: Monitor) -> Iterate:
    """Step on all the rows only until most have settled at a bound, then recurse on the rest."""
    if len(at.beta) <= FEW_ROWS:
        return ascend(space, box, at, monitor)
    f = space.scores(at.w) + at.b
    for _ in range(PROXIMAL_STEPS):
        monitor.note(f"{len(f):,} rows in play")
        before, f_before = at, f
        at, newton_steps = proximal_step(space, box, at, monitor)
        at = replace(at, step=next_step(space, box, at, newton_steps))
        f = space.scores(at.w) + at.b
        gradient, free = box.gradient(at.beta, f), box.free(at.beta)
        radius = REACH * float(np.sqrt(np.mean((f - f_before) ** 2)))
        near = free | (box.violations(at.beta, gradient) > 0) | (np.abs(gradient) <= radius)
        if monitor.out_of_time or not np.isfinite(radius):
            break
        if free.any() and near.mean() <= 0.5:
            return _ascend_near(space, box, at, near, radius, monitor)
        if np.count_nonzero(free != box.free(before.beta)) <= free.sum() // 200:
            break
    return ascend(space, box, at, monitor)


def _ascend_near(
    space: FeatureSpace, box: Box, at: Iterate, near: Mask, radius: float, monitor: Monitor
) -> Iterate:
    """Solve on the `near` rows, and admit more for as long as others violate the conditions."""
    step = at.step
    while near.mean() <= 0.7:
        rows = np.flatnonzero(near)
        part = Iterate(at.beta[rows], at.w, at.b, step)
        part = ascend_shrinking(*space.restrict(box, rows, at.beta), part, monitor)
        whole = replace(part, beta=with_rows(at.beta, rows, part.beta))
        whole = replace(whole, error=kkt_error(space, box, whole))
        if whole.error <= max(ROUNDING, min(2 * part.error, 1e4)) or monitor.out_of_time:
            return whole
        gradient = box.gradient(whole.beta, space.scores(whole.w) + whole.b)
        admitted = ~near & (box.violations(whole.beta, gradient) > 0)
        if part.error > 1e4 or not admitted.any():
            break  # the rows set aside were not to blame, or left the rest no solution
        at, near = whole, near | admitted | (np.abs(gradient) <= radius)
    return ascend(space, box, replace(at, step=step), monitor)
