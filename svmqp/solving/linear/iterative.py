"""Conjugate gradients, for more free rows than are worth factoring."""

from __future__ import annotations

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

from svmqp.solving.linear.border import Border
from svmqp.solving.linear.factors import Solve
from svmqp.support.arrays import (
    Index,
    Matrix,
    Rows,
    Vector,
    spread,
    squared_norms,
    with_rows,
)

ITERATIVE_ROWS = 3000  # below this a factorisation is as fast
SKETCH_ROWS = 500
SKETCH_RIDGE = 1e-4  # keeps the sketch's corner regular, in single precision too
GOOD_DAMPING = 0.02  # of the diagonal; with less, too many iterations are needed
MOST_ITERATIONS = 1000
# Relative residuals. Newton's method and iterative refinement make up the rest.
FEATURE_ACCURACY, FINAL_ACCURACY, STEP_ACCURACY = 1e-9, 1e-7, 1e-4


def is_well_damped(damping: Vector, diagonal: Vector) -> bool:
    """Whether K + diag(damping) is conditioned well enough, as under the squared hinge."""
    return bool(np.median(damping) >= GOOD_DAMPING * diagonal.max())


def on_features(A: Rows, damping: Vector, border: Border) -> Solve:
    """Solve (AAᵀ + lift + Λ)x = r by products with A alone."""
    diagonal = squared_norms(A) + border.lift + damping
    scale = np.where(diagonal > 0, diagonal, 1.0)
    return _solver(lambda x: A @ (x @ A), lambda r: r / scale, damping, border, FEATURE_ACCURACY)


def on_gram(
    K: Matrix, times: Solve, free: Index, damping: Vector, border: Border, accuracy: float
) -> Solve:
    """Solve (K[free, free] + lift + Λ)x = r, preconditioned by a Nyström sketch UUᵀ of K."""
    chosen = spread(len(free), SKETCH_ROWS)
    strip = (K[free[chosen]].take(free, axis=1) + border.between(chosen, slice(None))).astype(float)
    corner = strip[:, chosen] + SKETCH_RIDGE * strip.max() * np.eye(len(chosen))
    U = scipy.linalg.solve_triangular(np.linalg.cholesky(corner), strip, lower=True).T
    rest = damping + np.maximum(K.diagonal()[free] + border.lift - squared_norms(U), 0)
    scaled = U / rest[:, None]
    core = scipy.linalg.cho_factor(np.eye(len(chosen)) + U.T @ scaled)

    def precondition(r: Vector) -> Vector:  # Woodbury's identity for UUᵀ + diag(rest)
        return r / rest - scaled @ scipy.linalg.cho_solve(core, r @ scaled, check_finite=False)

    def product(x: Vector) -> Vector:
        return times(with_rows(np.zeros(len(K)), free, x))[free]

    return _solver(product, precondition, damping, border, accuracy)


def _solver(
    product: Solve, precondition: Solve, damping: Vector, border: Border, accuracy: float
) -> Solve:
    shape = (len(damping), len(damping))
    M = sp.linalg.LinearOperator(
        shape, lambda x: product(x) + border.times(x) + damping * x, dtype=float
    )
    inverse = sp.linalg.LinearOperator(shape, precondition, dtype=float)
    return lambda r: sp.linalg.cg(M, r, rtol=accuracy, maxiter=MOST_ITERATIONS, M=inverse)[0]
