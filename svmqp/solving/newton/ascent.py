"""Lengthen the proximal step until the free rows are known, then finish."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.problem.terms import Terms
from svmqp.solving.linear.spaces import Space
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.finish import finish, rebalanced
from svmqp.solving.newton.iterate import NEARLY_SETTLED, SETTLED, Iterate
from svmqp.solving.newton.proximal import NEWTON_STEPS, proximal_step
from svmqp.support.arrays import EPS, Mask, Vector

PROXIMAL_STEPS = 120
PATIENCE = 6  # steps without a better attempt, once the best is close to rounding level
EXHAUSTIONS = 12  # proximal steps that Newton could not finish: rounding is leading it astray
STEADY = 200  # the free set is worth finishing when at most one term in this many has changed
GRAM_REACH, FEATURE_REACH = 10.0, 1e3  # the first step times K; features solve stiffer systems
GROWTH_IF_EASY, GROWTH, GROWTH_IF_HARD = 25.0, 5.0, 1.5
NOISE_SHARE = 1e-3  # of β, that rounding in f may move in one step


def ascend(space: Space, terms: Terms, current: Iterate, monitor: Monitor) -> Iterate:
    """The optimum of `terms`, or the best attempt; `error` tells which."""
    best, stalled = replace(current, beta=terms.clip(current.beta), error=np.inf), 0
    exhausted = 0
    for _ in range(PROXIMAL_STEPS):
        after, newton_steps = proximal_step(space, terms, current, monitor)
        if not (np.isfinite(after.w).all() and np.isfinite(after.beta).all()):
            break
        free = terms.free(after.beta)
        changes = np.count_nonzero(free != terms.free(current.beta))
        current = replace(after, step=next_step(space, terms, after, newton_steps))
        if is_steady(changes, free) or current.step <= after.step:
            attempt = finish(space, terms, current)
            if attempt.error > SETTLED and current.step <= after.step:
                attempt = min(attempt, rebalanced(space, terms, current), key=lambda a: a.error)
            hopeless = best.error < NEARLY_SETTLED or current.step <= after.step
            stalled = stalled + 1 if hopeless and not attempt.error < best.error / 2 else 0
            best = attempt if attempt.error < best.error else best
        if best.error == np.inf:
            best = current
        exhausted += newton_steps == NEWTON_STEPS
        if (
            best.error <= SETTLED
            or stalled > PATIENCE
            or exhausted > EXHAUSTIONS
            or monitor.out_of_time
        ):
            break
    return best


def is_steady(changes: Any, free: Mask) -> bool:
    return bool(changes <= free.sum() // STEADY)


def first_step(terms: Terms, f_scale: float, diagonal: Vector, reach: float = GRAM_REACH) -> float:
    """C/height smooths the loss over the margin's own height; a hard margin's β scale like 1/K."""
    costs = np.minimum(terms.upper - terms.lower, 0.5 / terms.ridge)
    return float(min(costs.mean() / np.float64(f_scale), reach / (np.mean(diagonal) or 1.0)))


def next_step(space: Space, terms: Terms, current: Iterate, newton_steps: int) -> float:
    """Grow faster when Newton finds it easy, up to where rounding in f would swamp β."""
    growth = {1: GROWTH_IF_EASY, NEWTON_STEPS: GROWTH_IF_HARD}.get(newton_steps, GROWTH)
    noise = EPS * np.median(
        np.abs(terms.target) + np.abs(current.b).max() + space.sizes(current.w, current.beta)
    )
    ceiling = NOISE_SHARE * np.abs(current.beta).max() / noise
    return float(min(current.step * growth, ceiling)) if ceiling > 0 else current.step * growth
