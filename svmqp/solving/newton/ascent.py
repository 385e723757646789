"""Lengthen the proximal step until the free rows are known, then finish."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.solving.linear.spaces import Space
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.finish import ROUNDING, finish, rebalanced
from svmqp.solving.newton.iterate import Box, Iterate
from svmqp.solving.newton.proximal import NEWTON_STEPS, proximal_step
from svmqp.support.arrays import EPS, Vector

PROXIMAL_STEPS = 120
PATIENCE = 6  # steps without a better attempt, once the best is close to rounding level


def ascend(space: Space, box: Box, at: Iterate, monitor: Monitor) -> Iterate:
    """The optimum of `box`, or the best attempt; `error` tells which."""
    best, stalled = replace(at, beta=box.clip(at.beta), error=np.inf), 0
    for _ in range(PROXIMAL_STEPS):
        after, newton_steps = proximal_step(space, box, at, monitor)
        if not (np.isfinite(after.w).all() and np.isfinite(after.beta).all()):
            break
        free = box.free(after.beta)
        changes = np.count_nonzero(free != box.free(at.beta))
        at = replace(after, step=next_step(space, box, after, newton_steps))
        if changes <= free.sum() // 200 or at.step <= after.step:
            attempt = finish(space, box, at)
            if attempt.error > ROUNDING and at.step <= after.step:
                attempt = min(attempt, rebalanced(space, box, at), key=lambda a: a.error)
            hopeless = best.error < 1e4 or at.step <= after.step
            stalled = stalled + 1 if hopeless and not attempt.error < best.error / 2 else 0
            best = attempt if attempt.error < best.error else best
        if best.error == np.inf:
            best = at
        if best.error <= ROUNDING or stalled > PATIENCE or monitor.out_of_time:
            break
    return best


def first_step(data: Instance, diagonal: Vector, reach: float = 10.0) -> float:
    """C smooths the hinge over the margin's own height; a hard margin's α scale like 1/K."""
    return float(min(data.C * data.weights.mean(), reach / (np.mean(diagonal) or 1.0)))


def next_step(space: Space, box: Box, at: Iterate, newton_steps: int) -> float:
    """Grow faster when Newton finds it easy, up to where rounding in f would swamp β."""
    growth = 25.0 if newton_steps == 1 else 5.0 if newton_steps < NEWTON_STEPS else 1.5
    noise = EPS * np.median(np.abs(box.target) + abs(at.b) + space.sizes(at.w, at.beta))
    ceiling = 1e-3 * np.abs(at.beta).max() / noise
    return float(min(at.step * growth, ceiling)) if ceiling > 0 else at.step * growth
