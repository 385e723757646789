"""What w says about b."""

from __future__ import annotations

import numpy as np

from svmqp.optimality.evaluation import Evaluation
from svmqp.problem.instance import Instance
from svmqp.support.arrays import EPS, Vector


def b_interval(at: Evaluation) -> tuple[float, float]:
    """All optimal b. More than one exists only for the hinge, and only with no free row."""
    data = at.instance
    pinned = (at.above_zero & at.below_bound).any()
    if pinned or data.hard or data.loss != "hinge" or data.intercept != "free":
        return at.point.b, at.point.b
    return hinge_minimisers(data, at.g)


def hinge_minimisers(data: Instance, g: Vector) -> tuple[float, float]:
    """The b that minimise ΣCᵢ·max(0, 1 − yᵢ(gᵢ + b)): a weighted quantile of y − g.

    The slope in b starts at minus the positives' total cost and rises by Cᵢ at yᵢ − gᵢ.
    """
    kinks, costs = (data.y - g)[data.included], data.costs[data.included]
    order = np.argsort(kinks)
    # Extended precision, where there is any, keeps a long running sum within the allowance.
    running = np.cumsum(costs[order], dtype=np.longdouble)
    slope = running - data.costs[data.y > 0].sum(dtype=np.longdouble)
    allowance = 8 * EPS * costs.sum()
    low = min(np.searchsorted(slope, -allowance, side="left"), len(order) - 1)
    high = min(np.searchsorted(slope, allowance, side="right"), len(order) - 1)
    return float(kinks[order[low]]), float(kinks[order[high]])


def centred(at: Evaluation) -> Evaluation:
    """The same answer, with b at the middle of its interval."""
    low, high = b_interval(at)
    return at.with_b((low + high) / 2) if low < high else at


def b_estimates(at: Evaluation) -> dict[str, float]:
    """The textbook estimates of b that apply.

    "multiplier": that of Σαy = 0. "free_rows": the mean of yᵢ − gᵢ over the free rows.
    "closest_rows", for a hard margin: −½(min g over positives + max g over negatives).
    """
    data = at.instance
    estimates = {"multiplier": at.point.b} if data.intercept == "free" else {}
    free = at.above_zero & at.below_bound
    if free.any():
        estimates["free_rows"] = float(np.mean((data.y - at.g - data.ridge * at.beta)[free]))
    if data.hard and data.intercept == "free":
        positives, negatives = (at.g[data.included & (data.y == sign)] for sign in (1, -1))
        estimates["closest_rows"] = -float(positives.min() + negatives.max()) / 2
    return estimates
