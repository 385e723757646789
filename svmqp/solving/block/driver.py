"""Take SMO steps while they are cheap, and then finish on one factorisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmqp.problem.terms import Terms
from svmqp.solving.block.block import Block, change_work, factor_work, step_work
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.finish import noise, sum_noise
from svmqp.solving.newton.iterate import SETTLED, Iterate
from svmqp.support.arrays import Matrix, Vector

STAGE_GROWTH = 1.6  # of the work, between two looks at whether to go on
CHANGES_POWER = 0.75  # about F·(gap/height)^¾/2 of F free terms are still in the wrong role
PIVOT_PATIENCE = 30  # times the work foreseen, before Newton's method takes over
ROUGH_SWEEPS = 12  # steps per term that a rough solve may take
RESTARTS = 8  # of SMO from fresh slopes; each wins back what rounding, or float32, has cost
SINGLE_GAIN = 1e-6  # by which a Gram matrix in float32 can shrink the gap


def roughly(
    K: Matrix, terms: Terms, beta: Vector, g: Vector, tol: float, monitor: Monitor
) -> Iterate:
    """Improve β until the gap is within tol. `g` is Kβ, and K is overwritten."""
    block = _as_block(K, terms, beta, g, monitor)
    block.climb(tol, ROUGH_SWEEPS * len(beta) * step_work(len(beta)))
    return _as_iterate(block, terms)


def exactly(
    K: Matrix,
    terms: Terms,
    beta: Vector,
    scores: Callable[[Vector], tuple[Vector, Vector]],
    height: float,
    monitor: Monitor,
) -> Iterate:
    """The optimum, or the best attempt. `scores(β)` is Kβ and its sizes, in float64.

    The terms are sorted by group. A K in float32 is never factored.
    """
    diagonal, (g, sizes) = K.diagonal().copy(), scores(beta)
    block, current = _as_block(K, terms, beta, g, monitor), None
    may_factor = K.dtype == np.float64
    for _ in range(RESTARTS):
        floor = float(np.median(noise(terms, _as_iterate(block, terms), sizes)))
        tol = floor if may_factor else max(floor, SINGLE_GAIN * block.gap)
        budget = _climb(block, tol, height, may_factor)
        if budget and may_factor:
            target = np.append(terms.target, [0.0] * (not terms.constrained))
            block.pivot(target, terms.sums, PIVOT_PATIENCE * budget)
        before, current = current, _as_iterate(block, terms)
        np.fill_diagonal(K, diagonal)
        g, sizes = scores(current.beta)
        current = replace(current, error=_error(terms, current, g, sizes))
        stalled = budget or (before is not None and not current.error < before.error / 2)
        if current.error <= SETTLED or stalled or monitor.out_of_time:
            break
        block = _as_block(K, terms, current.beta, g, monitor)
    assert current is not None
    np.fill_diagonal(K, diagonal)
    return current


def _climb(block: Block, tol: float, height: float, may_factor: bool) -> float:
    """SMO to the end, and then 0; or until factoring is cheaper, and then the work foreseen."""
    size = len(block.beta)
    stage, spent, gap = size * step_work(size), 0.0, block.gap
    while gap > tol and not block.monitor.out_of_time:
        work, before = block.climb(tol, stage), gap
        spent, gap, free = spent + work, block.gap, int(block.free.sum())
        if gap <= tol or work < stage / 2:
            break
        scale = height or float(np.ptp(block.slopes)) / 2
        changes = free * min(gap / scale, 1) ** CHANGES_POWER / 2
        foreseen = factor_work(free) + changes * change_work(free) + step_work(size) * size
        left = work * math.log(gap / tol) / math.log(before / gap) if gap < before else math.inf
        if foreseen < min(left, 2 * spent) if may_factor else foreseen < min(left, spent):
            return foreseen
        stage = (STAGE_GROWTH - 1) * spent
    return 0.0


def _as_block(K: Matrix, terms: Terms, beta: Vector, g: Vector, monitor: Monitor) -> Block:
    """Without a sum constraint, one more term takes up the sum. Its slope is then b."""
    K[np.diag_indices_from(K)] += terms.ridge
    vectors = [
        terms.target - g - terms.ridge * beta,
        beta.copy(),
        terms.lower,
        terms.upper,
        terms.group,
    ]
    if not terms.constrained:
        K, rest = np.pad(K, (0, 1)), terms.sums[0] - beta.sum()
        K[-1, -1] = 1 / terms.curvature
        ends = -K[-1, -1] * rest, rest, -np.inf, np.inf, 0
        vectors = [np.append(vector, end) for vector, end in zip(vectors, ends, strict=True)]
    block = Block(K, *vectors, len(terms.sums), monitor)  # type: ignore[call-arg, arg-type]
    if terms.constrained:
        gradient = block.slopes - terms.per_term(block.b)
        block.adopt(np.arange(len(beta)), terms.balanced(beta, gradient))
    return block


def _as_iterate(block: Block, terms: Terms) -> Iterate:
    beta = block.beta[: len(terms)].copy()
    return Iterate(beta, beta, block.b if terms.has_intercept else np.zeros(1), 0.0)


def _error(terms: Terms, current: Iterate, g: Vector, sizes: Vector) -> float:
    violations = terms.violations(current.beta, terms.gradient(current.beta, g, current.b))
    lacks = np.abs(terms.imbalance(current.beta, current.b)) / sum_noise(terms, current.beta)
    return float(max((violations / noise(terms, current, sizes)).max(), lacks.max()))
