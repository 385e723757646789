"""A machine's terms as a function of C. The optimum is piecewise linear if they are affine."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.problem.terms import Terms
from svmqp.support.arrays import ROUNDING, Vector
from svmqp.support.errors import InputError, NotApplicableError

MOVING = {"lower": "bounds", "upper": "bounds", "sums": "sums", "target": "targets"}
FIXED = {"ridge": "ridge", "group": "grouping"}
SLACK = 64  # rounding errors that a machine's own arithmetic may make
INSTEAD = "Use solve with start= for each value."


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
