"""The exact line search of both semismooth Newton methods."""

from __future__ import annotations

import numpy as np

from svmqp.support.arrays import Vector

NEARBY = 2.0  # the root is nearly always below this, where few rows have a breakpoint


def line_search(
    unclipped: Vector,
    lower: Vector,
    upper: Vector | float,
    df: Vector,
    penalty: Vector | float,
    decrement: float,
    curvature: float,
) -> float:
    """Return the step length t that minimises the augmented Lagrangian along a Newton step.

    Row i's multiplier is unclippedᵢ − t·penaltyᵢ·dfᵢ, clipped to [lowerᵢ, upperᵢ]. So the
    derivative in t is piecewise linear, and t is its root. It starts at −decrement. Its slope is
    `curvature`, plus penaltyᵢ·dfᵢ² for each row that is between its bounds.
    """
    speed = penalty * df
    to_lower, to_upper = (unclipped - lower) / speed, (unclipped - upper) / speed
    enters, leaves = np.maximum(np.minimum(to_lower, to_upper), 0), np.maximum(to_lower, to_upper)
    for horizon in (NEARBY, np.inf):
        rows = np.flatnonzero((enters < horizon) & (leaves > enters))
        weights, starts, ends = speed[rows] * df[rows], enters[rows], leaves[rows]
        later, finite = starts > 0, ends < horizon
        times = np.concatenate([[0.0], starts[later], ends[finite]])
        jumps = np.concatenate([[weights[~later].sum()], weights[later], -weights[finite]])
        order = np.argsort(times)
        times, slopes = times[order], curvature + np.maximum(np.cumsum(jumps[order]), 0)
        values = np.concatenate([[0.0], np.cumsum(slopes[:-1] * np.diff(times))]) - decrement
        last = np.searchsorted(values, 0.0) - 1
        t = times[last] - (values[last] / slopes[last] if slopes[last] > 0 else -np.inf)
        if t <= horizon and np.isfinite(t):
            return float(t)
    return float(times[-1])  # flat from here on
