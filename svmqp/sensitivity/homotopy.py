"""Follow the optimum as C grows. It is piecewise linear if the terms are affine in C.

`terms.form.Terms` states the dual, and names its parts: target, ridge, bounds, groups and sums.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from svmqp.sensitivity.derivatives.rates import solve_rate_problem
from svmqp.support.arrays import EPS, ROUNDING, Mask, Vector
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.monitor import Monitor
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance
from svmqp.terms.solver.finish import Iterate, noise, solve_equations, sum_rounding_error
from svmqp.terms.solver.newton import LARGEST_GRAM_STEP, ascend
from svmqp.terms.solver.spaces import FeatureSpace, Space

MOVING = {"lower": "bounds", "upper": "bounds", "sums": "sums", "target": "targets"}
FIXED = {"ridge": "ridge", "group": "grouping"}
MACHINE_ROUNDINGS = 64  # rounding errors that a machine's own arithmetic may make
INSTEAD = "Use solve with start= for each value."
TIE = 64.0  # values within this many rounding errors are equal
MISSED_EVENT = 1e3  # a violation of this many error bounds shows that an event was missed
LEAST_KINK = 1e-9  # a smaller relative change in df/dC is no breakpoint
SIMULTANEOUS = 1e-13  # events this close, relative to C, are one
NEGLIGIBLE_RATE = 1e-11  # a rate this far below the largest is rounding
SEGMENTS_PER_TERM = 100  # two to four are usual


@dataclass(frozen=True, eq=False)
class AffineTerms:
    """A machine's terms as a function of C: each MOVING field is `offset` + C × `slope`."""

    offset: Terms
    slope: Terms
    probed_at: float

    @classmethod
    def of(cls, data: Instance, C: float) -> AffineTerms:
        """Return the line through the terms at two powers of 2 above C.

        Powers of 2 make the slope exact for a field that is proportional to C.
        """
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
        """Return the least and the greatest C at which β can meet both its bounds and its sums."""
        slack, slack_rate = _sum_slacks(self.offset), _sum_slacks(self.slope)
        limits = -slack / slack_rate
        least = limits[(slack < 0) & (slack_rate > 0)].max(initial=0.0)
        return float(least), float(limits[(slack > 0) & (slack_rate < 0)].min(initial=math.inf))

    def require_match(self, data: Instance, values: Iterable[float]) -> None:
        """Raise NotApplicableError unless the line gives the machine's terms at each C."""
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
        """Return how far rounding alone may put the machine's field `name` from the line."""
        offset, slope = (np.abs(getattr(terms, name)) for terms in (self.offset, self.slope))
        sizes = (offset + self.probed_at * slope * (offset > 0)) * (1 + C / self.probed_at)
        return MACHINE_ROUNDINGS * ROUNDING * (sizes + C * slope)


def _sum_slacks(terms: Terms) -> Vector:
    """Return Σupper − s and then s − Σlower, for each constrained sum s. Feasible means ≥ 0."""
    above, below = terms.totals(terms.upper) - terms.sums, terms.sums - terms.totals(terms.lower)
    return np.append(above, below) if terms.constrained else np.zeros(0)


def feasible_probe(data: Instance, C_min: float, C_max: float) -> float:
    """Return a C near the range at which to read the terms.

    The machine must accept it, and it must not be so small that its effect is lost in the rounding
    of a constant.
    """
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
    """A linear piece of the path: the optimum at C + t is `current` + t·`rate`."""

    C: float
    current: Iterate
    rate: Iterate
    free: Mask
    on_upper: Mask
    """The terms on their upper bound. Those neither here nor in `free` are on their lower one."""
    kink: bool
    """Whether w turns here. Where α or b is not unique, they can turn without it."""
    moves: bool
    """Whether f changes along it."""
    endless: bool
    """Whether no event ever ends it."""


class Homotopy:
    """The parametric active-set method in C.

    With centred features, w has the part mean(φ)·Σβ. The sums fix it, and it moves with C at
    `fixed_w_rate`. `space` holds the features or the Gram matrix, with that part as it is at C = 0.
    """

    def __init__(
        self, terms: AffineTerms, space: Space, fixed_w_rate: Vector | None = None
    ) -> None:
        self.terms, self._slope = terms, terms.slope
        self._space = self._rate_space = space
        self._fixed_w_rate = (
            fixed_w_rate if fixed_w_rate is not None and fixed_w_rate.any() else None
        )
        if fixed_w_rate is not None:
            self._rate_space = with_fixed_w(space, fixed_w_rate)
        self._movable = (terms.offset.upper > terms.offset.lower) | (
            self._slope.upper > self._slope.lower
        )
        self._has_moving_rhs = bool(self._slope.sums.any() or self._slope.target.any())
        self._rate_step = self._proximal_step(np.append(self._slope.upper, self._slope.lower))

    def space_at(self, C: float) -> Space:
        if self._fixed_w_rate is None:
            return self._space
        return with_fixed_w(
            self._space, cast(FeatureSpace, self._space).held + C * self._fixed_w_rate
        )

    def segments(
        self, C: float, current: Iterate, C_max: float, monitor: Monitor
    ) -> Iterator[Segment]:
        """Yield the segments from C, where `current` is the optimum, up to C_max."""
        entering, previous, slope = np.zeros(len(current.beta), dtype=bool), None, self._slope
        terms = self.terms.at(C)
        for _ in range(SEGMENTS_PER_TERM * (len(current.beta) + 10)):
            current, gradient, rounding_errors = self._corrected(
                self.space_at(C), terms, current, monitor
            )
            beta, interior = current.beta, terms.free(current.beta)
            on_upper = (beta == terms.upper) & ((beta > terms.lower) | (gradient > 0))
            bound_rate = np.where(on_upper, slope.upper, slope.lower * ~interior)
            for group, term in self._intercept_jumps(
                terms, interior, on_upper, bound_rate, gradient
            ):
                members, jump = terms.group == group, gradient[term]
                b = current.b.copy()
                b[group] += jump
                current = replace(current, b=b)
                gradient, entering = gradient - jump * members, entering & ~members
                entering[term] = True
            # The rate's QP: terms on a bound and on the margin (tied) may move into their box.
            bounded = ~interior & self._movable
            tied = bounded & (
                entering | (np.where(on_upper, gradient, -gradient) < rounding_errors)
            )
            rates = replace(
                slope,
                lower=np.where(interior | (tied & on_upper), -np.inf, bound_rate),
                upper=np.where(interior | (tied & ~on_upper), np.inf, bound_rate),
            )
            rate = self._rate(rates, bound_rate, tied, interior | entering, monitor)
            free = rates.free(rate.beta)
            if not (self._has_moving_rhs or bound_rate[~free].any()):  # as at the hard margin
                rate = Iterate(0 * rate.beta, 0 * rate.w, 0 * rate.b, 0.0)
            dg = self._rate_space.scores(rate.w)
            rate_errors = _error_bounds(self._rate_space, rates, rate)
            speed, speed_error = np.abs(dg).max(), rate_errors.max()
            kink = previous is not None and bool(
                np.abs(dg - previous).max() > LEAST_KINK * speed + speed_error
            )

            # The next event: a bounded term reaches the margin, or a free term reaches a bound.
            gradient_rate = rates.gradient(rate.beta, dg, rate.b)
            approaches = (
                bounded
                & ~tied
                & (np.abs(gradient_rate) > rate_errors)
                & (gradient_rate * gradient < 0)
            )
            to_margin = np.where(approaches, -gradient / gradient_rate, np.inf)
            to_lower, to_upper = self._distances_to_bounds(terms, beta, rate.beta, free)
            t = min(to_margin.min(), to_lower.min(), to_upper.min())
            on_upper &= ~free
            yield Segment(
                C, current, rate, free, on_upper, kink, speed > speed_error, t == math.inf
            )
            if not C + t < C_max:
                return

            # Step to the event, and put the terms that reach a bound exactly on it.
            horizon, C_next = t + SIMULTANEOUS * (C + t), max(C + t, math.nextafter(C, math.inf))
            terms, t = self.terms.at(C_next), C_next - C
            beta = np.where(free & (to_lower > horizon), beta + t * rate.beta, terms.lower)
            beta = np.where(on_upper | (to_upper <= horizon), terms.upper, beta)
            current = Iterate(beta, current.w + t * rate.w, current.b + t * rate.b, 0.0)
            C, entering, previous = C_next, to_margin <= horizon, dg
            monitor.count_step()
        raise ConvergenceError(
            f"The path made no headway near C = {C:.6g}. Lower C_max, or scale X."
        )

    def _corrected(
        self, space: Space, terms: Terms, current: Iterate, monitor: Monitor
    ) -> tuple[Iterate, Vector, Vector]:
        """Return the point with the last step's drift removed, its gradient and error bounds."""
        current = replace(current, beta=terms.clip(current.beta))
        if len(free := np.flatnonzero(terms.free(current.beta))):
            current = solve_equations(space, terms, current, free, rounds=1)
            current = replace(current, beta=terms.clip(current.beta))
        current = replace(current, w=space.settle(current.w, current.beta))
        gradient, rounding_errors = _gradient_and_errors(space, terms, current)
        if (terms.violations(current.beta, gradient) > MISSED_EVENT * rounding_errors).any():
            current = ascend(
                space, terms, replace(current, step=self._proximal_step(current.beta)), monitor
            )
            gradient, rounding_errors = _gradient_and_errors(space, terms, current)
        return current, gradient, rounding_errors

    def _intercept_jumps(
        self, terms: Terms, interior: Mask, on_upper: Mask, bound_rate: Vector, gradient: Vector
    ) -> Iterator[tuple[int, int]]:
        """Yield (group, term) wherever a group's b has to jump.

        That is a group with no free term, whose sum moves at another rate than its bounds. Its b is
        not unique, and goes to the end of its interval, where `term` can leave its bound.
        """
        for group, members in enumerate(self._slope.members if terms.constrained else ()):
            if interior[members].any():
                continue
            shortfall = (self._slope.sums - terms.totals(bound_rate))[group]
            candidates = (terms.group == group) & self._movable & (on_upper == (shortfall < 0))
            if (
                candidates.any()
                and abs(shortfall) > TIE * sum_rounding_error(self._slope, bound_rate)[group]
            ):
                yield (
                    group,
                    int(np.where(candidates, np.sign(shortfall) * gradient, -np.inf).argmax()),
                )

    def _rate(
        self, rates: Terms, bound_rate: Vector, tied: Mask, guess: Mask, monitor: Monitor
    ) -> Iterate:
        """Return d(β, w, b)/dC, which is the optimum of the QP `rates`.

        In it, `tied` terms may move into their box, and the other bounded ones move with their
        bound. After a single event, the `guess` of the free terms is right.
        """
        space, no_b = self._rate_space, np.zeros(len(rates.sums))
        start = Iterate(bound_rate, space.combine(bound_rate), no_b, self._rate_step)
        if not (guess.any() or tied.any()):
            b = rates.imbalance(bound_rate, no_b) / (rates.curvature or math.inf)
            return replace(start, b=b)

        def accepted(rate: Iterate) -> Iterate | None:
            if not guess.any():
                return None
            stays = tied & (np.abs(rate.beta - bound_rate) <= TIE * EPS * np.abs(rate.beta).max())
            rate = replace(rate, beta=np.where(stays, bound_rate, rate.beta))
            gradient, rounding_errors = _gradient_and_errors(space, rates, rate)
            inside = np.array_equal(rates.clip(rate.beta), rate.beta)
            is_stationary = (rates.violations(rate.beta, gradient) <= rounding_errors).all()
            return rate if inside and is_stationary else None

        movable = rates.lower < rates.upper
        return solve_rate_problem(
            space, rates, start, guess, accepted, monitor, movable=movable, rounds=2
        )

    def _distances_to_bounds(
        self, terms: Terms, beta: Vector, rate: Vector, free: Mask
    ) -> tuple[Vector, Vector]:
        """Return the increase in C at which each free term meets its lower and its upper bound."""
        negligible = NEGLIGIBLE_RATE * np.abs(rate).max()
        falling, rising = self._slope.lower - rate, rate - self._slope.upper
        return (
            np.where(free & (falling > negligible), (beta - terms.lower) / falling, np.inf),
            np.where(free & (rising > negligible), (terms.upper - beta) / rising, np.inf),
        )

    def _proximal_step(self, beta: Vector) -> float:
        """Return a step length as large as β, unless that would make Newton's system too stiff."""
        return min(
            float(np.abs(beta).max()) or 1.0,
            LARGEST_GRAM_STEP / (self._space.diagonal.mean() or 1.0),
        )


def with_fixed_w(space: Space, w: Vector) -> FeatureSpace:
    """Return the feature space with `w` as the part of w that does not come from its terms."""
    return replace(cast(FeatureSpace, space), held=w, held_sizes=np.abs(w))


def _gradient_and_errors(space: Space, terms: Terms, current: Iterate) -> tuple[Vector, Vector]:
    gradient = terms.gradient(current.beta, space.scores(current.w), current.b)
    return gradient, _error_bounds(space, terms, current)


def _error_bounds(space: Space, terms: Terms, current: Iterate) -> Vector:
    """Return the size below which each term's gradient counts as 0."""
    return TIE * noise(terms, current, space.sizes(current.w, current.beta))
