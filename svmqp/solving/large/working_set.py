"""Many rows with a kernel: double the sample, and solve each size on its rows near the margin."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.problem.terms import Terms
from svmqp.solving.large.term_gram import TermGram
from svmqp.solving.linear.iterative import is_well_damped
from svmqp.solving.linear.spaces import BYTES_PER_ENTRY, GramSpace
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import ascend, first_step
from svmqp.solving.newton.finish import noise
from svmqp.solving.newton.iterate import SETTLED, Iterate
from svmqp.solving.newton.proximal import proximal_step
from svmqp.support.arrays import Index, Vector, spread, with_rows, without

FIRST_ROWS = 400  # the smallest sample
SPARE_ROWS = (700, 5000)  # a working set holds the free rows and this many others
ROUGH_STEP = 4.0  # in units of `first_step`
ROUNDS = 300
SAMPLE_SHARE, EXACT_SHARE = 10, 25  # a working set starts with one term in so many
SPARE_PER_FREE = 0.6
VIOLATOR_SHARE = 0.4  # of the spare places, for each direction
LEFTOVER, LAST_LEFTOVER = 0.4, 0.04  # violators per working term that end the rough rounds
STEP_GROWTH, SMALLEST_SPREAD = 10, 1e-12  # of the rough step; of g against the margin's height
EXACT_GROWTH, RIDGE_GROWTH = 5, 1e4  # of the step, for exact rounds; a ridge does the damping
DRIFT_UNITS, SINGLE_ROUNDING = 16, 1e-6  # how far `g` is distrusted
HOPELESS = 1e8  # an error, in rounding units, that more rounds will not mend
AMPLE = 0.9  # of a working set's room, that the sums may need
PROJECTED_ROWS, PROJECTED_SHARE, PROJECTION_CAUTION = 2000, 1 / 4, 0.85
ITERATIVE_BYTES = 9.0  # per entry: conjugate gradients keep K alone
DIAGONAL_ROWS = 200
FLOAT32_SIZE = 1e5  # past this Σ|β|, single precision is too coarse even to choose rows


class WorkingSets:
    """Block ascent on the dual. `g` follows Kβ on the sample.

    `g` only chooses rows and feeds the rough rounds, so it is kept in single precision where the
    kernel allows. The exact rounds recompute whatever they rely on.
    """

    def __init__(
        self, data: Instance, terms: Terms, beta: Vector, b: Vector, monitor: Monitor
    ) -> None:
        self.data, self.whole, self.terms, self.monitor = data, terms, terms, monitor
        self.beta, self.b, self.step = beta, b, 0.0
        self.g = np.zeros(len(terms))
        self.gram, rough = TermGram(data, data.gram), data.kernel.rough_gram(data.X)
        self.rough_gram = self.gram if rough is None else TermGram(data, rough)
        self.sample: Index = np.arange(0)
        diagonal = data.gram.square(spread(data.n, DIAGONAL_ROWS)).diagonal()
        self._bytes = (
            ITERATIVE_BYTES if is_well_damped(terms.ridge / 2, diagonal) else BYTES_PER_ENTRY
        )

    def solve(self, order: Index, known: int, earlier_g: Vector | None) -> Iterate:
        """The optimum. β so far takes only the first `known` rows of `order` into account."""
        n, free = self.data.n, []
        for halvings in range(max(0, int(math.log2(n / max(known, FIRST_ROWS)))), -1, -1):
            size = math.ceil(n / 2**halvings)
            working = self._enlarge(self._on(order[:size]), self._on(order[known:size]), earlier_g)
            self._rough_rounds(working, leftover=LEFTOVER if halvings else LAST_LEFTOVER)
            known = size
            free.append(self._free_count())
            result = "out of time" if self.monitor.out_of_time else "a rough optimum"
            self.monitor.record("working sets", size, f"{result}, with {free[-1]:,} free rows")
            if self.monitor.cut_short:
                return self._iterate()
            if len(free) > 2 and free[-1] > max(PROJECTED_ROWS, PROJECTED_SHARE * size):
                # So many are free, and so steadily more, that it is safe to refuse early.
                growth = PROJECTION_CAUTION * min(
                    free[-1] / max(free[-2], 1), free[-2] / max(free[-3], 1), 2
                )
                self._require_memory(int(free[-1] * max(growth, 1) ** halvings), "a projected")
        return self._exact_rounds()

    def _on(self, rows: Index) -> Index:
        """The terms of these rows."""
        return self.data.by_row(np.arange(len(self.g)))[:, rows].ravel()

    def _enlarge(self, sample: Index, fresh: Index, earlier_g: Vector | None) -> Index:
        """Take a larger sample, and choose its first working set.

        The f found so far predicts the next one well. So fresh rows that it puts inside the margin
        go straight to their bound, and the rows nearest its margin make up for them.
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
            beta = with_rows(
                self.beta, placed, np.where(gradient > 0, terms.upper, terms.lower)[placed]
            )
            if self._can_balance(beta, working):
                self._move_to(beta)
                return working
        if not self._can_balance(self.beta, working):
            self._balance(gradient)
        return self._choose(len(sample) // SAMPLE_SHARE)

    def _rough_rounds(self, working: Index, leftover: float) -> None:
        """One long proximal step on each working set, until few rows outside it want to move."""
        for _ in range(ROUNDS):
            beta = self.beta[working]
            space = GramSpace(self.rough_gram.square(working), np.zeros(len(working)))
            terms = self._part(working, self.g[working] - space.scores(beta))
            # At tiny C all of g is small, and the step must grow until it tells the rows apart.
            reach = 4 * self.g[self.sample].std()  # from two deviations below to two above
            height = self.data.terms.height or reach / 4
            usual = ROUGH_STEP * first_step(self.whole, height, space.diagonal)
            wanted = usual / float(np.clip(reach / height if height else 1, SMALLEST_SPREAD, 1))
            self.step = max(usual, min(wanted, STEP_GROWTH * self.step))
            current = proximal_step(
                space, terms, Iterate(beta, beta, self.b, self.step), self.monitor
            )[0]
            del space
            self.b = current.b
            self._move_to(with_rows(self.beta, working, current.beta))
            outside = int(np.count_nonzero(without(self._violations(), working) > 0))
            self.monitor.note(
                f"{len(self.sample):,} of {len(self.g):,} terms, {outside:,} violators"
            )
            done = outside <= leftover * len(working) and self.step > wanted / 3
            if done or self.monitor.out_of_time:
                return
            working = self._choose(min(len(self.sample) // SAMPLE_SHARE, 2 * outside))

    def _exact_rounds(self) -> Iterate:
        """Solve each working set to rounding level, until no row outside it wants to move."""
        gram, outside = self.gram, 0
        for done in range(ROUNDS):
            wanted = max(2 * outside, (done + 1) * len(self.g) // EXACT_SHARE)
            if not self._can_balance(self.beta, working := self._choose(wanted)):
                self._balance(self._gradient())
                working = self._choose(wanted)
            beta = self.beta[working]
            held, held_sizes = gram.times(without(self.beta, working), working)
            space = GramSpace(gram.square(working), held_sizes)
            drift = float(np.abs(held + space.scores(beta) - self.g[working]).max())
            growth = RIDGE_GROWTH if self.terms.ridge.any() else EXACT_GROWTH
            current = Iterate(beta, beta, self.b, growth * self.step)
            current = ascend(space, self._part(working, held), current, self.monitor)
            del space
            self.b = current.b
            self._move_to(with_rows(self.beta, working, current.beta))
            outside = self._count_violators(
                working, doubt=DRIFT_UNITS * drift + SINGLE_ROUNDING * np.ptp(self.g)
            )
            self.monitor.note(f"exact rounds, {outside:,} violators")
            if not outside or current.error > HOPELESS or self.monitor.out_of_time:
                break
        return replace(self._iterate(), error=np.inf if outside else current.error)

    def _count_violators(self, working: Index, doubt: float) -> int:
        """Outside the working set. Rows that `g` is too coarse to decide are recomputed."""
        close = np.setdiff1d(np.flatnonzero(np.abs(self._gradient()) <= doubt), working)
        self.g[close], sizes = self.gram.times(self.beta, close)
        floors = noise(self.terms, self._iterate(), with_rows(np.zeros(len(self.g)), close, sizes))
        return int(np.count_nonzero(without(self._violations(), working) > SETTLED * floors))

    def _choose(self, wanted: int) -> Index:
        """The free rows, the worst violators, and the rows nearest the margin."""
        gradient = self._gradient()
        violations, distance = self._violations() * ~self.terms.free(self.beta), np.abs(gradient)
        groups = len(self.b)
        for sign, group in product((1, -1), range(groups)):  # or a sum would let nothing move
            pull = violations * ((sign * gradient > 0) & (self.terms.group == group))
            worst = np.argsort(-pull)[: int(VIOLATOR_SHARE * self._spare(wanted) / groups)]
            distance[worst[pull[worst] > 0]] = -1.0
        return self._nearest(distance, wanted)

    def _nearest(self, distance: Vector, wanted: int) -> Index:
        self._require_memory(self._free_count())
        ranking = np.argsort(np.where(self.terms.free(self.beta), -2.0, distance)[self.sample])
        return np.sort(self.sample[ranking[: self._free_count() + self._spare(wanted)]])

    def _spare(self, wanted: int) -> int:
        free = self._free_count()
        affordable = math.sqrt(min(self.data.memory_limit, 2**40) / self._bytes) - free
        return int(
            max(min(max(wanted, SPARE_PER_FREE * free), SPARE_ROWS[1], affordable), SPARE_ROWS[0])
        )

    def _require_memory(self, free: int, certainty: str = "about") -> None:
        self.data.require_memory(
            self._bytes * min(free + SPARE_ROWS[0], len(self.g)) ** 2,
            f"A kernel solve with {certainty} {free:,} free support vectors",
            "Leave fewer rows free, with a wider kernel, a smaller C or fewer rows",
        )

    def _can_balance(self, beta: Vector, working: Index) -> bool:
        """Whether the working rows have ample room to meet the sum constraint."""
        part = self.terms.take(working, beta)
        low, high = AMPLE * part.totals(part.lower), AMPLE * part.totals(part.upper)
        room = ((low < part.sums) & (part.sums < high)).all()
        return not part.constrained or len(working) == len(self.sample) or bool(room)

    def _balance(self, gradient: Vector) -> None:
        sample = self.sample
        beta = self.terms.take(sample, self.beta).balanced(self.beta[sample], gradient[sample])
        self._move_to(with_rows(self.beta, sample, beta))

    def _part(self, working: Index, held_scores: Vector) -> Terms:
        part = self.terms.take(working, self.beta)
        return replace(part, target=part.target - held_scores)

    def _move_to(self, beta: Vector) -> None:
        change, self.beta = beta - self.beta, beta
        self._add_to_g(change, self.sample)

    def _add_to_g(self, change: Vector, rows: Index) -> None:
        if np.abs(self.beta).sum() > FLOAT32_SIZE and self.rough_gram is not self.gram:
            self.rough_gram = self.gram
            self.g[self.sample] = self.rough_gram.times(self.beta, self.sample)[0]
        else:
            self.g[rows] += self.rough_gram.times(change, rows)[0]

    def _free_count(self) -> int:
        return int(self.terms.free(self.beta).sum())

    def _gradient(self) -> Vector:
        return self.terms.gradient(self.beta, self.g, self.b)

    def _violations(self) -> Vector:
        violations = self.terms.violations(self.beta, self._gradient())
        return with_rows(np.zeros(len(self.g)), self.sample, violations[self.sample])

    def _iterate(self) -> Iterate:
        return Iterate(self.beta, self.beta, self.b, self.step)
