"""Check many small problems in compiled code, by rules that imply those of `rules.check`.

They cover a free intercept and a kernel with exact values. An answer that fails here may still be
optimal: it is then left to `solve`. The symbols are those of `rules`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from svmqp.support.arrays import EPS, ROUNDING, Index, Matrix, Vector
from svmqp.support.compiled import INNER, compiled, group_sum

CLEAR = 1e-9  # below this relative gradient or distance to a bound, free and bound look alike
SAFETY = 4.0  # by which each rule is stricter, since `rules.check` rounds differently


class Batch(NamedTuple):
    """The terms of several problems end to end, each problem's sorted by group. See `Terms`."""

    row: Index
    """Each term's row of the Gram matrix that the problems share."""
    target: Vector
    lower: Vector
    upper: Vector
    ridge: Vector
    group: Index
    starts: Index
    """Problem p has the terms from starts[p] to starts[p + 1]."""
    sums: Matrix
    """sums[p, g] is what the β of group g must add up to in problem p."""


@compiled()
def check_all(batch: Batch, K: Matrix, magnitudes: Matrix, beta: Vector, b: Matrix) -> Vector:
    """Return a `tol` at which each problem's β and b pass. `magnitudes` is at least |K|."""
    needed = np.empty(len(b))
    for p in range(len(b)):
        own = slice(batch.starts[p], batch.starts[p + 1])
        g, m = _scores(K, magnitudes, batch.row[own], beta[own])
        terms = batch.target[own], batch.lower[own], batch.upper[own], batch.ridge[own]
        needed[p] = SAFETY * _tolerance(
            *terms, batch.group[own], batch.sums[p], beta[own], b[p], g, m
        )
    return needed


@compiled(fastmath={"reassoc", "contract"}, **INNER)
def _scores(K: Matrix, magnitudes: Matrix, row: Index, beta: Vector) -> tuple[Vector, Vector]:
    """Return g = Kβ and m = magnitudes·|β| for each term."""
    g, m = np.zeros(len(row)), np.zeros(len(row))
    for j in range(len(row)):
        values, sizes, weight = K[row[j]], magnitudes[row[j]], beta[j]
        for k in range(len(row) if weight else 0):
            g[k] += weight * values[np.uint64(row[k])]
            m[k] += abs(weight) * sizes[np.uint64(row[k])]
    return g, m


@compiled(**INNER)
def _tolerance(
    target: Vector,
    lower: Vector,
    upper: Vector,
    ridge: Vector,
    group: Index,
    sums: Vector,
    beta: Vector,
    b: Vector,
    g: Vector,
    m: Vector,
) -> float:
    """Return the least tol at which these rules hold, with δ = 8ε(|t| + |b| + m + |rβ|).

    1. Each β is within its bounds, and each group has its sum to 2εΣ|β|.
    2. Each term is clearly free, or is on a bound with a gradient that clearly keeps it there.
    3. On the free terms, |gradient| + δ ≤ tol·scale. On the others, δ ≤ tol·scale.
    4. The gap that those errors can cause, plus Σ|β|δ, is at most tol·|D|.
    """
    low, high, least_g, most_g, largest = np.inf, -np.inf, np.inf, -np.inf, 0.0
    totals = np.zeros(len(b))
    for k in range(len(beta)):
        low, high = min(low, target[k] - b[group[k]]), max(high, target[k] - b[group[k]])
        least_g, most_g, largest = min(least_g, g[k]), max(most_g, g[k]), max(largest, abs(beta[k]))
        totals[group[k]] += abs(beta[k])
    for k in range(len(b)):
        if not abs(group_sum(beta, group, k) - sums[k]) <= 2 * EPS * totals[k]:
            return np.inf
    scale = min((high - low) / 2 if high > low else abs(high), most_g - least_g)
    worst, gap, dual = 0.0, 0.0, 0.0
    for k in range(len(beta)):
        level, ridge_part = b[group[k]], ridge[k] * beta[k]
        gradient = target[k] - level - g[k] - ridge_part
        error = ROUNDING * (abs(target[k]) + abs(level) + m[k] + abs(ridge_part))
        gap += abs(beta[k]) * error
        dual += beta[k] * (target[k] - (g[k] + ridge_part) / 2)
        if min(beta[k] - lower[k], upper[k] - beta[k]) > CLEAR * largest:
            error += abs(gradient)
            gap += error * min(upper[k] - lower[k], error / ridge[k])
        elif beta[k] != (upper[k] if gradient > 0 else lower[k]) or abs(gradient) < CLEAR * scale:
            return np.inf
        worst = max(worst, error)
    return max(worst / scale, gap / abs(dual)) if math.isfinite(gap + dual) else np.inf
