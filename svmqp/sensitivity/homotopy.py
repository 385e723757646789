"""Follow the optimum as C grows. While no row changes role, β, w and b are linear in C."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from svmqp.problem.terms import Terms
from svmqp.solving.linear.spaces import Space
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import GRAM_REACH, ascend
from svmqp.solving.newton.finish import noise, solve_equations
from svmqp.solving.newton.iterate import Iterate
from svmqp.support.arrays import EPS, Mask, Vector, with_rows
from svmqp.support.errors import ConvergenceError

TIE = 64.0  # values within this many rounding errors are equal
LOST = 1e3  # ties by which a violation shows that an event was missed
TURN = 1e-9  # a smaller relative change in df/dC is no breakpoint
SIMULTANEOUS = 1e-13  # events this close, relative to C, are one
STILL = 1e-11  # a rate this far below the largest is rounding
PIECES_PER_ROW = 100  # two to four are usual


@dataclass(frozen=True)
class Piece:
    """The optimum at C + t is `current` + t·`rate`, up to the next piece."""

    C: float
    current: Iterate
    rate: Iterate
    bounded: Mask
    free: Mask
    kink: bool
    """Whether w turns here. Where α or b is not unique, they can turn without it."""


class Homotopy:
    def __init__(self, space: Space, unit: Terms, monitor: Monitor) -> None:
        """`unit` is the problem at C = 1."""
        self.space, self.unit, self.monitor = space, unit, monitor
        self.bound = unit.lower + unit.upper  # the end of each row's box that is not zero

    def terms_at(self, C: float) -> Terms:
        return replace(self.unit, lower=C * self.unit.lower, upper=C * self.unit.upper)

    def pieces(self, C: float, current: Iterate, C_max: float) -> Iterator[Piece]:
        entering = np.zeros(len(current.beta), dtype=bool)
        previous = None
        for _ in range(PIECES_PER_ROW * (len(current.beta) + 10)):
            terms = self.terms_at(C)
            current, gradient, floors = self._corrected(terms, current)
            tied = ~terms.free(current.beta) & (
                entering | (gradient * self._inward(current.beta) > -floors)
            )
            rate, free = self._rate(terms, current.beta, tied, entering)
            bounded = ~free & (current.beta != 0)
            if not bounded.any():  # the hard margin: nothing moves again
                rate = Iterate(0 * rate.beta, 0 * rate.w, 0 * rate.b, 0.0)
            dg, rate_floors = self.space.scores(rate.w), self._floors(rate, np.zeros(1))
            kink = previous is not None and bool(
                np.abs(dg - previous).max() > TURN * np.abs(dg).max() + rate_floors.max()
            )
            yield Piece(C, current, rate, bounded, free, kink)

            slope = np.where(np.abs(dg + rate.b) > rate_floors, -(dg + rate.b), 0.0)
            to_margin = np.where(~free & ~tied & (slope * gradient < 0), -gradient / slope, np.inf)
            to_zero, to_bound = self._times_to_the_box(C, current.beta, rate.beta, free)
            t = min(to_margin.min(), to_zero.min(), to_bound.min())
            if not C + t < C_max:
                return
            previous, reach, C_next = (
                dg,
                t + SIMULTANEOUS * (C + t),
                max(C + t, math.nextafter(C, math.inf)),
            )
            beta = np.where(to_zero <= reach, 0.0, current.beta + (C_next - C) * rate.beta)
            beta = np.where((to_bound <= reach) | bounded, C_next * self.bound, beta)
            current = Iterate(
                beta, current.w + (C_next - C) * rate.w, current.b + (C_next - C) * rate.b, 0.0
            )
            C, entering = C_next, to_margin <= reach
            self.monitor.count_step()
        raise ConvergenceError(
            f"The path made no headway near C = {C:.6g}. Lower C_max, or scale X."
        )

    def _corrected(self, terms: Terms, current: Iterate) -> tuple[Iterate, Vector, Vector]:
        """Remove the drift of the last step. Returns the point, its gradient, and their floors."""
        current = replace(current, beta=terms.clip(current.beta))
        if len(free := np.flatnonzero(terms.free(current.beta))):
            current = solve_equations(self.space, terms, current, free, rounds=1)
            current = replace(current, beta=terms.clip(current.beta))
        current = replace(current, w=self.space.settle(current.w, current.beta))
        gradient, floors = self._state(terms, current)
        if (
            terms.violations(current.beta, gradient) > LOST * floors
        ).any():  # lost the way: find it again
            current = ascend(
                self.space, terms, replace(current, step=self._step(current.beta)), self.monitor
            )
            gradient, floors = self._state(terms, current)
        return current, gradient, floors

    def _state(self, terms: Terms, current: Iterate) -> tuple[Vector, Vector]:
        return terms.gradient(current.beta, self.space.scores(current.w), current.b), self._floors(
            current, terms.target
        )

    def _floors(self, current: Iterate, target: Vector) -> Vector:
        terms = replace(self.unit, target=target)
        return TIE * noise(terms, current, self.space.sizes(current.w, current.beta))

    def _inward(self, beta: Vector) -> Vector:
        """For a row at an end of its box, the sign of a move into it."""
        return np.sign(self.bound) * np.where(beta == 0, 1.0, -1.0)

    def _rate(self, terms: Terms, beta: Vector, tied: Mask, guess: Mask) -> tuple[Iterate, Mask]:
        """d(β, w, b)/dC, and the rows that are free from here on.

        The rate solves a QP of the same form: margin rows may move into their box, the others
        keep bound_rate with their bound. With a single event, the obvious guess is its solution.
        """
        interior, inward = terms.free(beta), self._inward(beta)
        bound_rate = np.where(interior | (beta == 0), 0.0, self.bound)
        lower = np.where(interior | (tied & (inward < 0)), -np.inf, bound_rate)
        upper = np.where(interior | (tied & (inward > 0)), np.inf, bound_rate)
        rates = replace(terms, target=np.zeros(len(beta)), lower=lower, upper=upper)
        rate, free = (
            Iterate(bound_rate, self.space.combine(bound_rate), np.zeros(1), 0.0),
            interior | guess,
        )
        if free.any():
            rate = solve_equations(self.space, rates, rate, np.flatnonzero(free), rounds=2)
            level = tied & (np.abs(rate.beta - bound_rate) <= TIE * EPS * np.abs(rate.beta).max())
            rate = replace(rate, beta=np.where(level, bound_rate, rate.beta))
            gradient, floors = self._state(rates, rate)
            inside = np.array_equal(rates.clip(rate.beta), rate.beta)
            if inside and (rates.violations(rate.beta, gradient) <= floors).all():
                return rate, rates.free(rate.beta)
        elif not tied.any():
            return replace(
                rate, b=terms.imbalance(bound_rate, rate.b) / (terms.curvature or math.inf)
            ), free
        rows = np.flatnonzero(interior | tied)
        space, part = self.space.restrict(rates, rows, bound_rate)
        start = Iterate(
            bound_rate[rows], space.combine(bound_rate[rows]), np.zeros(1), self._step(self.bound)
        )
        found = ascend(space, part, start, self.monitor)
        whole = with_rows(bound_rate, rows, found.beta)
        return Iterate(whole, self.space.settle(found.w, whole), found.b, 0.0), rates.free(whole)

    def _times_to_the_box(
        self, C: float, beta: Vector, rate: Vector, free: Mask
    ) -> tuple[Vector, Vector]:
        alpha, speed, cap = np.abs(beta), rate * np.sign(self.bound), np.abs(self.bound)
        still = STILL * np.abs(rate).max()
        to_zero = np.where(free & (speed < -still), alpha / -speed, np.inf)
        return to_zero, np.where(
            free & (speed > cap + still), (C * cap - alpha) / (speed - cap), np.inf
        )

    def _step(self, beta: Vector) -> float:
        return min(
            float(np.abs(beta).max()) or 1.0, GRAM_REACH / (self.space.diagonal.mean() or 1.0)
        )
