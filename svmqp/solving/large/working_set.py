"""Many rows with a kernel: double the sample, and solve each size on its terms near the margin."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.problem.terms import Terms
from svmqp.solving.block import driver as block
from svmqp.solving.large.term_gram import TermGram
from svmqp.solving.linear.spaces import BYTES_PER_ENTRY, GramSpace
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import ascend, first_step
from svmqp.solving.newton.finish import noise
from svmqp.solving.newton.iterate import SETTLED, Iterate
from svmqp.support.arrays import Index, Vector, with_rows, without

WHOLE_TERMS = 4200  # up to here one block holds every term, in 140 MB
FIRST_ROWS = 1000  # the smallest sample
SPARE_TERMS = (700, 5000)  # a working set holds the free terms and this many others
SAMPLE_SHARE, EXACT_SHARE = 10, 25  # it starts with one term in so many
SPARE_PER_FREE = 0.6
SPARE_IF_MOSTLY_FREE, NEARLY_ALL = 0.3, 0.7
VIOLATOR_SHARE = 0.4  # of the spare places, for each direction
AMPLE = 0.9  # of a working set's room, that the sums may need
ROUNDS = 300
ROUGH_GAP = 0.01  # of f's scale: where a rough round stops
LEFTOVER, LAST_LEFTOVER = 0.4, 0.04  # violators per working term that end the rough rounds
DRIFT_UNITS, SINGLE_ROUNDING = 16, 1e-6  # how far `g` is distrusted
HOPELESS = 1e8  # an error, in rounding units, that more rounds will not mend
FLOAT32_SIZE = 1e5  # past this Σ|β|/height, single precision is too coarse even to choose terms
UNFACTORED_TERMS, SINGLE_BYTES = 6000, 4.5  # with more free terms, K is first tried in float32
PROJECTED_TERMS, PROJECTED_SHARE, PROJECTION_CAUTION = 2000, 1 / 4, 0.85


class WorkingSets:
    """Block ascent on the dual. `g` follows Kβ on the sample.

    `g` only chooses terms and feeds the rough rounds, so it is kept in single precision where the
    kernel allows. The exact rounds recompute whatever they rely on.
    """

    def __init__(self, data: Instance, terms: Terms, start: Iterate, monitor: Monitor) -> None:
        self.data, self.whole, self.terms, self.monitor = data, terms, terms, monitor
        self.beta, self.b, self.g = start.beta, start.b, np.zeros(len(terms))
        self.gram = self.rough_gram = TermGram(data, data.kernel.working_gram(data.X, np.float64))
        self.sample: Index = np.arange(0)
        self._mostly_free = False

    def solve(self, order: Index, known: int, earlier_g: Vector | None) -> Iterate:
        """The optimum. β so far takes only the first `known` rows of `order` into account."""
        n, size, free = self.data.n, len(self.g), []
        if size <= WHOLE_TERMS and BYTES_PER_ENTRY * size**2 <= self.data.memory_limit:
            return self._solve_exactly(self._by_group(np.arange(size)))
        self.rough_gram = TermGram(
            self.data, self.data.kernel.working_gram(self.data.X, np.float32)
        )
        for halvings in range(max(0, int(math.log2(n / max(known, FIRST_ROWS)))), -1, -1):
            size = math.ceil(n / 2**halvings)
            working = self._enlarge(self._on(order[:size]), self._on(order[known:size]), earlier_g)
            if self._mostly_free and not halvings:
                break  # a rough round would build the same large block as an exact one
            self._rough_rounds(working, leftover=LEFTOVER if halvings else LAST_LEFTOVER)
            self._mostly_free = self._free_count() > PROJECTED_SHARE * len(self.sample)
            known = size
            free.append(self._free_count())
            result = "out of time" if self.monitor.out_of_time else "a rough optimum"
            self.monitor.record(
                "SMO on working sets", size, f"{result}, with {free[-1]:,} free rows"
            )
            if self.monitor.cut_short:
                return self._iterate()
            if len(free) > 2 and free[-1] > PROJECTED_TERMS and self._mostly_free:
                # So many are free, and so steadily more, that it is safe to refuse early.
                growth = min(free[-1] / max(free[-2], 1), free[-2] / max(free[-3], 1), 2)
                projected = free[-1] * max(PROJECTION_CAUTION * growth, 1) ** halvings
                self._require_memory(int(projected), SINGLE_BYTES, "a projected")
        return self._exact_rounds()

    def _on(self, rows: Index) -> Index:
        """The terms of these rows."""
        return self.data.by_row(np.arange(len(self.g)))[:, rows].ravel()

    def _enlarge(self, sample: Index, fresh: Index, earlier_g: Vector | None) -> Index:
        """Take a larger sample, and choose its first working set.

        The f found so far predicts the next one well. So fresh terms that it puts inside the margin
        go straight to their bound, and the terms nearest its margin make up for them.
        """
        unscored, self.sample = np.setdiff1d(sample, self.sample), np.sort(sample)
        self._add_to_g(self.beta, unscored)
        # Each group's sum is shared out by weight, so that a sample's problem is feasible.
        shares = self.whole.totals(with_rows(0 * self.g, sample, self.whole.weight[sample]))
        shares /= self.whole.totals(self.whole.weight)
        terms = self.terms = replace(self.whole, sums=self.whole.sums * shares)
        gradient = terms.gradient(self.beta, self.g if earlier_g is None else earlier_g, self.b)
        working = self._nearest(np.abs(gradient), len(sample) // SAMPLE_SHARE)
        placed = np.setdiff1d(fresh, working)
        if ((self.beta != 0) & ~terms.free(self.beta)).any():  # the bounds are within reach
            beta = with_rows(self.beta, placed, terms.ends(gradient)[placed])
            if np.isfinite(beta).all() and self._can_balance(beta, working):
                self._move_to(beta)
                return working
        if not self._can_balance(self.beta, working):
            self._balance(gradient)
        return self._choose(len(sample) // SAMPLE_SHARE)

    def _rough_rounds(self, working: Index, leftover: float) -> None:
        """SMO on each working set, until few terms outside it want to move."""
        for _ in range(ROUNDS):
            # At tiny C all of g is small, and the gap must be too, to tell the terms apart.
            spread = 2 * self.g[self.sample].std()
            tol = ROUGH_GAP * min(self.data.terms.height or spread, spread)
            K, part = self.rough_gram.square(working), self.terms.take(working, self.beta)
            found = block.roughly(K, part, self.beta[working], self.g[working], tol, self.monitor)
            del K
            self.b = found.b
            self._move_to(with_rows(self.beta, working, found.beta))
            outside = int(np.count_nonzero(without(self._violations(), working) > tol / 2))
            self.monitor.note(
                f"{len(self.sample):,} of {len(self.g):,} terms, {outside:,} violators"
            )
            if outside <= leftover * len(working) or self.monitor.out_of_time:
                return
            working = self._choose(min(len(self.sample) // SAMPLE_SHARE, 2 * outside))

    def _exact_rounds(self) -> Iterate:
        """Solve each working set to rounding level, until no term outside it wants to move."""
        outside = 0
        for done in range(ROUNDS):
            wanted = max(2 * outside, (done + 1) * len(self.g) // EXACT_SHARE)
            if not self._can_balance(self.beta, working := self._choose(wanted)):
                self._balance(self._gradient())
                working = self._choose(wanted)
            found = self._solve_exactly(working)
            self.b = found.b
            if len(working) == len(self.g):
                return found
            self._move_to(found.beta)
            # Free terms have no gradient, so theirs shows how far `g` has drifted.
            drift = np.abs(self._gradient()[self.terms.free(self.beta)]).max(initial=0.0)
            doubt = DRIFT_UNITS * drift + SINGLE_ROUNDING * np.ptp(self.g)
            outside = self._count_violators(working, doubt)
            self.monitor.note(f"exact rounds, {outside:,} violators")
            if not outside or found.error > HOPELESS or self.monitor.out_of_time:
                break
        return replace(self._iterate(), error=np.inf if outside else found.error)

    def _solve_exactly(self, working: Index) -> Iterate:
        """The optimum in these terms."""
        if self.monitor.method == "Newton":
            self.monitor.record("Newton", len(working), "the optimum of a working set")
        self.monitor.method = "SMO and active set"
        held, held_sizes = self.gram.times(without(self.beta, working), working)
        part, height = self.terms.take(working, self.beta), self.data.terms.height
        part = replace(part, target=part.target - held)
        found = Iterate(self.beta[working], self.g[working] - held, self.b, 0.0)

        def streamed(beta: Vector) -> tuple[Vector, Vector]:
            g, sizes = self.gram.symmetric_times(with_rows(0 * self.g, working, beta), working)
            return g, held_sizes + sizes

        def stored(beta: Vector) -> tuple[Vector, Vector]:
            return space.scores(beta), space.sizes(beta, beta)

        too_large = BYTES_PER_ENTRY * len(working) ** 2 > self.data.memory_limit
        if too_large or (self._mostly_free and len(working) > UNFACTORED_TERMS):
            single = TermGram(self.data, self.data.kernel.working_gram(self.data.X, np.float32))
            found = block.exactly(
                single.square(working), part, found, streamed, height, self.monitor
            )
        if found.error > SETTLED and not self.monitor.cut_short:
            self._require_memory(len(working), BYTES_PER_ENTRY, spare=0)
            space = GramSpace(self.gram.square(working), held_sizes, self.gram.gram.nonnegative)
            found = replace(found, w=space.scores(found.beta))
            found = block.exactly(space.K, part, found, stored, height, self.monitor)
            if found.error > SETTLED and not self.monitor.cut_short:
                self.monitor.record(
                    "SMO and active set",
                    len(working),
                    f"KKT error of {found.error:.2g} rounding units",
                )
                self.monitor.method = "Newton"
                step = first_step(part, height, space.diagonal)
                found = min(
                    found,
                    ascend(space, part, replace(found, step=step), self.monitor),
                    key=lambda f: f.error,
                )
        beta = with_rows(self.beta, working, found.beta)
        return replace(found, beta=beta, w=beta)

    def _count_violators(self, working: Index, doubt: float) -> int:
        """Outside the working set. Terms that `g` is too coarse to decide are recomputed."""
        close = np.setdiff1d(np.flatnonzero(np.abs(self._gradient()) <= doubt), working)
        self.g[close], sizes = self.gram.times(self.beta, close)
        floors = noise(self.terms, self._iterate(), with_rows(np.zeros(len(self.g)), close, sizes))
        return int(np.count_nonzero(without(self._violations(), working) > SETTLED * floors))

    def _choose(self, wanted: int) -> Index:
        """The free terms, the worst violators, and the terms nearest the margin."""
        gradient, groups = self._gradient(), len(self.b)
        violations, distance = self._violations() * ~self.terms.free(self.beta), np.abs(gradient)
        for sign, group in product((1, -1), range(groups)):  # or a sum would let nothing move
            pull = violations * ((sign * gradient > 0) & (self.terms.group == group))
            places = VIOLATOR_SHARE * self._spare(wanted) / groups
            worst = np.argsort(-pull)[: None if self._mostly_free else int(places)]
            distance[worst[pull[worst] > 0]] = -1.0
        return self._nearest(distance, wanted)

    def _nearest(self, distance: Vector, wanted: int) -> Index:
        self._require_memory(self._free_count(), SINGLE_BYTES)
        ranking = np.argsort(np.where(self.terms.free(self.beta), -2.0, distance)[self.sample])
        return self._by_group(self.sample[ranking[: self._free_count() + self._spare(wanted)]])

    def _by_group(self, places: Index) -> Index:
        return places[np.lexsort((places, self.terms.group[places]))]

    def _spare(self, wanted: int) -> int:
        free, limit = self._free_count(), self.data.memory_limit
        if self._mostly_free:  # every violator is likely to end up free, so take them all
            count = int(np.count_nonzero((self._violations() > 0) & ~self.terms.free(self.beta)))
            wanted = max(count + int(SPARE_IF_MOSTLY_FREE * (free + count)), SPARE_TERMS[0])
            if free + wanted > NEARLY_ALL * len(self.sample):  # a second round would cost more
                wanted = len(self.sample)
            return int(min(wanted, max(math.sqrt(limit / SINGLE_BYTES) - free, SPARE_TERMS[0])))
        factored = (
            free <= UNFACTORED_TERMS and BYTES_PER_ENTRY * (free + SPARE_TERMS[0]) ** 2 <= limit
        )
        affordable = math.sqrt(limit / (BYTES_PER_ENTRY if factored else SINGLE_BYTES)) - free
        return int(
            max(min(max(wanted, SPARE_PER_FREE * free), SPARE_TERMS[1], affordable), SPARE_TERMS[0])
        )

    def _require_memory(
        self, free: int, per_entry: float, certainty: str = "about", spare: int = SPARE_TERMS[0]
    ) -> None:
        self.data.require_memory(
            per_entry * min(free + spare, len(self.g)) ** 2,
            f"A kernel solve with {certainty} {free:,} free support vectors",
            "Leave fewer rows free, with a wider kernel, a smaller C or fewer rows",
        )

    def _can_balance(self, beta: Vector, working: Index) -> bool:
        """Whether the working terms have ample room to meet the sums."""
        part = self.terms.take(working, beta)
        low, high = AMPLE * part.totals(part.lower), AMPLE * part.totals(part.upper)
        room = ((low < part.sums) & (part.sums < high)).all()
        return not part.constrained or len(working) == len(self.sample) or bool(room)

    def _balance(self, gradient: Vector) -> None:
        sample = self.sample
        beta = self.terms.take(sample, self.beta).balanced(self.beta[sample], gradient[sample])
        self._move_to(with_rows(self.beta, sample, beta))

    def _move_to(self, beta: Vector) -> None:
        change, self.beta = beta - self.beta, beta
        self._add_to_g(change, self.sample)

    def _add_to_g(self, change: Vector, places: Index) -> None:
        too_coarse = np.abs(self.beta).sum() > FLOAT32_SIZE * (self.data.terms.height or 1.0)
        if (
            too_coarse
            and self.rough_gram is not self.gram
            and self._free_count() <= UNFACTORED_TERMS
        ):
            self.rough_gram = self.gram
            self.g[self.sample] = self.rough_gram.times(self.beta, self.sample)[0]
        else:
            self.g[places] += self.rough_gram.times(change, places)[0]

    def _free_count(self) -> int:
        return int(self.terms.free(self.beta).sum())

    def _gradient(self) -> Vector:
        return self.terms.gradient(self.beta, self.g, self.b)

    def _violations(self) -> Vector:
        violations = self.terms.violations(self.beta, self._gradient())
        return with_rows(np.zeros(len(self.g)), self.sample, violations[self.sample])

    def _iterate(self) -> Iterate:
        return Iterate(self.beta, self.beta, self.b, 0.0)
