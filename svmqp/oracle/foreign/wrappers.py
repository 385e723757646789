"""Reach the SVM inside pipelines and searches, with the rows that it was given."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.oracle.foreign.planes import SINGLE_ROUNDING
from svmqp.oracle.foreign.readers import TrainedByLibsvm, lineage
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


def training_rows(name: str, step: Any, X: Any, y: Any) -> Any:
    """A clone shows whether `fit_transform` differs, and supplies it if it is the same fit."""
    from sklearn.base import TransformerMixin, clone

    rows = step.transform(copy.deepcopy(X))  # a step may work in place
    own = getattr(type(step), "fit_transform", TransformerMixin.fit_transform)
    if not hasattr(step, "get_params") or not _may_differ(own):
        return rows
    twin = clone(step)
    unseeded = [k for k, v in twin.get_params().items() if k.endswith("random_state") and v is None]
    twin.set_params(**dict.fromkeys(unseeded, 0))  # None would draw from NumPy's global state
    fitted, repeated = twin.fit_transform(copy.deepcopy(X), y), twin.transform(copy.deepcopy(X))
    if _same(fitted, repeated):
        return rows
    if _same(repeated, rows):
        return fitted
    reason, remedy = (
        ("it is random", f"Fit it with an integer for {', '.join(unseeded)}")
        if unseeded
        else ("a new fit to X gives another result", "Give its training rows")
    )
    raise InputError(
        f"{type(step).__name__}, in the step {name!r}, gives other rows in fitting than "
        f"afterwards, and they cannot be recovered because {reason}. {remedy}, or keep what "
        "fit_transform returns and audit the last step on that."
    )


def _may_differ(fit_transform: Any) -> bool:
    """The default is fit, then transform."""
    return bool(fit_transform.__qualname__ != "TransformerMixin.fit_transform")


def _same(one: Any, other: Any) -> bool:
    if np.shape(one) != np.shape(other):
        return False
    try:
        one, other = (
            sp.csr_array(a if sp.issparse(a) else np.asarray(a, float), dtype=float, copy=True)
            for a in (one, other)
        )
    except (TypeError, ValueError):  # text, for a later step to encode
        one, other = (np.asarray(a, object).astype(str) for a in (one, other))
        return np.array_equal(one, other)
    for each in (one, other):  # a later step may fill the gaps
        each.data[~np.isfinite(each.data)] = 0
    return bool(abs(one - other).max() <= SINGLE_ROUNDING * abs(one).max())
