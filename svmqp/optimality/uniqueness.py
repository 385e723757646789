"""Whether another α is just as optimal."""

from __future__ import annotations

import numpy as np
import scipy.linalg
import scipy.optimize

from svmqp.kernels import Radial
from svmqp.kernels.base import pivoted_cholesky
from svmqp.kernels.gram import compact
from svmqp.optimality.evaluation import Evaluation
from svmqp.support.arrays import EPS, Index, Mask, Matrix
from svmqp.support.duplicates import first_identical


def alpha_is_unique(at: Evaluation, on_margin: Mask) -> bool:
    """True unless some δ ≠ 0 on the margin rows has Σδᵢyᵢ(φᵢ, 1) = 0 and keeps α in its box."""
    data, rows = at.instance, np.flatnonzero(on_margin)
    if data.loss != "hinge" or len(rows) == 0:
        return True  # the squared hinge's dual is strictly concave
    may_rise, may_fall = at.below_bound[rows], at.above_zero[rows]
    if isinstance(data.kernel, Radial):
        # Only identical rows are dependent, and on the margin they share a label.
        group = first_identical(data.X[rows])
        size, rising, falling = (np.bincount(group, m) for m in (None, may_rise, may_fall))
        return not ((size > 1) & (rising > 0) & (falling > 0)).any()
    return not _has_direction(_margin_vectors(at, rows), may_rise, may_fall)


def _margin_vectors(at: Evaluation, rows: Index) -> Matrix:
    """The columns yᵢ(φᵢ, 1), with each coordinate on the same scale."""
    data = at.instance
    features = compact(*[data.features[rows]] * 2)[0] if data.explicit else None
    if not isinstance(features, np.ndarray):
        data.require_memory(
            32.0 * len(rows) ** 2, f"alpha_unique on {len(rows):,} margin rows", "Do without it"
        )
        features = pivoted_cholesky(data.gram.block(rows, rows), cut=8 * len(rows) * EPS)[0]
    if data.intercept != "none":
        features = np.column_stack([features, np.ones(len(rows))])
    scales = np.abs(features).max(axis=0)
    return (features / np.where(scales > 0, scales, 1.0)).T * data.y[rows]


def _has_direction(vectors: Matrix, may_rise: Mask, may_fall: Mask) -> bool:
    """Whether vectors·δ = 0 for a δ ≠ 0 that rises and falls only where allowed."""
    rounding = 8 * max(vectors.shape) * EPS * np.linalg.norm(vectors)
    free = may_rise & may_fall
    basis, singular, _ = scipy.linalg.svd(vectors[:, free], full_matrices=False)
    if (singular > rounding).sum() < free.sum():
        return True
    # What the free rows cannot cancel, the rows at a bound must cancel among themselves.
    inward = vectors[:, ~free] * np.where(may_rise[~free], 1.0, -1.0)
    _, singular, mixtures = scipy.linalg.svd(inward - basis @ (basis.T @ inward), False)
    conditions = mixtures[singular > rounding]
    if len(conditions) == inward.shape[1]:
        return False
    system = np.vstack([conditions, np.ones(inward.shape[1])])
    program = scipy.optimize.linprog(
        np.zeros(inward.shape[1]), A_eq=system, b_eq=np.append(np.zeros(len(conditions)), 1.0)
    )
    return bool(program.success)
