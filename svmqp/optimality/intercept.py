"""What w says about b."""

from __future__ import annotations

import numpy as np

from svmqp.optimality.evaluation import Evaluation
from svmqp.problem.point import intercept
from svmqp.problem.terms import middle
from svmqp.support.arrays import Vector


def multiplier_intervals(answer: Evaluation) -> tuple[Vector, Vector]:
    """Each group's least and greatest optimal multiplier. They differ only with no free term."""
    terms, b = answer.terms, answer.point.b
    pinned = terms.totals(answer.free) > 0
    if not terms.constrained or pinned.all():
        return b, b
    low, high = terms.range_between(answer.kinks, answer.may_rise, answer.may_fall)
    is_open = ~pinned & (low < high)
    return np.where(is_open, low, b), np.where(is_open, high, b)


def b_interval(answer: Evaluation) -> tuple[float, float]:
    low, high = multiplier_intervals(answer)
    return intercept(answer.instance, low), intercept(answer.instance, high)


def centred(answer: Evaluation) -> Evaluation:
    """The same answer, with each multiplier at the middle of its interval, or its finite end."""
    low, high = multiplier_intervals(answer)
    return answer.with_b(middle(low, high)) if (low < high).any() else answer


def b_estimates(answer: Evaluation) -> dict[str, float]:
    """The textbook estimates of b that apply.

    "multiplier": that of the sum constraint. "free_rows": the mean of t − g over the free rows.
    "closest_rows", for a hard margin: −½(min g over positives + max g over negatives).
    """
    data, terms, b = answer.instance, answer.terms, answer.point.b
    estimates = {"multiplier": b} if terms.constrained else {}
    if (counts := terms.totals(answer.free)).all():
        estimates["free_rows"] = terms.totals(answer.kinks * answer.free) / counts
    if data.hard and terms.constrained:
        estimates["closest_rows"] = middle(*terms.intercept_range(0 * terms.target, answer.scores))
    return {name: intercept(data, value) for name, value in estimates.items()}
