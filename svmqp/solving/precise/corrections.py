"""Correct an answer in float64, from residuals that were computed with more digits.

The correction solves a problem of the same form, whose targets are the gradient and whose boxes
are moved by β. Being small, it is rounded far more finely than β was.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from flint import arb

from svmqp.optimality.extended import Balls, ExtendedEvaluation
from svmqp.solving.linear.spaces import BYTES_PER_ENTRY, FeatureSpace, GramSpace, Space
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import ascend
from svmqp.solving.newton.finish import solve_equations
from svmqp.solving.newton.iterate import Iterate
from svmqp.support.arrays import Index
from svmqp.support.extended import rounded

REACH = 100.0  # terms within this many times the worst violation of the margin may change roles
SPARE_TERMS = 1000
LONG_STEP = 1e5  # times K: the free set is nearly right, so there is no need to start gently


def corrected(answer: ExtendedEvaluation, balls: Balls, monitor: Monitor) -> tuple[Any, Any]:
    """The next β and b."""
    exact, worst = balls.terms, answer.violations.max()
    whole = replace(
        answer.terms,
        target=answer.gradient,
        lower=-answer.distances_to_bounds[0],
        upper=answer.distances_to_bounds[1],
        sums=rounded(exact.imbalance(balls.beta, balls.b)),
    )
    places = _near(answer, REACH * worst)
    terms, space = whole.take(places, np.zeros(len(whole))), _space(answer, places)
    zeros, free = np.zeros(len(places)), np.flatnonzero(answer.free[places])
    start = Iterate(zeros, space.combine(zeros), 0 * terms.sums, LONG_STEP / space.diagonal.mean())
    found = solve_equations(space, terms, start, free) if len(free) else start
    # While the free terms' own residuals dominate, the others' gradients say nothing yet.
    unresolved = np.abs(terms.target[free]).max(initial=0.0) >= worst / REACH
    if not (unresolved and np.array_equal(terms.clip(found.beta), found.beta)):
        found = ascend(space, terms, start, monitor)
    monitor.count_step()
    beta, steps = list(balls.beta), np.nan_to_num(found.beta).tolist()
    for k, step, low, high in zip(places, steps, terms.lower, terms.upper, strict=True):
        end = exact.lower[k] if step <= low else exact.upper[k] if step >= high else None
        beta[k] = beta[k] + step if end is None else arb(end)
    if terms.constrained:  # the roomiest term of each group takes up what the steps rounded
        room = np.minimum(found.beta - terms.lower, terms.upper - found.beta)
        for group, lack in enumerate(exact.lacks(beta)):
            own = np.where(terms.group == group, room, 0.0)
            if own.max() > abs(float(lack)):
                beta[places[own.argmax()]] += lack
    return beta, [
        v + step for v, step in zip(balls.b, np.nan_to_num(found.b).tolist(), strict=True)
    ]


def _near(answer: ExtendedEvaluation, radius: float) -> Index:
    distance = answer.distances
    others = np.flatnonzero(answer.terms.included & ~answer.free & (distance <= radius))
    nearest = others[np.argsort(distance[others])[:SPARE_TERMS]]
    return np.union1d(np.flatnonzero(answer.free), nearest)


def _space(answer: ExtendedEvaluation, places: Index) -> Space:
    data, rows = answer.instance, answer.terms.row[places]
    if data.explicit:
        return FeatureSpace.of(data.features[rows], 0.0)
    work = f"The precise finish on {len(rows):,} rows"
    data.require_memory(BYTES_PER_ENTRY * len(rows) ** 2, work, "Leave fewer rows free")
    return GramSpace(data.gram.square(rows), np.zeros(len(rows)))
