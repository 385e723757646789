"""Solve many small problems in compiled code: SMO comes near, and the active-set method ends."""

from __future__ import annotations

import numpy as np

from svmqp.support.arrays import EPS, Index, Matrix, Vector
from svmqp.support.compiled import INNER, compiled
from svmqp.terms.check.batch import Batch
from svmqp.terms.solver import active_set, smo

NEGLIGIBLE = 1e-35  # of the diagonal: taken as 0, since subnormal numbers are very slow
ROUGH_GAP, SWEEPS = 1e-3, 4  # SMO stops at this share of the first gap, or so many steps per term
MOST_MEMBERS = 700  # a larger factor needs LAPACK
MOST_WORK = 2e8  # of the active-set method, in the units of `smo`
DEPENDENT = 16.0  # a pivot within so many jitters shows that α is not unique


@compiled()
def solve_all(batch: Batch, K: Matrix) -> tuple[Vector, Matrix, Index]:
    """Return β, each problem's b, and its number of steps. b is NaN where no optimum was found."""
    beta, b = np.zeros(len(batch.row)), np.empty(batch.sums.shape)
    steps, largest = np.zeros(len(b), np.intp), 0
    for p in range(len(b)):
        largest = max(largest, batch.starts[p + 1] - batch.starts[p])
    side = min(largest, MOST_MEMBERS)
    room, U = np.empty(largest * largest), np.empty((side, side))
    for p in range(len(b)):
        own = slice(batch.starts[p], batch.starts[p + 1])
        Q = _gathered(K, batch.row[own], batch.ridge[own], room)
        box = batch.lower[own], batch.upper[own], batch.group[own]
        steps[p] = _solve(Q, U, batch.target[own], *box, batch.sums[p], beta[own], b[p])
    return beta, b, steps


@compiled(fastmath=True, **INNER)
def _gathered(K: Matrix, row: Index, ridge: Vector, room: Vector) -> Matrix:
    """Return Q = K + diag(r) on these terms, written into `room`."""
    Q = room[: len(row) * len(row)].reshape(len(row), len(row))
    for i in range(len(row)):
        source, line = K[row[i]], Q[i]
        least = NEGLIGIBLE * source[row[i]]
        for k in range(len(row)):
            value = source[np.uint64(row[k])]
            line[k] = value if abs(value) > least else 0.0
        line[i] += ridge[i]
    return Q


@compiled(**INNER)
def _solve(
    Q: Matrix,
    U: Matrix,
    target: Vector,
    lower: Vector,
    upper: Vector,
    group: Index,
    sums: Vector,
    beta: Vector,
    b: Vector,
) -> int:
    """Write one problem's optimum to β and b, and return the number of steps."""
    n, slopes, missing = len(beta), target.copy(), sums.copy()
    starts, scale, members = np.zeros(len(b) + 1, np.intp), 0.0, np.empty(len(beta), np.intp)
    for k in range(n):  # the first terms of each group make up its sum
        beta[k] = min(max(missing[group[k]], lower[k]), upper[k])
        missing[group[k]] -= beta[k]
        starts[group[k] + 1], scale = k + 1, max(scale, Q[k, k])
    smo.subtract_rows(slopes, Q, beta)
    gap = _centre(slopes, beta, lower, upper, starts, b)
    steps = smo.climb(Q, slopes, beta, lower, upper, starts, ROUGH_GAP * gap, SWEEPS * n)
    _centre(slopes, beta, lower, upper, starts, b)

    size = 0
    for g in range(len(b)):  # each group needs a member, even if no term of it is free
        first, nearest = size, starts[g]
        for k in range(starts[g], starts[g + 1]):
            if lower[k] < beta[k] < upper[k]:
                members[size], size = k, size + 1
            nearest = k if abs(slopes[k] - b[g]) < abs(slopes[nearest] - b[g]) else nearest
        if size == first:
            members[size], size = nearest, size + 1
    is_done, lift, jitter = False, scale / size, active_set.jitter_for(scale, size)
    if size <= len(U):
        active_set.append(U, Q, members, np.intp(0), size, group, lift, jitter)
        problem = Q, slopes, beta, lower, upper, group, target, sums
        size, more, _, is_done = active_set.settle(
            U, members, size, lift, jitter, *problem, b, MOST_WORK
        )
        steps += more
    for k in range(size if is_done else 0):
        term = members[k]
        is_done &= U[k, k] ** 2 > DEPENDENT * jitter
        for bound in (lower[term], upper[term]):  # a lone member belongs on its bound
            if abs(beta[term] - bound) <= 4 * EPS * (upper[term] - lower[term]) < np.inf:
                beta[term] = bound
    _centre(slopes, beta, lower, upper, starts, b)
    b[0] = b[0] if is_done else np.nan
    return steps


@compiled(**INNER)
def _centre(
    slopes: Vector, beta: Vector, lower: Vector, upper: Vector, starts: Index, b: Vector
) -> float:
    """Set each group's b as `Block.b` does, and return the gap."""
    gap = 0.0
    for g in range(len(b)):
        top, bottom = -np.inf, np.inf
        for k in range(starts[g], starts[g + 1]):
            top = max(top, slopes[k] if beta[k] < upper[k] else -np.inf)
            bottom = min(bottom, slopes[k] if beta[k] > lower[k] else np.inf)
        b[g], gap = (top + bottom) / 2, max(gap, top - bottom)
    return gap
