"""What every kernel offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from svmqp.kernels.gram import CACHED_TILE, Gram
from svmqp.support.arrays import EPS, ROUNDING, Index, Matrix, Rows, Vector, squared_norms
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_rows


class Kernel(ABC):
    """A positive semidefinite K(x, z) = φ(x)·φ(z). Users' own kernels are plain callables."""

    def __call__(self, A: Any, B: Any = None) -> Matrix:
        """The matrix K(Aᵢ, Bⱼ). B defaults to A."""
        A = as_rows("A", A)
        B = A if B is None else as_rows("B", B)
        if A.shape[1] != B.shape[1]:
            raise InputError(f"A has {A.shape[1]} columns and B has {B.shape[1]}. They must match.")
        return self.gram(A, B).block()

    def features(self, X: Any) -> Rows:
        """Φ with ΦΦᵀ = K(X, X): monomials where they are few, else a pivoted Cholesky factor."""
        X = as_rows("X", X)
        self.validate(X)
        if self.is_explicit(X.shape[1]):
            return self.explicit_features(X)
        return pivoted_cholesky(self.gram(X, X).block())[0]

    @abstractmethod
    def gram(self, A: Rows, B: Rows) -> Gram:
        """K(A, B), not yet evaluated."""

    def diagonal(self, X: Rows) -> Vector:
        """K(xᵢ, xᵢ)."""
        gram, n = self.gram(X, X), X.shape[0]
        strips = np.array_split(np.arange(n), 1 + n // CACHED_TILE)
        return np.concatenate([gram.block(rows, rows).diagonal() for rows in strips])

    def working_gram(self, X: Rows, dtype: type) -> Gram:
        """K(X, X) for a solver: in this precision, and with no regard for negligible entries."""
        return replace(self.gram(X, X), dtype=dtype)

    def validate(self, X: Rows) -> None:
        """Raise InputError unless K(X, X) is a finite Gram matrix."""
        refuse_overflow(squared_norms(X))

    def is_explicit(self, width: int) -> bool:
        """Whether φ is short enough to write out for rows of this width."""
        return False

    def explicit_features(self, X: Rows) -> Rows:
        """φ of each row, where `is_explicit`."""
        raise NotImplementedError

    def restrict(self, X: Rows, rows: Index) -> Rows:
        """The training input for a subset of the rows."""
        return X[rows]

    def _store(self, **parameters: Any) -> None:
        """Set validated parameters on a frozen dataclass."""
        self.__dict__.update(parameters)


def refuse_overflow(diagonal: Vector) -> None:
    # Leave room for the sums and differences that follow.
    if not (diagonal < 1e300).all():
        raise InputError(
            f"The kernel overflows float64 in row {diagonal.argmax()}. "
            "Scale X, or lower gamma or the degree."
        )


def pivoted_cholesky(K: Matrix, cut: float = ROUNDING) -> tuple[Matrix, Index]:
    """Φ with ΦΦᵀ = K up to rounding, and the rows on which Φ is lower triangular."""
    # At unit diagonal, rounding level means the same for small and large rows.
    norms = np.sqrt(np.maximum(K.diagonal(), EPS * max(K.diagonal().max(), 1e-290)))
    unit = K / norms / norms[:, None]
    factor, order, rank, _ = lapack.dpstrf(unit.T, tol=cut, lower=True, overwrite_a=True)
    order = order.astype(np.intp) - 1
    features = np.zeros((len(K), max(rank, 1)))
    features[order, :rank] = np.tril(factor[:, :rank])
    return features * norms[:, None], order[:rank]
