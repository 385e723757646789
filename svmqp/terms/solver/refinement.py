"""Take a rough answer to the limit of float64."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from svmqp.support.arrays import (
    ROUNDING,
    Index,
    Vector,
    with_rows,
)
from svmqp.support.monitor import Monitor
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import centred
from svmqp.terms.check.rules import check
from svmqp.terms.check.separability import find_witness, refuse_with
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point
from svmqp.terms.solver.newton import FEATURE_REACH, ascend, ascend_shrinking, first_step
from svmqp.terms.solver.preparation import Coordinates, Merged
from svmqp.terms.solver.spaces import GramSpace
from svmqp.terms.solver.working_set import State

WITNESS_ROWS, WITNESS_WIDTH = 2000, 150  # a search this small takes milliseconds
UNCOMPILED_TERMS = 700  # up to here Newton's method takes less time than Numba's import
STRETCH_UNITS, MOST_STRETCH = 64, 5e-13  # enough to outlast a second sum, too little to matter
STRETCH_COST = 4  # it raises ½‖w‖² by twice its size, and should gain twice that
WORTH_STRETCHING = 2e-13  # the share of the objective that C·rounding must be


def polished(data: Instance, start: Point | Evaluation | None, monitor: Monitor) -> Point:
    """Return the optimum as far as float64 can find it, or else the best attempt.

    It starts from a solver's point, from an earlier optimum on the same rows, or from zero.
    """
    merged = Merged(data)
    _refuse_if_a_sample_overlaps(merged, monitor)
    return merged.scatter(refined_point(merged.instance, _guess(merged, start), monitor))


def tidied(data: Instance, point: Point, tol: float) -> Evaluation:
    """Return the point with b in the middle of its interval, and 0 for what is 0 up to rounding."""
    answer = Evaluation.of(data, replace(point, xi=None))
    for tidy in (_with_opposites_cancelled, _with_negligible_w_zeroed, _without_support):
        if (other := tidy(answer)) is not None and check(other := centred(other)).tolerance <= tol:
            answer = other
    return _on_the_safe_side(centred(answer), tol)


def _guess(merged: Merged, start: Point | Evaluation | None) -> Guess:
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


def refined_point(data: Instance, guess: Guess, monitor: Monitor) -> Point:
    """The optimum, or the best attempt, for an instance with no excluded row."""
    coordinates = Coordinates(data)
    terms, current = coordinates.terms, coordinates.to_iterate(guess.point)
    f_scale = data.terms.f_scale
    if (features := coordinates.features) is not None:
        current = replace(
            current, step=first_step(terms, f_scale, features.diagonal, FEATURE_REACH)
        )
        current = ascend_shrinking(features, terms, current, monitor)
    elif len(terms) <= UNCOMPILED_TERMS:
        space = GramSpace.of(data)
        current = ascend(
            space, terms, replace(current, step=first_step(terms, f_scale, space.diagonal)), monitor
        )
    else:
        from svmqp.terms.solver.working_set import solve_by_working_sets  # it needs Numba

        state, order = State(data, terms, current), sampling_order(data)
        current = solve_by_working_sets(state, order, guess.known, guess.g, monitor)
    if current.error == math.inf and terms.constrained:  # let even a failed attempt be feasible
        current = replace(current, beta=terms.balanced(current.beta, -current.beta))
    if monitor.steps or not monitor.cut_short:
        result = (
            "out of time"
            if monitor.cut_short
            else f"KKT error of {current.error:.2g} rounding units"
        )
        monitor.record(monitor.method, data.n, result)
    return coordinates.to_point(current)


@dataclass(frozen=True)
class Guess:
    """A point on the merged rows."""

    point: Point
    known: int
    """How many rows of the `sampling_order` it takes into account."""
    g: Vector | None = None
    """f − b at an earlier optimum, which tells the rows near the margin."""


def sampling_order(data: Instance) -> Index:
    """A fixed shuffle, in which every prefix holds any classes in their true proportion."""
    keys, rng = np.ones(data.n), np.random.default_rng(0)
    for rows in [data.included] if data.classes is None else (data.y > 0, data.y < 0):
        rows = rows & data.included
        keys[rows] = rng.permutation(rows.sum()) / rows.sum()
    return np.argsort(keys, kind="stable")


def carried_over(earlier: Evaluation, data: Instance) -> Vector:
    """An earlier β on the same rows. Terms that were at a bound go to the new one."""
    bound = data.terms.ends(earlier.slack_signs)
    bounded = earlier.active & ~earlier.below_cap & np.isfinite(bound)
    return np.nan_to_num(np.where(bounded, bound, earlier.point.beta))


def _with_opposites_cancelled(answer: Evaluation) -> Evaluation | None:
    """At ε = 0, a row's α and α* may both be positive. Only their difference counts."""
    data, terms, beta = answer.instance, answer.terms, answer.point.beta
    total, sizes = data.by_term(answer.dual_coef), data.by_term(data.row_sums(np.abs(beta)))
    if not (opposed := np.abs(total) < sizes).any():
        return None
    net = terms.clip(np.where(np.abs(total) > ROUNDING * sizes, total, 0.0))
    return Evaluation.of(data, replace(answer.point, beta=np.where(opposed, net, beta)))


def _without_support(answer: Evaluation) -> Evaluation | None:
    """β = 0, if some b leaves every term content with that, as when the tube holds all targets."""
    terms, zeros = answer.terms, np.zeros(len(answer.terms))
    if not terms.constrained or terms.sums.any() or not answer.point.beta.any():
        return None
    low, high = terms.intercept_range(zeros, zeros)
    w = None if answer.point.w is None else np.zeros_like(answer.point.w)
    return Evaluation.of(answer.instance, Point(zeros, low, w)) if (low <= high).all() else None


def _with_negligible_w_zeroed(answer: Evaluation) -> Evaluation | None:
    """w = 0 exactly, where neither f nor Σβφ can tell it from 0. Equal targets then give b."""
    data, point = answer.instance, answer.point
    if point.w is None:
        negligible = answer.has_zero_w and answer.terms.has_equal_targets
    else:
        unseen = (
            answer.terms.has_equal_targets or (answer.sizes <= answer.rounding_bounds.min()).all()
        )
        negligible = unseen and bool((np.abs(point.w) <= ROUNDING * answer.w_of_beta_sizes).all())
    if not negligible:
        return None
    level = answer.terms.has_equal_targets and answer.terms.constrained
    b = np.full_like(point.b, answer.terms.target[answer.terms.included][0]) if level else point.b
    return Evaluation.of(
        data, Point(point.beta, b, None if point.w is None else 0.0 * point.w + 0.0)
    )


def _on_the_safe_side(answer: Evaluation, tol: float) -> Evaluation:
    """When C is so large that no α reaches it, stretch f by a rounding error.

    Otherwise half the margin rows fall short of 1 by rounding, and C multiplies the shortfall.
    """
    terms, point, support = answer.terms, answer.point, answer.active
    pushed = (
        (answer.slack_signs * terms.target > 0) & answer.below_cap & answer.has_kink & ~terms.hard
    )
    if not support.any() or not pushed[support].all() or terms.sums.any():
        return answer
    floor = answer.rounding_errors[support].max() / answer.f_scale
    shortfall = max((answer.deviations / terms.target)[support].max(), 0.0)
    stretch = max(floor / 2, min(STRETCH_UNITS * floor, MOST_STRETCH)) + shortfall
    at_stake = (terms.upper - terms.lower)[support] @ answer.rounding_errors[support]
    if at_stake / (point.beta @ terms.target) < max(WORTH_STRETCHING, STRETCH_COST * stretch):
        return answer
    scale = 1 + float(stretch)
    w = None if point.w is None else scale * point.w
    stretched = Evaluation.of(answer.instance, Point(scale * point.beta, scale * point.b, w))
    return stretched if check(stretched).tolerance <= tol else answer
