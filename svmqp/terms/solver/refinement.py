"""The solver's entry points: polish a rough answer to the limit of float64, and tidy it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.support.arrays import (
    ROUNDING,
    Index,
    Vector,
    centre_of,
    dense,
    first_identical,
    group_sums,
    shifted,
    used_columns,
    with_rows,
)
from svmqp.support.monitor import Monitor
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import centred
from svmqp.terms.check.rules import check
from svmqp.terms.check.separability import find_witness, refuse_with
from svmqp.terms.form import middle
from svmqp.terms.instance import Instance, Point
from svmqp.terms.solver.finish import Iterate
from svmqp.terms.solver.newton import LARGEST_FEATURE_STEP, ascend, ascend_shrinking, first_step
from svmqp.terms.solver.spaces import NARROW, FeatureSpace, GramSpace
from svmqp.terms.solver.working_set import State, solve_by_working_sets

WITNESS_ROWS, WITNESS_WIDTH = 2000, 150  # a search this small takes milliseconds
UNCOMPILED_TERMS = 700  # up to here Newton's method takes less time than Numba's import
STRETCH_UNITS, MOST_STRETCH = 64, 5e-13  # enough to outlast a second sum, too little to matter
STRETCH_COST = 4  # it raises ½‖w‖² by twice its size, and should gain twice that
WORTH_STRETCHING = 2e-13  # the share of the objective that C·rounding must be
DENSE_FILL, DENSE_ENTRIES = 1 / 4, 2**17  # features this full, or this few, multiply faster dense


def polished(data: Instance, start: Point | Evaluation | None, monitor: Monitor) -> Point:
    """Return the optimum as far as float64 can find it, or else the best attempt.

    It starts from a solver's point, from an earlier optimum on the same rows, or from zero.
    """
    merged = Merged(data)
    _refuse_if_a_sample_overlaps(merged, monitor)
    return merged.scatter(refined_point(merged.instance, _guess(merged, start), monitor))


def _refuse_if_a_sample_overlaps(merged: Merged, monitor: Monitor) -> None:
    """Raise NotSeparableError if some rows already rule out a hard margin.

    That is much cheaper to find than it is to watch Newton's method diverge.
    """
    data = merged.instance
    if data.hard and data.explicit and data.features.shape[1] < min(WITNESS_WIDTH, data.n):
        rows = sampling_order(data)[:WITNESS_ROWS]
        if (found := find_witness(data.take(rows))) is not None:
            witness = with_rows(np.zeros(merged.original.n), merged.representatives[rows], found)
            refuse_with(data, witness)
        monitor.record("witness search", len(rows), "the classes may be separable")


@dataclass(frozen=True)
class Guess:
    """A starting point on the merged rows."""

    point: Point
    known: int
    """How many rows of the `sampling_order` it takes into account."""
    g: Vector | None = None
    """f − b at an earlier optimum, which tells the rows near the margin."""


def _guess(merged: Merged, start: Point | Evaluation | None) -> Guess:
    """Return the starting point on the merged rows."""
    data, terms = merged.original, merged.instance.terms
    if start is None:
        return Guess(Point(np.zeros(len(terms)), np.zeros(len(terms.sums))), known=0)
    if isinstance(start, Point):
        return Guess(merged.gather(start), merged.instance.n)
    before = start.instance
    same_features = data.explicit and (before.kernel, before.X.shape) == (data.kernel, data.X.shape)
    b, w = start.point.b + (before.origin - data.origin), start.point.w if same_features else None
    point = merged.gather(Point(carried_over(start, data), b, w))
    return Guess(point, merged.instance.n, merged.instance.by_term(start.g[merged.representatives]))


def carried_over(earlier: Evaluation, data: Instance) -> Vector:
    """Return an earlier β as a start for `data`. Terms that were at a bound go to the new one."""
    bound = data.terms.ends(earlier.slack_signs)
    bounded = earlier.active & ~earlier.below_cap & np.isfinite(bound)
    return np.nan_to_num(np.where(bounded, bound, earlier.point.beta))


def refined_point(data: Instance, guess: Guess, monitor: Monitor) -> Point:
    """Return the optimum, or the best attempt, by the method that suits the problem's size.

    The instance must have no excluded row.
    """
    if _is_wide_and_sparse(data):
        point, is_optimal = _by_coordinate_descent(data, guess.point, monitor)
        if is_optimal:
            return point
        guess = replace(guess, point=point)
    coordinates = Coordinates(data)
    terms, current = coordinates.terms, coordinates.to_iterate(guess.point)
    f_scale = data.terms.f_scale
    if (features := coordinates.features) is not None:
        step = first_step(terms, f_scale, features.diagonal, LARGEST_FEATURE_STEP)
        current = ascend_shrinking(features, terms, replace(current, step=step), monitor)
    elif len(terms) <= UNCOMPILED_TERMS:
        space = GramSpace.of(data)
        step = first_step(terms, f_scale, space.diagonal)
        current = ascend(space, terms, replace(current, step=step), monitor)
    else:
        state, order = State(data, terms, current), sampling_order(data)
        current = solve_by_working_sets(state, order, guess.known, guess.g, monitor)
    if current.error == math.inf and terms.constrained:  # let even a failed attempt be feasible
        current = replace(current, beta=terms.balanced(current.beta, -current.beta))
    if monitor.steps or not monitor.cut_short or not monitor.stages:
        result = f"KKT error of {current.error:.2g} rounding units"
        monitor.record(monitor.method, data.n, "out of time" if monitor.cut_short else result)
    return coordinates.to_point(current)


def predicted_seconds(terms: int) -> float:
    """Return roughly how long a small problem takes to solve and check without compiled code."""
    return 5e-3 + 3e-5 * terms


def _is_wide_and_sparse(data: Instance) -> bool:
    """Whether Newton's system would be large both in the rows and in the features."""
    if not (data.explicit and sp.issparse(Z := data.features)) or data.n <= UNCOMPILED_TERMS:
        return False
    width = len(used_columns(Z))
    return width > NARROW and Z.nnz < DENSE_FILL * data.n * width


def _by_coordinate_descent(data: Instance, start: Point, monitor: Monitor) -> tuple[Point, bool]:
    """Return the point that coordinate descent reaches, and whether it is optimal."""
    from svmqp.terms.solver.coordinate import descend  # late, since importing Numba is slow

    point, is_optimal = descend(data.features, data.terms, start.beta, start.b, monitor)
    outcome = "at rounding level" if is_optimal else "handed on to Newton"
    monitor.record("coordinate descent", data.n, "out of time" if monitor.cut_short else outcome)
    return point, is_optimal


def sampling_order(data: Instance) -> Index:
    """Return a fixed shuffle of the rows, in which every prefix has the classes in proportion."""
    keys, rng = np.ones(data.n), np.random.default_rng(0)
    for rows in [data.included] if data.classes is None else (data.y > 0, data.y < 0):
        rows = rows & data.included
        keys[rows] = rng.permutation(rows.sum()) / rows.sum()
    return np.argsort(keys, kind="stable")


def tidied(data: Instance, point: Point, tol: float) -> Evaluation:
    """Return the point with b in the middle of its interval, and 0 for what is 0 up to rounding."""
    answer = Evaluation.of(data, replace(point, xi=None))
    if (other := _with_opposites_cancelled(answer)) is not None:
        # w stays as it is, so this is worth it even where float64 can verify neither answer.
        needed = max(tol, check(centred(answer)).tolerance)
        answer = other if check(centred(other)).tolerance <= needed else answer
    for tidy in (_with_negligible_w_zeroed, _without_support):
        if (other := tidy(answer)) is not None and check(other := centred(other)).tolerance <= tol:
            answer = other
    return _with_margins_met(centred(answer), tol)


def _with_opposites_cancelled(answer: Evaluation) -> Evaluation | None:
    """Return the answer with α and α* reduced to their difference; None if no row has both.

    Both can be positive at ε = 0.
    """
    data, terms, beta = answer.instance, answer.terms, answer.point.beta
    total, sizes = data.by_term(answer.dual_coef), data.by_term(data.row_sums(np.abs(beta)))
    if not (opposed := np.abs(total) < sizes).any():
        return None
    net = terms.clip(np.where(np.abs(total) > ROUNDING * sizes, total, 0.0))
    return Evaluation.of(data, replace(answer.point, beta=np.where(opposed, net, beta)))


def _with_negligible_w_zeroed(answer: Evaluation) -> Evaluation | None:
    """Return the answer with w = 0, if neither f nor Σβφ can tell it from 0; else None.

    If all targets are equal, b becomes that target.
    """
    terms, point = answer.terms, answer.point
    if point.w is None:
        negligible = answer.has_zero_w and terms.has_equal_targets
    else:
        unseen = terms.has_equal_targets or (answer.sizes <= answer.rounding_bounds.min()).all()
        negligible = unseen and bool((np.abs(point.w) <= ROUNDING * answer.w_of_beta_sizes).all())
    if not negligible:
        return None
    b_is_target = terms.has_equal_targets and terms.constrained
    b = np.full_like(point.b, terms.target[terms.included][0]) if b_is_target else point.b
    w = None if point.w is None else 0.0 * point.w + 0.0
    return Evaluation.of(answer.instance, Point(point.beta, b, w))


def _without_support(answer: Evaluation) -> Evaluation | None:
    """Return β = 0 if some b makes that optimal, as when the tube holds all targets; else None."""
    terms, zeros = answer.terms, np.zeros(len(answer.terms))
    if not terms.constrained or terms.sums.any() or not answer.point.beta.any():
        return None
    low, high = terms.intercept_range(zeros, zeros)
    w = None if answer.point.w is None else np.zeros_like(answer.point.w)
    return Evaluation.of(answer.instance, Point(zeros, low, w)) if (low <= high).all() else None


def _with_margins_met(answer: Evaluation, tol: float) -> Evaluation:
    """Return the answer scaled up by a rounding error, if C is so large that no α reaches it.

    Otherwise half the margin rows fall short of 1 by rounding, and C multiplies the shortfall.
    """
    terms, point, support = answer.terms, answer.point, answer.active
    soft_and_below_cap = (
        (answer.slack_signs * terms.target > 0) & answer.below_cap & answer.has_kink & ~terms.hard
    )
    if not support.any() or not soft_and_below_cap[support].all() or terms.sums.any():
        return answer
    rounding = answer.rounding_errors[support].max() / answer.f_scale
    shortfall = max((answer.deviations / terms.target)[support].max(), 0.0)
    stretch = max(rounding / 2, min(STRETCH_UNITS * rounding, MOST_STRETCH)) + shortfall
    rounding_loss = (terms.upper - terms.lower)[support] @ answer.rounding_errors[support]
    if rounding_loss / (point.beta @ terms.target) < max(WORTH_STRETCHING, STRETCH_COST * stretch):
        return answer
    scale = 1 + float(stretch)
    w = None if point.w is None else scale * point.w
    stretched = Evaluation.of(answer.instance, Point(scale * point.beta, scale * point.b, w))
    return stretched if check(stretched).tolerance <= tol else answer


class Merged:
    """A smaller instance, in which rows with the same x and y are one row of their total weight."""

    def __init__(self, original: Instance) -> None:
        self.original = original
        self._included = np.flatnonzero(original.included)
        everything = len(self._included) == original.n
        X = original.X if everything else original.X[self._included]
        first = first_identical(X, original.y[self._included])
        is_first = first == np.arange(len(first))
        self.group = (np.cumsum(is_first) - 1)[first]
        self._weights = group_sums(self.group, original.weights[self._included])
        unchanged = everything and is_first.all()
        rows = self.representatives = self._included[is_first]
        self.instance = original if unchanged else original.take(rows, self._weights)

    def gather(self, point: Point) -> Point:
        """Return the point on the merged rows. A β is exactly on a bound if all its parts are."""
        terms, merged = self.original.terms, self.instance.terms
        beta = terms.clip(point.beta)
        summed = self._sums(beta)
        for own, bound in ((terms.lower, merged.lower), (terms.upper, merged.upper)):
            summed = np.where(self._sums(1.0 * (beta != own)) > 0, summed, bound)
        return replace(point, beta=summed, xi=None)

    def scatter(self, point: Point) -> Point:
        """Return the point on the original rows. A β on its bound is exactly on theirs."""
        if self.instance is self.original:
            return point
        terms, merged = self.original.terms, self.instance.terms
        beta = terms.clip(self.shares(point.beta))
        for own, bound in ((terms.lower, merged.lower), (terms.upper, merged.upper)):
            beta = np.where(self.shares(point.beta == bound) > 0, own, beta)
        return replace(point, beta=beta)

    def shares(self, totals: Any) -> Vector:
        """Return each merged term's total divided among its rows, in proportion to weight."""
        shares = np.zeros((len(self.original.suffixes), self.original.n))
        fractions = self.original.weights[self._included] / self._weights[self.group]
        shares[:, self._included] = self.instance.by_row(totals)[:, self.group] * fractions
        return shares.ravel()

    def _sums(self, values: Vector) -> Vector:
        if self.instance is self.original:
            return values
        lines = self.original.by_row(values)[:, self._included]
        return np.concatenate([group_sums(self.group, line) for line in lines])


class Coordinates:
    """A change of variables that reduces rounding, between a `Point` and an `Iterate`.

    b is measured from its optimum at w = 0. Explicit features are centred, lose their empty
    columns, and are repeated for each term.
    """

    def __init__(self, data: Instance) -> None:
        terms = data.terms
        self._origin = np.zeros(len(terms.sums))
        if terms.constrained and np.isfinite(terms.upper - terms.lower).all():
            # At tiny C, b is within rounding of its value at w = 0; measure it from there.
            self._origin = middle(*terms.best_intercepts(np.zeros(len(terms))))
        self.terms = replace(terms, target=terms.target - terms.per_term(self._origin))
        self.features: FeatureSpace | None = None
        if data.explicit:
            Z = data.features
            self._width, self._columns = Z.shape[1], np.arange(Z.shape[1])
            if sp.issparse(Z):
                self._columns = used_columns(Z) if Z.nnz else self._columns[:1]
                Z = Z[:, self._columns]
                Z = dense(Z) if np.prod(Z.shape) < max(Z.nnz / DENSE_FILL, DENSE_ENTRIES) else Z
            self._centre = centre_of(Z) if terms.constrained else np.zeros(Z.shape[1])
            # Σβ is known, so what centring takes from Σβφ is a constant.
            constant = terms.sums.sum() * self._centre
            centred = data.by_term(shifted(Z, self._centre))
            self.features = FeatureSpace(centred, terms.f_scale, constant, np.abs(constant))

    def to_iterate(self, point: Point) -> Iterate:
        beta, b = self.terms.clip(point.beta), point.b - self._origin
        if self.features is None:
            return Iterate(beta, beta, b, 0.0)
        w = np.zeros(len(self._columns)) if point.w is None else point.w[self._columns]
        return Iterate(beta, w, b + self._centre @ w, 0.0)

    def to_point(self, current: Iterate) -> Point:
        beta, b = current.beta + 0.0, current.b + self._origin
        if self.features is None:
            return Point(beta, b)
        w = with_rows(np.zeros(self._width), self._columns, current.w)
        return Point(beta, b - self._centre @ current.w, w)
