"""A svmqp kernel from scikit-learn's `kernel`, `gamma`, `degree` and `coef0`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp import kernels
from svmqp.support import inputs
from svmqp.support.arrays import Rows, Vector, squared_norms
from svmqp.support.errors import InputError
from svmqp.support.objects import ObjectRows

ROUNDING_VARIANCE = 1e-28  # of the mean's square: what rounding leaves of a constant X


def resolved_gamma(model: Any, X: Rows, weights: Vector) -> float:
    """ "scale" counts the weights, so that they equal repeated rows."""
    if not isinstance(gamma := model.gamma, str):
        is_unused = not isinstance(model.kernel, str) or model.kernel in ("linear", "precomputed")
        return inputs.positive_number("gamma", gamma, zero=is_unused)
    if inputs.one_of("gamma", gamma, ("scale", "auto")) == "auto" or isinstance(X, ObjectRows):
        return 1 / X.shape[1]
    with np.errstate(all="ignore"):
        mean, variance = _moments(X, weights)
        if not np.isfinite(variance):
            raise InputError("The variance of X overflows float64. Scale X.")
        is_constant = variance <= ROUNDING_VARIANCE * mean * mean
        return 1.0 if is_constant else 1 / X.shape[1] / variance


def _moments(X: Rows, weights: Vector) -> tuple[float, float]:
    """The weighted mean and variance of all the entries."""
    shares = weights / weights.sum() / X.shape[1]
    mean = float((shares @ X).sum())
    if sp.issparse(X):
        rows = sp.csr_array(X, copy=True)
        rows.data -= mean
        zeros = X.shape[1] - np.diff(rows.indptr)
        variance = shares @ (squared_norms(rows) + zeros * mean * mean)
    else:
        variance = shares @ squared_norms(X - mean)
    return mean, float(variance)


def resolved_kernel(model: Any, gamma: float) -> kernels.Kernel:
    kernel, settings = model.kernel, (model.gamma, model.degree, model.coef0)
    if isinstance(kernel, kernels.Kernel) and settings != ("scale", 3, 0):
        raise InputError(f"{kernel!r} has its own parameters. Leave out gamma, degree and coef0.")
    if not isinstance(kernel, str):
        return kernels.as_kernel(kernel)
    makers = {
        "linear": kernels.Linear,
        "poly": lambda: kernels.Polynomial(model.degree, gamma=gamma, offset=model.coef0),
        "rbf": lambda: kernels.Gaussian(gamma=gamma),
        "laplacian": lambda: kernels.Laplacian(gamma=gamma),
        "cauchy": lambda: kernels.Cauchy(sigma=1 / math.sqrt(gamma)),
        "precomputed": kernels.Precomputed,
    }
    return makers[inputs.one_of("kernel", kernel, list(makers))]()
