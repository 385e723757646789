"""Reach the SVM inside pipelines and searches, with the rows that it was given."""

from __future__ import annotations

from typing import Any

from svmqp.oracle.foreign.libsvm import TrainedByLibsvm
from svmqp.oracle.foreign.readers import lineage
from svmqp.oracle.foreign.steps import training_rows
from svmqp.support.errors import InputError


def under_common_names(model: Any) -> Any:
    return TrainedByLibsvm(model) if hasattr(model, "get_sv_indices") else model


def unwrapped(model: Any, X: Any, y: Any) -> tuple[Any, Any]:
    for key in lineage(model):
        if key in WRAPPERS:
            return unwrapped(*WRAPPERS[key](model, X, y), y)
    return under_common_names(model), X


def _last_step(pipeline: Any, X: Any, y: Any) -> tuple[Any, Any]:
    from sklearn.exceptions import NotFittedError

    *before, (_, last) = pipeline.steps
    for name, step in before:
        if step is None or isinstance(step, str):  # "passthrough"
            continue
        _require_repeatable(name, step)
        try:
            X = training_rows(name, step, X, y)
        except NotFittedError:
            raise InputError(f"The step {name!r} is not fitted. Fit the pipeline.") from None
    return last, X


def _require_repeatable(name: str, step: Any) -> None:
    """These draw or hold out rows in fitting, and keep no record of which."""
    inner = step.get_params(deep=True).values() if hasattr(step, "get_params") else ()
    for each in (step, *inner):
        if hasattr(each, "fit_resample") or ("sklearn", "TargetEncoder") in lineage(each):
            raise InputError(
                f"{type(each).__name__}, in the step {name!r}, gives other rows in fitting than "
                "afterwards. Audit the last step on the rows that it was fitted to."
            )


def _best(search: Any, X: Any, y: Any) -> tuple[Any, Any]:
    if not hasattr(search, "best_estimator_"):
        raise InputError(f"This {type(search).__name__} holds no model. Fit it, with refit=True.")
    return search.best_estimator_, X


WRAPPERS = {
    ("sklearn", "Pipeline"): _last_step,
    ("sklearn", "BaseSearchCV"): _best,
    ("sklearn", "FrozenEstimator"): lambda frozen, X, y: (frozen.estimator, X),
}
