"""Read other libraries' fitted models. Their conventions and traps stay in this file."""

from __future__ import annotations

import math
from dataclasses import asdict, is_dataclass, replace
from typing import Any

import numpy as np

from svmqp.kernels import Gaussian, Kernel, Linear, Polynomial, Radial
from svmqp.machines.tasks import Classifier, Detector, Regressor
from svmqp.oracle.candidate import SIX_DIGITS, VALUES, Candidate, Claim, Finding, loss_of
from svmqp.oracle.completion import evaluate, plane_objective
from svmqp.oracle.rivals import LOSSES
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.support.arrays import Index, dense
from svmqp.support.errors import InputError

SINGLE_ROUNDING = 1e-6  # the model may have been fitted to the rows in float32
TASKS = {Classifier: "a classifier", Regressor: "a regressor", Detector: "a novelty detector"}


def as_candidate(model: Any, data: Instance) -> tuple[Candidate, list[Finding]]:
    """The answer that `model` holds, and where its own settings differ from the problem's."""
    if isinstance(model, Candidate):
        return model, []
    if isinstance(model, Solution):
        _require_task(_task(model.formulation.machine), data)
        return _from_solution(model), []
    if hasattr(model, "as_candidate"):
        tasks = {"one_class": Detector, "epsilon_svr": Regressor, "nu_svr": Regressor}
        _require_task(tasks.get(model.svm_type, Classifier), data)
        answer, findings = model.as_candidate(data), kernel_findings(model.kernel, data)
    else:
        answer, findings = _from_estimator(model, data)
    return _in_raw_scale(answer, data), findings


def _task(machine: Any) -> type | None:
    return next((task for task in TASKS if isinstance(machine, task)), None)


def _require_task(task: type | None, data: Instance) -> None:
    if task in TASKS and (wanted := _task(data.machine)) in TASKS and task is not wanted:
        raise InputError(
            f"The model is {TASKS[task]}, but {type(data.machine).__name__} is {TASKS[wanted]}. "
            "Audit it against a machine of its own kind."
        )


def _from_solution(solution: Solution) -> Candidate:
    spread, values = solution.formulation.machine.spread, solution.evaluation.values
    parts: dict[str, Any] = {spread: values[spread]} if spread in VALUES else {}
    name = "alpha" if hasattr(solution, "classes") else "dual_coef"
    parts[name] = getattr(solution, name)
    return Candidate(w=getattr(solution, "w", None), b=solution.b, **parts)


def _from_estimator(model: Any, data: Instance) -> tuple[Candidate, list[Finding]]:
    if not (
        hasattr(model, "intercept_") and (hasattr(model, "support_") or hasattr(model, "coef_"))
    ):
        raise InputError(
            "The candidate must be a svmqp.Candidate, or a fitted model such as SVC or SVR (out of "
            f"its pipeline, if any), but this {type(model).__name__} is neither."
        )
    marks = {"classes_": Classifier, "offset_": Detector}
    _require_task(
        next((task for mark, task in marks.items() if hasattr(model, mark)), Regressor), data
    )
    if hasattr(model, "classes_") and not np.array_equal(model.classes_, data.labels):
        raise InputError(
            f"The model has the classes {model.classes_.tolist()}, but the problem has "
            f"{data.labels.tolist()}. Fit it on the same two labels."
        )
    return _from_svc(model, data) if hasattr(model, "dual_coef_") else _from_linear(model, data)


def _in_raw_scale(answer: Candidate, data: Instance) -> Candidate:
    """A library's classifier has its margins at ±1. Where they belong at ±ρ, Σα = νn tells ρ."""
    if data.classes is None or data.machine.spread != "rho":
        return answer
    claim = replace(Claim.of(answer, data), spread=1.0)
    if claim.coef is not None:
        wanted, found = float(np.abs(data.terms.sums).sum()), float(claim.coef @ data.terms.sign)
    else:  # the objective of ρ times the plane is ½ρ²‖w‖² − ρ·wanted
        plane = evaluate(data, claim)
        found = plane.w_norm_squared
        wanted = max(found / 2 - plane_objective(plane), 0.0)
    claim = claim.times(wanted / found) if found else claim
    return Candidate(w=claim.w, b=claim.b, dual_coef=claim.coef, rho=claim.spread)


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
        if model.shape_fit_[0] in (len(numbering), data.n) and model.support_.max(initial=0) < len(
            numbering
        ):
            rows = numbering[model.support_]
            same_rows = not comparable or np.allclose(
                vectors, dense(data.X[rows]), SINGLE_ROUNDING, 0
            )
            alpha = data.machine.alpha(signs, data.y[rows])
            # Where ν leaves no margin, the ρ that NuSVC divides by is noise of either sign.
            if same_rows and ((alpha >= 0).all() or (data.machine.spread and (alpha <= 0).all())):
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
    findings, name = [], type(model).__name__
    if (loss := getattr(model, "loss", None)) == f"squared_{loss_of(data)}" and loss in LOSSES:
        findings.append(Finding(LOSSES[loss].code, f"The model is set to loss={loss!r}."))
    if not getattr(model, "fit_intercept", True):
        if data.intercept != "none":
            findings.append(Finding("no_intercept", "The model is set to fit_intercept=False."))
    elif name in ("LinearSVC", "LinearSVR") and (
        data.intercept != "penalized" or model.intercept_scaling != 1
    ):
        scaled = "b" if model.intercept_scaling == 1 else f"(b/{model.intercept_scaling:g})"
        message = f"{name} adds ½{scaled}² to its objective."
        findings.append(Finding("penalized_intercept", message))
    return Candidate(w=model.coef_, b=model.intercept_), findings
