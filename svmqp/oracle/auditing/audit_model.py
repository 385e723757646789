"""Audit a fitted model against the problem that its own settings state."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmqp.data.tasks import DETECTION, REGRESSION
from svmqp.kernels import Function, Kernel, Linear, as_kernel
from svmqp.oracle.auditing.audit import audit
from svmqp.oracle.auditing.report import Audit
from svmqp.oracle.candidate import Finding
from svmqp.oracle.foreign.planes import parts_of
from svmqp.oracle.foreign.readers import READERS, ModelSettings, lineage, settings_of, unwrapped
from svmqp.support import inputs, tables
from svmqp.support.arrays import Rows, Vector
from svmqp.support.errors import AuditError, InputError
from svmqp.support.objects import ObjectRows
from svmqp.support.report import Report, Reported


@dataclass(frozen=True, eq=False, repr=False)
class ModelAudit(Reported):
    """The result of `audit_model`: an `Audit` for each problem that the model solved."""

    model: str
    tol: float
    parts: dict[Any, Audit]
    """By pair of labels; by label, for one against the rest; otherwise under "all"."""
    notes: dict[str, str]
    """By name, the settings that do not change the problem, though one might think so."""

    def __bool__(self) -> bool:
        return self.passed

    @property
    def passed(self) -> bool:
        return all(part.passed for part in self.parts.values())

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for part in self.parts.values() for finding in part.findings)

    @property
    def codes(self) -> tuple[str, ...]:
        """The codes of the findings, each once."""
        return tuple(dict.fromkeys(finding.code for finding in self.findings))

    def raise_if_failed(self) -> None:
        """Raise AuditError, with the report as its message, unless every part passed."""
        if not self.passed:
            raise AuditError(str(self), self)

    def to_dict(self) -> dict[str, Any]:
        parts = [{"part": name} | part.to_dict() for name, part in self.parts.items()]
        return vars(self) | {"passed": self.passed, "codes": list(self.codes), "parts": parts}

    def _report(self) -> Report:
        verdicts, findings = [], []
        for name, part in self.parts.items():
            verdict = f"{'passed' if part else 'FAILED'}  error {part.worst_error:.1e}"
            verdicts.append((str(name), f"{verdict}  {part.optimum.formulation!r}"))
            findings += [(str(name), str(finding)) for finding in part.findings]
        title = f"Audit of {self.model} {'passed' if self else 'FAILED'} at tol={self.tol:g}"
        return Report(title, {"": verdicts, "Findings": findings, "Notes": [*self.notes.items()]})


def audit_model(
    fitted: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    tol: float = 1e-3,
    *,
    diagnose: bool | float = True,
) -> ModelAudit:
    """Audit a fitted SVM against the problem that its own settings state.

    Args:
        fitted: The SVM, or a pipeline or search that ends in one.
        X: The rows that it was fitted to.
        y: The targets that it was fitted to. A novelty detector needs none.
        sample_weight: The weights that it was fitted with.
        tol: As in `audit`, for each part.
        diagnose: As in `audit`, for each part.

    Returns:
        A `ModelAudit`, which is true if every part passed.

    Raises:
        InputError: If the model is of an unknown class, is not fitted to this data, or has a
            setting that svmqp cannot model.
    """
    tol = inputs.positive_number("tol", tol)
    tables.require_same_index(X=X, y=y, sample_weight=sample_weight)
    model, X = unwrapped(fitted, X, y)
    name = type(model).__name__
    _require_readable(model, name)
    kernel, rows = _rows(model, X)
    weights = inputs.as_sample_weights(sample_weight, rows.shape[0])
    settings = settings_of(model, len(weights))
    assert settings is not None
    if isinstance(kernel, Function):
        settings = replace(settings, kernel=kernel)
    _require_modelled(settings, name, weights)
    parts = {}
    for part in parts_of(model, settings, rows, _targets(model, settings, y, weights), weights):
        report = audit(part.formulation, part.answer, tol=tol, diagnose=diagnose)
        if part.findings:
            report = replace(report, passed=False, findings=(*part.findings, *report.findings))
        parts[part.name] = report
    return ModelAudit(name, tol, parts, dict(settings.notes))


def _require_readable(model: Any, name: str) -> None:
    if READERS.keys().isdisjoint(lineage(model)) or hasattr(model, "as_candidate"):
        known = ", ".join(each for package, each in READERS if package == "sklearn")
        raise InputError(
            f"audit_model cannot read the settings of a {name}. It reads {known}, svmqp's "
            "estimators and svm_train's result. For others, state the problem and use audit."
        )
    if not hasattr(model, "intercept_"):
        raise InputError(f"This {name} is not fitted. Fit it first.")


def _rows(model: Any, X: Any) -> tuple[Kernel, Rows]:
    """Return the kernel that reads X, and X validated against the columns that the model saw."""
    names = getattr(model, "feature_names_in_", None)
    if names is not None and list(given := tables.column_names(X) or names) != list(names):
        raise InputError(
            f"X has the columns {list(given)}, but the model was fitted to {list(names)}. "
            "Give its training rows."
        )
    own = getattr(model, "kernel", None)
    kernel, rows = (as_kernel(own) if callable(own) else Linear()).read("X", X)
    if not isinstance(rows, ObjectRows) and rows.shape[1] != (
        width := getattr(model, "n_features_in_", rows.shape[1])
    ):
        raise InputError(
            f"X has {rows.shape[1]} columns, but the model was fitted to {width}. "
            "Give its training rows."
        )
    return kernel, rows


def _require_modelled(settings: ModelSettings, name: str, weights: Vector) -> None:
    """Raise InputError if a setting keeps us from stating the model's problem."""
    reasons = dict(settings.unmodelled)
    reasons |= dict.fromkeys(settings.unknown, "svmqp does not know this parameter")
    if settings.hides_class_weight:
        reasons["-w"] = "the model does not keep the class weights"
    if not settings.takes_sample_weight and (weights != 1).any():
        reasons["sample_weight"] = "its library has none"
    if reasons:
        listed = "; ".join(f"{setting} ({reason})" for setting, reason in reasons.items())
        raise InputError(
            f"The problem of this {name} cannot be stated, because of {listed}. "
            "Fit it without, or state the problem yourself and use audit."
        )


def _targets(model: Any, settings: ModelSettings, y: Any, weights: Vector) -> Any:
    """Return y, validated. A classifier's labels must be those that the model was fitted to."""
    if settings.machine.prediction_task == DETECTION:
        return None  # as in its fit, y is ignored
    if y is None:
        raise InputError(f"This {type(model).__name__} was fitted to a y. Give it too.")
    if settings.machine.prediction_task == REGRESSION:
        return inputs.as_vector("y", y, len(weights))
    labels, classes = inputs.as_classes(y, len(weights))
    if not np.array_equal(present := np.unique(labels[weights > 0]), model.classes_):
        which = "" if len(present) == len(classes) else " with any weight"
        raise InputError(
            f"The model has the classes {model.classes_.tolist()}, but y has {present.tolist()}"
            f"{which}. Give its training labels, and drop a class without weight before fitting."
        )
    return labels
