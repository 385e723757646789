"""Kernels that the user supplies, and Mercer's condition, which they must meet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from svmqp.arrays import EPS, Index, Matrix, Rows, dense, spread
from svmqp.errors import InputError
from svmqp.inputs import as_floats, as_rows
from svmqp.kernels.base import Kernel
from svmqp.kernels.gram import Gram

MERCER_ROWS = 5000  # a callable is tested on at most this many rows


@dataclass(frozen=True)
class Precomputed(Kernel):
    """X is itself the n × n Gram matrix. Predictions take the m × n matrix K(new, training)."""

    def gram(self, A: Rows, B: Rows) -> Gram:
        if A.shape[1] != B.shape[0]:
            raise InputError(
                f"A precomputed kernel needs one column per training row ({B.shape[0]}), but the "
                f"matrix has shape {A.shape}. Pass the square Gram matrix K(X, X) as X."
            )
        return Gram(A, np.arange(B.shape[0]), _pick_columns)

    def validate(self, X: Rows) -> None:
        _require_mercer(self.gram(X, X).block())

    def restrict(self, X: Rows, rows: Index) -> Rows:
        return X[np.ix_(rows, rows)]


@dataclass(frozen=True)
class Function(Kernel):
    """A callable k(A, B) that returns the matrix K(Aᵢ, Bⱼ)."""

    function: Callable[[Any, Any], Any]

    def __repr__(self) -> str:
        return f"callable {getattr(self.function, '__name__', type(self.function).__name__)}"

    def gram(self, A: Rows, B: Rows) -> Gram:
        return Gram(A, B, self._evaluate, thread_safe=False)

    def _evaluate(self, A: Rows, B: Rows) -> Matrix:
        tile = as_floats("The kernel's result", dense(self.function(A, B)))
        if tile.shape != (A.shape[0], B.shape[0]):
            raise InputError(
                f"The kernel returned shape {tile.shape} for {A.shape[0]} and {B.shape[0]} rows. "
                "k(A, B) must return the whole matrix K(A[i], B[j])."
            )
        return tile

    def validate(self, X: Rows) -> None:
        rows = spread(X.shape[0], MERCER_ROWS)
        _require_mercer(self.gram(X, X).block(rows, rows))


def as_kernel(kernel: Any) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel) and not isinstance(kernel, type):
        return Function(kernel)
    raise InputError(
        "kernel must be an object such as svmqp.Linear() or svmqp.Gaussian(gamma=1), "
        f"or a callable k(A, B), not {kernel!r}."
    )


@dataclass(frozen=True)
class MercerReport:
    """Mercer's condition on a set of rows. True when it holds, up to `tolerance`."""

    asymmetry: float
    """max |Kᵢⱼ − Kⱼᵢ|."""
    min_eigenvalue: float
    tolerance: float

    @property
    def symmetric(self) -> bool:
        return self.asymmetry <= self.tolerance

    @property
    def positive_semidefinite(self) -> bool:
        return self.min_eigenvalue >= -self.tolerance

    def __bool__(self) -> bool:
        return self.symmetric and self.positive_semidefinite


def check_mercer(kernel: Any, X: Any) -> MercerReport:
    """Test whether K(X, X) is symmetric and positive semidefinite, up to rounding."""
    X = as_rows("X", X)
    K = as_kernel(kernel).gram(X, X).block()
    return MercerReport(float(np.abs(K - K.T).max()), _min_eigenvalue(K), _rounding_level(K))


def _require_mercer(K: Matrix) -> None:
    tolerance = _rounding_level(K)
    asymmetry = np.abs(K - K.T)
    if asymmetry.max() > tolerance:
        i, j = np.unravel_index(asymmetry.argmax(), K.shape)
        raise InputError(
            f"The Gram matrix is not symmetric: row {i}, column {j} holds {K[i, j]}, and row {j}, "
            f"column {i} holds {K[j, i]}. Correct the kernel, or use (K + K.T)/2."
        )
    lifted = asymmetry  # reuse the memory
    lifted[:] = K
    lifted[np.diag_indices_from(K)] += tolerance
    if scipy.linalg.lapack.dpotrf(lifted.T, lower=True, overwrite_a=True)[1]:
        lowest = _min_eigenvalue(K)
        if lowest < -tolerance:
            raise InputError(
                f"The Gram matrix is indefinite: its smallest eigenvalue is {lowest:.3g}, so it "
                "fails Mercer's condition and the problem is not convex. Use a positive "
                f"semidefinite kernel computed in float64, or add {-1.1 * lowest:.3g} to the "
                "diagonal."
            )


def _rounding_level(K: Matrix) -> float:
    return float(32 * EPS * max(len(K), 128) * max(K.max(), -K.min()))


def _min_eigenvalue(K: Matrix) -> float:
    return float(scipy.linalg.eigvalsh((K + K.T) / 2, subset_by_index=[0, 0])[0])


def _pick_columns(rows: Rows, columns: Index) -> Matrix:
    return dense(rows[:, columns])
