"""Many rows with a kernel: double the sample, and solve each size on its rows near the margin."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.solving.linear.iterative import is_well_damped
from svmqp.solving.linear.spaces import GramSpace
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import ascend, first_step
from svmqp.solving.newton.finish import ROUNDING, noise
from svmqp.solving.newton.iterate import Box, Iterate, balanced, with_rows, without
from svmqp.solving.newton.proximal import proximal_step
from svmqp.support.arrays import Index, Vector, spread

FIRST_ROWS = 400  # the smallest sample
SPARE_ROWS = (700, 5000)  # a working set holds the free rows and this many others
ROUGH_STEP = 4.0  # in units of `first_step`
ROUNDS = 300
FLOAT32_SIZE = 1e5  # past this Σ|β|, single precision is too coarse even to choose rows


class WorkingSets:
    """Block ascent on the dual. `g` follows Kβ on the sample.

    `g` only chooses rows and feeds the rough rounds, so it is kept in single precision where the
    kernel allows. The exact rounds recompute whatever they rely on.
    """

    def __init__(self, data: Instance, box: Box, beta: Vector, b: float, monitor: Monitor) -> None:
        self.data, self.box, self.monitor = data, box, monitor
        self.beta, self.b, self.step = beta, b, 0.0
        self.g = np.zeros(data.n)
        self.rough_gram = data.kernel.rough_gram(data.X) or data.gram
        self.sample: Index = np.arange(0)
        # Per entry: K alone under conjugate gradients, else also its free part and a factor.
        diagonal = data.gram.square(spread(data.n, 200)).diagonal()
        self._bytes = 9.0 if is_well_damped(box.ridge / 2, diagonal) else 24.0

    def solve(self, order: Index, known: int, earlier_g: Vector | None) -> Iterate:
        """The optimum. β so far takes only the first `known` rows of `order` into account."""
        n, free = self.data.n, []
        for halvings in range(max(0, int(math.log2(n / max(known, FIRST_ROWS)))), -1, -1):
            size = math.ceil(n / 2**halvings)
            working = self._enlarge(order[:size], order[known:size], earlier_g)
            self._rough_rounds(working, leftover=0.4 if halvings else 0.04)
            known = size
            free.append(self._free_count())
            result = "out of time" if self.monitor.out_of_time else "a rough optimum"
            self.monitor.record("working sets", size, f"{result}, with {free[-1]:,} free rows")
            if self.monitor.cut_short:
                return self._iterate()
            if len(free) > 2 and free[-1] > max(2000, size / 4):
                # So many are free, and so steadily more, that it is safe to refuse early.
                growth = 0.85 * min(free[-1] / max(free[-2], 1), free[-2] / max(free[-3], 1), 2)
                self._require_memory(int(free[-1] * max(growth, 1) ** halvings), "a projected")
        return self._exact_rounds()

    def _enlarge(self, sample: Index, fresh: Index, earlier_g: Vector | None) -> Index:
        """Take a larger sample, and choose its first working set.

        The f found so far predicts the next one well. So fresh rows that it puts inside the margin
        go straight to their bound, and the rows nearest its margin make up for them.
        """
        box, unscored = self.box, np.setdiff1d(sample, self.sample)
        self.sample = np.sort(sample)
        self._add_to_g(self.beta, unscored)
        gradient = box.gradient(self.beta, (self.g if earlier_g is None else earlier_g) + self.b)
        working = self._nearest(np.abs(gradient), len(sample) // 10)
        placed = np.setdiff1d(fresh, working)
        if ((self.beta != 0) & ~box.free(self.beta)).any():  # the bounds are within reach
            beta = with_rows(
                self.beta, placed, np.where(gradient > 0, box.upper, box.lower)[placed]
            )
            if self._can_balance(beta, working):
                self._move_to(beta)
                return working
        if not self._can_balance(self.beta, working):
            self._move_to(balanced(self.beta, gradient))
        return self._choose(len(sample) // 10)

    def _rough_rounds(self, working: Index, leftover: float) -> None:
        """One long proximal step on each working set, until few rows outside it want to move."""
        for _ in range(ROUNDS):
            beta = self.beta[working]
            space = self._space(self.rough_gram.square(working), np.zeros(len(working)))
            box = self._part(working, self.g[working] - space.scores(beta))
            # At tiny C all of g is small, and the step must grow until it tells the rows apart.
            usual = ROUGH_STEP * first_step(self.data, space.diagonal)
            wanted = usual / float(np.clip(4 * self.g[self.sample].std(), 1e-12, 1))
            self.step = max(usual, min(wanted, 10 * self.step))
            at = proximal_step(space, box, Iterate(beta, beta, self.b, self.step), self.monitor)[0]
            del space
            self.b = at.b
            self._move_to(with_rows(self.beta, working, at.beta))
            outside = int(np.count_nonzero(without(self._violations(), working) > 0))
            self.monitor.note(
                f"{len(self.sample):,} of {self.data.n:,} rows, {outside:,} violators"
            )
            done = outside <= leftover * len(working) and self.step > wanted / 3
            if done or self.monitor.out_of_time:
                return
            working = self._choose(min(len(self.sample) // 10, 2 * outside))

    def _exact_rounds(self) -> Iterate:
        """Solve each working set to rounding level, until no row outside it wants to move."""
        gram, outside = self.data.gram, 0
        for done in range(ROUNDS):
            wanted = max(2 * outside, (done + 1) * self.data.n // 25)
            if not self._can_balance(self.beta, working := self._choose(wanted)):
                self._move_to(balanced(self.beta, self._gradient()))
                working = self._choose(wanted)
            beta = self.beta[working]
            held, held_sizes = gram.times(without(self.beta, working), working)
            space = self._space(gram.square(working), held_sizes)
            drift = float(np.abs(held + space.scores(beta) - self.g[working]).max())
            growth = 1e4 if self.box.ridge.any() else 5  # a ridge already does the damping
            at = Iterate(beta, beta, self.b, growth * self.step)
            at = ascend(space, self._part(working, held), at, self.monitor)
            del space
            self.b = at.b
            self._move_to(with_rows(self.beta, working, at.beta))
            outside = self._count_violators(working, doubt=16 * drift + 1e-6 * np.ptp(self.g))
            self.monitor.note(f"exact rounds, {outside:,} violators")
            if not outside or at.error > 1e8 or self.monitor.out_of_time:
                break
        return replace(self._iterate(), error=np.inf if outside else at.error)

    def _count_violators(self, working: Index, doubt: float) -> int:
        """Outside the working set. Rows that `g` is too coarse to decide are recomputed."""
        close = np.setdiff1d(np.flatnonzero(np.abs(self._gradient()) <= doubt), working)
        self.g[close], sizes = self.data.gram.times(self.beta, close)
        floors = noise(self.box, self._iterate(), with_rows(np.zeros(self.data.n), close, sizes))
        return int(np.count_nonzero(without(self._violations(), working) > ROUNDING * floors))

    def _choose(self, wanted: int) -> Index:
        """The free rows, the worst violators, and the rows nearest the margin."""
        gradient = self._gradient()
        violations, distance = self._violations() * ~self.box.free(self.beta), np.abs(gradient)
        for sign in (1, -1):  # both directions, or the sum constraint would let nothing move
            pull = violations * (sign * gradient > 0)
            worst = np.argsort(-pull)[: int(0.4 * self._spare(wanted))]
            distance[worst[pull[worst] > 0]] = -1.0
        return self._nearest(distance, wanted)

    def _nearest(self, distance: Vector, wanted: int) -> Index:
        self._require_memory(self._free_count())
        ranking = np.argsort(np.where(self.box.free(self.beta), -2.0, distance)[self.sample])
        return np.sort(self.sample[ranking[: self._free_count() + self._spare(wanted)]])

    def _spare(self, wanted: int) -> int:
        free = self._free_count()
        affordable = math.sqrt(min(self.data.memory_limit, 2**40) / self._bytes) - free
        return int(max(min(max(wanted, 0.6 * free), SPARE_ROWS[1], affordable), SPARE_ROWS[0]))

    def _require_memory(self, free: int, certainty: str = "about") -> None:
        self.data.require_memory(
            self._bytes * min(free + SPARE_ROWS[0], self.data.n) ** 2,
            f"A kernel solve with {certainty} {free:,} free support vectors",
            "Leave fewer rows free, with a wider kernel, a smaller C or fewer rows",
        )

    def _can_balance(self, beta: Vector, working: Index) -> bool:
        """Whether the working rows have ample room to meet the sum constraint."""
        part = self.box.take(working, beta)
        room = 0.9 * part.lower.sum() < -part.held_sum < 0.9 * part.upper.sum()
        return self.box.curvature != 0 or len(working) == len(self.sample) or bool(room)

    def _space(self, K: Vector, held_sizes: Vector) -> GramSpace:
        return GramSpace(K, self.box.curvature is not None, held_sizes)

    def _part(self, working: Index, held_scores: Vector) -> Box:
        part = self.box.take(working, self.beta)
        return replace(part, target=part.target - held_scores)

    def _move_to(self, beta: Vector) -> None:
        change, self.beta = beta - self.beta, beta
        self._add_to_g(change, self.sample)

    def _add_to_g(self, change: Vector, rows: Index) -> None:
        if np.abs(self.beta).sum() > FLOAT32_SIZE and self.rough_gram is not self.data.gram:
            self.rough_gram = self.data.gram
            self.g[self.sample] = self.rough_gram.times(self.beta, self.sample)[0]
        else:
            self.g[rows] += self.rough_gram.times(change, rows)[0]

    def _free_count(self) -> int:
        return int(self.box.free(self.beta).sum())

    def _gradient(self) -> Vector:
        return self.box.gradient(self.beta, self.g + self.b)

    def _violations(self) -> Vector:
        violations = self.box.violations(self.beta, self._gradient())
        return with_rows(np.zeros(self.data.n), self.sample, violations[self.sample])

    def _iterate(self) -> Iterate:
        return Iterate(self.beta, self.beta, self.b, self.step)
