"""An active-set method in high precision, for free sets that are singular in float64.

A basis of independent terms always satisfies its KKT equations. One other term at a time moves
along its gradient, until that is zero or some β meets a bound. So directions of zero curvature need
no special care.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flint import arb, arb_mat

from svmqp.data import digits
from svmqp.kernels.balls import BYTES_PER_BALL
from svmqp.kernels.base import pivoted_cholesky
from svmqp.support.arrays import Index, Vector, with_rows
from svmqp.support.extended import rounded
from svmqp.support.monitor import Monitor
from svmqp.terms.check.extended import Balls, ExtendedEvaluation
from svmqp.terms.exact_terms import ExactTerms

BLOCK = 48  # terms added at once: enough for fast products, and short enough for Ctrl-C
GROWTH = 1.25
SPARE_TERMS = 600  # in the working set, besides the free ones
STEPS_PER_TERM = 50  # more means that rounding has made it cycle
SURELY_INDEPENDENT = 1e-12  # a pivot of K in float64, at unit diagonal
MOST_WORK = 1e9  # products of two balls in all: a few minutes. A time limit takes its place.
HEADROOM = 2.0**-20  # it works this far below the rounding of the limbs


class Pivoting:
    """One run of the method, which leaves its result in `beta` and `b`.

    It inverts K, so run it at twice the limbs' precision.
    """

    def __init__(
        self, answer: ExtendedEvaluation, balls: Balls, distance: Vector, monitor: Monitor
    ) -> None:
        """Take as the working set the free terms, and those of least `distance`."""
        data, exact = answer.instance, balls.terms
        self.answer, self.exact, self.monitor = answer, exact, monitor
        self.beta, self.b = list(balls.beta), list(balls.b)
        self.places = places = _working_set(answer, distance)
        self.ray: Vector | None = None
        """A direction in which the dual is unbounded."""
        self._gradient = arb_mat(len(places), 1, [balls.gradient[k] for k in places])
        self._may_rise, self._may_fall = answer.may_rise[places], answer.may_fall[places]
        self._gram, self._cache = digits.ball_gram(data, data.X), dict[int, list[arb]]()
        self._rows, self._groups = answer.terms.row[places], answer.terms.group[places].tolist()
        self._basis = Basis(exact, self._groups, self._columns)
        self._K = data.gram.square(self._rows) + np.diag(answer.terms.ridge[places])
        self._norms = np.sqrt(np.abs(self._K.diagonal()))
        self._sizes = np.abs(answer.point.beta[places]) * self._norms

    def run(self) -> bool:
        """Pivot, and return whether the optimum of the working set was reached."""
        self._restart(self._independent())
        for _ in range(STEPS_PER_TERM * len(self.places)):
            gradient = rounded(self._gradient.entries())
            violations = np.maximum(gradient * self._may_rise, -gradient * self._may_fall)
            noise = HEADROOM * self.answer.roundoff * self._norms * self._sizes.sum()
            violations[
                violations <= np.maximum(self.answer.rounding_errors[self.places] / 4, noise)
            ] = 0
            violations[list(self._basis.slots)] = 0
            if not violations.any():
                return True
            term = int(violations.argmax())
            if not self._admit(term, 1 if gradient[term] > 0 else -1):
                break
        return False

    def _independent(self) -> list[int]:
        """Return the first basis: independent free terms, and one for each group that needs it."""
        free = np.flatnonzero(self._may_rise & self._may_fall)
        if len(free):
            free = free[pivoted_cholesky(self._K[np.ix_(free, free)], SURELY_INDEPENDENT)[1]]
        missing = set(self._groups) - {self._groups[k] for k in free}
        anchors = [self._groups.index(g) for g in missing if self.exact.curvature == 0]
        return [*free.tolist(), *anchors]

    def _restart(self, members: list[int]) -> None:
        """Rebuild the basis on these members, and take Newton steps until its equations hold."""
        basis = self._basis
        self._require_memory(len(members))
        basis.restart(members, self.monitor.tick)
        while True:
            deficits = self.exact.imbalance(self.beta, self.b)
            step = basis.solve(deficits, lambda k: self._gradient[k, 0])
            if (blocker := self._move(step, basis.effect(step), {}, arb(1))) is None:
                return
            basis.drop(blocker)

    def _admit(self, term: int, sign: int) -> bool:
        """Move a term until it joins the basis or meets a bound. Return False if it never does."""
        basis, own = self._basis, arb_mat(len(self.places), 1, self._columns([term])[0])
        while True:
            step = basis.response(term) * sign
            effect = (basis.effect(step) + own * sign).mid()
            curvature, slope = effect[term, 0] * sign, self._gradient[term, 0] * sign
            magnitude = self._norms[term] + sum(
                abs(float(step[s, 0])) * self._norms[k] for k, s in basis.slots.items()
            )
            is_flat = not curvature > arb(magnitude) ** 2 * self.answer.roundoff * HEADROOM
            blocker = self._move(
                step, effect, {term: arb(sign)}, None if is_flat else (slope / curvature).mid()
            )
            if blocker is None and not is_flat:
                self._require_memory(len(basis.slots) + 1)
                basis.add([term])
            if blocker is None or blocker == term:
                return self.ray is None
            if basis.is_alone(blocker):
                self._restart([term if k == blocker else k for k in basis.slots])
                return True
            basis.drop(blocker)

    def _move(
        self, step: arb_mat, effect: arb_mat, moves: dict[int, arb], length: Any
    ) -> int | None:
        """Step by `length` (None is unlimited) or to the first bound. Return the blocking term.

        If nothing ends the step, its direction is stored in `ray`.
        """
        basis, entering = self._basis, {self._groups[k] for k in moves}
        if self.exact.curvature == 0:  # a group's only member cannot move by itself
            counts = np.bincount([self._groups[k] for k in basis.slots])
            entering |= set(np.flatnonzero(counts > 1).tolist())
        for k, slot in basis.slots.items():
            if self.exact.curvature != 0 or self._groups[k] in entering:
                moves[k] = step[slot, 0]
        blocker, stop = None, None
        for k, rate in moves.items():
            end = (self.exact.upper if rate > 0 else self.exact.lower)[self.places[k]]
            if end is not None and not rate.is_zero():
                limit = ((end - self.beta[self.places[k]]) / rate).mid()
                if length is None or limit < length:
                    length, blocker, stop = limit, k, end
        if length is None:
            self.ray = with_rows(
                np.zeros(len(self.beta)), self.places[list(moves)], rounded(moves.values())
            )
            return None
        for k, rate in moves.items():
            place = self.places[k]
            value = self.beta[place] = (
                arb(stop) if k == blocker else (self.beta[place] + length * rate).mid()
            )
            lower, upper = self.exact.lower[place], self.exact.upper[place]
            self._may_rise[k] = upper is None or value < upper
            self._may_fall[k] = lower is None or value > lower
            self._sizes[k] = abs(float(value)) * self._norms[k]
        self.b = [(value + length * step[g, 0]).mid() for g, value in enumerate(self.b)]
        self._gradient = (self._gradient - effect * length).mid()
        self.monitor.count_step()
        self.monitor.spend(len(basis.slots) * (len(basis.slots) + len(self.places)), MOST_WORK)
        self.monitor.tick()
        return blocker

    def _columns(self, terms: Sequence[int]) -> list[list[arb]]:
        """Return these terms' columns of K + R, through a cache of bounded size."""
        if missing := [k for k in terms if k not in self._cache]:
            if len(self._cache) > 2 * len(self._basis.slots) + math.isqrt(len(self.places)):
                self._cache = {
                    k: v for k, v in self._cache.items() if k in terms or k in self._basis.slots
                }
            block = self._gram.block(self._rows[missing], self._rows).mid().tolist()
            for k, column in zip(missing, block, strict=True):
                column[k] = (column[k] + self.exact.ridge[self.places[k]]).mid()
                self._cache[k] = column
        return [self._cache[k] for k in terms]

    def _require_memory(self, members: int) -> None:
        self.answer.instance.require_memory(
            BYTES_PER_BALL * members * 2 * (members + len(self.places)),
            f"The precise finish on {members:,} nearly dependent free rows",
            "Leave fewer rows free",
        )


def _working_set(answer: ExtendedEvaluation, distance: Vector) -> Index:
    """Return the free terms, and each group's others of least `distance`."""
    others = answer.terms.included & ~answer.free
    groups = [
        np.flatnonzero(others & (answer.terms.group == g)) for g in range(len(answer.point.b))
    ]
    nearest = [own[np.argsort(distance[own])[: SPARE_TERMS // len(groups)]] for own in groups]
    return np.concatenate([np.flatnonzero(answer.free), *nearest])


class Basis:
    """The inverse of [[−ρ, Eᵀ], [E, K + R]]: a slot for each group's b, then one for each member.

    Terms are numbered within the working set, and `columns(places)` is K + R on that set.
    """

    def __init__(
        self,
        terms: ExactTerms,
        groups: Sequence[int],
        columns: Callable[[Sequence[int]], list[list[arb]]],
    ) -> None:
        self._curvature, self._groups, self._columns = terms.curvature, groups, columns
        self.group_count = len(terms.sums)

    def restart(self, members: Sequence[int], tick: Callable[[], None]) -> None:
        """Rebuild the inverse for independent members: with a free intercept, from every group."""
        count, has_intercept = self.group_count, int(self._curvature is not None)
        self.slots: dict[int, int] = {}
        self._effects = arb_mat(
            [[has_intercept * (own == g) for g in range(count)] for own in self._groups]
        )
        self._inverse = arb_mat(count, count)
        self._reserve(len(members))
        if self._curvature == 0:  # a member of each group makes the system regular
            anchors = [next(k for k in members if self._groups[k] == g) for g in range(count)]
            self._place(anchors)
            for g, anchor in enumerate(anchors):
                self._inverse[g, count + g] = self._inverse[count + g, g] = 1
                for h in range(count):
                    self._inverse[g, h] = -self._effects[anchor, count + h]
        else:
            for g in range(count):
                self._inverse[g, g] = -has_intercept / arb(self._curvature or 1)
        rest = [k for k in members if k not in self.slots]
        for start in range(0, len(rest), BLOCK):
            self.add(rest[start : start + BLOCK])
            tick()

    def solve(self, on_groups: Sequence[arb], on_members: Callable[[int], arb]) -> arb_mat:
        """Return (δb, δβ) for this right-hand side, as a column indexed by slot."""
        right = arb_mat(self._inverse.nrows(), 1)
        for slot, value in (
            *enumerate(on_groups),
            *((s, on_members(k)) for k, s in self.slots.items()),
        ):
            right[slot, 0] = value
        return (self._inverse * right).mid()

    def response(self, term: int) -> arb_mat:
        """Return the (δb, δβ) that keeps the members' equations as this term's β rises by 1."""
        return -(self._inverse * self._rows([term]).transpose()).mid()

    def effect(self, step: arb_mat) -> arb_mat:
        """Return how much a step lowers the gradient of each term in the working set."""
        return self._effects * step

    def is_alone(self, term: int) -> bool:
        """Whether the term is the only member that determines its group's b."""
        own = self._groups[term]
        return self._curvature == 0 and sum(self._groups[k] == own for k in self.slots) == 1

    def add(self, terms: Sequence[int]) -> None:
        """Make these terms members, bordering the inverse by a Schur complement."""
        self._reserve(len(terms))
        self._place(terms)
        rows = self._rows(terms)
        directions = -(self._inverse * rows.transpose())
        for k, term in enumerate(terms):
            directions[self.slots[term], k] = 1
        directions = directions.mid()
        scaled = (rows * directions).mid().solve(directions.transpose(), algorithm="approx")
        self._inverse = (self._inverse + directions * scaled).mid()

    def drop(self, term: int) -> None:
        """Remove a member, by a rank-one update of the inverse."""
        slot, size = self.slots.pop(term), self._inverse.nrows()
        line = arb_mat(size, 1, [self._inverse[i, slot] for i in range(size)])
        self._inverse = (self._inverse - line * (line.transpose() / line[slot, 0]).mid()).mid()
        for i in range(size):
            self._inverse[i, slot] = self._inverse[slot, i] = 0

    def _rows(self, terms: Sequence[int]) -> arb_mat:
        return arb_mat([[self._effects[k, s] for s in range(self._effects.ncols())] for k in terms])

    def _place(self, terms: Sequence[int]) -> None:
        """Give these terms vacant slots, and store their columns of K + R."""
        vacant = sorted(
            set(range(self.group_count, self._inverse.nrows())) - {*self.slots.values()}
        )
        for term, slot, column in zip(terms, vacant, self._columns(terms), strict=False):
            self.slots[term] = slot
            for i, value in enumerate(column):
                self._effects[i, slot] = value

    def _reserve(self, more: int) -> None:
        """Enlarge the matrices if they have no slots for so many more members."""
        size, needed = self._inverse.nrows(), self.group_count + len(self.slots) + more
        if needed > size:
            padding = [0] * (int(GROWTH * needed) + 2 - size)
            square = [line + padding for line in self._inverse.tolist()]
            self._inverse = arb_mat(square + [[0] * (size + len(padding))] * len(padding))
            self._effects = arb_mat([line + padding for line in self._effects.tolist()])
