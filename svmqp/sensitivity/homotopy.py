"""A machine's terms as a function of C. The optimum is piecewise linear if they are affine."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from svmqp.support.arrays import EPS, ROUNDING, Mask, Vector, with_rows
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.monitor import Monitor
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance
from svmqp.terms.solver.finish import Iterate, noise, solve_equations, sum_noise
from svmqp.terms.solver.newton import GRAM_REACH, ascend
from svmqp.terms.solver.spaces import FeatureSpace, Space

MOVING = {"lower": "bounds", "upper": "bounds", "sums": "sums", "target": "targets"}
FIXED = {"ridge": "ridge", "group": "grouping"}
SLACK = 64  # rounding errors that a machine's own arithmetic may make
INSTEAD = "Use solve with start= for each value."
TIE = 64.0  # values within this many rounding errors are equal
LOST = 1e3  # ties by which a violation shows that an event was missed
TURN = 1e-9  # a smaller relative change in df/dC is no breakpoint
SIMULTANEOUS = 1e-13  # events this close, relative to C, are one
STILL = 1e-11  # a rate this far below the largest is rounding
PIECES_PER_TERM = 100  # two to four are usual


@dataclass(frozen=True, eq=False)
class AffineTerms:
    """Each MOVING field is that of `offset`, plus C times that of `slope`."""

    offset: Terms
    slope: Terms
    probed_at: float

    @classmethod
    def of(cls, data: Instance, C: float) -> AffineTerms:
        """The line through two powers of 2 above C, which is exact for what is proportional."""
        C = 2.0 ** (math.ceil(math.log2(C)) + 1)
        low, high = (data.with_machine(C=value).terms for value in (C, 2 * C))
        offsets: dict[str, Any] = {}
        slopes: dict[str, Any] = {}
        for name in MOVING:
            first, second = getattr(low, name), getattr(high, name)
            slopes[name] = np.where(first == second, 0.0, (second - first) / C)
            offsets[name] = first - C * slopes[name]
        return cls(
            replace(low, **offsets, sum_sizes=np.abs(offsets["sums"])),
            replace(low, **slopes, sum_sizes=np.abs(slopes["sums"])),
            C,
        )

    @cached_property
    def _moving(self) -> list[str]:
        return [name for name in (*MOVING, "sum_sizes") if getattr(self.slope, name).any()]

    def at(self, C: float) -> Terms:
        offset, slope = vars(self.offset), vars(self.slope)
        return replace(self.offset, **{k: offset[k] + C * slope[k] for k in self._moving})

    def feasible_range(self) -> tuple[float, float]:
        """The least and the greatest C at which the boxes can hold the sums."""
        room, growth = _room(self.offset), _room(self.slope)
        limits = -room / growth
        least = limits[(room < 0) & (growth > 0)].max(initial=0.0)
        return float(least), float(limits[(room > 0) & (growth < 0)].min(initial=math.inf))

    def require_true(self, data: Instance, values: Iterable[float]) -> None:
        """Raise unless these are the machine's terms at each of these C."""
        for C in values:
            stated, line = vars(data.with_machine(C=C).terms), vars(self.at(C))
            for name, word in (FIXED | MOVING).items():
                if not (differs := stated[name] != line[name]).any():
                    continue
                if name in FIXED:
                    reason = f"its {word} changes with C"
                elif (np.abs(stated[name] - line[name]) < self._rounding(name, C))[differs].all():
                    continue
                else:
                    reason = f"its {word} are not affine in C"
                raise NotApplicableError(
                    f"The path of {data.machine!r} is not piecewise linear: {reason}. {INSTEAD}"
                )

    def _rounding(self, name: str, C: float) -> Vector:
        offset, slope = (np.abs(getattr(terms, name)) for terms in (self.offset, self.slope))
        sizes = (offset + self.probed_at * slope * (offset > 0)) * (1 + C / self.probed_at)
        return SLACK * ROUNDING * (sizes + C * slope)


def _room(terms: Terms) -> Vector:
    """How far each sum is from the least and the most that its terms can add up to."""
    above, below = terms.totals(terms.upper) - terms.sums, terms.sums - terms.totals(terms.lower)
    return np.append(above, below) if terms.constrained else np.zeros(0)


def feasible_probe(data: Instance, C_min: float, C_max: float) -> float:
    """A C near the range that the machine accepts, and not so small that a constant hides it."""
    if "C" not in {field.name for field in fields(data.machine)}:
        raise NotApplicableError(f"{data.machine!r} has no C, and so no path in C. {INSTEAD}")
    C = max(C_min, min(C_max, 1.0))
    try:
        (probe := data.with_machine(C=C)).machine.validate(probe.sample)
    except InputError:
        return data.C
    return C


@dataclass(frozen=True)
class Segment:
    """The optimum at C + t is `current` + t·`rate`, up to the next piece."""

    C: float
    current: Iterate
    rate: Iterate
    free: Mask
    on_upper: Mask
    """The other terms keep to their lower bound."""
    kink: bool
    """Whether w turns here. Where α or b is not unique, they can turn without it."""
    moves: bool
    """Whether f changes along it."""
    endless: bool


class Homotopy:
    def __init__(self, terms: AffineTerms, space: Space, held_rate: Vector | None = None) -> None:
        """Centred features hold a part of w that moves with the sums. `space` is that at C = 0."""
        self.terms, self._slope = terms, terms.slope
        self._space = self._rate_space = space
        self._held_rate = held_rate if held_rate is not None and held_rate.any() else None
        if held_rate is not None:
            self._rate_space = holding(space, held_rate)
        self._movable = (terms.offset.upper > terms.offset.lower) | (
            self._slope.upper > self._slope.lower
        )
        self._is_driven = bool(self._slope.sums.any() or self._slope.target.any())

    def space_at(self, C: float) -> Space:
        if self._held_rate is None:
            return self._space
        return holding(self._space, cast(FeatureSpace, self._space).held + C * self._held_rate)

    def pieces(
        self, C: float, current: Iterate, C_max: float, monitor: Monitor
    ) -> Iterator[Segment]:
        entering, previous, slope = np.zeros(len(current.beta), dtype=bool), None, self._slope
        terms = self.terms.at(C)
        for _ in range(PIECES_PER_TERM * (len(current.beta) + 10)):
            current, gradient, rounding_errors = self._corrected(
                self.space_at(C), terms, current, monitor
            )
            beta, interior = current.beta, terms.free(current.beta)
            on_upper = (beta == terms.upper) & ((beta > terms.lower) | (gradient > 0))
            bound_rate = np.where(on_upper, slope.upper, slope.lower * ~interior)
            for group, term in self._forced_off(terms, interior, on_upper, bound_rate, gradient):
                members, jump = terms.group == group, gradient[term]
                current = replace(
                    current, b=current.b + jump * (np.arange(len(current.b)) == group)
                )
                gradient, entering = gradient - jump * members, entering & ~members
                entering[term] = True
            held = ~interior & self._movable
            tied = held & (entering | (np.where(on_upper, gradient, -gradient) < rounding_errors))
            rates = replace(
                slope,
                lower=np.where(interior | (tied & on_upper), -np.inf, bound_rate),
                upper=np.where(interior | (tied & ~on_upper), np.inf, bound_rate),
            )
            rate = self._rate(rates, bound_rate, tied, interior | entering, monitor)
            free = rates.free(rate.beta)
            if not (self._is_driven or bound_rate[~free].any()):  # as at the hard margin
                rate = Iterate(0 * rate.beta, 0 * rate.w, 0 * rate.b, 0.0)
            dg = self._rate_space.scores(rate.w)
            rate_floors = _floors(self._rate_space, rates, rate)
            speed, blur = np.abs(dg).max(), rate_floors.max()
            kink = previous is not None and bool(np.abs(dg - previous).max() > TURN * speed + blur)

            drift = rates.gradient(rate.beta, dg, rate.b)
            nears = held & ~tied & (np.abs(drift) > rate_floors) & (drift * gradient < 0)
            to_margin = np.where(nears, -gradient / drift, np.inf)
            to_lower, to_upper = self._times_to_the_box(terms, beta, rate.beta, free)
            t = min(to_margin.min(), to_lower.min(), to_upper.min())
            on_upper &= ~free
            yield Segment(C, current, rate, free, on_upper, kink, speed > blur, t == math.inf)
            if not C + t < C_max:
                return

            reach, C_next = t + SIMULTANEOUS * (C + t), max(C + t, math.nextafter(C, math.inf))
            terms, t = self.terms.at(C_next), C_next - C
            beta = np.where(free & (to_lower > reach), beta + t * rate.beta, terms.lower)
            beta = np.where(on_upper | (to_upper <= reach), terms.upper, beta)
            current = Iterate(beta, current.w + t * rate.w, current.b + t * rate.b, 0.0)
            C, entering, previous = C_next, to_margin <= reach, dg
            monitor.count_step()
        raise ConvergenceError(
            f"The path made no headway near C = {C:.6g}. Lower C_max, or scale X."
        )

    def _corrected(
        self, space: Space, terms: Terms, current: Iterate, monitor: Monitor
    ) -> tuple[Iterate, Vector, Vector]:
        """Remove the drift of the last step. Returns the point, its gradient, and their floors."""
        current = replace(current, beta=terms.clip(current.beta))
        if len(free := np.flatnonzero(terms.free(current.beta))):
            current = solve_equations(space, terms, current, free, rounds=1)
            current = replace(current, beta=terms.clip(current.beta))
        current = replace(current, w=space.settle(current.w, current.beta))
        gradient, rounding_errors = _state(space, terms, current)
        if (terms.violations(current.beta, gradient) > LOST * rounding_errors).any():
            current = ascend(space, terms, replace(current, step=self._step(current.beta)), monitor)
            gradient, rounding_errors = _state(space, terms, current)
        return current, gradient, rounding_errors

    def _forced_off(
        self, terms: Terms, interior: Mask, on_upper: Mask, bound_rate: Vector, gradient: Vector
    ) -> Iterator[tuple[int, int]]:
        """Each group with no free term whose bounds part from its sum, and the term that gives.

        Its b is not unique here, and jumps to the end of its interval, where that term is tied.
        """
        for group, members in enumerate(self._slope.members if terms.constrained else ()):
            if interior[members].any():
                continue
            lack = (self._slope.sums - terms.totals(bound_rate))[group]
            able = (terms.group == group) & self._movable & (on_upper == (lack < 0))
            if able.any() and abs(lack) > TIE * sum_noise(self._slope, bound_rate)[group]:
                yield group, int(np.where(able, np.sign(lack) * gradient, -np.inf).argmax())

    def _rate(
        self, rates: Terms, bound_rate: Vector, tied: Mask, guess: Mask, monitor: Monitor
    ) -> Iterate:
        """d(β, w, b)/dC, which is the optimum of `rates`.

        In those, tied terms may move into their box, and the other bounded ones keep up with
        their bound. With a single event, the obvious guess of the free terms is right.
        """
        space, no_b = self._rate_space, np.zeros(len(rates.sums))
        rate = Iterate(bound_rate, space.combine(bound_rate), no_b, 0.0)
        if guess.any():
            rate = solve_equations(space, rates, rate, np.flatnonzero(guess), rounds=2)
            level = tied & (np.abs(rate.beta - bound_rate) <= TIE * EPS * np.abs(rate.beta).max())
            rate = replace(rate, beta=np.where(level, bound_rate, rate.beta))
            gradient, rounding_errors = _state(space, rates, rate)
            inside = np.array_equal(rates.clip(rate.beta), rate.beta)
            if inside and (rates.violations(rate.beta, gradient) <= rounding_errors).all():
                return rate
        elif not tied.any():
            return replace(
                rate, b=rates.imbalance(bound_rate, no_b) / (rates.curvature or math.inf)
            )
        rows = np.flatnonzero(rates.lower < rates.upper)
        part_space, part = space.restrict(rates, rows, bound_rate)
        step = self._step(np.append(self._slope.upper, self._slope.lower))
        start = Iterate(bound_rate[rows], part_space.combine(bound_rate[rows]), no_b, step)
        found = ascend(part_space, part, start, monitor)
        whole = with_rows(bound_rate, rows, found.beta)
        return Iterate(whole, space.settle(found.w, whole), found.b, 0.0)

    def _times_to_the_box(
        self, terms: Terms, beta: Vector, rate: Vector, free: Mask
    ) -> tuple[Vector, Vector]:
        still = STILL * np.abs(rate).max()
        falling, rising = self._slope.lower - rate, rate - self._slope.upper
        return (
            np.where(free & (falling > still), (beta - terms.lower) / falling, np.inf),
            np.where(free & (rising > still), (terms.upper - beta) / rising, np.inf),
        )

    def _step(self, beta: Vector) -> float:
        return min(
            float(np.abs(beta).max()) or 1.0, GRAM_REACH / (self._space.diagonal.mean() or 1.0)
        )


def holding(space: Space, held: Vector) -> FeatureSpace:
    return replace(cast(FeatureSpace, space), held=held, held_sizes=np.abs(held))


def _state(space: Space, terms: Terms, current: Iterate) -> tuple[Vector, Vector]:
    gradient = terms.gradient(current.beta, space.scores(current.w), current.b)
    return gradient, _floors(space, terms, current)


def _floors(space: Space, terms: Terms, current: Iterate) -> Vector:
    return TIE * noise(terms, current, space.sizes(current.w, current.beta))
