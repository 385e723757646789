"""Newton steps that change the whole free set at once, each solved by conjugate gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from svmqp.support.arrays import TINY, Mask, Matrix, Vector, spread, squared_norms
from svmqp.terms.solver.active_set import factor_work
from svmqp.terms.solver.smo import CALL_WORK, Block, gather

SKETCH_TERMS, SKETCH_SHARE = 200, 50  # at least so many, or one term in so many

SKETCH_RIDGE = 1e-4  # keeps the sketch's corner regular, in single precision too

NEARLY_DIAGONAL = 1.05  # the corner's sum over its trace

SINGLE_FLOOR = 1e-12  # of the diagonal: smaller entries would give slow subnormal products

BYTE_WORK = 0.035  # a product reads half of Q, from main memory

GUESSES = 25

FIRST_GOAL, GUESS_GAIN = 0.05, 0.2  # while the free set changes, each solve is a little finer

PRODUCTS_PER_CHANGE = 6  # that an outdated factor costs, for each term that has changed


def descend(
    block: Block, ridge: Vector, tol: float, budget: float, by_factor: bool = False
) -> Block | None:
    """Return a copy of the block with a gap of about tol, or None if the budget runs out.

    It is a primal-dual active-set method: guess the free set, solve on it by conjugate gradients,
    and guess again. Those are preconditioned by a sketch of Q, or `by_factor`.
    """
    block = replace(block, beta=block.beta.copy(), slopes=block.slopes.copy())
    products = int(budget / product_work(block.Q))
    # A free term's β is its deviation over its ridge; without one, K's diagonal sets the scale.
    curvature = np.where(ridge > 0, ridge, np.maximum(block.Q.diagonal(), TINY))
    groups = np.eye(block.groups)[block.group]
    sums, b, free = block.beta @ groups, block.b, block.free
    sketch = _Factor(block) if by_factor else _Sketch(block, ridge)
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
        goal = (
            tol
            if guess and np.array_equal(free, before)
            else max(tol, goal * (GUESS_GAIN**3 if by_factor else GUESS_GAIN))
        )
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


class _Factor:
    """A preconditioner from the Cholesky factor of Q on a recent free set, in single precision."""

    def __init__(self, block: Block) -> None:
        self._Q, self._factored = block.Q, np.zeros(len(block.beta), bool)

    def inverse_on(self, free: Mask) -> Callable[[Vector], Vector]:
        """Return the preconditioner's inverse on the free terms. A newcomer has its diagonal."""
        changes = np.count_nonzero(free != self._factored)
        if changes * PRODUCTS_PER_CHANGE * product_work(self._Q) > factor_work(int(free.sum())):
            square = gather(self._Q, np.flatnonzero(free)).astype(np.float32)
            square[np.abs(square) < SINGLE_FLOOR * square[0, 0]] = 0
            self._L, failed = lapack.spotrf(square.T, lower=True, overwrite_a=True, clean=False)
            self._factored = free & (not failed)

        def solve(r: Vector) -> Vector:
            out, size, known = r * free / self._Q.diagonal(), np.abs(r).max() or 1.0, self._factored
            if known.any():
                half = blas.strsv(self._L, (r * free / size)[known], lower=True)
                out[known] = size * blas.strsv(self._L, half, lower=True, trans=True).astype(float)
            return out * free

        return solve


def product_work(Q: Matrix) -> float:
    """Return the predicted work of one product with Q."""
    return CALL_WORK + BYTE_WORK * Q.nbytes
