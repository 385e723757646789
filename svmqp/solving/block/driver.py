"""Take SMO steps while they are cheap, and then finish on one factorisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmqp.problem.terms import Terms
from svmqp.solving.block.block import Block, step_work
from svmqp.solving.block.conjugate import descend, product_work
from svmqp.solving.block.pivoting import change_work, factor_work, pivot
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.finish import SNAP, noise, sum_noise
from svmqp.solving.newton.iterate import NEARLY_SETTLED, SETTLED, Iterate
from svmqp.support.arrays import Matrix, Vector

STAGE_GROWTH = 1.6  # of the work, between two looks at whether to go on
CHANGES_POWER = 0.75  # about F·(gap/height)^¾/2 of F free terms are still in the wrong role
PIVOT_PATIENCE = 30  # times the work foreseen, before Newton's method takes over
ROUGH_SWEEPS = 12  # steps per term that a rough solve may take
RESTARTS = 8  # of SMO from fresh slopes; each wins back what rounding, or float32, has cost
SINGLE_GAIN, DOUBLE_GAIN = 1e-6, 1e-13  # by which the gap can shrink between two restarts
FEWEST_PRODUCTS = 50  # that conjugate gradients are likely to need
DAMPED_TERMS, GOOD_DAMPING, DAMPED_PATIENCE = 900, 1e-3, 10  # a ridge, as a share of the diagonal
KNOWN_SET, STEADY_RATE = 0.02, 2.0  # the share of terms in doubt; SMO's work left over a factor's


def roughly(
    K: Matrix, terms: Terms, beta: Vector, g: Vector, tol: float, monitor: Monitor
) -> Iterate:
    """Improve β until the gap is about tol. `g` is Kβ, and K is overwritten."""
    block = _as_block(K, terms, beta, g, monitor)
    budget = ROUGH_SWEEPS * len(beta) * step_work(len(beta))
    if _is_damped(block, terms) and (found := descend(block, _ridge(terms), tol, budget)):
        return _as_iterate(found, terms)
    block.climb(tol, budget)
    return _as_iterate(block, terms)


def exactly(
    K: Matrix,
    terms: Terms,
    start: Iterate,
    scores: Callable[[Vector], tuple[Vector, Vector]],
    f_scale: float,
    monitor: Monitor,
) -> Iterate:
    """The optimum, or the best attempt. `scores(β)` is Kβ and its sizes, in float64.

    The terms are sorted by group, and `start.w` is roughly Kβ. A K in float32 is never factored.
    """
    diagonal, current, g = K.diagonal().copy(), replace(start, error=math.inf), start.w
    may_factor, sizes = K.dtype == np.float64, np.abs(g)
    for restart in range(RESTARTS):
        block = _as_block(K, terms, current.beta, g, monitor)
        floor = 2 * SETTLED * float(noise(terms, _as_iterate(block, terms), sizes).min())
        tol = max(floor, (DOUBLE_GAIN if may_factor else SINGLE_GAIN) * block.gap)
        block, foreseen = _without_factoring(block, terms, tol, f_scale, may_factor)
        if foreseen and may_factor:
            target = np.append(terms.target, [0.0] * (not terms.constrained))
            pivot(block, target, terms.sums, PIVOT_PATIENCE * foreseen)
        before, current = current, _as_iterate(block, terms)
        np.fill_diagonal(K, diagonal)
        g, sizes = scores(current.beta)
        current = replace(current, error=_error(terms, current, g, sizes))
        stalled = restart > 1 and not current.error < before.error / 2
        gave_up = foreseen and (restart > 0 or current.error > NEARLY_SETTLED)
        if current.error <= SETTLED or gave_up or stalled or monitor.out_of_time:
            break
    return current


def _without_factoring(
    block: Block, terms: Terms, tol: float, f_scale: float, may_factor: bool
) -> tuple[Block, float]:
    """The block within tol, and 0; or once factoring is cheaper, the work foreseen for that."""
    size, damped, tried = len(block.beta), _is_damped(block, terms), False
    stage, spent, gap = size * step_work(size), 0.0, block.gap
    if damped and (
        found := descend(block, _ridge(terms), tol, factor_work(size) * DAMPED_PATIENCE)
    ):
        return found, 0.0
    while gap > tol and not block.monitor.out_of_time:
        work, before = block.climb(tol, stage), gap
        spent, gap, free = spent + work, block.gap, int(block.free.sum())
        if gap <= tol or work < stage / 2:
            break
        doubt = min(gap / (f_scale or float(np.ptp(block.slopes)) / 2), 1) ** CHANGES_POWER / 2
        foreseen = factor_work(free) + free * doubt * change_work(free) + step_work(size) * size
        left = work * math.log(gap / tol) / math.log(before / gap) if gap < before else math.inf
        # Where SMO converges steadily on a known free set, conjugate gradients do so much faster.
        steady = FEWEST_PRODUCTS * product_work(block.Q) < left < STEADY_RATE * foreseen
        if steady and not tried and doubt < KNOWN_SET and free > size / 2:
            tried = True
            if found := descend(block, _ridge(terms), tol, min(left, foreseen)):
                return found, 0.0
        if foreseen < min(left, 2 * spent if may_factor else spent):
            return block, foreseen
        stage = (STAGE_GROWTH - 1) * spent
    return block, 0.0


def _is_damped(block: Block, terms: Terms) -> bool:
    """Whether a ridge, as under a squared loss, keeps a large Q well conditioned."""
    damping = np.median(terms.ridge) / block.Q.diagonal().max()
    return len(terms) > DAMPED_TERMS and bool(damping >= GOOD_DAMPING)


def _ridge(terms: Terms) -> Vector:
    return terms.ridge if terms.constrained else np.append(terms.ridge, 1 / terms.curvature)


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
    """Where a group's only free terms are a rounding error from a bound, they go on it."""
    beta = block.beta[: len(terms)]
    above, below = terms.upper - beta, beta - terms.lower
    reach = np.minimum(SETTLED * terms.per_term(sum_noise(terms, beta)), SNAP * (above + below))
    is_dust = terms.totals(np.minimum(above, below) > reach) == 0
    if terms.constrained and is_dust.any():
        beta[:] = np.where(terms.per_term(is_dust), terms.ends(below - above), beta)
    beta = beta.copy()
    return Iterate(beta, beta, block.b if terms.has_intercept else np.zeros(1), 0.0)


def _error(terms: Terms, current: Iterate, g: Vector, sizes: Vector) -> float:
    violations = terms.violations(current.beta, terms.gradient(current.beta, g, current.b))
    lacks = np.abs(terms.imbalance(current.beta, current.b)) / sum_noise(terms, current.beta)
    # The steps stop at the noise of a typical term, and b is the middle of what they leave.
    return float(max((violations / noise(terms, current, sizes)).max() / 2, lacks.max()))
