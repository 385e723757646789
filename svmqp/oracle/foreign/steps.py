"""The rows that a pipeline's step passed on in fitting, which `transform` need not repeat."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.oracle.foreign.planes import SINGLE_ROUNDING
from svmqp.support.errors import InputError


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
