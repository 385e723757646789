"""Find the SVM inside pipelines and searches, and the rows that it was fitted to."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.oracle.foreign.planes import SINGLE_ROUNDING
from svmqp.oracle.foreign.readers import TrainedByLibsvm, lineage
from svmqp.support.errors import InputError


def under_common_names(model: Any) -> Any:
    """Return the model, with scikit-learn's attribute names if it came from `svm_train`."""
    return TrainedByLibsvm(model) if hasattr(model, "get_sv_indices") else model


def unwrapped(model: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Return the innermost model, and X as the steps before it transformed it in fitting."""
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
            X = _training_rows(name, step, X, y)
        except NotFittedError:
            raise InputError(f"The step {name!r} is not fitted. Fit the pipeline.") from None
    return last, X


def _require_repeatable(name: str, step: Any) -> None:
    """Raise InputError for a step that draws or holds out rows in fitting, and keeps no record."""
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


def _training_rows(name: str, step: Any, X: Any, y: Any) -> Any:
    """Return the rows that a fitted step passed on in fitting, or raise InputError.

    A step's own `fit_transform` may differ from `transform`. A clone shows whether it does, and
    supplies those rows if it comes to the same fit.
    """
    from sklearn.base import TransformerMixin, clone

    rows = step.transform(copy.deepcopy(X))  # a step may work in place
    own = getattr(type(step), "fit_transform", TransformerMixin.fit_transform)
    if not hasattr(step, "get_params") or own.__qualname__ == "TransformerMixin.fit_transform":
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


def _same(one: Any, other: Any) -> bool:
    """Whether two outputs of a step agree to float32's precision. NaN and inf count as 0."""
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
