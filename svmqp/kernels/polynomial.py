"""Kernels of the inner product x·z."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import KW_ONLY, dataclass, field
from itertools import combinations_with_replacement

import numpy as np
import scipy.sparse as sp

from svmqp.kernels.base import BYTES_PER_ENTRY, Kernel, refuse_overflow
from svmqp.kernels.gram import Gram, compact
from svmqp.support.arrays import Matrix, Rows, Vector, dense, squared_norms
from svmqp.support.inputs import positive_integer, positive_number

FEW_MONOMIALS = 1000


@dataclass(frozen=True)
class Polynomial(Kernel):
    """The polynomial kernel K(x, z) = (γ x·z + offset)^degree.

    Args:
        degree: A positive integer.
        gamma: γ > 0.
        offset: A constant ≥ 0. With 0, φ has only the monomials of exactly this degree.

    Raises:
        InputError: A parameter is out of range or not finite.
    """

    has_exact_values = True
    is_of_inner_products = True

    degree: int
    _: KW_ONLY
    gamma: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        self._store(
            degree=positive_integer("degree", self.degree),
            gamma=positive_number("gamma", self.gamma),
            offset=positive_number("offset", self.offset, zero=True),
        )

    def gram(self, A: Rows, B: Rows) -> Gram:
        return Gram(*compact(A, B), self._evaluate)

    def _evaluate(self, A: Rows, B: Rows) -> Matrix:
        base = self.gamma * dense(A @ B.T) + self.offset
        power = base
        for bit in bin(self.degree)[3:]:  # repeated squaring; `**` is ten times slower
            power = power * power * base if bit == "1" else power * power
        return power

    def diagonal(self, X: Rows) -> Vector:
        with np.errstate(over="ignore"):
            return (self.gamma * squared_norms(X) + self.offset) ** float(self.degree)

    def validate(self, X: Rows) -> None:
        refuse_overflow(self.diagonal(X))

    def is_explicit(self, width: int) -> bool:
        if self.degree == 1:
            return True
        return max(width, self.degree) <= FEW_MONOMIALS and self.monomials(width) <= FEW_MONOMIALS

    def feature_bytes(self, X: Rows) -> float:
        if not self.is_explicit(X.shape[1]):
            return super().feature_bytes(X)
        new_columns = self.monomials(X.shape[1]) if self.degree > 1 else 1
        return BYTES_PER_ENTRY * X.shape[0] * new_columns

    def monomials(self, width: int) -> int:
        """Return the number of entries of φ for rows of this width."""
        return math.comb(width + (self.offset > 0) + self.degree - 1, self.degree)

    def explicit_features(self, X: Rows) -> Rows:
        """Return the monomials of u = (√γ x, √offset), weighted by the multinomial theorem.

        Pure powers come first, so degree 2 in the plane gives (x₁², x₂², √2 x₁x₂).
        """
        U = X if self.gamma == 1 else math.sqrt(self.gamma) * X
        if self.offset:
            column = np.full((X.shape[0], 1), math.sqrt(self.offset))
            U = sp.hstack([U, column], format="csr") if sp.issparse(U) else np.hstack([U, column])
        if self.degree == 1:
            return U
        U, monomials = dense(U), self.expansion(X.shape[1])
        features = np.empty((len(U), len(monomials)))
        for j, (powers, coefficient) in enumerate(monomials):
            features[:, j] = math.sqrt(coefficient) * math.prod(
                U[:, k] ** p for k, p in powers.items()
            )
        return features

    def expansion(self, width: int) -> list[tuple[Counter[int], int]]:
        """Return each monomial's powers of the entries of u, and its multinomial coefficient."""
        products = combinations_with_replacement(range(width + (self.offset > 0)), self.degree)
        return [
            (powers, math.factorial(self.degree) // math.prod(map(math.factorial, powers.values())))
            for powers in sorted(map(Counter, products), key=len)
        ]


@dataclass(frozen=True)
class Linear(Polynomial):
    """The linear kernel K(x, z) = γ x·z + offset, which is x·z by default.

    Args:
        gamma: γ > 0.
        offset: A constant ≥ 0.

    Raises:
        InputError: A parameter is out of range or not finite.
    """

    weights_in_input_space = True

    degree: int = field(default=1, init=False, repr=False)
