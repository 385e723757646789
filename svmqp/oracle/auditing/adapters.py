"""Turn whatever `audit` is given into a Candidate, and compare its settings with the problem."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.data.tasks import CLASSIFICATION, DETECTION, MULTICLASS, REGRESSION, Task
from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Kernel, Linear, Polynomial, Radial
from svmqp.oracle.candidate import VALUES, Candidate, Finding
from svmqp.oracle.causes.search import topic
from svmqp.oracle.foreign import planes
from svmqp.oracle.foreign.differences import differences, kernel_findings
from svmqp.oracle.foreign.readers import libsvm_kernel, settings_of, under_common_names
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError, applicable
from svmqp.terms.instance import Instance

TASK_NOUNS: dict[Task, str] = {
    CLASSIFICATION: "a classifier",
    MULTICLASS: "a Multiclass machine",
    REGRESSION: "a regressor",
    DETECTION: "a novelty detector",
}
KERNEL_MODEL = ("dual_coef_", "support_", "kernel", "_gamma", "degree", "coef0")
FILE_TASKS = {"one_class": DETECTION, "epsilon_svr": REGRESSION, "nu_svr": REGRESSION}


def as_candidate(model: Any, data: TrainingSet) -> tuple[Candidate, list[Finding]]:
    """Return the answer that `model` holds, and where its settings differ from the problem's."""
    if isinstance(model, Candidate):
        return model, []
    if isinstance(model, Solution):
        _require_task(model.formulation.instance.task, data)
        return _from_solution(model), []
    read = _from_file if hasattr(model, "as_candidate") else _from_estimator
    answer, findings = read(under_common_names(model), data)
    return planes.in_raw_scale(answer, data), findings


def ruled_out(model: Any, data: Instance, declared: list[Finding]) -> set[str]:
    """Return the topics that need no search, because the model's settings match the problem's."""
    model, known = under_common_names(model), set()
    settings = settings_of(model, data.n)
    if settings and (settings.unknown or settings.unmodelled):
        return set()
    kernel = settings.kernel if settings else getattr(model, "kernel", None)
    if all(isinstance(each, Polynomial | Radial) for each in (kernel, data.kernel)):
        known.add("kernel")
    if settings:
        known.add("intercept")
        if type(settings.machine) is type(data.machine) and not data.hard:
            known.add("loss")
            known |= {f"wrong_{name}" for name in vars(data.machine) if settings.keeps_numbers}
    return known - set(map(topic, declared))


def _require_task(task: Task, data: TrainingSet) -> None:
    if task != data.task:
        raise InputError(
            f"The model is {TASK_NOUNS[task]}, but {data.title} is {TASK_NOUNS[data.task]}. "
            "Audit it against a machine of its own kind."
        )


def _from_solution(solution: Solution) -> Candidate:
    values = solution.plane.values
    spread = solution.data.machine.spread if isinstance(solution.data, Instance) else None
    parts: dict[str, Any] = (
        {spread: values[spread]} if spread in VALUES and spread in values else {}
    )
    parts |= applicable(solution, ["w"])
    if solution.formulation.side is not None or solution.plane.objective_scale == 1:
        parts |= applicable(solution, ["dual_coef" if solution.data.classes is None else "alpha"])
    elif "w" not in parts:  # its multipliers are those of another objective
        parts["expansion"] = solution.expansion
    return Candidate(b=solution.b, **parts)


def _from_file(model: Any, data: TrainingSet) -> tuple[Candidate, list[Finding]]:
    """Do `as_candidate` for a model that was read from a LIBSVM or LIBLINEAR file."""
    _require_task(FILE_TASKS.get(model.svm_type, CLASSIFICATION), data)
    numbered = data
    if not isinstance(data.columns, range):  # X is not from a file: number it as the model does
        first = model.features.start
        numbered = replace(data, columns=range(first, first + data.X.shape[1]))
    answer = planes.from_decision_value(model.as_candidate(numbered), data)
    if (settings := settings_of(model, data.n)) and isinstance(data.kernel, Linear):
        return answer, differences(settings, answer, data)
    return answer, kernel_findings(model.kernel, data)


def _from_estimator(model: Any, data: TrainingSet) -> tuple[Candidate, list[Finding]]:
    """Do `as_candidate` for a model with scikit-learn's attributes."""
    _require_fitted_to(model, data)
    settings, findings = settings_of(model, data.n), []
    if all(hasattr(model, name) for name in (["dual_coef_"] if settings else KERNEL_MODEL)):
        kernel: Kernel | None
        if settings:
            kernel = settings.kernel
        else:  # a class that copies scikit-learn's attributes probably means the same by them
            kernel = libsvm_kernel(model.kernel, model._gamma, model.degree, model.coef0)
        findings = kernel_findings(kernel, data)
        labels = None if data.classes is None else data.targets
        rows = planes.support_rows(model, data.X, data.included, labels)
        ((_, answer),) = planes.expansions(model, rows, kernel if kernel == data.kernel else None)
        findings += planes.misnumbering(model, rows, data.n)
    elif not hasattr(model, "coef_"):
        raise InputError(
            f"This {type(model).__name__} has no coef_, and not all of {', '.join(KERNEL_MODEL)}. "
            "Give its answer as a svmqp.Candidate."
        )
    elif isinstance(data.kernel, Linear):
        answer = Candidate(w=model.coef_, b=model.intercept_)
    else:
        raise InputError(
            f"The model is linear, but the problem has {data.kernel!r}. Use one kernel."
        )
    if settings is None:
        return answer, findings
    if settings.unknown:
        message = f"svmqp does not know what {', '.join(settings.unknown)} does to the problem."
        warnings.warn(f"{message} The model is judged on its numbers.", stacklevel=4)
    return answer, findings + differences(settings, answer, data)


def _require_fitted_to(model: Any, data: TrainingSet) -> None:
    """Raise InputError unless this is a fitted SVM with the problem's task and classes."""
    if not (
        hasattr(model, "intercept_") and (hasattr(model, "support_") or hasattr(model, "coef_"))
    ):
        raise InputError(
            "The candidate must be a svmqp.Candidate, or a fitted model such as SVC or SVR, but "
            f"this {type(model).__name__} is neither. For a pipeline or a search, use audit_model."
        )
    marks: dict[str, Task] = {"classes_": CLASSIFICATION, "offset_": DETECTION}
    regresses = hasattr(model, "__sklearn_tags__") and model.__sklearn_tags__().regressor_tags
    unmarked = REGRESSION if regresses else data.task  # a bare plane fits any
    _require_task(next((task for k, task in marks.items() if hasattr(model, k)), unmarked), data)
    if hasattr(model, "classes_") and not np.array_equal(model.classes_, data.labels):
        raise InputError(
            f"The model has the classes {np.asarray(model.classes_).tolist()}, but the problem has "
            f"{data.labels.tolist()}. Fit it on the same two labels, or use audit_model."
        )
