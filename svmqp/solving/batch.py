"""Solve and check all the small pairs of classes together, in compiled code and on all threads.

The classes are cut into bands of some hundred rows. One job takes the pairs between two bands, on
their Gram matrix. A band's own block of it is computed once, for all the jobs.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from svmqp.kernels.gram import Gram
from svmqp.machines.base import Machine, Sample
from svmqp.solving.agreement import is_built_in
from svmqp.solving.pairing import Pair, Pairs
from svmqp.solving.settings import Settings
from svmqp.support.arrays import Index, Matrix, Vector, first_identical, same_rows
from svmqp.support.errors import InputError
from svmqp.support.monitor import Progress, Stage
from svmqp.support.payback import repays
from svmqp.support.threads import in_parallel, numerical_work
from svmqp.terms.form import terms_of
from svmqp.terms.instance import Point
from svmqp.terms.solver.refinement import predicted_seconds

BAND_ROWS = 400
MOST_TERMS, MOST_EXPLICIT_TERMS = 1500, 700  # a larger problem is faster by `solve`
MOST_SHARED_TERMS = 6000  # the same, where the Gram matrix serves many fits
BYTES_PER_ENTRY = 64.0  # of a job's Gram matrix: its blocks, its magnitudes, and the solver's copy
LOOSEST = 1e-9  # whatever `tol` is, an answer that is worse is left to `solve` to polish
MODERATE = 1e100  # costs past this, or its inverse, need the care that `solve` takes


_shared: ContextVar[list[Bands] | None] = ContextVar("shared", default=None)


@contextmanager
def sharing_grams() -> Iterator[None]:
    """Let each fit inside reuse the last one's Gram matrices, if they are the same."""
    token = _shared.set([])
    try:
        yield
    finally:
        _shared.reset(token)


class StoredPoint(NamedTuple):
    """A solved point, with its tolerance and its stages."""

    point: Point
    tol: float
    stages: tuple[Stage, ...]


def solve_small_pairs(pairs: Pairs, settings: Settings, bar: Progress) -> dict[Pair, StoredPoint]:
    """Return the verified optimum of each pair that suits compiled code. The rest need `solve`."""
    data = pairs.first.instance
    is_plain = settings.refine and settings.backend.is_default and settings.strategy != "direct"
    if not (is_plain and settings.time_limit is None and is_built_in(pairs.first)):
        return {}
    if not (pairs.kernel.has_exact_values and data.intercept == "free"):
        return {}
    bands = Bands(pairs)
    if not bands.jobs or not repays("svmqp.terms.check.batch.check_all", bands.seconds_by_solve):
        return {}

    def run(job: tuple[int, int]) -> dict[Pair, StoredPoint]:
        with suppress(InputError), np.errstate(all="ignore"):  # `solve` will name the pair
            found = bands.solved(job, data.machine, settings.tol)
            bar.advance(len(found) * (len(pairs.rows) > 1))
            return found
        return {}

    first, *rest = bands.jobs
    with numerical_work():
        results = [run(first), *(in_parallel(run, rest) if rest else ())]  # the first may compile
    return {pair: answer for found in results for pair, answer in found.items()}


class Bands:
    """The jobs of a set of pairs, and the kernel values that they share."""

    def __init__(self, pairs: Pairs) -> None:
        data, positions = pairs.first.instance, pairs.rows.positions
        self.pairs, self.is_explicit = pairs, pairs.kernel.is_explicit(pairs.X.shape[1])
        self.weights = data.weights
        if data.classes is not None:
            self.weights = pairs.sample_weights * pairs.class_weights[positions]
        self.C = data.C if data.has_C else 1.0
        costs = self.C * self.weights[pairs.sample_weights > 0]
        counts = np.bincount(positions + 1, minlength=pairs.rows.classes + 1)[1:]
        shared = _shared.get() if BYTES_PER_ENTRY * pairs.n**2 <= data.memory_limit else None
        most = MOST_TERMS if shared is None else MOST_SHARED_TERMS
        most = (MOST_EXPLICIT_TERMS if self.is_explicit else most) // len(data.suffixes)
        is_small = (counts <= most) & (1 / MODERATE < costs.min() <= costs.max() < MODERATE)
        band = (np.cumsum(counts * is_small) - counts) // BAND_ROWS
        band[counts == 0] = band[0]  # a regressor or detector has an empty second class
        self._band_of_row = np.where(is_small[positions] & (positions >= 0), band[positions], -1)
        self._own_blocks: dict[tuple[int, int], Matrix] = {}
        self._kept: dict[tuple[int, int], tuple[Index, list[Matrix]]] | None = None
        if shared is not None:
            self._kept = shared[0]._kept if shared and self._has_grams_of(shared[0]) else {}
            shared[:] = [self]

        self.jobs: dict[tuple[int, int], list[Pair]] = defaultdict(list)
        self.seconds_by_solve = 0.0
        sizes, bands = np.where(is_small, counts, most + 1).tolist(), band.tolist()
        for i, j in pairs.rows:
            size = (sizes[i] + sizes[j]) * len(data.suffixes)
            side = min(size + 2 * BAND_ROWS, pairs.n * len(data.suffixes))
            if sizes[i] + sizes[j] <= most and BYTES_PER_ENTRY * side**2 <= data.memory_limit:
                self.jobs[bands[i], bands[j]].append((i, j))
                self.seconds_by_solve += predicted_seconds(size)

    def _has_grams_of(self, other: Bands) -> bool:
        is_alike = np.array_equal(self._band_of_row, other._band_of_row)
        ours, theirs = self.pairs, other.pairs
        return is_alike and ours.kernel == theirs.kernel and same_rows(ours.X, theirs.X)

    @cached_property
    def _grams(self) -> list[Gram]:
        """K and, for a kernel of inner products, the kernel on |X|, which bounds K's rounding."""
        kernel, X = self.pairs.kernel, self.pairs.X
        return [kernel.gram(Z, Z) for Z in ([X, abs(X)] if kernel.is_of_inner_products else [X])]

    @cached_property
    def _first_identical(self) -> Index:
        data = self.pairs.first.instance
        return first_identical(
            self.pairs.X, self.pairs.rows.positions if data.classes is not None else data.y
        )

    def _matrices(self, job: tuple[int, int]) -> tuple[Index, list[Matrix]]:
        """Return a job's rows, and each of `_grams` on them."""
        rows = {band: np.flatnonzero(self._band_of_row == band) for band in job}
        matrices = []
        for k, gram in enumerate(self._grams):
            for band in rows:
                if (k, band) not in self._own_blocks:
                    self._own_blocks[k, band] = gram.square(rows[band])
            first, second = (self._own_blocks[k, band] for band in job)
            if len(rows) == 2:
                between = gram.block(*rows.values())
                first = np.block([[first, between], [between.T, second]])
            matrices.append(first)
        return np.concatenate(list(rows.values())), matrices

    def solved(self, job: tuple[int, int], machine: Machine, tol: float) -> dict[Pair, StoredPoint]:
        """Return the optimum of each of a job's pairs that passes the check."""
        pairs, data, started = self.pairs, self.pairs.first.instance, time.perf_counter()
        kept = {} if self._kept is None else self._kept
        own_rows, matrices = kept[job] = kept.get(job) or self._matrices(job)
        place = np.zeros(pairs.n, np.intp)
        place[own_rows] = np.arange(len(own_rows))
        parts = [pairs.rows[pair] for pair in self.jobs[job]]
        rows, counts = np.concatenate(parts), [len(part) for part in parts]
        y, weights = data.y - data.origin, self.weights[rows]
        if data.classes is not None:
            second = np.repeat([j for _, j in self.jobs[job]], counts)
            y = np.where(pairs.rows.positions[rows] == second, 1.0, -1.0)
        sample = Sample(y, weights, self.C * weights, lambda: matrices[0].diagonal()[place[rows]])
        found = solve_together(
            machine, sample, counts, place[self._first_identical[rows]], matrices
        )

        answers, seconds = {}, (time.perf_counter() - started) / len(parts)
        features = pairs.kernel.explicit_features(pairs.X[own_rows]) if self.is_explicit else None
        for pair, part, (beta, b, steps, needed) in zip(self.jobs[job], parts, found, strict=True):
            if needed <= min(tol, LOOSEST):
                w = None if features is None else beta.sum(axis=0) @ features[place[part]]
                stages = (
                    Stage("SMO and active set", len(part), steps, seconds, "at rounding level"),
                    Stage("check", len(part), 0, 0.0, f"passed at tol={tol:g}"),
                )
                answers[pair] = StoredPoint(Point(beta.ravel(), b, w), tol, stages)
        return answers


def solve_together(
    machine: Machine, sample: Sample, counts: list[int], places: Index, matrices: list[Matrix]
) -> list[tuple[Matrix, Vector, int, float]]:
    """Return each problem's β by row, its b, its steps, and a `tol` at which it passes the check.

    The `sample` has the rows of all the problems, `counts` of them for each. `places` are their
    rows of the Gram matrix. Rows with the same place are merged, and share their β by weight.
    """
    from svmqp.terms.check.batch import Batch, check_all  # late, since importing Numba is slow
    from svmqp.terms.solver.batch import solve_all

    parts = [slice(*ends) for ends in pairwise(np.cumsum([0, *counts]).tolist())]
    sums = []
    for part in parts:
        machine.validate(rows := sample.take(part))
        sums.append(machine.sums(rows))
    terms = terms_of(machine, sample, "free")
    live = np.flatnonzero(terms.included)
    row, problem = terms.row[live], np.repeat(np.arange(len(counts)), counts)[terms.row[live]]
    order = problem, terms.group[live], live // len(sample), places[row]
    keys = np.ravel_multi_index(order, [column.max() + 1 for column in order])
    _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
    lower, upper, weight = terms.lower[live], terms.upper[live], sample.weights[row]
    shares = weight / np.bincount(merged, weight)[merged]
    batch = Batch(
        row=places[row[first]],
        target=terms.target[live[first]],
        lower=np.bincount(merged, lower).astype(float),
        upper=np.bincount(merged, upper).astype(float),
        ridge=terms.ridge[live[first]] * shares[first],
        group=terms.group[live[first]],
        starts=np.searchsorted(problem[first], np.arange(len(counts) + 1)),
        sums=np.array(sums, dtype=float),
    )
    totals, b, steps = solve_all(batch, matrices[0])
    needed = check_all(batch, matrices[0], matrices[-1], totals, b)

    beta, totals = np.zeros(len(terms)), totals[merged]
    own = np.where(totals == batch.upper[merged], upper, shares * totals)
    beta[live] = np.where(totals == batch.lower[merged], lower, own)
    by_row = beta.reshape(-1, len(sample))
    return list(zip([by_row[:, part] for part in parts], b, steps, needed.tolist(), strict=True))
