"""Solve many small problems on one Gram matrix: SMO comes near, and the active-set method ends.

Each problem takes a few calls of compiled code, which leave the other threads free to run.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from svmqp.support.arrays import EPS, Index, Matrix, Vector
from svmqp.support.compiled import compiled
from svmqp.support.monitor import Monitor, Progress
from svmqp.terms.check.batch import Batch
from svmqp.terms.solver import active_set, smo

NEGLIGIBLE = 1e-35  # of the diagonal: taken as 0, since subnormal numbers are very slow
ROUGH_GAP, SWEEPS = 1e-3, 4  # SMO stops at this share of the first gap, or so many steps per term
FEW_TERMS, SHRINKING_SWEEPS = 1000, 12  # more terms get shrinking, and a larger budget
MOST_WORK, MOST_FACTORS = 2e8, 4  # the active-set budget: this work, plus so many factorisations


def solve_all(batch: Batch, K: Matrix) -> tuple[Vector, Matrix, list[int]]:
    """Return β, each problem's b, and its number of steps. b is NaN unless α is unique."""
    beta, b, steps = np.zeros(len(batch.row)), np.full(batch.sums.shape, np.nan), []
    room, monitor = np.empty(np.diff(batch.starts).max() ** 2), Monitor(Progress(False, "steps"))
    for p, (start, stop) in enumerate(pairwise(batch.starts.tolist())):
        row, group = batch.row[start:stop], batch.group[start:stop]
        target, lower, upper, ridge = (each[start:stop] for each in batch[1:5])
        Q, sums = room[: len(row) ** 2].reshape(len(row), len(row)), batch.sums[p]
        block = smo.Block(
            Q, target.copy(), beta[start:stop], lower, upper, group, len(sums), monitor
        )
        arrays = block.slopes, block.beta, lower, upper
        _set_up(Q, K, row, ridge, *arrays, group, sums.copy())
        monitor.steps, tol, size = 0, ROUGH_GAP * block.gap, len(row)
        if size > FEW_TERMS:
            block.climb(tol, SHRINKING_SWEEPS * size * smo.step_work(size))
        else:
            monitor.steps = smo.climb(Q, *arrays, block.starts, tol, SWEEPS * size)
        if active_set.pivot(
            block, target, sums, MOST_WORK + MOST_FACTORS * active_set.factor_work(size)
        ):
            _snap(block.beta, lower, upper)
            b[p] = block.b
        steps.append(monitor.steps)
    return beta, b, steps


@compiled(fastmath={"nnan", "contract"})
def _set_up(
    Q: Matrix,
    K: Matrix,
    row: Index,
    ridge: Vector,
    slopes: Vector,
    beta: Vector,
    lower: Vector,
    upper: Vector,
    group: Index,
    missing: Vector,
) -> None:
    """Write Q = K + diag(r), and a feasible start: fill each group's β in order, up to its sum."""
    for i in range(len(row)):
        source, line = K[row[i]], Q[i]
        least = NEGLIGIBLE * source[row[i]]
        for k in range(len(row)):
            value = source[np.uint64(row[k])]
            line[k] = value if abs(value) > least else 0.0
        line[i] += ridge[i]
        amount = beta[i] = min(max(missing[group[i]], lower[i]), upper[i])
        missing[group[i]] -= amount
        for k in range(len(row) if amount else 0):
            slopes[k] -= amount * line[k]


@compiled()
def _snap(beta: Vector, lower: Vector, upper: Vector) -> None:
    """Put each β that is within rounding of a bound on that bound."""
    for k in range(len(beta)):
        for bound in (lower[k], upper[k]):
            if abs(beta[k] - bound) <= 4 * EPS * (upper[k] - lower[k]) < np.inf:
                beta[k] = bound
