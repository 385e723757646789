"""Solve a problem whose Gram matrix is in memory, by whichever method is predicted cheapest.

SMO runs first. Conjugate gradients finish if Q = K + diag(r) is well conditioned once a few smooth
directions are taken out, as under a narrow kernel or a squared loss; they factor only a small
sketch. Otherwise the active-set method finishes. Work is counted as in `smo`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmqp.support.arrays import Matrix, Vector
from svmqp.support.monitor import Monitor
from svmqp.terms.form import Terms
from svmqp.terms.solver.active_set import change_work, factor_work, pivot
from svmqp.terms.solver.conjugate import (
    descend,
    product_work,
)
from svmqp.terms.solver.finish import (
    NEARLY_SETTLED,
    SETTLED,
    SNAP,
    Iterate,
    noise,
    sum_rounding_error,
)
from svmqp.terms.solver.smo import WORTH_COMPACTING, Block, step_work

STAGE_GROWTH = 1.6  # of the work, between two looks at whether to go on
CHANGES_POWER = 0.75  # about F·(gap/f_scale)^¾/2 of F free terms are still in the wrong role
PIVOT_PATIENCE = 30  # times the predicted work, before Newton's method takes over
ROUGH_SWEEPS = 12  # steps per term that a rough solve may take
RESTARTS = 8  # of SMO from fresh slopes; each wins back what rounding, or float32, has cost
SINGLE_GAIN, DOUBLE_GAIN = 1e-6, 1e-13  # by which the gap can shrink between two restarts
FEWEST_PRODUCTS = 50  # that conjugate gradients are likely to need
DAMPED_TERMS, GOOD_DAMPING, DAMPED_PATIENCE = 900, 1e-3, 10  # a ridge, as a share of the diagonal
NEWTON_GAP, NEWTON_SWEEPS = 0.01, 4  # with a ridge, SMO goes this far before Newton's steps
NEAR_GAPS = 4.0  # those steps leave out the terms that are further from the margin
AMPLE_DAMPING = 0.1  # with a larger ridge, a sketch preconditions well enough
KNOWN_SET, STEADY_RATE = 0.02, 2.0  # the share of undecided terms; SMO's work over a factor's


def roughly(
    K: Matrix, terms: Terms, beta: Vector, g: Vector, tol: float, monitor: Monitor
) -> Iterate:
    """Return β improved until the gap is about tol. `g` is Kβ, and K is overwritten."""
    block = _as_block(K, terms, beta, g, monitor)
    block.climb(tol, ROUGH_SWEEPS * len(beta) * step_work(len(beta)))
    return _as_iterate(block, terms)


def exactly(
    K: Matrix,
    terms: Terms,
    start: Iterate,
    scores: Callable[[Vector], tuple[Vector, Vector]],
    f_scale: float,
    monitor: Monitor,
) -> Iterate:
    """Return the optimum, or the best attempt. `scores(β)` is Kβ and its sizes, in float64.

    The terms are sorted by group, and `start.w` is roughly Kβ. A K in float32 is never factored.
    """
    diagonal, current, g = K.diagonal().copy(), replace(start, error=math.inf), start.w
    may_factor, sizes = K.dtype == np.float64, np.abs(g)
    for restart in range(RESTARTS):
        block = _as_block(K, terms, current.beta, g, monitor)
        rounding = 2 * SETTLED * float(noise(terms, _as_iterate(block, terms), sizes).min())
        tol = max(rounding, (DOUBLE_GAIN if may_factor else SINGLE_GAIN) * block.gap)
        block, predicted = _without_factoring(block, terms, tol, f_scale, may_factor)
        if predicted and may_factor:
            target = terms.target if terms.constrained else np.append(terms.target, 0.0)
            pivot(block, target, terms.sums, PIVOT_PATIENCE * predicted)
        before, current = current, _as_iterate(block, terms)
        np.fill_diagonal(K, diagonal)
        g, sizes = scores(current.beta)
        current = replace(current, error=_error(terms, current, g, sizes))
        stalled = restart > 1 and not current.error < before.error / 2
        gave_up = predicted and (restart > 0 or current.error > NEARLY_SETTLED)
        if current.error <= SETTLED or gave_up or stalled or monitor.out_of_time:
            break
    return current


def _without_factoring(
    block: Block, terms: Terms, tol: float, f_scale: float, may_factor: bool
) -> tuple[Block, float]:
    """Iterate until the gap is within tol or factoring becomes cheaper.

    Return the block, and the predicted work of the active-set method, or 0 if it is not needed.
    """
    size, tried = len(block.beta), False
    stage, spent = size * step_work(size), 0.0
    if _is_damped(terms, block.Q.diagonal()):
        spent = block.climb(max(tol, NEWTON_GAP * f_scale), NEWTON_SWEEPS * stage)
        _newton_near_margin(block, terms, tol, may_factor)
    gap = block.gap
    while gap > tol and not block.monitor.out_of_time:
        work, before = block.climb(tol, stage), gap
        spent, gap, free = spent + work, block.gap, int(block.free.sum())
        if gap <= tol or work < stage / 2:
            break
        undecided = min(gap / (f_scale or float(np.ptp(block.slopes)) / 2), 1) ** CHANGES_POWER / 2
        predicted = (
            factor_work(free) + free * undecided * change_work(free) + step_work(size) * size
        )
        left = work * math.log(gap / tol) / math.log(before / gap) if gap < before else math.inf
        # Where SMO converges steadily on a known free set, conjugate gradients do so much faster.
        steady = FEWEST_PRODUCTS * product_work(block.Q) < left < STEADY_RATE * predicted
        if steady and not tried and undecided < KNOWN_SET and free > size / 2:
            tried = True
            if found := descend(block, _ridge(terms), tol, min(left, predicted)):
                return found, 0.0
        if predicted < min(left, 2 * spent if may_factor else spent):
            return block, predicted
        stage = (STAGE_GROWTH - 1) * spent
    return block, 0.0


def _is_damped(terms: Terms, diagonal: Vector) -> bool:
    """Whether a ridge, as under a squared loss, keeps a large Q well conditioned."""
    damping = float(np.median(terms.ridge) / diagonal.max())
    return len(terms) > DAMPED_TERMS and damping >= GOOD_DAMPING


def needs_factor(terms: Terms, diagonal: Vector) -> bool:
    """Whether there is a ridge, but too small a one for a sketch of Q to precondition well."""
    return 0 < float(np.median(terms.ridge) / diagonal.max()) < AMPLE_DAMPING


def _newton_near_margin(block: Block, terms: Terms, tol: float, may_factor: bool) -> None:
    """Improve the block in place, by Newton steps that each change the whole free set."""
    ridge, distance = _ridge(terms), np.abs(block.slopes - block.b[block.group])
    near = np.flatnonzero(block.free | (distance < NEAR_GAPS * block.gap))
    is_compacted = may_factor and len(near) < WORTH_COMPACTING * len(ridge)
    places = near if is_compacted else np.arange(len(ridge))
    part = block.part(near) if is_compacted else block
    is_cheap = factor_work(int(block.free.sum())) < FEWEST_PRODUCTS * product_work(part.Q)
    by_factor = may_factor and (is_cheap or needs_factor(terms, block.Q.diagonal()))
    budget = DAMPED_PATIENCE * factor_work(len(places))
    if block.gap > tol and (found := descend(part, ridge[places], tol, budget, by_factor)):
        block.adopt(places, found.beta)


def _ridge(terms: Terms) -> Vector:
    """Return the ridge of each term of the block, including the one that `_as_block` may add."""
    return terms.ridge if terms.constrained else np.append(terms.ridge, 1 / terms.curvature)


def _as_block(K: Matrix, terms: Terms, beta: Vector, g: Vector, monitor: Monitor) -> Block:
    """Return the problem in the form that SMO takes, adding the ridge to K in place.

    SMO keeps each sum. So without a sum constraint one more term absorbs it, and its slope is b.
    """
    K[np.diag_indices_from(K)] += terms.ridge
    slopes = terms.target - g - terms.ridge * beta
    vectors = [slopes, beta.copy(), terms.lower, terms.upper, terms.group]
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
    """Return the block's β and b.

    If all of a group's free terms are within rounding of a bound, they are put on it.
    """
    beta = block.beta[: len(terms)]
    above, below = terms.upper - beta, beta - terms.lower
    radius = np.minimum(
        SETTLED * terms.per_term(sum_rounding_error(terms, beta)), SNAP * (above + below)
    )
    all_at_bounds = terms.totals(np.minimum(above, below) > radius) == 0
    if terms.constrained and all_at_bounds.any():
        beta[:] = np.where(terms.per_term(all_at_bounds), terms.ends(below - above), beta)
    beta = beta.copy()
    return Iterate(beta, beta, block.b if terms.has_intercept else np.zeros(1), 0.0)


def _error(terms: Terms, current: Iterate, g: Vector, sizes: Vector) -> float:
    """Return the worst KKT violation, in units of its rounding error."""
    violations = terms.violations(current.beta, terms.gradient(current.beta, g, current.b))
    sum_errors = np.abs(terms.imbalance(current.beta, current.b)) / sum_rounding_error(
        terms, current.beta
    )
    # The steps stop at the noise of a typical term, and b is the middle of what they leave.
    return float(max((violations / noise(terms, current, sizes)).max() / 2, sum_errors.max()))
