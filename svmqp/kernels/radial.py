"""Kernels of the distance ‖x − z‖. All are strictly positive definite, with K(x, x) = 1."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from svmqp.kernels.base import Kernel
from svmqp.kernels.gram import Gram, compact
from svmqp.support.arrays import Matrix, Rows, Vector, centre_of, dense, squared_norms
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number

# Expanding ‖x − z‖² = ‖x‖² + ‖z‖² − 2x·z errs by about ε‖x‖², from the centre and in the kernel's
# own unit of length. Where K·‖x‖² is above this, the true difference is taken instead.
SAFE_SQUARED_NORM = 64.0
EXPANSION_UNITS = 64  # rounding errors of ‖x‖² that may be in the expansion
MANY_REPAIRS = 1 / 16  # of a tile: then all its differences are taken
NEGLIGIBLE_EXPONENT = -80.0  # solvers stop here, since subnormal numbers are very slow
FEW_COLUMNS = 16  # up to here, true differences are as fast as repairing an expansion


class Radial(Kernel):
    """K(x, z) = profile(−rate·‖x − z‖²)."""

    has_exact_values = True
    is_strictly_positive = True

    _smooth = True  # the profile has a finite slope at 0, so it does not magnify rounding

    _negligible = -np.inf  # the t below which a solver need not tell K from 0

    @property
    @abstractmethod
    def _rate(self) -> float: ...

    @abstractmethod
    def _profile(self, t: Matrix) -> Matrix:
        """K at t = −rate·‖x − z‖², overwriting t."""

    def _exponent(self, K: Any) -> Any:
        """The inverse of `_profile`, for a smooth one."""
        raise NotImplementedError

    def gram(self, A: Rows, B: Rows) -> Gram:
        return self._gram(*compact(A, B), np.float64, -np.inf)

    def diagonal(self, X: Rows) -> Vector:
        return np.ones(X.shape[0])

    def working_gram(self, X: Rows, dtype: type) -> Gram:
        return self._gram(*compact(X, X), dtype, self._negligible)

    def _gram(self, A: Rows, B: Rows, dtype: type, least: float) -> Gram:
        """(x, ‖x‖², 1)·(2z, −1, −‖z‖²) gives a whole tile of −‖x − z‖² in one product."""

        def profile(t: Matrix) -> Matrix:
            return self._profile(t.clip(least, 1.0, out=t) if least > -np.inf else t)

        def from_differences(left: Rows, right: Rows) -> Matrix:
            return profile((-self._rate * squared_distances(left, right)).astype(dtype, copy=False))

        plain = Gram(A, B, from_differences, nonnegative=True, dtype=dtype)
        if not self._smooth or sp.issparse(A) or max(len(A), len(B)) * np.finfo(dtype).eps > 1:
            return plain
        centre, unit = centre_of(B), math.sqrt(self._rate)
        with np.errstate(over="ignore"):
            left = _with_norms((A - centre) * unit)
            right = left if A is B else _with_norms((B - centre) * unit)
        if not (largest := max(left[:, -2].max(), right[:, -2].max())) < np.finfo(dtype).max ** 0.5:
            return plain
        partner: Matrix = np.hstack([2 * right[:, :-2], -right[:, :-3:-1]], dtype=dtype)
        left = left.astype(dtype, copy=False)
        if largest <= SAFE_SQUARED_NORM / 4:  # then no t is below the least either
            return replace(
                plain, left=left, right=partner, evaluate=lambda u, v: self._profile(u @ v.T)
            )

        def repaired(u: Matrix, v: Matrix) -> Matrix:
            t, norms = u @ v.T, u[:, -4]
            if len(far := np.flatnonzero(norms > SAFE_SQUARED_NORM)):
                # With a large ‖z‖ and a small ‖x‖, K is too small to matter.
                limits = self._exponent(SAFE_SQUARED_NORM / 4 / norms[far])
                limits -= EXPANSION_UNITS * np.finfo(dtype).eps * norms[far]
                near = (t if len(far) == len(t) else t[far]) > limits[:, None]
                i, j = np.divmod(np.flatnonzero(near), len(v))
                rows, columns = u[far, -2].astype(np.intp), v[:, -1].astype(np.intp)
                if len(i) > MANY_REPAIRS * t.size:
                    t[far] = -self._rate * squared_distances(A[rows], B[columns])
                elif len(i):
                    t[far[i], j] = -self._rate * squared_norms(A[rows[i]] - B[columns[j]])
            return profile(t)

        # Each row carries its number, in a column that the other side multiplies by 0.
        numbers = (np.outer(np.arange(len(X)), e) for X, e in ((A, [1, 0]), (B, [0, 1])))
        left, partner = (
            np.hstack(pair, dtype=dtype) for pair in zip((left, partner), numbers, strict=True)
        )
        return replace(plain, left=left, right=partner, evaluate=repaired)

    def _check_rate(self) -> None:
        if not 1e-300 < self._rate < 1e300:
            raise InputError(f"{self!r} is beyond float64. Scale X and use a moderate width.")


@dataclass(frozen=True, init=False)
class Gaussian(Radial):
    """K(x, z) = exp(−γ‖x − z‖²) = exp(−‖x − z‖²/2σ²). Give exactly one of γ and σ."""

    gamma: float
    _negligible = NEGLIGIBLE_EXPONENT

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

    def _exponent(self, K: Any) -> Any:
        return np.log(K)


@dataclass(frozen=True, kw_only=True)
class Laplacian(Radial):
    """K(x, z) = exp(−γ‖x − z‖), with the Euclidean norm."""

    gamma: float
    _smooth, _negligible = False, -(NEGLIGIBLE_EXPONENT**2)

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

    def _exponent(self, K: Any) -> Any:
        return 1 - 1 / K


def squared_distances(A: Rows, B: Rows) -> Matrix:
    """‖Aᵢ − Bⱼ‖², each with a small relative error however close the rows are."""
    if not sp.issparse(A) and A.shape[1] <= FEW_COLUMNS:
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
