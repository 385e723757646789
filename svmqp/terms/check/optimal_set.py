"""The role of each row at an optimum, and which other b and α are just as optimal."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.linalg
import scipy.optimize
from numpy.typing import NDArray

from svmqp.data.predictor import FittedPlane
from svmqp.kernels import Linear
from svmqp.kernels.base import pivoted_cholesky
from svmqp.kernels.gram import compact
from svmqp.support.arrays import (
    ROUNDING,
    ROUNDING_UNITS,
    Index,
    Mask,
    Matrix,
    Vector,
    first_identical,
)
from svmqp.terms.check import optimal_set
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.form import middle
from svmqp.terms.instance import Instance, intercept

RAW_ACCURACY = 1e-4  # how finely an unrefined answer is read
REFINED_ACCURACY = 1e-11  # refined margins are good to rounding, whatever `tol` was
BYTES_PER_ENTRY = 32.0  # the margin rows' Gram matrix, and its factor


def terms_on_margin(answer: Evaluation) -> Mask:
    """Return a mask of the terms with f at their target, as in yf = 1, whatever their β."""
    close = np.abs(answer.deviations) <= _margin_tolerances(answer)
    return answer.terms.included & (close | (answer.has_kink & answer.free))


def in_any_term(answer: Evaluation, holds: Mask) -> Mask:
    """Return a mask of the rows that have a term for which `holds` is true."""
    return answer.instance.by_row(holds).any(axis=0)


def support(answer: Evaluation) -> Mask:
    """Return a mask of the support vectors. A row's terms can cancel, as α and α* do at ε = 0."""
    return in_any_term(answer, answer.active) & (np.abs(answer.dual_coef) > answer.bound_tolerance)


def roles(answer: Evaluation) -> NDArray[np.str_]:
    """Return the name of each row's role. Under a squared loss every support vector has slack."""
    data = answer.instance
    rounding = data.by_row(_margin_tolerances(answer)).max(axis=0)
    alpha = data.task.alpha(answer.dual_coef, data.y)
    return np.select(
        [
            ~data.included,
            ~support(answer),
            in_any_term(answer, answer.free & answer.has_kink),
            in_any_term(answer, terms_on_margin(answer) & answer.active & ~answer.free),
        ],
        ["excluded", "non_support", "free", "bounded_on_margin"],
        data.machine.slack_roles(answer.f, data.y, alpha, rounding),
    )


def _margin_tolerances(answer: Evaluation) -> Vector:
    """Return how far each term's f may be from its target and still count as on the margin."""
    accuracy = RAW_ACCURACY if answer.bound_tolerance else REFINED_ACCURACY
    return accuracy * answer.scale + answer.rounding_bounds


def multiplier_intervals(answer: Evaluation) -> tuple[Vector, Vector]:
    """Return each group's least and greatest optimal b. They differ only if no term is free."""
    terms, b = answer.terms, answer.point.b
    pinned = terms.totals(answer.free) > 0
    if not terms.constrained or pinned.all():
        return b, b
    low, high = terms.range_between(answer.kinks, answer.may_rise, answer.may_fall)
    is_open = ~pinned & (low < high)
    return np.where(is_open, low, b), np.where(is_open, high, b)


def b_interval(answer: Evaluation) -> tuple[float, float]:
    """Return the least and the greatest optimal intercept."""
    low, high = multiplier_intervals(answer)
    return intercept(answer.instance, low), intercept(answer.instance, high)


def centred(answer: Evaluation) -> Evaluation:
    """Return the answer with each multiplier at the middle of its interval, or its finite end."""
    low, high = multiplier_intervals(answer)
    return answer.with_b(middle(low, high)) if (low < high).any() else answer


def b_estimates(answer: Evaluation) -> dict[str, float]:
    """Return the textbook estimates of b that apply, by name.

    "multiplier": that of the sum constraint. "free_rows": the mean of t − g over the free rows.
    "closest_rows", for a hard margin: −½(min g over positives + max g over negatives).
    """
    data, terms, b = answer.instance, answer.terms, answer.point.b
    estimates = {"multiplier": b} if terms.constrained else {}
    if (counts := terms.totals(answer.free)).all():
        estimates["free_rows"] = terms.totals(answer.kinks * answer.free) / counts
    if data.hard and terms.constrained:
        estimates["closest_rows"] = middle(*terms.intercept_range(0 * terms.target, answer.scores))
    return {name: intercept(data, value) for name, value in estimates.items()}


def alpha_is_unique(answer: Evaluation) -> bool:
    """Whether no change δ ≠ 0 of the margin terms keeps w, every sum and the bounds."""
    data, terms = answer.instance, answer.terms
    # The dual is strictly concave in a term with a ridge, so that β is unique.
    margin = np.flatnonzero(terms_on_margin(answer) & answer.has_kink)
    if len(margin) == 0:
        return True
    # Terms that share a row and a group move as one, since only their sum is reported.
    keys, joint = np.unique(terms.group[margin] * data.n + terms.row[margin], return_inverse=True)
    groups, rows = np.divmod(keys, data.n)
    may_rise, may_fall = (
        np.bincount(joint, m[margin]) > 0 for m in (answer.may_rise, answer.may_fall)
    )
    if data.kernel.is_strictly_positive:  # only identical rows are dependent
        duplicates = first_identical(data.X[rows])
        shared = np.bincount(duplicates)[duplicates] > 1
        if not shared.any():
            return True
        if len(terms.sums) == 1:
            rising, falling = (np.bincount(duplicates, m & shared) for m in (may_rise, may_fall))
            return not ((rising > 0) & (falling > 0)).any()
        rows, groups, may_rise, may_fall = (v[shared] for v in (rows, groups, may_rise, may_fall))
        features = (duplicates[shared, None] == np.unique(duplicates[shared])) * 1.0
    else:
        features = _features(data, rows)
    return not _has_direction(_conditions(answer, features, groups), may_rise, may_fall)


def preserved_quantities(answer: Evaluation, margin: Index) -> Matrix:
    """Return A such that Aδ = 0 for just those changes of these terms that keep w and every sum."""
    data, rows = answer.instance, answer.terms.row[margin]
    if data.kernel.is_strictly_positive:
        duplicates = first_identical(data.X[rows])
        features = (duplicates[:, None] == np.unique(duplicates)) * 1.0
    else:
        features = _features(data, rows)
    return _conditions(answer, features, answer.terms.group[margin])


def _conditions(answer: Evaluation, features: Matrix, groups: Index) -> Matrix:
    """Return the matrix of Σδφ = 0 and of each group's Σδ = 0, with each condition scaled to 1."""
    if answer.terms.has_intercept:
        features = np.column_stack([features, np.eye(len(answer.terms.sums))[groups]])
    scales = np.abs(features).max(axis=0)
    return (features / np.where(scales > 0, scales, 1.0)).T


def _features(data: Instance, rows: Index) -> Matrix:
    """Return dense features of these rows: the explicit ones, or else a Cholesky factor of K."""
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


def fitted_plane(answer: Evaluation) -> FittedPlane:
    """Return the answer's plane, with each row's slack and whether it is a support vector."""
    data, terms, b = answer.instance, answer.terms, answer.point.b
    scale = data.machine.objective_scale
    largest = data.by_row(answer.xi).argmax(axis=0), np.arange(data.n)
    margin_rounding = answer.rounding_bounds[optimal_set.terms_on_margin(answer)]
    return FittedPlane(
        **vars(replace(answer.point.predictor(data), dual_coef=answer.dual_coef)),
        f=answer.f,
        decision_values=answer.decision,
        g=answer.g,
        sizes=answer.sizes,
        w_norm=answer.w_norm,
        f_scale=answer.f_scale,
        levels=data.by_row(terms.target - (terms.per_term(b) - b.mean())),
        slack=scale * data.by_row(answer.slack_signs * answer.xi)[largest],
        support=optimal_set.support(answer),
        boundary_rounding=scale * float(margin_rounding.max(initial=0.0)),
        xi=scale * data.row_sums(answer.xi),
        values=answer.values,
        is_degenerate="rho" in answer.values and _has_no_w(answer),
    )


def _has_no_w(answer: Evaluation) -> bool:
    """Whether w is 0, but for its weight on a linear kernel's offset, which only shifts ρ."""
    kernel = answer.instance.kernel
    if not (isinstance(kernel, Linear) and kernel.offset):
        return answer.is_degenerate
    rounding = ROUNDING_UNITS * answer.roundoff * answer.w_of_beta_sizes
    return bool((np.abs(answer.w_features) <= rounding)[:-1].all())
