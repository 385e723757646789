"""Read other libraries' fitted models. Their conventions and traps stay in this file."""

from __future__ import annotations

import math
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np

from svmqp.kernels import Gaussian, Kernel, Linear, Polynomial, Radial
from svmqp.oracle.candidate import Candidate, Finding, loss_of
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.support.arrays import Index, dense
from svmqp.support.errors import InputError

SIX_DIGITS = 1e-5  # a command line or a file often holds γ no more closely
SINGLE_ROUNDING = 1e-6  # the model may have been fitted to the rows in float32


def as_candidate(model: Any, data: Instance) -> tuple[Candidate, list[Finding]]:
    """The answer that `model` holds, and where its own settings differ from the problem's."""
    if isinstance(model, Candidate):
        return model, []
    if isinstance(model, Solution):
        return Candidate(w=getattr(model, "w", None), b=model.b, alpha=model.alpha), []
    if hasattr(model, "as_candidate"):
        return model.as_candidate(data), kernel_findings(model.kernel, data)
    if not (hasattr(model, "classes_") and hasattr(model, "intercept_")):
        raise InputError(
            "The candidate must be a svmqp.Candidate, or a fitted SVC or LinearSVC (out of its "
            f"pipeline, if any), but this {type(model).__name__} is neither."
        )
    if not np.array_equal(model.classes_, data.labels):
        raise InputError(
            f"The model has the classes {model.classes_.tolist()}, but the problem has "
            f"{data.labels.tolist()}. Fit it on the same two labels."
        )
    return _from_svc(model, data) if hasattr(model, "dual_coef_") else _from_linear(model, data)


def kernel_findings(theirs: Kernel | None, data: Instance) -> list[Finding]:
    """A model that predicts with another kernel is wrong, even where its α happens to fit."""
    ours: Any = data.kernel
    if not is_dataclass(theirs) or not isinstance(ours, Polynomial | Radial):
        return []
    their_values, our_values = asdict(theirs), asdict(ours)
    same_family = isinstance(theirs, type(ours)) or isinstance(ours, type(theirs))
    if not same_family or their_values.get("degree") != our_values.get("degree"):
        raise InputError(
            f"The model uses {theirs!r}, but the problem has {ours!r}. Use one kernel."
        )
    if all(
        math.isclose(their_values[k], value, rel_tol=SIX_DIGITS) for k, value in our_values.items()
    ):
        return []
    message = f"The model uses {theirs!r}, not {ours!r}."
    return [Finding("wrong_kernel_scale", message, {"kernel": repr(theirs)})]


def libsvm_kernel(name: Any, gamma: float, degree: int, coef0: float) -> Kernel | None:
    """Ours for one of LIBSVM's named kernels; None for a user's own."""
    if name == "sigmoid":
        raise InputError("The sigmoid kernel is not positive semidefinite. Use another kernel.")
    if name in ("poly", "polynomial"):
        return Polynomial(degree, gamma=gamma, offset=coef0)
    return Linear() if name == "linear" else Gaussian(gamma=gamma) if name == "rbf" else None


def _from_svc(model: Any, data: Instance) -> tuple[Candidate, list[Finding]]:
    kernel = libsvm_kernel(model.kernel, model._gamma, model.degree, model.coef0)
    findings = kernel_findings(kernel, data)
    w = model.coef_ if kernel == data.kernel == Linear() else None
    rows = _support_rows(model, data)
    return Candidate(w=w, b=model.intercept_, dual_coef=model.dual_coef_, support=rows), findings


def _support_rows(model: Any, data: Instance) -> Index:
    """scikit-learn numbers the support among the rows of non-zero weight."""
    signs = np.sign(dense(model.dual_coef_)).ravel()
    vectors = dense(model.support_vectors_)
    comparable = vectors.size and vectors.shape[1] == data.X.shape[1]
    for numbering in (np.flatnonzero(data.included), np.arange(data.n)):
        if model.shape_fit_[0] in (len(numbering), data.n) and model.support_.max() < len(
            numbering
        ):
            rows = numbering[model.support_]
            same_rows = not comparable or np.allclose(
                vectors, dense(data.X[rows]), SINGLE_ROUNDING, 0
            )
            if same_rows and (signs * data.y[rows] >= 0).all():
                return rows
    raise InputError(
        "The model's support vectors are not the problem's rows. "
        "Fit it on the same X, y and weights, in the same order."
    )


def _from_linear(model: Any, data: Instance) -> tuple[Candidate, list[Finding]]:
    if not isinstance(data.kernel, Linear):
        raise InputError(
            f"The model is linear, but the problem has {data.kernel!r}. Use one kernel."
        )
    findings = []
    if getattr(model, "loss", None) == "squared_hinge" and loss_of(data) == "hinge":
        findings.append(Finding("squared_hinge", "The model is set to loss='squared_hinge'."))
    if not getattr(model, "fit_intercept", True):
        if data.intercept != "none":
            findings.append(Finding("no_intercept", "The model is set to fit_intercept=False."))
    elif type(model).__name__ == "LinearSVC" and (data.intercept, model.intercept_scaling) != (
        "penalized",
        1,
    ):
        scaled = "b" if model.intercept_scaling == 1 else f"(b/{model.intercept_scaling:g})"
        message = f"LinearSVC adds ½{scaled}² to its objective."
        findings.append(Finding("penalized_intercept", message))
    return Candidate(w=model.coef_, b=model.intercept_), findings
