"""Terms with their Gram matrix, and SMO on those that can still move.

Work is counted in nanoseconds of a typical core, by a model and never by the clock, so that the
same problem always takes the same steps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from svmqp.problem.terms import middle
from svmqp.solving.block import smo
from svmqp.solving.monitor import Monitor
from svmqp.support.arrays import Index, Mask, Matrix, Vector

WORTH_COMPACTING = 0.7  # the share of terms that can still move, below which they get a block
COMPACT_GAIN = 8.0  # by which the gap shrinks there, before the others are looked at again
CHUNK = 5e7  # of work between two looks at the clock
CALL_WORK, ROW_WORK = 4e4, 0.3  # of one turn of a Python loop; of one entry in a sum of rows
COMPACT_SWEEPS = 50  # steps per term on a compacted block, before the others are looked at again
FEWEST_STEPS = 500  # between two attempts to compact


def step_work(terms: int) -> float:
    return 100 + 1.2 * terms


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
        """Each group's greatest slope where β may rise, and its least where β may fall."""
        rising = np.where(self.beta < self.upper, self.slopes, -np.inf)
        falling = np.where(self.beta > self.lower, self.slopes, np.inf)
        parts = [slice(*ends) for ends in pairwise(self.starts)]
        return (
            np.array([rising[part].max(initial=-np.inf) for part in parts]),
            np.array([falling[part].min(initial=np.inf) for part in parts]),
        )

    def totals(self) -> Vector:
        return np.array([self.beta[slice(*ends)].sum() for ends in pairwise(self.starts)])

    @property
    def gap(self) -> float:
        top, bottom = self.ends()
        return float(max((top - bottom).max(), 0.0))

    @property
    def b(self) -> Vector:
        return middle(*self.ends())

    def part(self, places: Index) -> Block:
        vectors = {
            k: getattr(self, k)[places] for k in ("slopes", "beta", "lower", "upper", "group")
        }
        return replace(self, Q=smo.gather(self.Q, places), **vectors)

    def adopt(self, places: Index, beta: Vector) -> None:
        change = np.zeros(len(self.beta))
        change[places], self.beta[places] = beta - self.beta[places], beta
        smo.subtract_rows(self.slopes, self.Q, change)

    def climb(self, tol: float, budget: float) -> float:
        """SMO until the gap is within tol or the budget is spent. Returns the work done."""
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
            steps = smo.climb(*arrays, tol, most)
            self.monitor.count_step(steps, "SMO")
            work += CALL_WORK + steps * step_work(size)
            if steps == 0:
                break
        self.slopes += level
        return work
