"""The KKT equations of a set of terms, inverted in high precision and kept up to date."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from flint import arb, arb_mat

from svmqp.problem.exact_terms import ExactTerms

BLOCK = 48  # terms added at once: enough for fast products, and short enough for Ctrl-C
GROWTH = 1.25


class Basis:
    """The inverse of [[−ρ, Eᵀ], [E, K + R]]: a slot for each group's b, then one for each member.

    Terms are numbered by their place among those in play. `columns(places)` is K + R on them.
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
        """`members` must be independent, and with a free intercept meet every group."""
        count, tied = self.group_count, int(self._curvature is not None)
        self.slots: dict[int, int] = {}
        self._effects = arb_mat([[tied * (own == g) for g in range(count)] for own in self._groups])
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
                self._inverse[g, g] = -tied / arb(self._curvature or 1)
        rest = [k for k in members if k not in self.slots]
        for start in range(0, len(rest), BLOCK):
            self.add(rest[start : start + BLOCK])
            tick()

    def solve(self, on_groups: Sequence[arb], on_members: Callable[[int], arb]) -> arb_mat:
        """(δb, δβ) as a column by slot."""
        right = arb_mat(self._inverse.nrows(), 1)
        for slot, value in (
            *enumerate(on_groups),
            *((s, on_members(k)) for k, s in self.slots.items()),
        ):
            right[slot, 0] = value
        return (self._inverse * right).mid()

    def response(self, term: int) -> arb_mat:
        """The (δb, δβ) that keeps the members' equations as this term's β rises by 1."""
        return -(self._inverse * self._rows([term]).transpose()).mid()

    def effect(self, step: arb_mat) -> arb_mat:
        """By how much a step lowers the gradient of each term in play."""
        return self._effects * step

    def is_alone(self, term: int) -> bool:
        """Whether it is the only member that ties its group's b."""
        own = self._groups[term]
        return self._curvature == 0 and sum(self._groups[k] == own for k in self.slots) == 1

    def add(self, terms: Sequence[int]) -> None:
        """Border the inverse by a Schur complement."""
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
        slot, size = self.slots.pop(term), self._inverse.nrows()
        line = arb_mat(size, 1, [self._inverse[i, slot] for i in range(size)])
        self._inverse = (self._inverse - line * (line.transpose() / line[slot, 0]).mid()).mid()
        for i in range(size):
            self._inverse[i, slot] = self._inverse[slot, i] = 0

    def _rows(self, terms: Sequence[int]) -> arb_mat:
        return arb_mat([[self._effects[k, s] for s in range(self._effects.ncols())] for k in terms])

    def _place(self, terms: Sequence[int]) -> None:
        vacant = sorted(
            set(range(self.group_count, self._inverse.nrows())) - {*self.slots.values()}
        )
        for term, slot, column in zip(terms, vacant, self._columns(terms), strict=False):
            self.slots[term] = slot
            for i, value in enumerate(column):
                self._effects[i, slot] = value

    def _reserve(self, more: int) -> None:
        size, needed = self._inverse.nrows(), self.group_count + len(self.slots) + more
        if needed > size:
            padding = [0] * (int(GROWTH * needed) + 2 - size)
            square = [line + padding for line in self._inverse.tolist()]
            self._inverse = arb_mat(square + [[0] * (size + len(padding))] * len(padding))
            self._effects = arb_mat([line + padding for line in self._effects.tolist()])
