"""Solve a large kernel problem by decomposition, without ever storing the whole Gram matrix.

A sample of the rows is doubled until it holds them all. Each sample is solved roughly, on working
sets of the terms near the margin. Then exact rounds do the same to rounding level.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from svmqp.kernels.gram import Gram
from svmqp.support.arrays import Index, Mask, Matrix, Vector, with_rows, without
from svmqp.support.errors import MemoryLimitError
from svmqp.support.monitor import Monitor
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance
from svmqp.terms.solver.finish import SETTLED, Iterate, noise
from svmqp.terms.solver.newton import ascend, first_step
from svmqp.terms.solver.spaces import BYTES_PER_ENTRY, GramSpace

FLOAT32_SIZE = 1e5  # past this Σ|β|/f_scale, single precision is too coarse even to choose terms
AMPLE = 0.9  # the share of a working set's bounds that the sums may need
FEWEST_SPARE, MOST_SPARE = 700, 5000  # a working set holds the free terms and so many others
SPARE_PER_FREE, SPARE_IF_MOSTLY_FREE = 0.6, 0.3
NEARLY_ALL = 0.7  # of the sample: then all of it costs less than a second round would
VIOLATOR_SHARE = 0.4  # of the spare places, for each direction
SINGLE_BYTES = 4.5  # per entry of a block that is kept in float32 and never factored
UNFACTORED_TERMS = 6000  # a larger set that is mostly free is first tried in float32
WHOLE_TERMS = 4200  # up to here one block holds every term, in 140 MB
FIRST_ROWS = 1000  # the smallest sample
SAMPLE_SHARE, EXACT_SHARE = 10, 25  # a working set starts with one term in so many
ROUNDS = 300
ROUGH_GAP = 0.01  # of f's scale: where a rough round stops
LEFTOVER, LAST_LEFTOVER = 0.4, 0.04  # violators per working term that end the rough rounds
DRIFT_UNITS, SINGLE_ROUNDING = 16, 1e-6  # the error bound of `g`, in drifts and in max|g|
HOPELESS = 1e8  # an error, in rounding units, that more rounds will not mend
MOSTLY = 1 / 4  # with a larger share of a sample's terms free, it is `mostly_free`
PROJECTED_TERMS, PROJECTION_CAUTION = 2000, 0.85  # from so many free terms, their growth is trusted


def solve_by_working_sets(
    state: State, order: Index, known: int, earlier_g: Vector | None, monitor: Monitor
) -> Iterate:
    """Return the optimum, or the best attempt.

    The starting β takes only the first `known` rows of `order` into account. `earlier_g` is f − b
    at an earlier optimum, if there is one.
    """
    data, every, free = state.data, np.arange(len(state.g)), []
    if len(every) <= WHOLE_TERMS and can_factor(data, len(every)):
        return solved_exactly(state, by_group(state, every), monitor)
    for halvings in range(max(0, int(math.log2(data.n / max(known, FIRST_ROWS)))), -1, -1):
        size = math.ceil(data.n / 2**halvings)
        state.grow_to(data.by_row(every)[:, order[:size]].ravel())
        working = _first_set(state, data.by_row(every)[:, order[known:size]].ravel(), earlier_g)
        if state.mostly_free and not halvings:
            break  # a rough round would build the same large block as an exact one
        _rough_rounds(state, working, LEFTOVER if halvings else LAST_LEFTOVER, monitor)
        known = size
        free.append(int(state.free.sum()))
        state.mostly_free = free[-1] > MOSTLY * len(state.sample)
        result = "out of time" if monitor.out_of_time else "a rough optimum"
        monitor.record("working sets", size, f"{result}, with {free[-1]:,} free rows")
        if monitor.cut_short:
            return state.iterate
        if len(free) > 2 and free[-1] > PROJECTED_TERMS and state.mostly_free:
            # So many are free, and so steadily more, that it is safe to refuse early.
            growth = min(free[-1] / max(free[-2], 1), free[-2] / max(free[-3], 1), 2)
            count = int(free[-1] * max(PROJECTION_CAUTION * growth, 1) ** halvings)
            require_block(data, count, count, SINGLE_BYTES, "a projected")
    return _exact_rounds(state, monitor)


class State:
    """The current β, b and sample of terms, with g ≈ Kβ kept up to date on the sample.

    g only chooses terms and feeds the rough rounds, so it is computed in single precision while
    that is enough. The exact rounds recompute whatever they rely on.
    """

    def __init__(self, data: Instance, terms: Terms, start: Iterate) -> None:
        self.data, self._whole, self.terms = data, terms, terms
        self.beta, self.b, self.g = start.beta, start.b, np.zeros(len(terms))
        self.double, self.single = TermGram(data, np.float64), TermGram(data, np.float32)
        self.rough = self.single
        self.sample: Index = np.arange(0)
        self.mostly_free = False
        """Whether so many terms are free that every violator is likely to join them."""

    @property
    def free(self) -> Mask:
        return self.terms.free(self.beta)

    @property
    def gradient(self) -> Vector:
        return self.terms.gradient(self.beta, self.g, self.b)

    @property
    def violations(self) -> Vector:
        violations = self.terms.violations(self.beta, self.gradient)
        return with_rows(np.zeros(len(self.g)), self.sample, violations[self.sample])

    @property
    def iterate(self) -> Iterate:
        return Iterate(self.beta, self.beta, self.b, 0.0)

    def grow_to(self, sample: Index) -> None:
        """Enlarge the sample. It gets its weight's share of each sum, so that it stays feasible."""
        unscored, whole = np.setdiff1d(sample, self.sample), self._whole
        self.sample = np.sort(sample)
        self._add_to_g(self.beta, unscored)
        weights = with_rows(np.zeros(len(self.g)), sample, whole.weight[sample])
        shares = whole.totals(weights) / whole.totals(whole.weight)
        self.terms = replace(whole, sums=whole.sums * shares)

    def move_to(self, beta: Vector) -> None:
        change, self.beta = beta - self.beta, beta
        self._add_to_g(change, self.sample)

    def can_balance(self, beta: Vector, working: Index) -> bool:
        """Whether the working terms can meet the sums well within their bounds."""
        part = self.terms.take(working, beta)
        low, high = AMPLE * part.totals(part.lower), AMPLE * part.totals(part.upper)
        fits = ((low < part.sums) & (part.sums < high)).all()
        return not part.constrained or len(working) == len(self.sample) or bool(fits)

    def balance(self, gradient: Vector) -> None:
        """Move β on the sample so that it meets the sums."""
        sample = self.sample
        beta = self.terms.take(sample, self.beta).balanced(self.beta[sample], gradient[sample])
        self.move_to(with_rows(self.beta, sample, beta))

    def _add_to_g(self, change: Vector, places: Index) -> None:
        """Add K·change to g, or recompute g in float64 once β is too large for float32."""
        # Few rows count in each score under a narrow kernel, and its blocks must stay small.
        too_coarse = np.abs(self.beta).sum() > FLOAT32_SIZE * (self.data.terms.f_scale or 1.0)
        if too_coarse and self.rough is self.single and not self.mostly_free:
            self.rough = self.double
            self.g[self.sample] = self.rough.times(self.beta, self.sample)[0]
        else:
            self.g[places] += self.rough.times(change, places)[0]


@dataclass(frozen=True)
class TermGram:
    """The terms' Gram matrix in one precision. Terms of the same row share their kernel values."""

    data: Instance
    dtype: type

    @cached_property
    def gram(self) -> Gram:
        return self.data.kernel.working_gram(self.data.X, self.dtype)

    def square(self, places: Index) -> Matrix:
        return self.gram.square(self.data.terms.row[places])

    def times(self, beta: Vector, places: Index) -> tuple[Vector, Vector]:
        """Return Kβ and |K||β| on the terms `places`."""
        return self._by_rows(self.gram.times, beta, places)

    def symmetric_times(self, beta: Vector, places: Index) -> tuple[Vector, Vector]:
        """Return the same as `times`, using the symmetry of K."""
        return self._by_rows(self.gram.symmetric_times, beta, places)

    def _by_rows(
        self, product: Callable[[Vector, Index], tuple[Vector, Vector]], beta: Vector, places: Index
    ) -> tuple[Vector, Vector]:
        rows, back = np.unique(self.data.terms.row[places], return_inverse=True)
        scores, sizes = product(self.data.row_sums(beta), rows)
        return scores[back], sizes[back]


def _first_set(state: State, fresh: Index, earlier_g: Vector | None) -> Index:
    """Return the first working set of an enlarged sample, and move β to a good start for it.

    The f found so far predicts the next one well. So fresh terms that it puts inside the margin go
    straight to their bound, and the terms nearest its margin make up for them.
    """
    terms, wanted = state.terms, len(state.sample) // SAMPLE_SHARE
    gradient = terms.gradient(state.beta, state.g if earlier_g is None else earlier_g, state.b)
    working = nearest(state, np.abs(gradient), wanted)
    placed = np.setdiff1d(fresh, working)
    if ((state.beta != 0) & ~state.free).any():  # the bounds are within reach
        beta = with_rows(state.beta, placed, terms.ends(gradient)[placed])
        if np.isfinite(beta).all() and state.can_balance(beta, working):
            state.move_to(beta)
            return working
    if not state.can_balance(state.beta, working):
        state.balance(gradient)
    return chosen(state, wanted)


def _rough_rounds(state: State, working: Index, leftover: float, monitor: Monitor) -> None:
    """Solve working sets roughly, until there are at most `leftover` violators per working term."""
    from svmqp.terms.solver import block  # late, since importing Numba is slow

    for _ in range(ROUNDS):
        # At tiny C all of g is small, and the gap must be too, to tell the terms apart.
        spread, size = 2 * state.g[state.sample].std(), len(state.sample)
        tol = ROUGH_GAP * min(state.data.terms.f_scale or spread, spread)
        gram = state.single if state.mostly_free else state.rough
        part, beta = state.terms.take(working, state.beta), state.beta[working]
        found = block.roughly(gram.square(working), part, beta, state.g[working], tol, monitor)
        state.b = found.b
        state.move_to(with_rows(state.beta, working, found.beta))
        outside = int(np.count_nonzero(without(state.violations, working) > tol / 2))
        monitor.note(f"{size:,} of {len(state.g):,} terms, {outside:,} violators")
        if outside <= leftover * len(working) or monitor.out_of_time:
            return
        working = chosen(state, min(size // SAMPLE_SHARE, 2 * outside))


def _exact_rounds(state: State, monitor: Monitor) -> Iterate:
    """Return the optimum: solve working sets to rounding level until no other term violates KKT."""
    outside = 0
    for done in range(ROUNDS):
        wanted = max(2 * outside, (done + 1) * len(state.g) // EXACT_SHARE)
        if not state.can_balance(state.beta, working := chosen(state, wanted)):
            state.balance(state.gradient)
            working = chosen(state, wanted)
        try:
            found = solved_exactly(state, working, monitor)
        except MemoryLimitError:
            if not state.mostly_free:
                raise
            state.mostly_free = False  # this set was sized for float32, and one to factor may fit
            continue
        if len(working) == len(state.g):
            return found
        state.b = found.b
        state.move_to(found.beta)
        outside = _count_violators(state, working)
        monitor.note(f"exact rounds, {outside:,} violators")
        if not outside or found.error > HOPELESS or monitor.out_of_time:
            break
    return replace(state.iterate, error=np.inf if outside else found.error)


def _count_violators(state: State, working: Index) -> int:
    """Return the number of KKT violators outside the working set.

    Scores that are too close to call in the rough g are recomputed in float64.
    """
    distance = np.abs(state.gradient)
    drift = distance[state.free].max(initial=0.0)  # free terms have no gradient of their own
    error_bound = DRIFT_UNITS * drift + SINGLE_ROUNDING * np.abs(state.g).max()
    close = np.setdiff1d(np.flatnonzero(distance <= error_bound), working)
    state.g[close], sizes = state.double.times(state.beta, close)
    rounding_errors = noise(
        state.terms, state.iterate, with_rows(np.zeros(len(state.g)), close, sizes)
    )
    return int(np.count_nonzero(without(state.violations, working) > SETTLED * rounding_errors))


def solved_exactly(state: State, working: Index, monitor: Monitor) -> Iterate:
    """Return the optimum in the working terms with the others fixed, or else the best attempt.

    It tries `block.exactly` in float32 if K is large, then in float64, and then Newton's method.
    """
    from svmqp.terms.solver import block  # late, since importing Numba is slow

    data, gram, size, f_scale = state.data, state.double, len(working), state.data.terms.f_scale
    fixed, held_sizes = gram.times(without(state.beta, working), working)
    part = state.terms.take(working, state.beta)
    part = replace(part, target=part.target - fixed)
    found = Iterate(state.beta[working], state.g[working] - fixed, state.b, 0.0)

    def streamed(beta: Vector) -> tuple[Vector, Vector]:
        g, sizes = gram.symmetric_times(with_rows(0 * state.g, working, beta), working)
        return g, held_sizes + sizes

    def stored(beta: Vector) -> tuple[Vector, Vector]:
        return space.scores(beta), space.sizes(beta, beta)

    def goes_on() -> bool:
        return found.error > SETTLED and not monitor.cut_short

    monitor.switch_to("block descent", size)
    is_large = size > UNFACTORED_TERMS and not block.needs_factor(part, data.diagonal)
    if not can_factor(data, size) or (state.mostly_free and is_large):
        found = block.exactly(state.single.square(working), part, found, streamed, f_scale, monitor)
    if goes_on():
        require_block(data, int(part.free(found.beta).sum()), size, BYTES_PER_ENTRY)
        space = GramSpace(gram.square(working), held_sizes, gram.gram.nonnegative)
        start = replace(found, w=space.scores(found.beta))
        found = block.exactly(space.K, part, start, stored, f_scale, monitor)
        if goes_on():  # the set is singular or degenerate
            monitor.switch_to("Newton", size)
            start = replace(found, step=first_step(part, f_scale, space.diagonal))
            found = min(found, ascend(space, part, start, monitor), key=lambda f: f.error)
    beta = with_rows(state.beta, working, found.beta)
    return replace(found, beta=beta, w=beta)


def chosen(state: State, wanted: int) -> Index:
    """Return a working set: the free terms, the worst violators, and those nearest the margin."""
    gradient, groups = state.gradient, len(state.b)
    violations, distance = state.violations * ~state.free, np.abs(gradient)
    places = None if state.mostly_free else int(VIOLATOR_SHARE * _spare(state, wanted) / groups)
    for sign, group in product((1, -1), range(groups)):  # or a sum would let nothing move
        directed = violations * ((sign * gradient > 0) & (state.terms.group == group))
        worst = np.argsort(-directed)[:places]
        distance[worst[directed[worst] > 0]] = -1.0
    return nearest(state, distance, wanted)


def nearest(state: State, distance: Vector, wanted: int) -> Index:
    """Return a working set of the free terms and about `wanted` others of least `distance`."""
    free = int(state.free.sum())
    require_block(state.data, free, free + FEWEST_SPARE, SINGLE_BYTES)
    ranking = np.argsort(np.where(state.free, -np.inf, distance)[state.sample])
    return by_group(state, state.sample[ranking[: free + _spare(state, wanted)]])


def _spare(state: State, wanted: int) -> int:
    """Return how many terms a working set holds besides the free ones, within the memory limit."""
    free, limit = int(state.free.sum()), state.data.memory_limit
    if state.mostly_free:
        joining = int(np.count_nonzero((state.violations > 0) & ~state.free))
        spare = joining + SPARE_IF_MOSTLY_FREE * (free + joining)
        spare = len(state.sample) if free + spare > NEARLY_ALL * len(state.sample) else spare
    else:
        spare = min(max(wanted, SPARE_PER_FREE * free), MOST_SPARE)
    per_entry = SINGLE_BYTES if state.mostly_free else BYTES_PER_ENTRY
    return int(max(min(spare, math.sqrt(limit / per_entry) - free), FEWEST_SPARE))


def by_group(state: State, places: Index) -> Index:
    """Return these terms sorted by group, as `block` needs them."""
    return places[np.lexsort((places, state.terms.group[places]))]


def can_factor(data: Instance, terms: int) -> bool:
    """Whether a Gram matrix of so many terms, and its factor, fit the memory limit."""
    return BYTES_PER_ENTRY * terms**2 <= data.memory_limit


def require_block(
    data: Instance, free: int, terms: int, per_entry: float, certainty: str = "about"
) -> None:
    """Raise MemoryLimitError unless a Gram matrix of so many terms fits."""
    data.require_memory(
        per_entry * min(terms, len(data.terms)) ** 2,
        f"A kernel solve with {certainty} {free:,} free support vectors",
        "Leave fewer rows free, with a wider kernel, a smaller C or fewer rows",
    )
