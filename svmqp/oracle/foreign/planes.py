"""The answers in a fitted model's attributes, with the larger label as +1."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.kernels import Linear
from svmqp.oracle.candidate import Candidate, Claim, Finding
from svmqp.oracle.completion import evaluate, plane_objective
from svmqp.oracle.foreign.readers import lineage
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Index, Mask, Rows, dense
from svmqp.support.errors import InputError
from svmqp.support.objects import ObjectRows

SINGLE_ROUNDING = 1e-6  # of the largest entry: the model may have seen the rows in float32


def support_rows(model: Any, X: Rows, included: Mask, labels: Any) -> Index:
    """Each support vector's row. scikit-learn numbers them among the rows of non-zero weight."""
    numberings = [np.flatnonzero(included), np.arange(len(included))]
    if ("sklearn", "BaseLibSVM") not in lineage(model) or hasattr(model, "_onedal_estimator"):
        numberings.reverse()
    support, seen = np.asarray(model.support_), getattr(model, "shape_fit_", X.shape)[0]
    possible = [
        numbering[support]
        for numbering in numberings
        if seen in (len(numbering), len(included)) and support.max(initial=0) < len(numbering)
    ]
    possible = [rows for rows in possible if labels is None or _sides_agree(model, labels[rows])]
    distances = [_distance(model, X[rows]) for rows in possible]
    if not possible or min(distances) > SINGLE_ROUNDING:
        raise InputError(
            "The model's support vectors are not the problem's rows. "
            "Fit it on the same X, y and weights, in the same order."
        )
    return possible[int(np.argmin(distances))]


def _sides_agree(model: Any, labels: Any) -> bool:
    """Whether the rows' labels group the vectors as the model does."""
    if len(model.classes_) > 2:
        return np.array_equal(labels, np.repeat(_class_order(model), model.n_support_))
    alpha = dense(model.dual_coef_).ravel() * np.where(labels == model.classes_[1], 1, -1)
    return bool((alpha >= 0).all() or (alpha <= 0).all())


def _distance(model: Any, rows: Rows) -> float:
    """0 if the model keeps no vectors, or has a kernel where the problem has its Gram matrix."""
    if isinstance(rows, ObjectRows):
        return 0.0
    vectors = sp.csr_array(model.support_vectors_, copy=True)
    if (hasattr(model, "shape_fit_") and vectors.shape[1] != rows.shape[1]) or 0 in vectors.shape:
        return 0.0
    rows, width = sp.csr_array(rows), max(vectors.shape[1], rows.shape[1])
    for each in (vectors, rows):  # LIBSVM leaves out trailing zeros
        each.resize((each.shape[0], width))
    return float(abs(vectors - rows).max() / (abs(rows).max() or 1.0))


def misnumbering(model: Any, rows: Index, n: int) -> list[Finding]:
    """Without vectors, scikit-learn predicts from the columns `support_` of the kernel matrix."""
    if (
        0 not in getattr(model.support_vectors_, "shape", ())
        or getattr(model, "shape_fit_", [0])[0] != n
        or np.array_equal(rows, model.support_)
    ):
        return []
    message = (
        "support_ skips the rows of weight 0, so with a precomputed or callable kernel the model "
        "predicts from the wrong columns. Drop those rows before fitting."
    )
    return [Finding("support_misnumbered", message)]


def _class_order(model: Any) -> Any:
    return np.asarray(getattr(model, "class_order", model.classes_))


def expansions(model: Any, rows: Index, kernel: Any) -> Iterator[tuple[Any, Candidate]]:
    """Each pair of labels, or None without classes, and its answer on `rows`.

    Of the classes p < q in the model's order, p's vectors have their coefficients in line q − 1
    and q's in line p, and f is positive for p. Only scikit-learn's binary f is positive for q.
    """
    table, b = np.atleast_2d(dense(model.dual_coef_)), np.ravel(model.intercept_)
    w = getattr(model, "coef_", None) if kernel == Linear() else None
    w = None if w is None else np.atleast_2d(dense(w))

    def answer(k: int, coef: Any, used: Any, sign: float) -> Candidate:
        own_w = None if w is None else sign * w[k]
        return Candidate(w=own_w, b=sign * b[k], dual_coef=sign * coef[used], support=rows[used])

    if not hasattr(model, "classes_"):
        yield None, answer(0, table[0], slice(None), 1.0)
        return
    order = _class_order(model).tolist()
    if len(order) == 2:
        is_reversed = hasattr(model, "class_order") and order[0] < order[1]
        yield tuple(sorted(order)), answer(0, table[0], slice(None), -1.0 if is_reversed else 1.0)
        return
    owner = np.repeat(np.arange(len(order)), model.n_support_)
    for k, (p, q) in enumerate(combinations(range(len(order)), 2)):
        coef, sign = np.where(owner == p, table[q - 1], table[p]), 1 - 2 * (order[p] < order[q])
        yield tuple(sorted((order[p], order[q]))), answer(k, coef, np.isin(owner, (p, q)), sign)


def in_raw_scale(answer: Candidate, data: Instance) -> Candidate:
    """A library's classifier has its margins at ±1. Where they belong at ±ρ, Σα = νn tells ρ."""
    if data.classes is None or data.machine.spread != "rho":
        return answer
    claim = replace(Claim.of(answer, data), spread=1.0)
    if claim.coef is not None:
        wanted, found = float(np.abs(data.terms.sums).sum()), float(claim.coef @ data.terms.sign)
        # Where ν leaves no margin, the ρ that a library divides by is noise of either sign. But if
        # −f beats the plane 0, there is a margin, and the sign is the model's own fault.
        if found < 0:
            negated = replace(claim.times(wanted / found), spread=None)
            found = -found if plane_objective(evaluate(data, negated)) < 0 else found
    else:  # the objective of ρ times the plane is ½ρ²‖w‖² − ρ·wanted
        plane = evaluate(data, claim)
        found = plane.w_norm_squared
        wanted = max(found / 2 - plane_objective(plane), 0.0)
    claim = claim.times(wanted / found) if found else claim
    return Candidate(w=claim.w, b=claim.b, dual_coef=claim.coef, rho=claim.spread)


def from_decision_value(answer: Candidate, data: Instance) -> Candidate:
    """A model file holds the decision value scale·f + shift, such as 2f − K(z, z) for SVDD."""
    shift, at_one = data.machine.decision(np.array([0.0, 1.0]), lambda: data.diagonal[[0, 0]])
    parts = {"w": answer.w, "dual_coef": answer.dual_coef, "b": answer.b - shift}
    return replace(answer, **{k: v / (at_one - shift) for k, v in parts.items() if v is not None})
