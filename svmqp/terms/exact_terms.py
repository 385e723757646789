"""The terms as fractions, for proofs.

Targets and ridges are exact functions of the float64 data and parameters. Bounds and sums are the
float64 numbers that the terms hold, so that a β can sit on its bound.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq

from svmqp.data.digits import exact_diagonal
from svmqp.kernels import Kernel
from svmqp.machines.base import Machine, Sample
from svmqp.support.arrays import Rows
from svmqp.support.extended import rational
from svmqp.terms.form import stacked
from svmqp.terms.instance import Instance


@dataclass(frozen=True)
class ExactTerms:
    """`Terms` in rational numbers, with None for an infinite bound or curvature.

    The methods take fractions or balls. β runs over the terms, and the scores g over the rows.
    """

    n: int
    row: list[int]
    group: list[int]
    target: list[fmpq]
    ridge: list[fmpq]
    lower: list[Any]
    upper: list[Any]
    sums: list[fmpq]
    curvature: int | None

    @classmethod
    def of(cls, data: Instance) -> ExactTerms:
        terms, rows = data.terms, data.included
        machine = exact_machine(data.machine)
        y, weights, costs = (each_exact(v[rows]) for v in (data.y, data.weights, data.costs))
        y -= _exact(data.origin)
        sample = Sample(y, weights, costs, lambda: _exact_diagonal(data.kernel, data.X)[rows])
        target, ridge = terms.target.astype(object), terms.ridge.astype(object)
        # If a user's terms need more than fractions can do, such as a root, they stay in float64.
        try:
            stated = machine.terms(sample)
            for name, values in (("target", target), ("ridge", ridge)):
                values[terms.included] = stacked(stated, name, len(y), object)
        except TypeError:
            if not machine.is_own:
                raise
        lower, upper = (
            [None if math.isinf(end) else rational(end) for end in ends.tolist()]
            for ends in (terms.lower, terms.upper)
        )
        group = terms.group.tolist()
        sums = [rational(total) for total in terms.sums]
        # Rounding must not leave a sum infeasible.
        for ends, nearer in ((lower, max), (upper, min)):
            for g in range(len(sums)):
                own: list[Any] = [
                    end for end, member in zip(ends, group, strict=True) if member == g
                ]
                if terms.constrained and all(end is not None for end in own):
                    sums[g] = nearer(sums[g], sum(own, fmpq()))
        curvature = int(terms.curvature) if terms.has_intercept else None
        targets, ridges = list(map(rational, target)), list(map(rational, ridge))
        return cls(
            data.n, terms.row.tolist(), group, targets, ridges, lower, upper, sums, curvature
        )

    def row_sums(self, beta: list[Any]) -> list[Any]:
        return [sum(beta[i + self.n :: self.n], beta[i]) for i in range(self.n)]

    def lacks(self, beta: list[Any]) -> list[Any]:
        """Return s − Σβ for each group."""
        deficits = list(self.sums)
        for g, value in zip(self.group, beta, strict=True):
            deficits[g] -= value
        return deficits

    def imbalance(self, beta: list[Any], b: list[Any]) -> list[Any]:
        """Return s − Σβ + curvature·b for each group, or s − Σβ without an intercept.

        The sign is the opposite of `Terms.imbalance`.
        """
        pairs = zip(self.lacks(beta), b, strict=True)
        return [deficit + value * (self.curvature or 0) for deficit, value in pairs]

    def clip(self, k: int, value: fmpq) -> fmpq:
        value = value if self.lower[k] is None else max(value, self.lower[k])
        return value if self.upper[k] is None else min(value, self.upper[k])

    def is_free(self, k: int, value: fmpq) -> bool:
        return bool(value != self.lower[k] and value != self.upper[k])

    def feasible(self, values: Iterable[fmpq]) -> list[fmpq]:
        """Return β within its bounds and with exact sums. The free terms are adjusted first."""
        beta = [self.clip(k, value) for k, value in enumerate(values)]
        if self.curvature == 0:
            deficits = self.lacks(beta)
            for k in sorted(
                range(len(beta)), key=lambda k: (not self.is_free(k, beta[k]), not beta[k])
            ):
                moved = self.clip(k, beta[k] + deficits[self.group[k]])
                deficits[self.group[k]] -= moved - beta[k]
                beta[k] = moved
        return beta

    def kinks(self, beta: list[Any], g: list[Any]) -> list[Any]:
        """Return t − g − rβ: the b at which each term's gradient is zero."""
        parts = zip(self.target, self.row, self.ridge, beta, strict=True)
        return [t - g[i] - r * value if r else t - g[i] for t, i, r, value in parts]

    def violations(self, beta: list[fmpq], g: list[fmpq], b: list[fmpq]) -> list[fmpq]:
        """Return |gradient| where the bounds let β move along it, and 0 elsewhere."""
        gradient = [kink - b[k] for kink, k in zip(self.kinks(beta, g), self.group, strict=True)]
        return [
            abs(slope) if beta[k] != (self.upper if slope > 0 else self.lower)[k] else fmpq()
            for k, slope in enumerate(gradient)
        ]

    def b_range(self, beta: list[fmpq], g: list[fmpq], group: int) -> tuple[Any, Any]:
        """Return the least and greatest b that the group's terms allow. None is an open end."""
        kinks = [(k, kink) for k, kink in enumerate(self.kinks(beta, g)) if self.group[k] == group]
        return (
            max((kink for k, kink in kinks if beta[k] != self.upper[k]), default=None),
            min((kink for k, kink in kinks if beta[k] != self.lower[k]), default=None),
        )

    def room(self, beta: list[fmpq], direction: dict[int, fmpq]) -> tuple[Any, int | None]:
        """Return the longest feasible step and the term that blocks it, or (None, None)."""
        ends = {k: (self.upper if d > 0 else self.lower)[k] for k, d in direction.items() if d}
        limits = [((end - beta[k]) / direction[k], k) for k, end in ends.items() if end is not None]
        return min(limits, default=(None, None))

    def dual_value(self, beta: list[Any], g: list[Any]) -> Any:
        """Return Σtβ − ½‖Σβφ‖² − ½Σrβ², less ½(Σβ)² for a penalized intercept."""
        parts = zip(beta, self.target, self.row, self.ridge, strict=True)
        value = sum((v * (t - (g[i] + r * v) / 2) for v, t, i, r in parts), fmpq())
        if self.curvature:
            value -= sum(deficit * deficit for deficit in self.lacks(beta)) / (2 * self.curvature)
        return value


def exact_machine(machine: Machine) -> Machine:
    """Return a copy of the machine whose float parameters are fractions."""
    machine = copy.copy(machine)
    vars(machine).update({k: _exact(v) for k, v in vars(machine).items() if type(v) is float})
    return machine


def _exact_diagonal(kernel: Kernel, X: Rows) -> Any:
    return np.array([_Exact(int(value.p), int(value.q)) for value in exact_diagonal(kernel, X)])


class _Exact(Fraction):
    """A fraction that stays exact beside a float, where `Fraction` would round."""

    def __float__(self) -> float:
        if (rounded := self.numerator / self.denominator) != self:
            raise TypeError("a root or a function of a float would round a fraction")
        return rounded


def _exactly(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Return a `Fraction` operator that converts a float operand, and so never rounds."""

    def apply(left: Any, right: Any) -> Any:
        result = operation(left, _exact(right) if isinstance(right, float) else right)
        return _Exact(result) if isinstance(result, Fraction) else result

    return apply


def _exact(value: float) -> Any:
    return _Exact(value) if isinstance(value, Fraction) or math.isfinite(value) else value


for _name in ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv", "pow"):
    setattr(_Exact, f"__{_name}__", _exactly(getattr(Fraction, f"__{_name}__")))
_Exact.__neg__ = lambda self: 0 - self  # type: ignore[method-assign]
each_exact = np.frompyfunc(_exact, 1, 1)
