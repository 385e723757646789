"""Kernels that the user supplies, and Mercer's condition, which they must meet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from svmqp.kernels.base import Kernel
from svmqp.kernels.gram import Gram
from svmqp.support.arrays import EPS, Index, Matrix, Rows, dense, spread
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_floats, as_rows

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
        try:
            result = self.function(A, B)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The kernel failed on matrices of shapes {A.shape} and {B.shape} ({error}). "
                "k(A, B) must return the whole matrix K(A[i], B[j])."
            ) from error
        tile = as_floats("The kernel's result", dense(result))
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
    """Mercer's condition on a set of rows. True when it holds up to rounding."""

    symmetric: bool
    positive_semidefinite: bool
    asymmetry: float
    """max |Kᵢⱼ − Kⱼᵢ|."""
    min_eigenvalue: float

    def __bool__(self) -> bool:
        return self.symmetric and self.positive_semidefinite


def check_mercer(kernel: Any, X: Any) -> MercerReport:
    """Test whether K(X, X) is symmetric and positive semidefinite, up to rounding."""
    X = as_rows("X", X)
    K = as_kernel(kernel).gram(X, X).block()
    unit = _at_unit_diagonal(K)
    symmetric, asymmetry = _worst_asymmetry(unit) is None, float(np.abs(K - K.T).max())
    return MercerReport(
        symmetric, _is_semidefinite((unit + unit.T) / 2), asymmetry, _min_eigenvalue(K)
    )


def _require_mercer(K: Matrix) -> None:
    unit = _at_unit_diagonal(K)
    if (place := _worst_asymmetry(unit)) is not None:
        i, j = place
        raise InputError(
            f"The Gram matrix is not symmetric: row {i}, column {j} holds {K[i, j]}, and row {j}, "
            f"column {i} holds {K[j, i]}. Correct the kernel, or use (K + K.T)/2."
        )
    if not _is_semidefinite(unit):
        raise InputError(
            f"The Gram matrix is indefinite: its smallest eigenvalue is {_min_eigenvalue(K):.3g}, "
            "so it fails Mercer's condition and the problem is not convex. Use a positive "
            "semidefinite kernel, computed in float64, or add more than that to the diagonal."
        )


def _at_unit_diagonal(K: Matrix) -> Matrix:
    """So that a large row cannot hide a small row's fault. A row near zero is only rounding."""
    sizes = np.abs(K.diagonal())
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    norms = np.sqrt(np.maximum(sizes, typical / 100))
    return K / norms / norms[:, None]


def _worst_asymmetry(unit: Matrix) -> tuple[int, int] | None:
    difference = unit - unit.T
    worst = int(difference.argmax())
    return divmod(worst, len(unit)) if difference.flat[worst] > _rounding_level(unit) else None


def _is_semidefinite(unit: Matrix) -> bool:
    """Overwrites its argument."""
    unit[np.diag_indices_from(unit)] += _rounding_level(unit)
    return not scipy.linalg.lapack.dpotrf(unit.T, lower=True, overwrite_a=True)[1]


def _rounding_level(unit: Matrix) -> float:
    return 32 * EPS * max(len(unit), 128)


def _min_eigenvalue(K: Matrix) -> float:
    return float(scipy.linalg.eigvalsh((K + K.T) / 2, subset_by_index=[0, 0])[0])


def _pick_columns(rows: Rows, columns: Index) -> Matrix:
    return dense(rows[:, columns])
