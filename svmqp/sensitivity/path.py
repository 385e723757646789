"""The exact regularization path in C."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from svmqp.formulations import Formulation, HardMarginPrimal, SoftMarginPrimal
from svmqp.formulations.base import require_unmodified
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.sensitivity.homotopy import AffineTerms, Homotopy, Segment, feasible_probe, with_fixed_w
from svmqp.solving import failure
from svmqp.solving.agreement import is_built_in
from svmqp.solving.driver import solve, solve_on_own_engine
from svmqp.solving.engines import TermsEngine
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index, Vector, read_only, spread
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number
from svmqp.support.monitor import Monitor, Progress
from svmqp.support.report import Report, Reported, listing
from svmqp.support.threads import numerical_work
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance, Point
from svmqp.terms.solver.finish import Iterate, finish
from svmqp.terms.solver.refinement import Coordinates, Merged
from svmqp.terms.solver.spaces import FeatureSpace, GramSpace

STATES = ("non_support", "free", "bounded")
ON_LOWER, FREE, ON_UPPER = range(3)
PROBES = 9  # values of C across the range at which the terms must be affine, before any solve
CHECKED_SEGMENTS = 5  # on which a user's own machine is checked against its primal at once
PAST_THE_END = 1e6  # an endless range is probed to this multiple of its start


def regularization_path(
    formulation: Formulation,
    C_min: float = 1e-3,
    C_max: float = 1e3,
    *,
    progress: bool | None = None,
) -> RegularizationPath:
    """Return the exact optimum for every C in a range, for a machine whose terms are affine in C.

    Args:
        formulation: The problem. Its own C is not used.
        C_min, C_max: The range. C_max may be inf. It is cut to where the machine has an optimum.
        progress: Whether to show a bar. None shows one on long runs in a terminal or notebook.

    Returns:
        A RegularizationPath, with `breakpoints`, `changes`, and `at(C)` for a verified Solution.

    Raises:
        NotApplicableError: The model is modified, has no C, or its path is not piecewise linear.
        InputError: The range is empty, or has no C with an optimum.
        ConvergenceError: The path could not be followed in float64.
    """
    if not isinstance(formulation, Formulation):
        raise InputError("regularization_path takes a formulation, such as svmqp.KernelDual(X, y).")
    require_unmodified(formulation, "regularization_path")
    C_min, C_max = positive_number("C_min", C_min), positive_number("C_max", C_max, infinite=True)
    if not C_min < C_max <= math.inf:
        raise InputError(f"C_min must be below C_max, but they are {C_min:g} and {C_max:g}.")
    with Progress(progress, "steps") as bar, numerical_work():
        return RegularizationPath(formulation, C_min, C_max, bar)


class RoleChange(NamedTuple):
    """A row that passes between "non_support", "free" and "bounded" at a breakpoint."""

    row: int
    before: str
    after: str


class RegularizationPath(Reported):
    """The optimum for every C from `C_min` to `C_max`."""

    def __init__(self, formulation: Formulation, C_min: float, C_max: float, bar: Progress) -> None:
        data = self.instance = formulation.instance
        is_hard = isinstance(formulation, HardMarginPrimal)
        self._template = (
            SoftMarginPrimal.of(data) if is_hard else cast(MachineFormulation, formulation)
        )
        probe = feasible_probe(data, C_min, C_max)
        stated = AffineTerms.of(data, probe)
        self.C_min, self.C_max = _feasible_part(data, stated, C_min, C_max)
        self._merged = Merged(data.with_machine(C=self.C_min))
        self._coordinates = Coordinates(self._merged.instance)
        self._homotopy = self._centred_homotopy(probe)
        self._segments: list[_StoredSegment] = []
        self._kinks: list[int] = []
        for segment in self._homotopy.segments(self.C_min, self._start(), self.C_max, Monitor(bar)):
            if segment.kink:
                self._kinks.append(len(self._segments))
            self._segments.append(_StoredSegment.of(segment, data.explicit))
            self._is_complete = segment.endless
            bar.note = f"C = {segment.C:.3g}"
        if data.machine.is_own:
            starts = np.array([segment.C for segment in self._segments])
            stated.require_match(data, starts)
            middles = (starts + np.append(starts[1:], min(self.C_max, 2 * starts[-1]))) / 2
            for C in middles[spread(len(middles), CHECKED_SEGMENTS)]:
                self.at(C)

    def _centred_homotopy(self, probe: float) -> Homotopy:
        """Return the homotopy on the merged rows, in the solver's centred coordinates."""
        data, coordinates = self._merged.instance, self._coordinates
        terms = AffineTerms.of(data, probe)
        target = coordinates.terms.target - self.C_min * terms.slope.target
        terms = replace(terms, offset=replace(terms.offset, target=target))
        if coordinates.features is None:
            return Homotopy(terms, GramSpace.of(data))
        C = terms.probed_at
        low, high = (
            cast(FeatureSpace, Coordinates(data.with_machine(C=value)).features).held
            for value in (C, 2 * C)
        )
        return Homotopy(terms, with_fixed_w(coordinates.features, 2 * low - high), (high - low) / C)

    def _start(self) -> Iterate:
        """Return the optimum at C_min, put on the homotopy's bounds, which round differently."""
        point = solve_on_own_engine(self._formulation(self.C_min), progress=False).evaluation.point
        start = self._coordinates.to_iterate(self._merged.gather(point))
        stated, terms = self._coordinates.terms, self._homotopy.terms.at(self.C_min)
        ends = [start.beta == stated.lower, start.beta == stated.upper]
        return replace(start, beta=np.select(ends, [terms.lower, terms.upper], start.beta))

    @property
    def breakpoints(self) -> Vector:
        """The values of C at which w turns, in increasing order."""
        return read_only(np.array([self._segments[k].C for k in self._kinks]))

    @property
    def changes(self) -> tuple[tuple[RoleChange, ...], ...]:
        """For each breakpoint, the rows that pass between non_support, free and bounded."""
        states = [self._row_states(self._segments[k]) for k in (0, *self._kinks)]
        return tuple(self._changes(before, after) for before, after in pairwise(states))

    @property
    def hard_margin_C(self) -> float | None:
        """The C from which no row is bounded and f never changes, if the path gets that far."""
        start = None
        for segment in reversed(self._segments) if self._is_complete else ():
            if segment.moves or (self._row_states(segment) == STATES.index("bounded")).any():
                break
            start = segment.C
        return start

    def at(self, C: float, *, tol: float = 1e-9) -> Solution:
        """Return the solution at C, read off the path and checked at `tol` like any other.

        Raises InputError if C is outside the path, and ConvergenceError if the check fails.
        """
        C, tol = positive_number("C", C), positive_number("tol", tol)
        if not self.C_min <= C <= self.C_max:
            raise InputError(
                f"C = {C:g} is outside the path, which runs from {self.C_min:g} to "
                f"{self.C_max:g}. Compute it over a wider range."
            )
        formulation, monitor = self._formulation(C), Monitor(Progress(False, ""))
        with numerical_work():
            merged = Merged(formulation.instance)
            terms = replace(merged.instance.terms, target=self._homotopy.terms.at(C).target)
            current = finish(self._homotopy.space_at(C), terms, self._iterate(C, terms))
            point = merged.scatter(self._coordinates.to_point(current))
            monitor.record("path", len(current.beta), "read off the path; no QP solver was run")
            engine = TermsEngine(formulation, Settings.validated(tol), monitor)
            engine.passes(answer := engine.finished(point))
            solution = Solution(answer, tol, tuple(monitor.stages))
        if solution.status != "optimal":
            raise failure.not_converged(solution, out_of_time=False)
        if is_built_in(formulation):
            return solution
        return solve(formulation, tol=tol, start=solution, progress=False)  # checks the declaration

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw α, or w, against C, and return the axes. See `svmqp.plots.path`."""
        from svmqp import plots

        return plots.path(self, ax, **options)

    def _iterate(self, C: float, terms: Terms) -> Iterate:
        after = bisect.bisect_right(self._segments, C, key=lambda segment: segment.C)
        return self._segments[after - 1].iterate(C, terms)

    def rough_point(self, C: float) -> Point:
        """Return the point at C, unpolished and unchecked. It is good enough to draw."""
        point = self._coordinates.to_point(self._iterate(C, self._homotopy.terms.at(C)))
        return replace(point, beta=self._merged.shares(point.beta))

    def _formulation(self, C: float) -> MachineFormulation:
        return self._template.on(self.instance.with_machine(C=C))

    def _row_states(self, segment: _StoredSegment) -> Index:
        """Return each merged row's index in STATES."""
        data, bounds = self._merged.instance, segment.bounds(self._homotopy.terms.at(segment.C))
        free = data.by_row(segment.states == FREE).any(axis=0)
        return np.where(free, 1, 2 * (data.row_sums(bounds) != 0))

    def _changes(self, before: Index, after: Index) -> tuple[RoleChange, ...]:
        rows: Index = np.flatnonzero(self.instance.included)
        before, after = before[self._merged.group], after[self._merged.group]
        changed = np.flatnonzero(before != after)
        return tuple(RoleChange(int(rows[i]), STATES[before[i]], STATES[after[i]]) for i in changed)

    def _report(self) -> Report:
        end = self.hard_margin_C
        lines = [
            ("breakpoints", listing(self.breakpoints, ".4g", most=6)),
            ("hard margin", "not reached" if end is None else f"from C = {end:.6g}"),
        ]
        return Report(f"The path from C = {self.C_min:g} to {self.C_max:g}", {"": lines})


@dataclass(frozen=True)
class _StoredSegment:
    """A Segment in little memory: β is stored on the free terms only."""

    C: float
    states: NDArray[np.int8]
    """ON_LOWER, FREE or ON_UPPER, for each term."""
    beta: Vector
    """Two rows, as in `w` and `b`: the value at C, and its rate."""
    w: Vector | None
    b: Vector
    moves: bool

    @classmethod
    def of(cls, segment: Segment, explicit: bool) -> _StoredSegment:
        current, rate = segment.current, segment.rate
        return cls(
            segment.C,
            (FREE * segment.free + ON_UPPER * segment.on_upper).astype(np.int8),
            np.stack([current.beta[segment.free], rate.beta[segment.free]]),
            np.stack([current.w, rate.w]) if explicit else None,
            np.array([current.b, rate.b]),
            segment.moves,
        )

    def bounds(self, terms: Terms) -> Vector:
        """Return β on the terms that are not free."""
        return np.where(self.states == ON_UPPER, terms.upper, terms.lower)

    def iterate(self, C: float, terms: Terms) -> Iterate:
        along, beta = np.array([1.0, C - self.C]), self.bounds(terms)
        beta[self.states == FREE] = along @ self.beta
        beta = terms.clip(beta)
        return Iterate(beta, beta if self.w is None else along @ self.w, along @ self.b, 0.0)


def _feasible_part(
    data: Instance, terms: AffineTerms, C_min: float, C_max: float
) -> tuple[float, float]:
    """Return the part of the range that has an optimum. Raise unless the terms are affine on it."""
    terms.require_match(data, [3 * terms.probed_at])  # or their limits would mean nothing
    least, most = terms.feasible_range()
    low, high = max(C_min, least), min(C_max, most)
    if not low < high:
        raise InputError(
            f"{data.machine.title} has an optimum only for C from {least:g} to {most:g}, so it has "
            f"no path from {C_min:g} to {C_max:g}. Change the range."
        )
    (first := data.with_machine(C=low)).machine.validate(first.sample)
    end = high if high < math.inf else PAST_THE_END * max(low, terms.probed_at)
    terms.require_match(data, np.geomspace(low, end, PROBES))
    return low, high
