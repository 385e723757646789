"""Terms with their Gram matrix, and the two ways to improve β on them.

Work is counted in nanoseconds of a typical core, by a model and never by the clock, so that the
same problem always takes the same steps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from svmqp.problem.terms import middle
from svmqp.solving.block import active_set, smo
from svmqp.solving.monitor import Monitor
from svmqp.support.arrays import EPS, Index, Mask, Matrix, Vector

WORTH_COMPACTING = 0.7  # the share of terms that can still move, below which they get a block
COMPACT_GAIN = 8.0  # by which the gap shrinks there, before the others are looked at again
CHUNK = 5e7  # of work between two looks at the clock
JITTER = 16 * EPS  # per member, times the diagonal: what Cholesky's rounding may take from a pivot
NEWCOMERS = 8  # one violator joins for every so many members
CONTRACTION = 0.5  # refinement goes on while each step shrinks the error this much


def step_work(terms: int) -> float:
    return 100 + 1.2 * terms


def factor_work(members: int) -> float:
    return members**3 / 130 + 8.0 * members**2


def change_work(members: int) -> float:
    return 1000 + 0.3 * members**2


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
        size, work = len(self.beta), 0.0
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
                    min(budget - work, 50 * size * step_work(len(movable))),
                )
                self.adopt(movable, part.beta)
                continue
            most = 1 + int(min(min(budget - work, CHUNK) / step_work(size), max(size / 2, 500)))
            arrays = self.Q, self.slopes, self.beta, self.lower, self.upper, self.starts
            steps = smo.climb(*arrays, tol, most)
            self.monitor.count_step(steps)
            work += 3e4 + steps * step_work(size)
            if steps == 0:
                break
        return work

    def pivot(self, target: Vector, sums: Vector, budget: float) -> bool:
        """The active-set method from the free terms. Whether it ended at rounding level."""
        members = np.zeros(len(self.beta), np.intp)
        first = np.array([*np.flatnonzero(self.free), *self._anchors()])
        size, scale = len(first), float(self.Q.diagonal().max())
        members[:size], lift = first, scale / size
        jitter, b = JITTER * scale * max(np.sqrt(size), 16), self.b
        square = smo.gather(self.Q, first)
        square += (
            lift if self.groups == 1 else lift * (self.group[first, None] == self.group[first])
        )
        square[np.diag_indices(size)] += jitter
        factor, failed = lapack.dpotrf(square.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            return False
        U, work, error, fresh = factor.T, 0.0, np.inf, False
        while work < budget and not self.monitor.out_of_time:
            before, db = self.beta.copy(), np.zeros(self.groups)
            lacks = sums - np.array(
                [self.beta[slice(*ends)].sum() for ends in pairwise(self.starts)]
            )
            bounds = self.beta, self.lower, self.upper, self.group
            size, steps = active_set.newton(
                U, members, size, self.slopes - b[self.group], *bounds, lacks, db
            )
            self.monitor.count_step(steps)
            smo.subtract_rows(self.slopes, self.Q, self.beta - before)
            work += 5e4 + steps * change_work(size) + 0.3 * size * len(before)
            b = b + db
            gradient = self.slopes - b[self.group]
            violations = np.maximum(
                gradient * (self.beta < self.upper), -gradient * (self.beta > self.lower)
            )
            previous, error = error, np.abs(gradient[members[:size]]).max()
            violations[members[:size]] = 0
            noise = EPS * (
                np.abs(target).max() + np.abs(b).max() + np.sqrt(np.sum(self.beta**2)) * scale
            )
            joining = np.flatnonzero(violations > max(2 * error, 2 * noise))
            if len(joining):
                joining = joining[np.argsort(-violations[joining])[: 2 + size // NEWCOMERS]]
                if size + len(joining) > len(U):
                    U = np.pad(U, (0, min(len(joining) + size // 4 + 64, len(before) - len(U))))
                members[size : size + len(joining)] = joining
                active_set.append(U, self.Q, members, size, len(joining), self.group, lift, jitter)
                size, error, fresh = size + len(joining), np.inf, False
                work += len(joining) * change_work(size) / 3
            elif steps == 1 and not noise < error < CONTRACTION * previous:
                if fresh:
                    return True
                self.slopes[:], error, fresh = target - self.Q @ self.beta, np.inf, True
        return False

    def _anchors(self) -> list[int]:
        """For each group without a free term, the one nearest its b."""
        distance, pinned = (
            np.abs(self.slopes - self.b[self.group]),
            set(self.group[self.free].tolist()),
        )
        loose = (g for g in range(self.groups) if g not in pinned)
        return [int(np.where(self.group == g, distance, np.inf).argmin()) for g in loose]
