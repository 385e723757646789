"""The base class of all kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import lapack

from svmqp.kernels.gram import CACHED_TILE, Gram
from svmqp.support.arrays import EPS, ROUNDING, Index, Matrix, Rows, Vector, squared_norms
from svmqp.support.errors import InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT, as_rows, positive_number, require_memory
from svmqp.support.objects import ObjectRows
from svmqp.support.tables import row_error

BYTES_PER_ENTRY = 9.0  # a float64, and the flag that says it is finite
BYTES_PER_FACTOR_ENTRY = 32.0  # a Gram matrix, its factor and two copies on the way


class Kernel(ABC):
    """A positive semidefinite K(x, z) = φ(x)·φ(z).

    Call it for a Gram matrix, or use `features` for φ. To use a kernel of your own, pass a plain
    callable k(A, B) wherever a kernel is taken.
    """

    has_exact_values: ClassVar[bool] = False
    """Whether svmqp knows its formula, and so can compute it to any number of digits."""
    is_strictly_positive: ClassVar[bool] = False
    """Whether K(X, X) is positive definite for any distinct rows, so any labels are separable."""
    is_of_inner_products: ClassVar[bool] = False
    """Whether K(x, z) depends on x·z alone, so that a column of zeros changes nothing."""
    weights_in_input_space: ClassVar[bool] = False
    """Whether f(x) = w·x + b for some w with one weight for each column of X."""
    is_precomputed: ClassVar[bool] = False
    """Whether X holds kernel values, so that K is known only against the training rows."""

    def __call__(
        self, A: Any, B: Any = None, *, memory_limit: float = DEFAULT_MEMORY_LIMIT
    ) -> Matrix:
        """Return the dense matrix K(Aᵢ, Bⱼ).

        Args:
            A: One row per sample, dense or sparse.
            B: Rows with the same columns. The default is A.
            memory_limit: The most bytes that the matrix may take.

        Raises:
            InputError: The rows are unusable, their columns differ, or the kernel overflows.
            MemoryLimitError: The matrix would pass `memory_limit`.
        """
        kernel, A = self.read("A", A)
        B = A if B is None else rows_like(A, "B", B)
        if A.shape[1] != B.shape[1]:
            raise InputError(f"A has {A.shape[1]} columns and B has {B.shape[1]}. They must match.")
        m, n = A.shape[0], B.shape[0]
        work = f"A Gram matrix of {m:,} × {n:,}"
        require_call_memory(
            BYTES_PER_ENTRY * m * n, memory_limit, work, "Compute it in blocks of rows"
        )
        return kernel.gram(A, B).block()

    def features(self, X: Any, *, memory_limit: float = DEFAULT_MEMORY_LIMIT) -> Rows:
        """Return a matrix Φ with ΦΦᵀ = K(X, X), with one row for each row of X.

        Its columns are a polynomial kernel's monomials where they are few, and else those of a
        pivoted Cholesky factor.

        Args:
            X: One row per sample, dense or sparse.
            memory_limit: The most bytes that the work may take.

        Raises:
            InputError: X is unusable, or K(X, X) overflows or is not positive semidefinite.
            MemoryLimitError: The work would pass `memory_limit`.
            NotApplicableError: K is semidefinite only where Σβ = 0, and has no such Φ.
        """
        kernel, X = self.read("X", X)
        require_call_memory(
            kernel.feature_bytes(X), memory_limit, f"features of {X.shape[0]:,} rows", "Use fewer"
        )
        kernel = kernel.settled(X, balanced=bool(self.assumptions))
        if kernel.is_explicit(X.shape[1]):
            return kernel.explicit_features(X)
        kernel.require_features()
        return pivoted_cholesky(kernel.gram(X, X).block())[0]

    def feature_bytes(self, X: Rows) -> float:
        """Return about how much memory `features(X)` needs."""
        return BYTES_PER_FACTOR_ENTRY * X.shape[0] ** 2

    def read(self, name: str, X: Any) -> tuple[Kernel, Rows]:
        """Return the kernel to use on a user's rows, and a validated private copy of the rows."""
        return self, as_rows(name, X)

    @abstractmethod
    def gram(self, A: Rows, B: Rows) -> Gram:
        """Return K(A, B) as a lazy matrix, whose entries are computed when they are used."""

    def diagonal(self, X: Rows) -> Vector:
        """Return K(xᵢ, xᵢ) for each row."""
        gram, n = self.gram(X, X), X.shape[0]
        strips = np.array_split(np.arange(n), 1 + n // CACHED_TILE)
        return np.concatenate([gram.block(rows, rows).diagonal() for rows in strips])

    def working_gram(self, X: Rows, dtype: type) -> Gram:
        """Return K(X, X) for a solver: in this precision, and inexact in negligible entries."""
        return replace(self.gram(X, X), dtype=dtype)

    def validate(self, X: Rows) -> None:
        """Raise InputError unless K(X, X) is a finite Gram matrix."""
        refuse_overflow(squared_norms(X))

    def settled(self, X: Rows, balanced: bool) -> Kernel:
        """Return the kernel to solve with: validated on X, and repaired if a user's needs it.

        `balanced` says that every feasible β has Σβ = 0.
        """
        self.validate(X)
        return self

    @property
    def needs_zero_sum(self) -> bool:
        """Whether it is positive semidefinite only where Σβ = 0."""
        return False

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The sentences that say what `settled` had to assume or repair."""
        return ()

    def require_features(self) -> None:  # noqa: B027
        """Raise NotApplicableError if no Φ has ΦΦᵀ = K."""

    def is_explicit(self, width: int) -> bool:
        """Return whether φ is short enough to write out for rows of this width."""
        return False

    def explicit_features(self, X: Rows) -> Rows:
        """Return φ of each row. Call it only if `is_explicit`."""
        raise NotImplementedError

    def restrict(self, X: Rows, rows: Index) -> Rows:
        """Return the X that would train on these rows alone."""
        return X[rows]

    def _store(self, **parameters: Any) -> None:
        """Set validated parameters on a frozen dataclass."""
        self.__dict__.update(parameters)


def require_call_memory(needed: float, memory_limit: Any, work: str, way_out: str) -> None:
    """Validate a call's own `memory_limit`, and raise if the bytes needed would pass it."""
    limit = positive_number("memory_limit", memory_limit, infinite=True)
    require_memory(needed, limit, work, way_out, "this call's memory_limit (bytes)")


def rows_like(X: Rows, name: str, Z: Any) -> Rows:
    """Return the new rows Z, validated, as objects if the training rows X are, else as floats."""
    return ObjectRows.of(name, Z) if isinstance(X, ObjectRows) else as_rows(name, Z)


def refuse_overflow(diagonal: Vector) -> None:
    # Leave room for the sums and differences that follow.
    if not (diagonal < 1e300).all():
        row = diagonal.argmax()
        raise row_error(
            row,
            f"The kernel overflows float64 in row {row}. Scale X, or lower gamma or the degree.",
        )


def pivoted_cholesky(K: Matrix, cut: float = ROUNDING) -> tuple[Matrix, Index]:
    """Return Φ with ΦΦᵀ = K up to rounding, and the rows on which Φ is lower triangular."""
    # At unit diagonal, rounding level means the same for small and large rows.
    norms = np.sqrt(np.maximum(K.diagonal(), EPS * max(K.diagonal().max(), 1e-290)))
    unit = K / norms / norms[:, None]
    factor, order, rank, _ = lapack.dpstrf(unit.T, tol=cut, lower=True, overwrite_a=True)
    order = order.astype(np.intp) - 1
    features = np.zeros((len(K), max(rank, 1)))
    features[order, :rank] = np.tril(factor[:, :rank])
    return features * norms[:, None], order[:rank]
