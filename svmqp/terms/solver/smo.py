"""Sequential minimal optimisation, with the second-order choice of Fan, Chen and Lin (2005).

The terms are sorted by group, and group g runs from starts[g] to starts[g + 1]. Q is K + diag(r),
and `slopes` is t − Qβ. A step raises one β and lowers another of its group by as much.

Work is counted in nanoseconds of a typical core, by a model and never by the clock, so that the
same problem always takes the same steps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from svmqp.support.arrays import Index, Mask, Matrix, Vector
from svmqp.support.compiled import INNER, bits_of, compiled, inlined
from svmqp.support.monitor import Monitor
from svmqp.terms.form import middle

PLACES = 2**20 - 1  # a score's last bits give way to its place, so that argmax is a plain max
FLAT = 1e-12  # of the diagonal: the least curvature that a pair is taken to have
WORTH_COMPACTING = 0.7  # the share of terms that can still move, below which they get a block
COMPACT_GAIN = 8.0  # by which the gap shrinks there, before the others are looked at again
CHUNK = 5e7  # of work between two looks at the clock
CALL_WORK, ROW_WORK = 4e4, 0.3  # of one turn of a Python loop; of one entry in a sum of rows
COMPACT_SWEEPS = 50  # steps per term on a compacted block, before the others are looked at again
FEWEST_STEPS = 500  # between two attempts to compact


@dataclass
class Block:
    """maximise t·β − ½βᵀQβ in the boxes, with each group's sum kept. `slopes` is t − Qβ."""

    Q: Matrix
    slopes: Vector
    beta: Vector
    lower: Vector
    upper: Vector
    group: Index
    """In increasing order."""
    groups: int
    monitor: Monitor

    @property
    def free(self) -> Mask:
        return (self.beta > self.lower) & (self.beta < self.upper)

    @property
    def starts(self) -> Index:
        return np.searchsorted(self.group, np.arange(self.groups + 1))

    def ends(self) -> tuple[Vector, Vector]:
        """Return each group's greatest slope where β may rise, and its least where β may fall."""
        top, bottom = np.full(self.groups, -np.inf), np.full(self.groups, np.inf)
        _extend(top, bottom, self.slopes, self.beta, self.lower, self.upper, self.group)
        return top, bottom

    @property
    def gap(self) -> float:
        """The largest difference in slope within a pair that can move. It is 0 at the optimum."""
        top, bottom = self.ends()
        return float(max((top - bottom).max(), 0.0))

    @property
    def b(self) -> Vector:
        top, bottom = self.ends()
        return b if math.isfinite((b := (top + bottom) / 2).sum()) else middle(top, bottom)

    def part(self, places: Index) -> Block:
        """Return the block of these terms, with the others fixed."""
        return replace(
            self,
            Q=gather(self.Q, places),
            slopes=self.slopes[places],
            beta=self.beta[places],
            lower=self.lower[places],
            upper=self.upper[places],
            group=self.group[places],
        )

    def adopt(self, places: Index, beta: Vector) -> None:
        """Set these terms' β, and update all slopes."""
        change = np.zeros(len(self.beta))
        change[places], self.beta[places] = beta - self.beta[places], beta
        subtract_rows(self.slopes, self.Q, change)

    def climb(self, tol: float, budget: float) -> float:
        """Run SMO with shrinking until the gap is ≤ tol or the budget ends. Return the work."""
        size, work, level = len(self.beta), 0.0, self.b[self.group]
        self.slopes -= level  # or the last, tiny steps are lost in the rounding of b
        while work < budget and not self.monitor.out_of_time:
            top, bottom = self.ends()
            if not (gap := (top - bottom).max()) > tol:
                break
            rises = (self.beta < self.upper) & (self.slopes > bottom[self.group])
            movable = np.flatnonzero(
                rises | (self.beta > self.lower) & (self.slopes < top[self.group]) | self.free
            )
            overhead = len(movable) * (len(movable) + size / 2)
            if work and len(movable) < WORTH_COMPACTING * size and overhead < budget - work:
                part = self.part(movable)
                work += overhead + part.climb(
                    max(tol, gap / COMPACT_GAIN),
                    min(budget - work, COMPACT_SWEEPS * size * step_work(len(movable))),
                )
                self.adopt(movable, part.beta)
                continue
            most = 1 + int(
                min(min(budget - work, CHUNK) / step_work(size), max(size / 2, FEWEST_STEPS))
            )
            arrays = self.Q, self.slopes, self.beta, self.lower, self.upper, self.starts
            steps = climb(*arrays, tol, most)
            self.monitor.count_step(steps, "SMO")
            work += CALL_WORK + steps * step_work(size)
            if steps == 0:
                break
        self.slopes += level
        return work


@compiled()
def _extend(
    top: Vector,
    bottom: Vector,
    slopes: Vector,
    beta: Vector,
    lower: Vector,
    upper: Vector,
    group: Index,
) -> None:
    """Raise each group's `top`, and lower its `bottom`, to the values of `Block.ends`."""
    for k in range(len(beta)):
        g, slope = group[k], slopes[k]
        top[g] = slope if beta[k] < upper[k] and not slope <= top[g] else top[g]
        bottom[g] = slope if beta[k] > lower[k] and not slope >= bottom[g] else bottom[g]


def step_work(terms: int) -> float:
    """Return the predicted work of one SMO step on so many terms."""
    return 100 + 1.2 * terms


@compiled()
def climb(
    Q: Matrix,
    slopes: Vector,
    beta: Vector,
    lower: Vector,
    upper: Vector,
    starts: Index,
    tol: float,
    steps: int,
) -> int:
    """Take SMO steps in place, until the gap is within tol or `steps` ends. Return the count."""
    groups, diagonal = len(starts) - 1, np.empty(len(beta))
    may_rise, may_fall = np.empty(len(beta)), np.empty(len(beta))
    baselines, flat = np.full(groups, np.inf), 1e-300
    for g in range(groups):
        for k in range(starts[g], starts[g + 1]):
            may_rise[k], may_fall[k], diagonal[k] = beta[k] < upper[k], beta[k] > lower[k], Q[k, k]
            flat = max(flat, FLAT * diagonal[k])
            baselines[g] = min(baselines[g], slopes[k])
    settled, g, step, as_float = 0, 0, 0, np.zeros(1)
    while step < steps and settled < 2 * groups:  # twice: the baseline may have been too high
        g = (g + 1) % groups
        start, stop = starts[g], starts[g + 1]
        settled += 1
        if start == stop:
            continue
        own, rising, falling = slopes[start:stop], may_rise[start:stop], may_fall[start:stop]
        i = start + _steepest(own, rising, baselines[g])
        j, as_float.view(np.int64)[0] = _partner(
            own, falling, diagonal[start:stop], Q[i, start:stop], slopes[i], diagonal[i], flat
        )
        j, gap = j + start, as_float[0]
        if gap <= tol or not may_rise[i] or not may_fall[j] or slopes[i] <= baselines[g]:
            baselines[g] = np.inf
            for k in range(start, stop):
                if may_fall[k]:
                    baselines[g] = min(baselines[g], slopes[k])
            continue
        baselines[g] = slopes[i] - 4 * gap
        above, below = upper[i] - beta[i], beta[j] - lower[j]
        curvature = max(diagonal[i] + diagonal[j] - 2 * Q[i, j], flat)
        move = min((slopes[i] - slopes[j]) / curvature, above, below)
        beta[i] = upper[i] if move == above else min(beta[i] + move, upper[i])
        beta[j] = lower[j] if move == below else max(beta[j] - move, lower[j])
        for k in (i, j):
            may_rise[k], may_fall[k] = beta[k] < upper[k], beta[k] > lower[k]
        _shift(slopes, move, Q[i], Q[j])
        step, settled = step + 1, 0
    return step


@compiled(fastmath=True, **INNER)
def _steepest(slopes: Vector, may_rise: Vector, baseline: float) -> int:
    """Return the index of the greatest slope above `baseline` among the terms that may rise."""
    best = 0
    for k in range(len(slopes)):
        best = max(best, _ranked(abs(max(slopes[k] - baseline, 0.0) * may_rise[k]), k))
    return best & PLACES


@compiled(fastmath=True, **INNER)
def _partner(
    slopes: Vector,
    may_fall: Vector,
    diagonal: Vector,
    row: Vector,
    top: float,
    own: float,
    flat: float,
) -> tuple[int, int]:
    """Return the partner that raises the dual most, and the bits of the widest gap in slope."""
    best, widest = 0, 0
    for k in range(len(slopes)):
        gap = abs(max(top - slopes[k], 0.0) * may_fall[k])
        best = max(best, _ranked(gap * gap / max(own + diagonal[k] - 2 * row[k], flat), k))
        widest = max(widest, bits_of(gap))
    return best & PLACES, widest


@inlined
def _ranked(score: float, place: int) -> int:
    """Return an integer that sorts like the score ≥ 0, and has `place` in its last bits."""
    return (bits_of(score) & ~PLACES) | place


@compiled(fastmath=True, **INNER)
def _shift(slopes: Vector, move: float, row: Vector, other: Vector) -> None:
    """Update the slopes for a step: slopes −= move·(row − other)."""
    for k in range(len(slopes)):
        slopes[k] -= move * (np.float64(row[k]) - np.float64(other[k]))


@compiled()
def gather(Q: Matrix, places: Index) -> Matrix:
    """Return Q[places][:, places]."""
    out = np.empty((len(places), len(places)), Q.dtype)
    for i in range(len(places)):
        source, line = Q[places[i]], out[i]
        for j in range(len(places)):
            line[j] = source[np.uint64(places[j])]
    return out


@compiled(fastmath=True)
def subtract_rows(slopes: Vector, Q: Matrix, change: Vector) -> None:
    """slopes −= Q @ change, reading only the rows that changed."""
    for i in range(len(change)):
        if change[i] != 0:
            row, amount = Q[i], change[i]
            for k in range(len(slopes)):
                slopes[k] -= amount * row[k]
