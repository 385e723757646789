"""The problems that a fitted model was set to solve, each with the model's answer to it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from svmqp.formulations import Dual, Formulation, Primal, linear_models
from svmqp.kernels import Linear
from svmqp.oracle.candidate import Candidate, Claim, Finding
from svmqp.oracle.foreign import planes
from svmqp.oracle.foreign.settings import ModelSettings
from svmqp.support.arrays import Rows, Vector, dense

WHOLE = "all"  # names the only part of a model that has no pairs of classes
COPY = 1e-12  # how far a number moves when it is divided by ρ and multiplied again


class Part(NamedTuple):
    name: Any
    formulation: Formulation
    answer: Any
    findings: list[Finding]


def parts_of(
    model: Any, settings: ModelSettings, X: Rows, y: Any, weights: Vector
) -> Iterator[Part]:
    """`y` is None for a detector, and has only the model's classes where the weight is not 0."""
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
        costs = vars(settings.machine)["C"] * weights * factors
        joint = linear_models.crammer_singer(
            X, y, costs, settings.intercept, settings.intercept_scaling
        )
        yield Part(WHOLE, joint, Candidate(w=W.T, b=b), [])
    else:
        for k, label in enumerate(classes.tolist()):
            # One against the rest, only the one class has its class weight.
            signs, own = np.where(y == label, 1, -1), np.where(y == label, factors, 1.0)
            problem = _linear(settings, X, signs, weights * own)
            yield Part(label, problem, Candidate(w=W[k], b=b[k]), [])


def _linear(settings: ModelSettings, X: Rows, y: Any, weights: Vector) -> Formulation:
    intercept, scaling = settings.intercept, settings.intercept_scaling
    if not settings.is_plain:
        shares = settings.l2, settings.l1
        return linear_models.elastic(settings.machine, X, y, weights, intercept, scaling, *shares)
    kernel, intercept = (None, intercept) if scaling == 1 else (Linear(offset=scaling**2), "none")
    return Primal(settings.machine, X, y, kernel=kernel, sample_weight=weights, intercept=intercept)


def _kernel_parts(
    model: Any, settings: ModelSettings, X: Rows, y: Any, weights: Vector, factors: Vector
) -> Iterator[Part]:
    kernel, n = settings.kernel, len(weights)
    support = planes.support_rows(model, X, weights > 0, y if hasattr(model, "classes_") else None)
    findings = planes.misnumbering(model, support, n)
    own = iter(getattr(model, "solutions_", {}).values())
    for pair, answer in planes.expansions(model, support, kernel):
        rows = np.arange(n) if pair is None else np.flatnonzero((y == pair[0]) | (y == pair[1]))
        dual = Dual(
            settings.machine,
            kernel.restrict(X, rows),
            None if y is None else y[rows],
            kernel=kernel,
            sample_weight=(weights * factors)[rows],
        )
        answer = replace(answer, support=np.searchsorted(rows, answer.support))
        answer = planes.in_raw_scale(answer, dual.instance)
        yield Part(pair or WHOLE, dual, _with_all_digits(answer, next(own, None), dual), findings)


def _with_all_digits(answer: Candidate, solution: Any, dual: Formulation) -> Any:
    """Our estimators predict from their solutions, of which the attributes are roundings."""
    if solution is None or len(solution.dual_coef) != dual.instance.n:
        return answer
    shown = np.append(Claim.of(answer, dual.instance).coef, answer.b)  # type: ignore[arg-type]
    is_copy = np.allclose(shown, np.append(solution.dual_coef, solution.b), rtol=COPY, atol=0)
    return solution if is_copy else answer
