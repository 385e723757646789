"""Kernels of the distance ‖x − z‖. All are strictly positive definite, with K(x, x) = 1."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from svmqp.kernels.base import Kernel
from svmqp.kernels.gram import Gram, compact
from svmqp.support.arrays import Matrix, Rows, centre_of, dense, squared_norms
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number

# Expanding ‖x − z‖² = ‖x‖² + ‖z‖² − 2x·z errs by about ε‖x‖². It is used as it is while
# ‖x‖², from the centre and in the kernel's own unit of length, stays below this.
SAFE_SQUARED_NORM = 64.0


class Radial(Kernel):
    """K(x, z) = profile(−rate·‖x − z‖²)."""

    _smooth = True  # the profile has a finite slope at 0, so it does not magnify rounding

    @property
    @abstractmethod
    def _rate(self) -> float: ...

    @abstractmethod
    def _profile(self, t: Matrix) -> Matrix:
        """K at t = −rate·‖x − z‖², overwriting t."""

    def gram(self, A: Rows, B: Rows) -> Gram:
        A, B = compact(A, B)
        # In a few dimensions, true differences are as fast.
        expanded = self._expanded(A, B, np.float64) if A.shape[1] > 4 else None
        return expanded or Gram(A, B, self._from_differences, nonnegative=True)

    def rough_gram(self, X: Rows) -> Gram | None:
        return self._expanded(*compact(X, X), np.float32)

    def _expanded(self, A: Rows, B: Rows, dtype: type) -> Gram | None:
        """(x, ‖x‖², 1)·(2z, −1, −‖z‖²) gives a whole tile of −‖x − z‖² in one product."""
        if not self._smooth or sp.issparse(A):
            return None
        centre, unit = centre_of(B), math.sqrt(self._rate)
        with np.errstate(over="ignore"):
            left = _with_norms((A - centre) * unit)
            right = left if A is B else _with_norms((B - centre) * unit)
        if not max(left[:, -2].max(), right[:, -2].max()) <= SAFE_SQUARED_NORM:
            return None
        partner: Matrix = np.hstack([2 * right[:, :-2], -right[:, :-3:-1]], dtype=dtype)
        return Gram(left.astype(dtype, copy=False), partner, self._from_expansion, nonnegative=True)

    def _from_expansion(self, left: Matrix, right: Matrix) -> Matrix:
        return self._profile(left @ right.T)

    def _from_differences(self, A: Rows, B: Rows) -> Matrix:
        return self._profile(-self._rate * squared_distances(A, B))

    def _check_rate(self) -> None:
        if not 1e-300 < self._rate < 1e300:
            raise InputError(f"{self!r} is beyond float64. Scale X and use a moderate width.")


@dataclass(frozen=True, init=False)
class Gaussian(Radial):
    """K(x, z) = exp(−γ‖x − z‖²) = exp(−‖x − z‖²/2σ²). Give exactly one of γ and σ."""

    gamma: float

    def __init__(self, *, sigma: float | None = None, gamma: float | None = None) -> None:
        if (sigma is None) == (gamma is None):
            raise InputError("Gaussian takes exactly one of sigma and gamma; gamma = 1/(2·sigma²).")
        if sigma is None:
            self._store(gamma=positive_number("gamma", gamma))
        else:
            sigma = positive_number("sigma", sigma)
            self._store(gamma=0.5 / sigma / sigma)
        self._check_rate()

    @property
    def sigma(self) -> float:
        return math.sqrt(0.5 / self.gamma)

    @property
    def _rate(self) -> float:
        return self.gamma

    def _profile(self, t: Matrix) -> Matrix:
        return np.exp(t, out=t)


@dataclass(frozen=True, kw_only=True)
class Laplacian(Radial):
    """K(x, z) = exp(−γ‖x − z‖), with the Euclidean norm."""

    gamma: float
    _smooth = False

    def __post_init__(self) -> None:
        self._store(gamma=positive_number("gamma", self.gamma))
        self._check_rate()

    @property
    def _rate(self) -> float:
        return self.gamma * self.gamma

    def _profile(self, t: Matrix) -> Matrix:
        return np.exp(-np.sqrt(-t), out=t)


@dataclass(frozen=True, kw_only=True)
class Cauchy(Radial):
    """K(x, z) = 1/(1 + ‖x − z‖²/σ²)."""

    sigma: float

    def __post_init__(self) -> None:
        self._store(sigma=positive_number("sigma", self.sigma))
        self._check_rate()

    @property
    def _rate(self) -> float:
        return 1 / self.sigma / self.sigma

    def _profile(self, t: Matrix) -> Matrix:
        return np.reciprocal(np.subtract(1, t, out=t), out=t)


def squared_distances(A: Rows, B: Rows) -> Matrix:
    """‖Aᵢ − Bⱼ‖², each with a small relative error however close the rows are."""
    if not sp.issparse(A) and A.shape[1] <= 16:
        return cdist(A, B, "sqeuclidean")
    left, right = (A, B) if sp.issparse(A) else (A - B[0], B - B[0])
    norms = squared_norms(left)[:, None] + squared_norms(right)
    distances = norms - 2 * dense(left @ right.T)
    i, j = np.nonzero(distances < norms / 16)  # where the expansion cancels
    if not sp.issparse(A) and len(i) > distances.size / 8:
        return cdist(A, B, "sqeuclidean")
    for start in range(0, len(i), 1024):
        rows, columns = i[start : start + 1024], j[start : start + 1024]
        distances[rows, columns] = squared_norms(A[rows] - B[columns])
    return distances


def _with_norms(rows: Matrix) -> Matrix:
    return np.column_stack([rows, squared_norms(rows), np.ones(len(rows))])
