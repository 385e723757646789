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
from svmqp.formulations.base import require_c_svc, require_unmodified
from svmqp.formulations.side import Side
from svmqp.problem.point import Point
from svmqp.problem.terms import Terms
from svmqp.results.solution import Solution
from svmqp.sensitivity.homotopy import Homotopy, Piece
from svmqp.solving import answers, failure
from svmqp.solving.coordinates import Coordinates
from svmqp.solving.driver import solve
from svmqp.solving.linear.spaces import GramSpace
from svmqp.solving.merged import Merged
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.finish import finish
from svmqp.solving.newton.iterate import Iterate
from svmqp.support.arrays import Index, Vector, read_only
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.inputs import positive_number
from svmqp.support.progress import Progress
from svmqp.support.report import Report, Reported, listing
from svmqp.support.threads import one_blas_thread

STATES = ("non_support", "free", "bounded")


class RoleChange(NamedTuple):
    row: int
    before: str
    after: str


@dataclass(frozen=True)
class _Segment:
    """A piece of the path in little memory: β is stored on the free rows only."""

    C: float
    states: NDArray[np.int8]
    beta: Vector
    """Like `w` and `b`: the value at C, above its rate."""
    w: Vector | None
    b: Vector

    @classmethod
    def of(cls, piece: Piece, explicit: bool) -> _Segment:
        current, rate = piece.current, piece.rate
        return cls(
            piece.C,
            (piece.free + 2 * piece.bounded).astype(np.int8),
            np.stack([current.beta[piece.free], rate.beta[piece.free]]),
            np.stack([current.w, rate.w]) if explicit else None,
            np.array([current.b, rate.b]),
        )

    def iterate(self, C: float, bound: Vector) -> Iterate:
        along = np.array([1.0, C - self.C])
        beta = np.where(self.states == 2, C * bound, 0.0)
        beta[self.states == 1] = along @ self.beta
        return Iterate(beta, beta if self.w is None else along @ self.w, along @ self.b, 0.0)


class RegularizationPath(Reported):
    """The optimum for every C from `C_min` to `C_max`."""

    def __init__(self, formulation: Formulation, C_min: float, C_max: float, bar: Progress) -> None:
        self.C_min, self.C_max = C_min, C_max
        self._kind = _kind_at_finite_C(formulation)
        self.instance = formulation.instance
        self._merged = Merged(self.instance.with_machine(C=C_min))
        self._coordinates = Coordinates(self._merged.instance)
        unit = Coordinates(self._merged.instance.with_machine(C=1.0)).terms
        space = self._coordinates.features or GramSpace.of(self._merged.instance)
        homotopy = Homotopy(space, unit, Monitor(bar))
        start = self._merged.gather(
            solve(self._formulation(C_min), progress=False).evaluation.point
        )
        self._segments: list[_Segment] = []
        self._kinks: list[int] = []
        for piece in homotopy.pieces(C_min, self._coordinates.to_iterate(start), C_max):
            self._kinks += [len(self._segments)] if piece.kink else []
            self._segments.append(_Segment.of(piece, self.instance.explicit))
            bar.note = f"C = {piece.C:.3g}"
        self._homotopy = Homotopy(
            space, unit, Monitor(Progress(False, ""))
        )  # a bar does not pickle

    @property
    def breakpoints(self) -> Vector:
        """The values of C at which w turns, in increasing order."""
        return read_only(np.array([self._segments[k].C for k in self._kinks]))

    @property
    def changes(self) -> tuple[tuple[RoleChange, ...], ...]:
        """For each breakpoint, the rows that pass between non_support, free and bounded."""
        states = [self._segments[k].states for k in (0, *self._kinks)]
        return tuple(self._changes(before, after) for before, after in pairwise(states))

    @property
    def hard_margin_C(self) -> float | None:
        """The C from which the optimum is the hard margin's, if the path gets that far."""
        bounded = [k for k, segment in enumerate(self._segments) if (segment.states == 2).any()]
        after = bounded[-1] + 1 if bounded else 0
        return self._segments[after].C if after < len(self._segments) else None

    def at(self, C: float, *, tol: float = 1e-9) -> Solution:
        """The solution at C, read off the path and checked like any other."""
        C, tol = positive_number("C", C), positive_number("tol", tol)
        if not self.C_min <= C <= self.C_max:
            raise InputError(
                f"C = {C:g} is outside the path, which runs from {self.C_min:g} to "
                f"{self.C_max:g}. Compute it over a wider range."
            )
        formulation, monitor = self._formulation(C), Monitor(Progress(False, ""))
        with one_blas_thread(), np.errstate(all="ignore"):
            terms, current = self._iterate(C)
            current = finish(self._homotopy.space, terms, current)
            point = Merged(formulation.instance).scatter(self._coordinates.to_point(current))
            monitor.record("path", len(current.beta), "read off the path; no QP solver was run")
            solution = answers.refined(formulation, point, tol, monitor)
        if solution.status != "optimal":
            raise failure.not_converged(solution, out_of_time=False)
        return solution

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """α, or w, against C. See `svmqp.plots.path`."""
        from svmqp import plots

        return plots.path(cast(Any, self), ax, **options)

    def _iterate(self, C: float) -> tuple[Terms, Iterate]:
        segment = self._segments[bisect.bisect_right(self._segments, C, key=lambda s: s.C) - 1]
        terms, current = self._homotopy.terms_at(C), segment.iterate(C, self._homotopy.bound)
        return terms, replace(current, beta=terms.clip(current.beta))

    def rough_point(self, C: float) -> Point:
        """Unchecked, and good enough to draw."""
        point = self._coordinates.to_point(self._iterate(C)[1])
        return replace(point, beta=self._merged.shares(point.beta))

    def _formulation(self, C: float) -> Formulation:
        return self._kind.of(self.instance.with_machine(C=C))

    def _changes(self, before: NDArray[np.int8], after: NDArray[np.int8]) -> tuple[RoleChange, ...]:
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


def _kind_at_finite_C(formulation: Any) -> type[Side]:
    return SoftMarginPrimal if isinstance(formulation, HardMarginPrimal) else type(formulation)


def regularization_path(
    formulation: Any, C_min: float = 1e-3, C_max: float = 1e3, *, progress: bool | None = None
) -> RegularizationPath:
    """The exact path of a hinge-loss formulation, whose own C is not used. C_max may be inf."""
    if not isinstance(formulation, Formulation):
        raise InputError("regularization_path takes a formulation, such as svmqp.KernelDual(X, y).")
    require_unmodified(formulation, "regularization_path")
    require_c_svc(formulation, "regularization_path", "use solve with start= for each value")
    if formulation.instance.terms.ridge.any():
        raise NotApplicableError(
            "The squared hinge's path is not piecewise linear. Use solve with start= for each C."
        )
    C_min, C_max = positive_number("C_min", C_min), positive_number("C_max", C_max, infinite=True)
    if not C_min < C_max <= math.inf:
        raise InputError(f"C_min must be below C_max, but they are {C_min:g} and {C_max:g}.")
    with Progress(progress, "steps") as bar, one_blas_thread(), np.errstate(all="ignore"):
        return RegularizationPath(formulation, C_min, C_max, bar)
