"""Dual coordinate descent, for wide sparse features (Hsieh, Chang, Lin and others, 2008).

It keeps w in place of the Gram matrix, so a step costs the non-zeros of one row. The sums are met
by the method of multipliers: a step updates b like the weight of a constant feature.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from svmqp.support.arrays import EPS, Index, Rows, Vector, squared_norms
from svmqp.support.compiled import compiled, inlined, prefetch
from svmqp.support.monitor import Monitor
from svmqp.terms.form import Terms, middle
from svmqp.terms.instance import Point

PENALTY = (
    0.01  # of the multiplier method, as a share of the mean curvature; more slows the steps down
)
OVERRELAXATION = 1.2
GOAL = 32 * EPS  # when to stop, relative to the magnitudes that add up to the gradient
RESOLUTION = 1e-10  # if the goal is above this share of f's range, as at tiny C, Newton must finish
RECALL = 1e-3  # each time the violation has shrunk this much, the terms set aside are looked at
PASS_VISITS = 100  # a pass's fixed cost, in steps
PATIENCE, PROGRESS = 300, 0.1  # it has stalled unless so many passes cut the violation tenfold


def descend(Z: Rows, terms: Terms, beta: Vector, b: Vector, monitor: Monitor) -> tuple[Point, bool]:
    """Return the point that is reached from β and b, and whether it is optimal up to rounding.

    Z holds the features of each row, in CSR.
    """
    beta, b, norms = terms.clip(beta), b.copy(), squared_norms(Z)
    w = np.bincount(terms.row, beta, Z.shape[0]) @ Z
    penalty = PENALTY * (norms.mean() + np.median(terms.ridge) or 1.0)
    gain = 1 / (terms.curvature + 1 / penalty)  # of b, for each unit of Σβ
    rates = OVERRELAXATION / np.maximum(norms[terms.row] + terms.ridge + gain, EPS * penalty)
    matrix = Z.indptr.astype(np.uint64), Z.indices.astype(np.uint32), Z.data
    problem = terms.row, terms.group, terms.target, terms.lower, terms.upper, terms.ridge, rates

    largest_target, largest_norm = np.abs(terms.target).max(), np.sqrt(norms.max())
    has_kinks = terms.constrained and not terms.ridge.any() and not terms.hard.any()
    least_box = (terms.upper - terms.lower).min() / 2
    imbalance = np.zeros(len(b))
    every = active = np.arange(len(terms))
    rng, worst, recalled, best, visits = np.random.default_rng(0), np.inf, np.inf, np.inf, 0
    while visits < PATIENCE * len(every) and not monitor.out_of_time:
        before, imbalance = imbalance, terms.imbalance(beta, b)
        if has_kinks and (np.abs(imbalance) > least_box)[imbalance == before].any():
            # No term is free, so b would crawl to the next kink.
            b, active, worst = middle(*terms.best_intercepts((Z @ w)[terms.row])), every, np.inf
        b += gain * imbalance
        is_whole, active = len(active) == len(every), rng.permutation(active)
        visits += len(active) + PASS_VISITS
        kept, worst = _sweep(*matrix, *problem, gain, worst, active, beta, w, b)
        active, worst = active[:kept], max(worst, gain * np.abs(imbalance).max())
        monitor.count_step(kind="coordinate-descent")
        goal = GOAL * (largest_target + np.abs(b).max() + np.abs(w).max() * largest_norm)
        if worst <= goal and is_whole:
            is_resolved = goal < RESOLUTION * np.ptp(Z @ w)
            return Point(terms.spread_over_free(beta), b, w), bool(is_resolved)
        if worst < PROGRESS * best:
            best, visits = worst, 0
        if is_whole:
            recalled = worst
        elif worst <= max(goal, RECALL * recalled):
            active, worst = every, np.inf
    return Point(beta, b, w), False


@compiled(fastmath={"contract"})
def _sweep(
    starts: NDArray[np.uint64],
    columns: NDArray[np.uint32],
    values: Vector,
    row: Index,
    group: Index,
    target: Vector,
    lower: Vector,
    upper: Vector,
    ridge: Vector,
    rates: Vector,
    gain: float,
    far: float,
    active: Index,
    beta: Vector,
    w: Vector,
    b: Vector,
) -> tuple[int, float]:
    """Take a step in each active term, in place. Return how many stay, and the worst violation.

    A term is set aside if its gradient holds it on a bound by more than `far`.
    """
    kept, worst = 0, 0.0
    for place, k in enumerate(active):
        ahead = row[active[min(place + 2, len(active) - 1)]]  # to prefetch: the order is random
        for p in range(starts[ahead], starts[ahead + 1], 8):
            prefetch(values, p)
            prefetch(columns, p)
        first, last = starts[row[k]], starts[row[k] + 1]
        f = _dot(values[first:last], columns[first:last], w) + b[group[k]]
        gradient = target[k] - f - ridge[k] * beta[k]
        is_held = beta[k] == (upper[k] if gradient > 0 else lower[k])
        if not (is_held and abs(gradient) > far):
            active[kept], kept = k, kept + 1
        if not is_held:
            old, beta[k] = beta[k], min(max(beta[k] + rates[k] * gradient, lower[k]), upper[k])
            move, worst = beta[k] - old, max(worst, abs(gradient))
            b[group[k]] += gain * move
            for p in range(first, last):
                w[columns[p]] += move * values[p]
    return kept, worst


@inlined
def _dot(values: Vector, columns: NDArray[np.uint32], w: Vector) -> float:
    """Return a sparse row times w. Two sums side by side are faster than one, or than SIMD."""
    even, odd = 0.0, values[-1] * w[columns[-1]] if len(values) % 2 else 0.0
    for half in range(len(values) // 2):
        p = np.uint64(2 * half)
        even += values[p] * w[columns[p]]
        odd += values[p + np.uint64(1)] * w[columns[p + np.uint64(1)]]
    return even + odd
