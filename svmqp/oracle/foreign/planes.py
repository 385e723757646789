"""Read the answers in a fitted model's attributes, with the larger label as +1."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp.data.training_set import TrainingSet
from svmqp.formulations import Dual, Formulation, Primal
from svmqp.formulations.linear_models import crammer_singer, elastic
from svmqp.kernels import Kernel, Linear
from svmqp.machines.base import C_of
from svmqp.oracle.candidate import Candidate, Claim, Finding, has_terms
from svmqp.oracle.foreign.readers import SINGLE_ROUNDING, ModelSettings, lineage
from svmqp.oracle.scoring import evaluate, plane_objective
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index, Mask, Rows, Vector, dense
from svmqp.support.errors import InputError
from svmqp.support.objects import ObjectRows

WHOLE = "all"  # names the only part of a model that has no pairs of classes
COPY = 1e-12  # how far a number moves when it is divided by ρ and multiplied again


def support_rows(model: Any, X: Rows, included: Mask, labels: Any) -> Index:
    """Return the row of X that each support vector is, or raise InputError if they do not match.

    scikit-learn numbers them among the rows of non-zero weight, and other libraries among all rows.
    """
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
    """Return the largest relative difference between the model's support vectors and these rows.

    It is 0 if the model keeps no vectors, or has a kernel where the problem has its Gram matrix.
    """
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
    """Return a finding if the model predicts from the wrong columns of a given kernel matrix.

    Without vectors, scikit-learn takes the columns `support_`, which skip the rows of weight 0.
    """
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


def expansions(model: Any, rows: Index, kernel: Kernel | None) -> Iterator[tuple[Any, Candidate]]:
    """Yield each pair of labels, or None without classes, and its answer on `rows`.

    Of the classes p < q in the model's order, p's vectors have their coefficients in line q − 1 and
    q's in line p, and f is positive for p. Only scikit-learn's binary f is positive for q.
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
        coef = np.where(owner == p, table[q - 1], table[p])
        sign = -1.0 if order[p] < order[q] else 1.0
        yield tuple(sorted((order[p], order[q]))), answer(k, coef, np.isin(owner, (p, q)), sign)


def in_raw_scale(answer: Candidate, data: TrainingSet) -> Candidate:
    """Return a library's ν-SVC in svmqp's scale. Any other answer is returned as it is.

    A library divides by ρ, to put the margins at ±1. They belong at ±ρ, and Σα = νn tells ρ.
    """
    if data.classes is None or not has_terms(data) or data.machine.spread != "rho":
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


def from_decision_value(answer: Candidate, data: TrainingSet) -> Candidate:
    """Return the answer for f, from a model file's, which is for the decision value.

    The decision value is scale·f + shift, such as 2f − K(z, z) for SVDD.
    """
    shift, at_one = data.decision(np.array([0.0, 1.0]), lambda: data.diagonal[[0, 0]])
    parts = {"w": answer.w, "dual_coef": answer.dual_coef, "b": answer.b - shift}
    return replace(answer, **{k: v / (at_one - shift) for k, v in parts.items() if v is not None})


class Part(NamedTuple):
    """One problem that a model solved, with its answer and the faults that are known already."""

    name: Any
    formulation: Formulation
    answer: Candidate | Solution
    findings: list[Finding]


def parts_of(
    model: Any, settings: ModelSettings, X: Rows, y: Any, weights: Vector
) -> Iterator[Part]:
    """Yield each problem that the model solved.

    `y` is None for a detector, and has only the model's classes where the weight is not 0.
    """
    classes = getattr(model, "classes_", None)
    factors = np.ones(len(weights))
    if classes is not None:
        factors = settings.factors(y, weights, len(classes)) @ (y == classes[:, None])
    if hasattr(model, "dual_coef_"):
        yield from _kernel_parts(model, settings, X, y, weights, factors)
        return
    W = np.atleast_2d(dense(model.coef_))
    b = np.zeros(len(W)) + model.intercept_
    if len(W) == 1 or classes is None:
        name = WHOLE if classes is None else tuple(classes.tolist())
        yield Part(name, _linear(settings, X, y, weights * factors), Candidate(w=W[0], b=b[0]), [])
    elif settings.split == "joint":
        costs = C_of(settings.machine) * weights * factors
        joint = crammer_singer(X, y, costs, settings.intercept, settings.intercept_scaling)
        yield Part(WHOLE, joint, Candidate(w=W.T, b=b), [])
    else:
        for k, label in enumerate(classes.tolist()):
            # One against the rest, only the one class has its class weight.
            signs, own = np.where(y == label, 1, -1), np.where(y == label, factors, 1.0)
            problem = _linear(settings, X, signs, weights * own)
            yield Part(label, problem, Candidate(w=W[k], b=b[k]), [])


def _linear(settings: ModelSettings, X: Rows, y: Any, weights: Vector) -> Formulation:
    """Return the primal that a linear model with these settings solves."""
    intercept, scaling = settings.intercept, settings.intercept_scaling
    if not settings.is_plain:
        shares = settings.l2, settings.l1
        return elastic(settings.machine, X, y, weights, intercept, scaling, *shares)
    kernel, intercept = (None, intercept) if scaling == 1 else (Linear(offset=scaling**2), "none")
    return Primal(settings.machine, X, y, kernel=kernel, sample_weight=weights, intercept=intercept)


def _kernel_parts(
    model: Any, settings: ModelSettings, X: Rows, y: Any, weights: Vector, factors: Vector
) -> Iterator[Part]:
    """Yield a kernel model's dual and answer: one for each pair of classes, or one in all."""
    kernel, n = settings.kernel, len(weights)
    support = support_rows(model, X, weights > 0, y if hasattr(model, "classes_") else None)
    findings = misnumbering(model, support, n)
    own = iter(getattr(model, "solutions_", {}).values())
    for pair, answer in expansions(model, support, kernel):
        rows = np.arange(n) if pair is None else np.flatnonzero((y == pair[0]) | (y == pair[1]))
        dual = Dual(
            settings.machine,
            kernel.restrict(X, rows),
            None if y is None else y[rows],
            kernel=kernel,
            sample_weight=(weights * factors)[rows],
        )
        answer = replace(answer, support=np.searchsorted(rows, answer.support))
        answer = in_raw_scale(answer, dual.instance)
        yield Part(pair or WHOLE, dual, _with_all_digits(answer, next(own, None), dual), findings)


def _with_all_digits(
    answer: Candidate, solution: Solution | None, dual: Formulation
) -> Candidate | Solution:
    """Return an svmqp estimator's own `solution` if `answer` is its rounding, and else `answer`.

    Our estimators predict from their solutions, which may have more digits than their attributes.
    """
    if solution is None or len(solution.dual_coef) != dual.instance.n:
        return answer
    shown = np.append(Claim.of(answer, dual.instance).coef, answer.b)  # type: ignore[arg-type]
    is_copy = np.allclose(shown, np.append(solution.dual_coef, solution.b), rtol=COPY, atol=0)
    return solution if is_copy else answer
