"""Kernels of the distance ‖x − z‖. All are strictly positive definite, with K(x, x) = 1."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace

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
FEW_ROWS = 4  # up to here, true differences take less time than preparing an expansion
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
        """Return K at t = −rate·‖x − z‖². It may overwrite t."""

    def _inverse_profile(self, K: Vector) -> Vector:
        """Return the t at which the kernel equals K. Only smooth profiles need it."""
        raise NotImplementedError

    def gram(self, A: Rows, B: Rows) -> Gram:
        return self._gram(*compact(A, B), np.float64, -np.inf)

    def diagonal(self, X: Rows) -> Vector:
        return np.ones(X.shape[0])

    def working_gram(self, X: Rows, dtype: type) -> Gram:
        return self._gram(*compact(X, X), dtype, self._negligible)

    def _gram(self, A: Rows, B: Rows, dtype: type, least_t: float) -> Gram:
        """Return the lazy K(A, B), in which t = −rate·‖x − z‖² may be clipped at `least_t`.

        Where it is accurate, one product (x, ‖x‖², 1)·(2z, −1, −‖z‖²) of centred and scaled rows
        gives a whole tile of t. Elsewhere the differences x − z are taken.
        """

        def profile(t: Matrix) -> Matrix:
            return self._profile(t.clip(least_t, 1.0, out=t) if least_t > -np.inf else t)

        def from_differences(left: Rows, right: Rows) -> Matrix:
            return profile((-self._rate * squared_distances(left, right)).astype(dtype, copy=False))

        plain = Gram(A, B, from_differences, nonnegative=True, dtype=dtype)
        if not self._smooth or sp.issparse(A) or len(A) <= FEW_ROWS:
            return plain
        if max(len(A), len(B)) * np.finfo(dtype).eps > 1:
            return plain
        centre, unit = centre_of(B), math.sqrt(self._rate)
        with np.errstate(over="ignore"):
            left = _with_norms((A - centre) * unit)
            right = left if A is B else _with_norms((B - centre) * unit)
        if not (largest := max(left[:, -2].max(), right[:, -2].max())) < np.finfo(dtype).max ** 0.5:
            return plain
        right_factor: Matrix = np.hstack([2 * right[:, :-2], -right[:, :-3:-1]], dtype=dtype)
        left = left.astype(dtype, copy=False)
        if largest <= SAFE_SQUARED_NORM / 4:  # then no t is below least_t either
            return replace(
                plain, left=left, right=right_factor, evaluate=lambda u, v: self._profile(u @ v.T)
            )

        def with_exact_near_pairs(u: Matrix, v: Matrix) -> Matrix:
            """Return a tile, with true differences where the expansion cancels too much."""
            t, norms = u @ v.T, u[:, -4]
            if len(far := np.flatnonzero(norms > SAFE_SQUARED_NORM)):
                # With a large ‖z‖ and a small ‖x‖, K is too small to matter.
                limits = self._inverse_profile(SAFE_SQUARED_NORM / 4 / norms[far])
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
        left = np.hstack([left, np.outer(np.arange(len(A)), [1, 0])], dtype=dtype)
        right_factor = np.hstack([right_factor, np.outer(np.arange(len(B)), [0, 1])], dtype=dtype)
        return replace(plain, left=left, right=right_factor, evaluate=with_exact_near_pairs)

    def _check_rate(self) -> None:
        if not 1e-300 < self._rate < 1e300:
            raise InputError(f"{self!r} is beyond float64. Scale X and use a moderate width.")


@dataclass(frozen=True, init=False)
class Gaussian(Radial):
    """The Gaussian (RBF) kernel K(x, z) = exp(−γ‖x − z‖²) = exp(−‖x − z‖²/2σ²).

    Args:
        sigma: The width σ > 0.
        gamma: γ = 1/(2σ²) > 0. Give exactly one of the two.

    Raises:
        InputError: Both or neither are given, or the value is not positive or is beyond float64.
    """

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

    def _inverse_profile(self, K: Vector) -> Vector:
        return np.log(K)


@dataclass(frozen=True, kw_only=True)
class Laplacian(Radial):
    """The Laplacian kernel K(x, z) = exp(−γ‖x − z‖), with the Euclidean norm.

    Args:
        gamma: γ > 0.

    Raises:
        InputError: γ is not positive, or γ² is beyond float64.
    """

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
    """The Cauchy kernel K(x, z) = 1/(1 + ‖x − z‖²/σ²).

    Args:
        sigma: The width σ > 0.

    Raises:
        InputError: σ is not positive, or σ² is beyond float64.
    """

    sigma: float

    def __post_init__(self) -> None:
        self._store(sigma=positive_number("sigma", self.sigma))
        self._check_rate()

    @property
    def _rate(self) -> float:
        return 1 / self.sigma / self.sigma

    def _profile(self, t: Matrix) -> Matrix:
        return np.reciprocal(np.subtract(1, t, out=t), out=t)

    def _inverse_profile(self, K: Vector) -> Vector:
        return 1 - 1 / K


def squared_distances(A: Rows, B: Rows) -> Matrix:
    """Return ‖Aᵢ − Bⱼ‖², each with a small relative error however close the rows are."""
    if not sp.issparse(A) and (A.shape[1] <= FEW_COLUMNS or len(A) <= FEW_ROWS):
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
    """Return (x, ‖x‖², 1) for each row x."""
    return np.column_stack([rows, squared_norms(rows), np.ones(len(rows))])
