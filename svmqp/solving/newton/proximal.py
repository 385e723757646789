"""Proximal-point steps on the dual, each solved by semismooth Newton in (w, b).

A step of length s from βₖ sets β = clip((βₖ + s(target − f))/(1 + s·ridge)), where f minimises a
convex, piecewise quadratic function with gradient (w − Σβᵢφᵢ, ρb − Σβ). See Niu, Wang, Tang,
Wang and Song, arXiv:1910.01312.
"""

from __future__ import annotations

import numpy as np

from svmqp.problem.terms import Terms
from svmqp.solving.linear.spaces import Space
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.finish import sum_noise
from svmqp.solving.newton.iterate import SETTLED, Iterate
from svmqp.support.arrays import Vector

NEWTON_STEPS = 60  # per proximal step
SLOPPINESS = 0.1  # stop once Newton's decrement is this share of the proximal term
FULL_STEP = 1e-3  # a line search this close to 1 has found Newton's own step
NEARBY = 2.0  # its root is nearly always below this, and then few terms matter


def proximal_step(
    space: Space, terms: Terms, current: Iterate, monitor: Monitor
) -> tuple[Iterate, int]:
    """The next iterate, and the number of Newton steps that it took."""
    step = current.step * terms.weight
    damping = terms.ridge + 1 / step
    gain = 1 / damping
    w, b = current.w, current.b
    unclipped = current.beta + gain * terms.gradient(current.beta, space.scores(w), b)
    beta = terms.clip(unclipped)
    for count in range(1, NEWTON_STEPS + 1):  # noqa: B007
        free = np.flatnonzero(terms.free(unclipped))
        r_w, r_b = space.combine(beta) - w, terms.imbalance(beta, b)
        # With no free term, a group's sum can only be met by moving its b past a kink.
        stuck = np.bincount(terms.group[free], minlength=len(b)) == 0
        stuck &= terms.constrained & (np.abs(r_b) > SETTLED * sum_noise(terms, beta))
        if stuck.any():
            dw, db = np.zeros_like(w), stuck * r_b / current.step
        elif len(free) == 0:
            dw, db = r_w, r_b / (terms.curvature or np.inf)
        else:
            system = space.system(terms, free, damping[free], final=False)
            dw, _, db = system(r_w, np.zeros(len(free)), r_b)
        dg = space.scores(dw)
        decrement = space.inner(dw, dg, r_w) + float(db @ r_b)
        if not decrement > 0:
            break
        bend = max(space.inner(dw, dg, dw), 0.0) + (
            terms.curvature * float(db @ db) if db.any() else 0.0
        )
        df = dg + terms.per_term(db)
        t = line_search(unclipped, terms.lower, terms.upper, df, gain, decrement, bend)
        w, b = w + t * dw, b + t * db
        unclipped = unclipped - t * gain * df
        beta = terms.clip(unclipped)
        monitor.count_step()
        same_rows = np.array_equal(free, np.flatnonzero(terms.free(unclipped)))
        if stuck.any():
            continue
        if (same_rows and abs(t - 1) < FULL_STEP) or monitor.out_of_time:
            break
        if max(t, 1) * decrement <= SLOPPINESS * np.sum((beta - current.beta) ** 2 / step):
            break
    return Iterate(beta, w, b, current.step), count


def line_search(
    unclipped: Vector,
    lower: Vector,
    upper: Vector | float,
    df: Vector,
    gain: Vector | float,
    decrement: float,
    bend: float,
) -> float:
    """The root of the derivative along the step, which is piecewise linear in t.

    It starts at −decrement, and has slope `bend` plus gainᵢ·dfᵢ² while row i is unclipped.
    """
    speed = gain * df
    to_lower, to_upper = (unclipped - lower) / speed, (unclipped - upper) / speed
    enters, leaves = np.maximum(np.minimum(to_lower, to_upper), 0), np.maximum(to_lower, to_upper)
    for horizon in (NEARBY, np.inf):
        rows = np.flatnonzero((enters < horizon) & (leaves > enters))
        weights, starts, ends = speed[rows] * df[rows], enters[rows], leaves[rows]
        later, finite = starts > 0, ends < horizon
        times = np.concatenate([[0.0], starts[later], ends[finite]])
        jumps = np.concatenate([[weights[~later].sum()], weights[later], -weights[finite]])
        order = np.argsort(times)
        times, slopes = times[order], bend + np.maximum(np.cumsum(jumps[order]), 0)
        values = np.concatenate([[0.0], np.cumsum(slopes[:-1] * np.diff(times))]) - decrement
        last = np.searchsorted(values, 0.0) - 1
        t = times[last] - (values[last] / slopes[last] if slopes[last] > 0 else -np.inf)
        if t <= horizon and np.isfinite(t):
            return float(t)
    return float(times[-1])  # flat from here on
