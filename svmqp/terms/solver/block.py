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
import scipy.linalg

from svmqp.support.arrays import TINY, Mask, Matrix, Vector, spread, squared_norms
from svmqp.support.monitor import Monitor
from svmqp.terms.form import Terms
from svmqp.terms.solver.active_set import change_work, factor_work, pivot
from svmqp.terms.solver.finish import (
    NEARLY_SETTLED,
    SETTLED,
    SNAP,
    Iterate,
    noise,
    sum_rounding_error,
)
from svmqp.terms.solver.smo import CALL_WORK, Block, step_work

SKETCH_TERMS, SKETCH_SHARE = 200, 50  # at least so many, or one term in so many
SKETCH_RIDGE = 1e-4  # keeps the sketch's corner regular, in single precision too
NEARLY_DIAGONAL = 1.05  # the corner's sum over its trace
BYTE_WORK = 0.035  # a product reads half of Q, from main memory
GUESSES = 25
FIRST_GOAL, GUESS_GAIN = 0.05, 0.2  # while the free set changes, each solve is a little finer
STAGE_GROWTH = 1.6  # of the work, between two looks at whether to go on
CHANGES_POWER = 0.75  # about F·(gap/f_scale)^¾/2 of F free terms are still in the wrong role
PIVOT_PATIENCE = 30  # times the predicted work, before Newton's method takes over
ROUGH_SWEEPS = 12  # steps per term that a rough solve may take
RESTARTS = 8  # of SMO from fresh slopes; each wins back what rounding, or float32, has cost
SINGLE_GAIN, DOUBLE_GAIN = 1e-6, 1e-13  # by which the gap can shrink between two restarts
FEWEST_PRODUCTS = 50  # that conjugate gradients are likely to need
DAMPED_TERMS, GOOD_DAMPING, DAMPED_PATIENCE = 900, 1e-3, 10  # a ridge, as a share of the diagonal
KNOWN_SET, STEADY_RATE = 0.02, 2.0  # the share of undecided terms; SMO's work over a factor's


def roughly(
    K: Matrix, terms: Terms, beta: Vector, g: Vector, tol: float, monitor: Monitor
) -> Iterate:
    """Return β improved until the gap is about tol. `g` is Kβ, and K is overwritten."""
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


def _is_damped(block: Block, terms: Terms) -> bool:
    """Whether a ridge, as under a squared loss, keeps a large Q well conditioned."""
    damping = np.median(terms.ridge) / block.Q.diagonal().max()
    return len(terms) > DAMPED_TERMS and bool(damping >= GOOD_DAMPING)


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


def descend(block: Block, ridge: Vector, tol: float, budget: float) -> Block | None:
    """Return a copy of the block with a gap of about tol, or None if the budget runs out.

    It is a primal-dual active-set method: guess the free set, solve on it by conjugate gradients,
    and guess again.
    """
    block = replace(block, beta=block.beta.copy(), slopes=block.slopes.copy())
    products = int(budget / product_work(block.Q))
    # A free term's β is its deviation over its ridge; without one, K's diagonal sets the scale.
    curvature = np.where(ridge > 0, ridge, np.maximum(block.Q.diagonal(), TINY))
    groups = np.eye(block.groups)[block.group]
    sums, b, free, sketch = block.beta @ groups, block.b, block.free, _Sketch(block, ridge)
    goal = FIRST_GOAL * min(block.gap, float(np.abs(block.beta * curvature).max()))
    for guess in range(GUESSES):
        trial = block.beta + (block.slopes - b[block.group]) / curvature
        inside = np.minimum(trial - block.lower, block.upper - trial) * curvature
        # A term within tol of leaving its bound stays on it, so that rounding cannot cycle.
        free, before = np.where(free, block.free & (inside > 0), inside > tol / 2), free
        if not (free @ groups).all() or products <= 0 or block.monitor.out_of_time:
            return None
        ends = np.where(trial - block.lower < block.upper - trial, block.lower, block.upper)
        block.adopt(np.flatnonzero(~free), ends[~free])
        goal = tol if guess and np.array_equal(free, before) else max(tol, goal * GUESS_GAIN)
        b, used = _conjugate_gradients(
            block, free, groups, sums, sketch.inverse_on(free), goal / 4, products
        )
        products -= used + 1
        if (block.free | ~free).all() and block.gap <= tol:
            return block
    return None


def _conjugate_gradients(
    block: Block,
    free: Mask,
    groups: Matrix,
    sums: Vector,
    precondition: Callable[[Vector], Vector],
    goal: float,
    most: int,
) -> tuple[Vector, int]:
    """Equalise the free slopes in each group, in place. Return b and the number of products.

    The directions are projected so that each group keeps its sum.
    """
    symv, E = scipy.linalg.get_blas_funcs("symv", [block.Q]), groups * free[:, None]
    along = np.array([precondition(column) for column in E.T])
    inverse = np.linalg.inv(along @ E)

    def move(direction: Vector, length: Callable[[Vector], float]) -> None:
        size = np.abs(direction).max() or 1.0  # float32 has a short range too
        effect = size * symv(1.0, block.Q.T, direction / size).astype(float)
        step = length(effect)
        block.beta += step * direction
        block.slopes -= step * effect
        block.monitor.count_step(kind="conjugate-gradient")

    move((inverse @ (sums - block.beta @ groups)) @ along, lambda effect: 1.0)
    direction, previous, b = np.zeros(len(free)), 1.0, np.zeros(block.groups)
    for count in range(most):  # noqa: B007
        for _ in range(2):  # the second pass removes what the first one rounded
            b = b + inverse @ (along @ (block.slopes - groups @ b))
        residual = (block.slopes - groups @ b) * free
        if not np.abs(residual).max() > goal or block.monitor.out_of_time:
            break
        steepest = precondition(residual)
        r_dot_z = float(residual @ steepest)
        direction, previous = steepest + r_dot_z / previous * direction, r_dot_z
        direction -= (inverse @ (direction @ E)) @ along
        move(direction, lambda effect: r_dot_z / float(direction @ effect))  # noqa: B023
    return b, count + 1


class _Sketch:
    """A preconditioner Q ≈ UUᵀ + a diagonal, with Nyström's U. A nearly diagonal Q needs no U."""

    def __init__(self, block: Block, ridge: Vector) -> None:
        chosen = spread(len(ridge), max(SKETCH_TERMS, len(ridge) // SKETCH_SHARE))
        diagonal = block.Q.diagonal()
        corner = block.Q[np.ix_(chosen, chosen)] - np.diag(ridge[chosen])
        self._U = np.zeros((len(ridge), 0), block.Q.dtype)
        if np.abs(corner).sum() > NEARLY_DIAGONAL * corner.trace():
            strip = block.Q[chosen]
            strip[np.arange(len(chosen)), chosen] -= ridge[chosen]
            corner[np.diag_indices_from(corner)] += SKETCH_RIDGE * corner.max()
            self._U = strip.T @ scipy.linalg.inv(np.linalg.cholesky(corner)).T.astype(strip.dtype)
        self._rest = np.maximum(diagonal - squared_norms(self._U), SKETCH_RIDGE * diagonal.max())
        self._core, self._counted = np.eye(self._U.shape[1]), np.zeros(len(ridge), bool)

    def inverse_on(self, free: Mask) -> Callable[[Vector], Vector]:
        """Return the preconditioner's inverse on the free terms, by Woodbury's identity."""
        U, weights = self._U, free / self._rest
        if U.shape[1] == 0:
            return lambda r: weights * r
        for sign, changed in ((1, free & ~self._counted), (-1, self._counted & ~free)):
            part = U[changed] / np.sqrt(self._rest[changed, None])
            self._core += sign * (part.T @ part)
        self._counted, core = free, scipy.linalg.lu_factor(self._core)

        def solve(r: Vector) -> Vector:
            size = np.abs(r).max() or 1.0
            smooth = scipy.linalg.lu_solve(core, (weights * r / size).astype(U.dtype) @ U)
            return weights * (r - size * (U @ smooth.astype(U.dtype)).astype(float))

        return solve


def product_work(Q: Matrix) -> float:
    """Return the predicted work of one product with Q."""
    return CALL_WORK + BYTE_WORK * Q.nbytes
