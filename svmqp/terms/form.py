"""The dual problem that every machine reduces to, built from the terms that it states."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from svmqp.machines.base import CURVATURE, Machine, Sample, Term
from svmqp.support.arrays import ROUNDING, TINY, Index, Mask, Vector, without
from svmqp.support.errors import InputError

PER_TERM = ("row", "target", "lower", "upper", "ridge", "sign", "two_sided", "group", "weight")


@dataclass(frozen=True, eq=False)
class Terms:
    """A dual with one variable βₖ for each term k. A training row has one term or several.

    maximise Σtₖβₖ − ½‖Σβₖφ(x_row(k))‖² − ½Σrₖβₖ² over lower ≤ β ≤ upper,
    where t is `target` and r is `ridge`. For C-SVC, β = αy, t = y and r = 0.

    Each group g of terms has a multiplier b_g, with curvature·b_g = Σ_{k∈g}βₖ − s_g for s = `sums`.
    So curvature 0 makes the sum a constraint, and an infinite one makes b_g zero.
    """

    row: Index
    target: Vector
    lower: Vector
    upper: Vector
    ridge: Vector
    sign: Vector
    """β = sign·α."""
    two_sided: Mask
    """Whether α may be negative too."""
    group: Index
    weight: Vector
    """The row's weight over the mean weight, which sizes its β. It is 0 for an excluded row."""
    sums: Vector
    curvature: float
    sum_sizes: Vector
    """The magnitudes that went into `sums`, which size its rounding error."""

    def __len__(self) -> int:
        return len(self.row)

    def take(self, kept: Index, beta: Vector) -> Terms:
        """Return the subproblem in the terms `kept`, with the others fixed at β."""
        fixed = without(beta, kept)
        return replace(
            self,
            **{name: getattr(self, name)[kept] for name in PER_TERM},
            sums=self.sums - self.totals(fixed),
            sum_sizes=self.sum_sizes + self.totals(np.abs(fixed)),
        )

    # Groups

    @property
    def has_intercept(self) -> bool:
        return self.curvature < math.inf

    @property
    def constrained(self) -> bool:
        """Whether the sums are constraints, and so each b_g is free."""
        return self.curvature == 0

    @cached_property
    def members(self) -> list[slice | Index]:
        """For each group, an index of its terms."""
        if len(self.sums) == 1:
            return [slice(None)]
        return [np.flatnonzero(self.group == g) for g in range(len(self.sums))]

    def totals(self, values: Vector | Mask) -> Vector:
        """Return the sum of the terms' values in each group."""
        return np.array([values[members].sum() for members in self.members])

    def per_term(self, b: Vector) -> Any:
        """Return each term's value from its group's: a scalar if there is only one group."""
        return b[0] if len(b) == 1 else b[self.group]

    def imbalance(self, beta: Vector, b: Vector) -> Vector:
        """Return each group's residual Σβ − s − curvature·b, or 0 without an intercept."""
        if not self.has_intercept:
            return np.zeros(len(b))
        return self.totals(beta) - self.sums - self.curvature * b

    def balanced(self, beta: Vector, gradient: Vector) -> Vector:
        """Return β moved within its bounds so that Σβ = s in each group.

        Terms move to zero before any moves away from it, in order of least cost by `gradient`.
        """
        beta = beta.copy()
        for g, members in enumerate(np.arange(len(beta))[m] for m in self.members):
            for to_zero in (True, False):
                if not (deficit := self.sums[g] - beta[members].sum()):
                    break
                sign = np.sign(deficit)
                order = members[np.argsort(-sign * gradient[members])]
                ends = (self.clip(0 * beta) if to_zero else self.ends(sign))[order]
                capacity = np.clip(sign * (ends - beta[order]), 0, abs(deficit))
                moves = np.clip(abs(deficit) - (np.cumsum(capacity) - capacity), 0, capacity)
                arrives = moves == sign * (ends - beta[order])
                beta[order] = np.where(arrives, ends, beta[order] + sign * moves)
                if capacity.sum() >= abs(deficit):
                    break
        return self.clip(beta)

    def spread_over_free(self, beta: Vector) -> Vector:
        """Return β with each sum's error shared among the free terms, by their room to move."""
        room = np.minimum(np.minimum(beta - self.lower, self.upper - beta), np.abs(beta).max())
        if not self.constrained:
            return beta
        shares = (self.totals(beta) - self.sums) / np.maximum(self.totals(room), TINY)
        return self.clip(beta - np.where(room > 0, self.per_term(shares) * room, 0.0))

    # Boxes

    @cached_property
    def included(self) -> Mask:
        return self.weight > 0

    @cached_property
    def hard(self) -> Mask:
        """The terms that are constraints of the primal, with no slack."""
        return np.isinf(self.upper - self.lower) & (self.ridge == 0)

    def ends(self, direction: Vector | float) -> Vector:
        """Return the upper bound where `direction` is positive, and the lower one elsewhere."""
        return np.where(direction > 0, self.upper, self.lower)

    def clip(self, beta: Vector) -> Vector:
        return np.minimum(np.maximum(beta, self.lower), self.upper)

    def split(self, dual_coef: Vector) -> Vector:
        """Return a β whose sum on each row is `dual_coef`.

        A row's terms in turn take as much as their bounds allow, and the last takes any excess.
        """
        boxes = (end.reshape(-1, len(dual_coef)) for end in (self.lower, self.upper))
        parts, rest = [], dual_coef
        for lower, upper in zip(*boxes, strict=True):
            parts.append(np.clip(rest, lower, upper))
            rest = rest - parts[-1]
        parts[-1] += rest
        return np.concatenate(parts)

    def free(self, beta: Vector) -> Mask:
        return (beta > self.lower) & (beta < self.upper)

    # The objective

    @cached_property
    def f_scale(self) -> float:
        """Half the targets' range: 1 for labels ±1, and 0 where f has no scale of its own."""
        return 0.0 if self.one_sided else float(np.ptp(self.target[self.included])) / 2

    @cached_property
    def one_sided(self) -> bool:
        """Whether all β have one sign, as in one-class SVM. Their sum then sets the scale of f."""
        return not (self.lower.any() and self.upper.any())

    @property
    def has_equal_targets(self) -> bool:
        return not np.ptp(self.target[self.included])

    def gradient(self, beta: Vector, g: Vector, b: Vector) -> Vector:
        """Return the dual's gradient t − g − b − rβ, for the scores g = w·φ of each term's row."""
        return self.target - (g + self.per_term(b)) - self.ridge * beta

    def violations(self, beta: Vector, gradient: Vector) -> Vector:
        """Return |gradient| where the bounds let β move along it, and at most 0 elsewhere."""
        return np.maximum(gradient * (beta < self.upper), -gradient * (beta > self.lower))

    def response(self, deviations: Vector) -> Vector:
        """Return the β within the bounds that maximises βu − ½rβ², for u = t − g − b."""
        with np.errstate(all="ignore"):
            return self.clip(np.nan_to_num(deviations / self.ridge, posinf=np.inf, neginf=-np.inf))

    def losses(self, deviations: Vector) -> Vector:
        """Return each term's primal loss, max of βu − ½rβ² over β. It is 0 for a hard term."""
        beta = np.where(self.hard, 0.0, self.response(deviations))
        return beta * (deviations - self.ridge * beta / 2)

    def primal_value(self, w_norm_squared: float, b: Vector, deviations: Vector) -> float:
        """Return the primal objective, ½‖w‖² + Σ(s·b + ½·curvature·b²) + Σ losses."""
        if not self.has_intercept and b.any():
            return math.inf
        on_b = b @ (self.sums + self.curvature * b / 2) if self.has_intercept else 0.0
        return float(w_norm_squared / 2 + on_b + self.losses(deviations).sum())

    def intercept_range(self, beta: Vector, g: Vector) -> tuple[Vector, Vector]:
        """Return each group's least and greatest b at which no term violates its KKT condition."""
        kinks = self.gradient(beta, g, np.zeros(1))
        return self.range_between(kinks, beta < self.upper, beta > self.lower)

    def range_between(self, kinks: Vector, may_rise: Mask, may_fall: Mask) -> tuple[Vector, Vector]:
        """Return each group's greatest kink where β may rise, and its least where β may fall.

        A term's kink, t − g − rβ, is the b at which its gradient is zero.
        """
        rising, falling = np.where(may_rise, kinks, -np.inf), np.where(may_fall, kinks, np.inf)
        return (
            np.array([rising[members].max(initial=-np.inf) for members in self.members]),
            np.array([falling[members].min(initial=np.inf) for members in self.members]),
        )

    def best_intercepts(self, g: Vector) -> tuple[Vector, Vector]:
        """Return each group's least and greatest b that minimise the primal at the scores g.

        It needs finite bounds and no ridge. Then b is a weighted quantile of t − g.
        """
        ends = [self._minimisers(self.target - g, k) for k in range(len(self.sums))]
        low, high = np.transpose(ends)
        return low, high

    def _minimisers(self, kinks: Vector, group: int) -> tuple[float, float]:
        """Return the interval of b in which the primal's slope is zero up to rounding."""
        members = self.members[group]
        kinks, lower, upper = kinks[members], self.lower[members], self.upper[members]
        breakpoints = [-np.inf, *np.unique(kinks[upper > lower]), np.inf]
        tolerance = ROUNDING * (upper - lower).sum()

        def slope_past(b: float) -> float:  # summed afresh, since a running sum would drift
            return float(self.sums[group] - np.where(kinks > b, upper, lower).sum())

        last = len(breakpoints) - 1
        low = bisect.bisect_left(breakpoints, -tolerance, hi=last, key=slope_past)
        return breakpoints[low], breakpoints[
            bisect.bisect_right(breakpoints, tolerance, hi=last, key=slope_past)
        ]


def terms_of(machine: Machine, rows: Sample, intercept: str) -> Terms:
    """Return a machine's dual on these rows.

    A row of weight 0 keeps its targets, so that it still has a slack, but its β is fixed at 0.
    """
    included = rows.weights > 0
    if included.all():
        return _of_included(machine, rows, intercept)
    inner, ones = _of_included(machine, rows.take(included), intercept), np.ones(len(rows))
    outer = _of_included(machine, replace(rows, weights=ones, costs=ones), intercept)
    fields = {name: getattr(outer, name) for name in PER_TERM if name != "row"}
    for name, values in fields.items():
        if name in ("lower", "upper", "ridge", "weight"):
            values[:] = 0
        values[included[outer.row]] = getattr(inner, name)
    return replace(inner, row=outer.row, **fields)


def _of_included(machine: Machine, rows: Sample, intercept: str) -> Terms:
    """Return the dual on rows that all have a positive weight."""
    stated, n = machine.terms(rows), len(rows)
    sign, floor, cap = (stacked(stated, name, n) for name in ("sign", "floor", "cap"))
    sums, ridge = np.array(machine.sums(rows), dtype=float), stacked(stated, "ridge", n)
    weight = np.tile(rows.weights / rows.weights.mean(), len(stated))
    return Terms(
        row=np.tile(np.arange(n), len(stated)),
        target=stacked(stated, "target", n),
        lower=np.where(sign > 0, floor, -cap) + 0.0,
        upper=np.where(sign > 0, cap, -floor) + 0.0,
        ridge=ridge,
        sign=sign,
        two_sided=floor < 0,
        group=stacked(stated, "group", n, np.intp),
        weight=np.where(np.isinf(cap) & (ridge == 0), 1.0, weight),  # a constraint has no weight
        sums=sums,
        curvature=CURVATURE[intercept],
        sum_sizes=np.zeros(len(sums)),
    )


def stacked(stated: Sequence[Term], name: str, n: int, dtype: Any = float) -> Any:
    """Return one field of the stated terms as a flat array, with n values for each."""
    out = np.empty((len(stated), n), dtype)
    for line, term in zip(out, stated, strict=True):
        line[:] = getattr(term, name)
    return out.ravel()


def require_sound_terms(machine: Machine, rows: Sample) -> None:
    """Raise InputError unless a user's terms are a dual of the kind that `Terms` describes."""
    name, stated = type(machine).__name__, machine.terms(rows)
    if not (isinstance(stated, Sequence) and stated and all(type(t) is Term for t in stated)):
        raise InputError(f"{name}.terms must return a list of Term, with one or more in it.")
    try:
        target, sign, floor, cap, ridge, group = (
            stacked(stated, field, len(rows))
            for field in ("target", "sign", "floor", "cap", "ridge", "group")
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A Term of {name} has the wrong shape or type ({error}). Give each field a number, "
            "or one for each row."
        ) from error
    sums = np.array(machine.sums(rows), dtype=float)
    rules = {
        "a finite target": np.isfinite(target),
        "a sign of +1 or −1": np.abs(sign) == 1,
        "floor ≤ 0 ≤ cap, with floor < cap": (floor <= 0) & (cap >= 0) & (floor < cap),
        "a finite ridge ≥ 0": np.isfinite(ridge) & (ridge >= 0),
        "a suffix of its own": len({term.suffix for term in stated}) == len(stated),
        "a group for each of `sums`": set(group) == set(range(sums.size)),
        "one finite sum, or two and a name in `spread`": np.isfinite(sums).all()
        and sums.shape == (2 if machine.spread else 1,),
        "intercepts = ('free',) if a sum is not 0": not sums.any()
        or tuple(machine.intercepts) == ("free",),
    }
    if broken := [rule for rule, holds in rules.items() if not np.all(holds)]:
        raise InputError(f"The terms of {name} need {broken[0]}. Correct them.")


def chosen_multipliers(ranges: Sequence[tuple[Any, Any]]) -> list[Any]:
    """Return a value from each group's (low, high), in any number type. None is an open end.

    Their mean b is the middle of its own interval, or the finite end of a half-line.
    """
    lows, highs = zip(*ranges, strict=True)
    no_low, no_high = (any(end is None for end in ends) for ends in (lows, highs))
    if no_low != no_high:
        return list(highs if no_low else lows)
    finite = ([end for end in pair if end is not None] or [0] for pair in ranges)
    return [(ends[0] + ends[-1]) / 2 for ends in finite]


def middle(low: Vector, high: Vector) -> Vector:
    """Return `chosen_multipliers` for float64 intervals, whose open ends are infinite."""
    ends = ([None if math.isinf(end) else end for end in side] for side in (low, high))
    return np.array(chosen_multipliers(list(zip(*ends, strict=True))), dtype=float)
