"""Prove that no plane separates the classes."""

from __future__ import annotations

import numpy as np
import scipy.optimize
import scipy.sparse as sp
from flint import fmpq

from svmqp.kernels.base import pivoted_cholesky
from svmqp.support.arrays import (
    Index,
    Matrix,
    Vector,
    centre_of,
    first_identical,
    spread,
    with_rows,
)
from svmqp.support.errors import NotSeparableError
from svmqp.support.extended import rational
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.rational import RationalDual, as_fraction, narrowed
from svmqp.terms.check.rules import RIDGE_SHARE
from svmqp.terms.instance import Instance

SEARCH_ENTRIES = 2**23  # the size of matrix in which a witness is looked for
PROOF_ROWS = 700  # the most rows that the rational proof takes on
RESERVE_ENTRIES = 20_000  # rows × columns that a second attempt may draw on
NEAR_MISS = 1e-9  # a larger squared distance between the hulls is not rounding
RANK_CUT = 1e-13  # a given Gram matrix is taken to be singular below this
PROOF_WORK = 2e10  # rows³ × bits: some seconds
CLEAR_UNITS = 64  # rounding errors by which a row must be on its own side, to count as proof


def find_witness(data: Instance, suspects: Vector | None = None) -> Vector | None:
    """Return weights λ ≥ 0 with Σλᵢyᵢ(φᵢ, 1) = 0 and Σλ = 2, proven exactly; or None.

    Floating point only suggests the rows, among those with the largest `suspects` if the data is
    large. The proof is a ray along which the hard-margin dual, in rationals, is unbounded.
    """
    if (witness := conflict_witness(data)) is not None or data.kernel.is_strictly_positive:
        return witness
    rows = _search_rows(data, np.zeros(data.n) if suspects is None else suspects)
    weights, closeness = _nearest_mixture(_vectors(data.take(rows)))
    support = np.count_nonzero(weights)
    if not 0 < support <= PROOF_ROWS or weights.sum() < 1 - NEAR_MISS:  # 1 − Σλ is the squared miss
        return None
    likeliest = np.lexsort((-closeness, -weights))
    # Columns that are dependent only up to rounding take more rows to cancel exactly.
    for count in (support, max(2 * support, RESERVE_ENTRIES // max(support, data.X.shape[1]))):
        chosen = likeliest[:count]
        if (ray := _ray(data.take(rows[chosen]), weights[chosen])) is not None:
            witness = np.zeros(data.n)
            witness[rows[chosen]] = ray
            return witness
    return None


def conflict_witness(data: Instance) -> Vector | None:
    """Return weights of 1 on two identical rows with opposite labels, or None if there are none.

    Under a strictly positive definite kernel, nothing else can prevent separation.
    """
    rows = np.flatnonzero(data.included)
    first = rows[first_identical(data.X[rows])]
    conflicts = np.flatnonzero(data.y[rows] != data.y[first])
    if len(conflicts) == 0:
        return None
    witness = np.zeros(data.n)
    witness[[rows[conflicts[0]], first[conflicts[0]]]] = 1.0
    return witness


def witness_along(data: Instance, direction: Vector) -> Vector | None:
    """Return a witness from a direction in which the dual seems unbounded; None if unproven."""
    rows = np.flatnonzero(direction * data.y > 0)
    if data.kernel.is_strictly_positive or not 0 < len(rows) <= PROOF_ROWS:
        return None
    ray = _ray(data.take(rows), np.abs(direction[rows]))
    return None if ray is None else with_rows(np.zeros(data.n), rows, ray)


def refuse_with(data: Instance, witness: Vector | None) -> None:
    """Raise NotSeparableError if there is a witness."""
    if witness is not None:
        rows = np.flatnonzero(witness).tolist()
        shown = ", ".join(map(str, rows[:8])) + (", …" if len(rows) > 8 else "")
        plane = "plane through the origin" if data.intercept == "none" else "plane"
        raise NotSeparableError(
            f"No {plane} separates the classes: a weighted sum of rows {shown} is the same point "
            "in both (see .witness). Use a soft margin, with a finite C, or a richer kernel.",
            witness,
        )


def separates(answer: Evaluation) -> bool:
    """Whether every row is on its own side of the plane by more than rounding."""
    data = answer.instance
    error = CLEAR_UNITS * answer.rounding_errors + data.ridge_effect(answer.dual_coef) / RIDGE_SHARE
    return bool((data.y * answer.f > error)[data.included].all())


def _search_rows(data: Instance, suspects: Vector) -> Index:
    """Return the rows to search: all if they fit, else the top suspects and an even sample."""
    rows = np.flatnonzero(data.included)
    square = int(SEARCH_ENTRIES**0.5)
    count = max(SEARCH_ENTRIES // data.features.shape[1], square) if data.explicit else square
    if len(rows) <= count:
        return rows
    likeliest = np.argsort(-suspects[rows], kind="stable")[: count // 2]
    return rows[np.union1d(likeliest, spread(len(rows), count // 2))]


def _vectors(data: Instance) -> Matrix:
    """Return the rows yᵢ(φᵢ, 1), centred and scaled, which changes no witness."""
    wide = data.explicit and sp.issparse(data.features) and data.features.shape[1] > data.n
    if data.explicit and not wide:
        features = narrowed(data.features)
    else:
        features = pivoted_cholesky(data.gram.block(), cut=RANK_CUT)[0]
    if data.intercept != "none":
        features = np.column_stack([features - centre_of(features), np.ones(data.n)])
    scales = np.abs(features).max(axis=0)
    return features / np.where(scales > 0, scales, 1.0) * data.y[:, None]


def _nearest_mixture(vectors: Matrix) -> tuple[Vector, Vector]:
    """Return the λ ≥ 0 that minimises ‖Σλᵢvᵢ‖² + (Σλ − 1)², and −½ of the gradient there."""
    system = np.vstack([vectors.T, np.ones(len(vectors))])
    target = np.append(np.zeros(vectors.shape[1]), 1.0)
    try:
        weights = scipy.optimize.nnls(system, target, maxiter=10 * sum(system.shape))[0]
    except RuntimeError:  # out of iterations
        weights = np.zeros(len(vectors))
    return weights, (target - system @ weights) @ system


def _ray(data: Instance, weights: Vector) -> list[float] | None:
    """Return an unbounded ray of the dual with Σα = 2, sought from α = `weights`; or None."""
    if data.intercept == "free" and np.ptp(data.y) == 0:
        return None
    dual = RationalDual(data)
    try:
        outcome = dual.maximise(dual.terms.feasible(map(rational, weights * data.y)), PROOF_WORK)
    except ArithmeticError:  # a user's Gram matrix, symmetric only up to rounding
        return None
    if outcome is None or not outcome.is_ray or any(dual.scores(outcome.beta)):
        return None
    total = sum(map(abs, outcome.beta), fmpq())
    return [float(as_fraction(2 * abs(value) / total)) for value in outcome.beta]
