"""Proximal-point steps on the dual, each solved by semismooth Newton in (w, b).

A step of length s from βₖ sets β = clip((βₖ + s(target − f))/(1 + s·ridge)), where f minimises a
convex, piecewise quadratic function with gradient (w − Σβᵢφᵢ, ρb − Σβ). See Niu, Wang, Tang,
Wang and Song, arXiv:1910.01312.
"""

from __future__ import annotations

import numpy as np

from svmqp.solving.linear.spaces import Space
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.iterate import Box, Iterate
from svmqp.support.arrays import Vector

NEWTON_STEPS = 60  # per proximal step
SLOPPINESS = 0.1  # stop once Newton's decrement is this share of the proximal term


def proximal_step(space: Space, box: Box, at: Iterate, monitor: Monitor) -> tuple[Iterate, int]:
    """The next iterate, and the number of Newton steps that it took."""
    step = at.step * box.relative_step
    damping = box.ridge + 1 / step
    gain = 1 / damping
    w, b = at.w, at.b
    unclipped = at.beta + gain * box.gradient(at.beta, space.scores(w) + b)
    beta = box.clip(unclipped)
    for count in range(1, NEWTON_STEPS + 1):  # noqa: B007
        free = np.flatnonzero(box.free(unclipped))
        r_w, r_b = space.combine(beta) - w, box.imbalance(beta, b)
        if len(free):
            system = space.system(free, damping[free], box.curvature, final=False)
            dw, _, db = system(r_w, np.zeros(len(free)), r_b)
        else:
            dw, db = r_w, r_b / (box.curvature or at.step)
        dg = space.scores(dw)
        decrement = space.inner(dw, dg, r_w) + db * r_b
        if not decrement > 0:
            break
        bend = max(space.inner(dw, dg, dw), 0.0) + (box.curvature or 0.0) * db * db
        t = line_search(unclipped, box.lower, box.upper, dg + db, gain, decrement, bend)
        w, b = w + t * dw, b + t * db
        unclipped = unclipped - t * gain * (dg + db)
        beta = box.clip(unclipped)
        monitor.count_step()
        same_rows = np.array_equal(free, np.flatnonzero(box.free(unclipped)))
        if (same_rows and abs(t - 1) < 1e-3) or monitor.out_of_time:
            break
        if max(t, 1) * decrement <= SLOPPINESS * np.sum((beta - at.beta) ** 2 / step):
            break
    return Iterate(beta, w, b, at.step), count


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
    for horizon in (2.0, np.inf):  # the root is nearly always close, and then few rows matter
        rows = np.flatnonzero((enters < horizon) & (leaves > enters))
        weights, starts, ends = speed[rows] * df[rows], enters[rows], leaves[rows]
        later, finite = starts > 0, ends < horizon
        times = np.concatenate([[0.0], starts[later], ends[finite]])
        jumps = np.concatenate([[weights[~later].sum()], weights[later], -weights[finite]])
        order = np.argsort(times, kind="stable")
        times, slopes = times[order], bend + np.maximum(np.cumsum(jumps[order]), 0)
        values = np.concatenate([[0.0], np.cumsum(slopes[:-1] * np.diff(times))]) - decrement
        last = np.searchsorted(values, 0.0) - 1
        t = times[last] - (values[last] / slopes[last] if slopes[last] > 0 else -np.inf)
        if t <= horizon and np.isfinite(t):
            return float(t)
    return float(times[-1])  # flat from here on
