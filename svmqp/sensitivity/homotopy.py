"""Follow the optimum as C grows. While no row changes role, β, w and b are linear in C."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from svmqp.solving.linear.spaces import Space
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import ascend
from svmqp.solving.newton.finish import noise, solve_equations
from svmqp.solving.newton.iterate import Box, Iterate, with_rows
from svmqp.support.arrays import EPS, Mask, Vector
from svmqp.support.errors import ConvergenceError

TIE = 64.0  # values within this many rounding errors are equal


@dataclass(frozen=True)
class Piece:
    """The optimum at C + t is `at` + t·`rate`, up to the next piece."""

    C: float
    at: Iterate
    rate: Iterate
    bounded: Mask
    free: Mask
    kink: bool
    """Whether w turns here. Where α or b is not unique, they can turn without it."""


class Homotopy:
    def __init__(self, space: Space, unit: Box, monitor: Monitor) -> None:
        """`unit` is the problem at C = 1."""
        self.space, self.unit, self.monitor = space, unit, monitor
        self.bound = unit.lower + unit.upper  # the end of each row's box that is not zero

    def box(self, C: float) -> Box:
        return replace(self.unit, lower=C * self.unit.lower, upper=C * self.unit.upper)

    def pieces(self, C: float, at: Iterate, C_max: float) -> Iterator[Piece]:
        entering = np.zeros(len(at.beta), dtype=bool)
        previous = None
        for _ in range(100 * len(at.beta) + 1000):
            box = self.box(C)
            at, gradient, floors = self._corrected(box, at)
            tied = ~box.free(at.beta) & (entering | (gradient * self._inward(at.beta) > -floors))
            rate, free = self._rate(box, at.beta, tied, entering)
            bounded = ~free & (at.beta != 0)
            if not bounded.any():  # the hard margin: nothing moves again
                rate = Iterate(0 * rate.beta, 0 * rate.w, 0.0, 0.0)
            dg, rate_floors = self.space.scores(rate.w), self._floors(rate, np.zeros(1))
            kink = previous is not None and bool(
                np.abs(dg - previous).max() > 1e-9 * np.abs(dg).max() + rate_floors.max()
            )
            yield Piece(C, at, rate, bounded, free, kink)

            slope = np.where(np.abs(dg + rate.b) > rate_floors, -(dg + rate.b), 0.0)
            to_margin = np.where(~free & ~tied & (slope * gradient < 0), -gradient / slope, np.inf)
            to_zero, to_bound = self._times_to_the_box(C, at.beta, rate.beta, free)
            t = min(to_margin.min(), to_zero.min(), to_bound.min())
            if not C + t < C_max:
                return
            previous, reach, C_next = (
                dg,
                t + 1e-13 * (C + t),
                max(C + t, math.nextafter(C, math.inf)),
            )
            beta = np.where(to_zero <= reach, 0.0, at.beta + (C_next - C) * rate.beta)
            beta = np.where((to_bound <= reach) | bounded, C_next * self.bound, beta)
            at = Iterate(beta, at.w + (C_next - C) * rate.w, at.b + (C_next - C) * rate.b, 0.0)
            C, entering = C_next, to_margin <= reach
            self.monitor.count_step()
        raise ConvergenceError(
            f"The path made no headway near C = {C:.6g}. Lower C_max, or scale X."
        )

    def _corrected(self, box: Box, at: Iterate) -> tuple[Iterate, Vector, Vector]:
        """Remove the drift of the last step. Returns the point, its gradient, and their floors."""
        at = replace(at, beta=box.clip(at.beta))
        if len(free := np.flatnonzero(box.free(at.beta))):
            at = solve_equations(self.space, box, at, free, rounds=1)
            at = replace(at, beta=box.clip(at.beta))
        at = replace(at, w=self.space.settle(at.w, at.beta))
        gradient, floors = self._state(box, at)
        if (box.violations(at.beta, gradient) > 1e3 * floors).any():  # lost the way: find it again
            at = ascend(self.space, box, replace(at, step=self._step(at.beta)), self.monitor)
            gradient, floors = self._state(box, at)
        return at, gradient, floors

    def _state(self, box: Box, at: Iterate) -> tuple[Vector, Vector]:
        return box.gradient(at.beta, self.space.scores(at.w) + at.b), self._floors(at, box.target)

    def _floors(self, at: Iterate, target: Vector) -> Vector:
        box = replace(self.unit, target=target)
        return TIE * noise(box, at, self.space.sizes(at.w, at.beta))

    def _inward(self, beta: Vector) -> Vector:
        """For a row at an end of its box, the sign of a move into it."""
        return np.sign(self.bound) * np.where(beta == 0, 1.0, -1.0)

    def _rate(self, box: Box, beta: Vector, tied: Mask, guess: Mask) -> tuple[Iterate, Mask]:
        """d(β, w, b)/dC, and the rows that are free from here on.

        The rate solves a QP of the same form: margin rows may move into their box, the others
        keep pace with their bound. With a single event, the obvious guess is its solution.
        """
        interior, inward = box.free(beta), self._inward(beta)
        pace = np.where(interior | (beta == 0), 0.0, self.bound)
        lower = np.where(interior | (tied & (inward < 0)), -np.inf, pace)
        upper = np.where(interior | (tied & (inward > 0)), np.inf, pace)
        rates = replace(box, target=np.zeros(len(beta)), lower=lower, upper=upper)
        rate, free = Iterate(pace, self.space.combine(pace), 0.0, 0.0), interior | guess
        if free.any():
            rate = solve_equations(self.space, rates, rate, np.flatnonzero(free), rounds=2)
            level = tied & (np.abs(rate.beta - pace) <= TIE * EPS * np.abs(rate.beta).max())
            rate = replace(rate, beta=np.where(level, pace, rate.beta))
            gradient, floors = self._state(rates, rate)
            inside = np.array_equal(rates.clip(rate.beta), rate.beta)
            if inside and (rates.violations(rate.beta, gradient) <= floors).all():
                return rate, rates.free(rate.beta)
        elif not tied.any():
            return replace(rate, b=float(pace.sum()) if box.curvature else 0.0), free
        rows = np.flatnonzero(interior | tied)
        space, part = self.space.restrict(rates, rows, pace)
        start = Iterate(pace[rows], space.combine(pace[rows]), 0.0, self._step(self.bound))
        found = ascend(space, part, start, self.monitor)
        whole = with_rows(pace, rows, found.beta)
        return Iterate(whole, self.space.settle(found.w, whole), found.b, 0.0), rates.free(whole)

    def _times_to_the_box(
        self, C: float, beta: Vector, rate: Vector, free: Mask
    ) -> tuple[Vector, Vector]:
        alpha, speed, cap = np.abs(beta), rate * np.sign(self.bound), np.abs(self.bound)
        still = 1e-11 * np.abs(rate).max()
        to_zero = np.where(free & (speed < -still), alpha / -speed, np.inf)
        return to_zero, np.where(
            free & (speed > cap + still), (C * cap - alpha) / (speed - cap), np.inf
        )

    def _step(self, beta: Vector) -> float:
        return min(float(np.abs(beta).max()) or 1.0, 10 / (self.space.diagonal.mean() or 1.0))
