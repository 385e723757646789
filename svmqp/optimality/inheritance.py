"""How far f can be moved by the rounding of w = Σβφ, where w is a vector of its own.

On unscaled data that sum cancels, and confirms w only coarsely. The free terms pin w in their
own directions, but along all others the sum is the only evidence.
"""

from __future__ import annotations

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmqp.optimality.evaluation import Evaluation
from svmqp.support.arrays import EPS, Matrix, Vector, dense

WIDEST = 2048  # past this many features, nothing is taken to be pinned
PROBES = 4  # random patterns of signs for the rounding errors
INDEPENDENT = 1e-12  # a free row that adds less than this to the others' span pins nothing


def inherited_error(answer: Evaluation, harmless: Vector) -> Vector:
    """An estimate for each row. It is only made sharp if a plain bound is above `harmless`."""
    data, terms = answer.instance, answer.terms
    features, doubt = data.features, answer.w_error_bound
    bound = abs(features) @ doubt
    free = np.flatnonzero(answer.free)
    if (bound <= harmless).all() or (features.shape[1] > WIDEST and sp.issparse(features)):
        return bound
    if answer.has_kink[free].any():
        free = free[answer.has_kink[free]]
    A, centre = dense(features[terms.row[free]]).copy(), np.zeros(features.shape[1])
    if terms.constrained:  # b takes up whatever a group's rows share
        groups = np.unique(terms.group[free])
        for group in groups:
            own = terms.group[free] == group
            centre += A[own][0] / len(groups)
            A[own] -= A[own][0]
        if len(groups) == 0:
            centre = dense(features[[int(data.included.argmax())]])[0]
    errors = doubt[:, None] * np.random.default_rng(0).choice([-1.0, 1.0], (len(doubt), PROBES))
    if terms.has_intercept and not terms.constrained:  # a penalized b is one more weight
        A = np.column_stack([A, np.ones(len(A))])
        errors = np.vstack([errors, np.full(PROBES, EPS * np.abs(answer.point.beta).sum())])
    ridge = terms.ridge[free]
    moves = _damped(A / np.sqrt(ridge)[:, None], errors) if ridge.any() else _unpinned(A, errors)
    dw, db = moves[: len(doubt)], moves[len(doubt) :].sum(axis=0)
    return np.minimum(np.abs(features @ dw - centre @ dw + db).max(axis=1), bound)


def _unpinned(A: Matrix, errors: Matrix) -> Matrix:
    """The errors' part in the null space of A, for columns of any scale."""
    scales = np.abs(A).max(axis=0, initial=0.0)
    order = np.argsort(-scales)[: np.count_nonzero(scales)]  # large first keeps QR stable
    if len(order) == 0:
        return errors
    R, pivots = scipy.linalg.qr((A[:, order] / scales[order]).T, mode="r", pivoting=True)
    basis = pivots[: np.count_nonzero(np.abs(R.diagonal()) > INDEPENDENT * abs(R[0, 0]))]
    Q = scipy.linalg.qr(A[basis][:, order].T, mode="economic", pivoting=True)[0]
    moves = errors.copy()
    for _ in range(2):  # the second pass removes what the first one rounded
        moves[order] -= Q @ (Q.T @ moves[order])
    return moves


def _damped(A: Matrix, errors: Matrix) -> Matrix:
    """(I + AᵀA)⁻¹·errors."""
    if A.shape[1] > WIDEST:
        return errors
    R = np.linalg.qr(np.vstack([A, np.eye(A.shape[1])]), mode="r")
    return scipy.linalg.cho_solve((R, False), errors, check_finite=False)
