"""Whether another α is just as optimal."""

from __future__ import annotations

import numpy as np
import scipy.linalg
import scipy.optimize

from svmqp.kernels import Radial
from svmqp.kernels.base import pivoted_cholesky
from svmqp.kernels.gram import compact
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.roles import terms_on_margin
from svmqp.problem.instance import Instance
from svmqp.support.arrays import ROUNDING, Index, Mask, Matrix
from svmqp.support.duplicates import first_identical

BYTES_PER_ENTRY = 32.0  # the margin rows' Gram matrix, and its factor


def alpha_is_unique(answer: Evaluation) -> bool:
    """True unless some δ ≠ 0 on the margin keeps w, every sum and the boxes."""
    data, terms = answer.instance, answer.terms
    margin = np.flatnonzero(
        terms_on_margin(answer) & answer.has_kink
    )  # a ridge is strictly concave
    if len(margin) == 0:
        return True
    # Terms that share a row and a group move as one, since only their sum is reported.
    keys, joint = np.unique(terms.group[margin] * data.n + terms.row[margin], return_inverse=True)
    groups, rows = np.divmod(keys, data.n)
    may_rise, may_fall = (
        np.bincount(joint, m[margin]) > 0 for m in (answer.may_rise, answer.may_fall)
    )
    if isinstance(data.kernel, Radial):  # only identical rows are dependent
        twins = first_identical(data.X[rows])
        shared = np.bincount(twins)[twins] > 1
        if not shared.any():
            return True
        if len(terms.sums) == 1:
            rising, falling = (np.bincount(twins, m & shared) for m in (may_rise, may_fall))
            return not ((rising > 0) & (falling > 0)).any()
        rows, groups, may_rise, may_fall = (v[shared] for v in (rows, groups, may_rise, may_fall))
        features = (twins[shared, None] == np.unique(twins[shared])) * 1.0
    else:
        features = _features(data, rows)
    return not _has_direction(_conditions(answer, features, groups), may_rise, may_fall)


def kept_by(answer: Evaluation, margin: Index) -> Matrix:
    """A matrix that is 0 on the changes of these terms which keep w and every sum."""
    data, rows = answer.instance, answer.terms.row[margin]
    if isinstance(data.kernel, Radial):
        twins = first_identical(data.X[rows])
        features = (twins[:, None] == np.unique(twins)) * 1.0
    else:
        features = _features(data, rows)
    return _conditions(answer, features, answer.terms.group[margin])


def _conditions(answer: Evaluation, features: Matrix, groups: Index) -> Matrix:
    if answer.terms.has_intercept:
        features = np.column_stack([features, np.eye(len(answer.terms.sums))[groups]])
    scales = np.abs(features).max(axis=0)
    return (features / np.where(scales > 0, scales, 1.0)).T


def _features(data: Instance, rows: Index) -> Matrix:
    features = compact(*[data.features[rows]] * 2)[0] if data.explicit else None
    if isinstance(features, np.ndarray):
        return features
    work = f"alpha_unique on {len(rows):,} margin rows"
    data.require_memory(BYTES_PER_ENTRY * len(rows) ** 2, work, "Do without it")
    return pivoted_cholesky(data.gram.block(rows, rows), cut=len(rows) * ROUNDING)[0]


def _has_direction(vectors: Matrix, may_rise: Mask, may_fall: Mask) -> bool:
    """Whether vectors·δ = 0 for a δ ≠ 0 that rises and falls only where allowed."""
    rounding = max(vectors.shape) * ROUNDING * np.linalg.norm(vectors)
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
