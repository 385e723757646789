"""The Gram matrix in ball arithmetic: each result encloses the true value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from flint import arb, arb_mat
from numpy.typing import NDArray

from svmqp.kernels.base import Kernel
from svmqp.kernels.gram import compact
from svmqp.kernels.polynomial import Polynomial
from svmqp.kernels.radial import Cauchy, Gaussian, Laplacian, Radial
from svmqp.support.arrays import Index, Matrix, Rows, Vector, dense
from svmqp.support.inputs import require_memory

STRIP_ENTRIES = 100_000  # at a time, which takes a fraction of a second
KEPT_ENTRIES = 4_000_000  # up to here, strips are kept for the next product
BYTES_PER_BALL = 200

_balls = np.frompyfunc(arb, 1, 1)


class BallGram:
    """The matrix K(A, B) in balls, with the float64 data and parameters taken as exact.

    A user's kernel is the float64 matrix that it gives, symmetrised if A is B. `tick` is told of
    each batch of rows, and may raise to stop the work.
    """

    def __init__(
        self, kernel: Kernel, A: Rows, B: Rows, memory_limit: float, tick: Callable[[int], None]
    ) -> None:
        self.kernel, self.A, self.B = kernel, A, B
        self._memory_limit, self._tick = memory_limit, tick
        self.support: Index = np.arange(1)
        self._strips: dict[int, arb_mat] = {}

    def times(self, coef: list[arb]) -> list[arb]:
        """Return K @ coef. Only the columns where some `coef` so far was not 0 are computed."""
        if isinstance(self.kernel, Polynomial) and self.kernel.is_explicit(self.B.shape[1]):
            sums, factors = self.monomial_sums(coef)
            return self.monomials_times([u * v for u, v in zip(sums, factors, strict=True)])
        used = np.flatnonzero([not value.is_zero() for value in coef])
        if not np.isin(used, self.support).all():
            self.support, self._strips = np.union1d(self.support, used), {}
        column = arb_mat(len(self.support), 1, [coef[j] for j in self.support])
        n, strip_rows, g = self.A.shape[0], 1 + STRIP_ENTRIES // len(self.support), []
        affordable = min(KEPT_ENTRIES, self._memory_limit / BYTES_PER_BALL / 2)
        for start in range(0, n, strip_rows):
            rows = np.arange(start, min(start + strip_rows, n))
            strip = self._strips[start] if start in self._strips else self.block(rows, self.support)
            if n * len(self.support) <= affordable:
                self._strips[start] = strip
            g += (strip * column).entries()
            self._tick(len(rows))
        return g

    def block(self, rows: Index, columns: Index) -> arb_mat:
        if not self.kernel.has_exact_values:
            K = arb_mat(self._given[np.ix_(rows, columns)].tolist())
            if self.A is not self.B:
                return K
            return (K + arb_mat(self._given[np.ix_(columns, rows)].T.tolist())) / 2
        if sp.issparse(self._compact[0]):
            inner = self._sparse_inner(rows, columns)
        else:
            left, right = self._lifted
            product = (
                arb_mat([left[i] for i in rows]) * arb_mat([right[j] for j in columns]).transpose()
            )
            inner = product.entries()
        return arb_mat(len(rows), len(columns), list(map(self._profile(), inner)))

    def _sparse_inner(self, rows: Index, columns: Index) -> list[arb]:
        """Return x·z, or ‖x − z‖² for a radial kernel, from the stored entries alone."""
        A, B = self._compact[0][rows], self._compact[1][columns]
        inner = np.full((len(rows), len(columns)), arb())
        left, right = sp.csc_array(A), sp.csc_array(B)
        for k in np.flatnonzero(np.diff(left.indptr) * np.diff(right.indptr)):
            down, across = (slice(*X.indptr[k : k + 2]) for X in (left, right))
            products = np.outer(_balls(left.data[down]), _balls(right.data[across]))
            inner[np.ix_(left.indices[down], right.indices[across])] += products
            self._tick(0)
        if isinstance(self.kernel, Radial):
            norms = (
                [sum(x * x for x in _balls(v)) for v in np.split(X.data, X.indptr[1:-1])]
                for X in (A, B)
            )
            inner = np.add.outer(*(np.array(v, dtype=object) for v in norms)) - 2 * inner
        return inner.ravel().tolist()

    # A polynomial with few monomials is Σₘ factorₘ·m(x)·m(z).

    @property
    def _polynomial(self) -> Polynomial:
        assert isinstance(self.kernel, Polynomial)
        return self.kernel

    def monomial_sums(self, coef: list[arb]) -> tuple[list[arb], list[arb]]:
        """Return Σⱼcoefⱼ·m(Bⱼ) and the factor of each monomial m, in the order of `features`."""
        kernel = self._polynomial
        gamma, offset, width = arb(kernel.gamma), arb(kernel.offset), self.B.shape[1]
        if kernel.degree == 1:
            sums, factors = sparse_times(sp.csr_array(self.B.T), coef, self._tick), [gamma] * width
            if kernel.offset > 0:
                return [*sums, sum(coef, arb())], [*factors, offset]
            return sums, factors
        used = [j for j, value in enumerate(coef) if not value.is_zero()]
        weights = np.array([coef[j] for j in used], dtype=object)
        sums = [sum(weights * values, arb()) for values in self._monomials(self.B[used])]
        factors = [
            coefficient * offset ** powers[width] * gamma ** (kernel.degree - powers[width])
            for powers, coefficient in kernel.expansion(width)
        ]
        return sums, factors

    def monomials_times(self, weights: list[arb]) -> list[arb]:
        """Return Σₘweightₘ·m(Aᵢ) for each row. A linear kernel's constant may be left out."""
        if self._polynomial.degree == 1:
            constant = sum(weights[self.A.shape[1] :], arb())
            return [g + constant for g in sparse_times(sp.csr_array(self.A), weights, self._tick)]
        terms = (m * weight for m, weight in zip(self._monomials(self.A), weights, strict=True))
        return list(sum(terms, np.full(self.A.shape[0], arb())))

    def _monomials(self, X: Rows) -> Iterator[NDArray[np.object_]]:
        """Yield each monomial's values on the rows."""
        self._require_memory(math.prod(X.shape))
        columns = [*_balls(dense(X).T), np.full(X.shape[0], arb(1))]
        for powers, _ in self._polynomial.expansion(X.shape[1]):
            yield np.asarray(math.prod(columns[k] for k in powers.elements()))
            self._tick(0)

    def _require_memory(self, balls: float) -> None:
        work = "Working beyond float64"
        require_memory(BYTES_PER_BALL * balls, self._memory_limit, work, "Use a smaller problem")

    @cached_property
    def _given(self) -> Matrix:
        """A user's whole K, computed once: its last digit may depend on the shape asked for."""
        self._require_memory(self.A.shape[0] * self.B.shape[0] * 8 / BYTES_PER_BALL)
        return self.kernel.gram(self.A, self.B).block()

    @cached_property
    def _compact(self) -> tuple[Rows, Rows]:
        return compact(self.A, self.B)

    @cached_property
    def _lifted(self) -> tuple[list[list[arb]], list[list[arb]]]:
        """The rows x and z, or for a radial kernel (x, ‖x‖², 1) and (−2z, 1, ‖z‖²).

        Their product is x·z or ‖x − z‖².
        """
        A, B = self._compact
        self._require_memory(math.prod(A.shape) + math.prod(B.shape) + STRIP_ENTRIES)
        left, right = ([self._ball_row(row) for row in X] for X in (A, B))
        if not isinstance(self.kernel, Radial):
            return left, right
        return (
            [[*row, sum((x * x for x in row), arb()), arb(1)] for row in left],
            [[*(-2 * z for z in row), arb(1), sum((z * z for z in row), arb())] for row in right],
        )

    def _ball_row(self, row: Vector) -> list[arb]:
        self._tick(0)
        return [arb(x) for x in row.tolist()]

    def _profile(self) -> Callable[[arb], arb]:
        """Return the function that takes x·z, or ‖x − z‖², to K(x, z)."""
        match self.kernel:
            case Polynomial(degree=degree, gamma=gamma, offset=offset):
                return lambda p: math.prod([p * gamma + offset] * degree)
            case Gaussian(gamma=gamma):
                rate = arb(-gamma)
                return lambda d: (d * rate).exp()
            case Laplacian(gamma=gamma):
                rate = arb(-gamma)
                return lambda d: (d.nonnegative_part().sqrt() * rate).exp()
            case Cauchy(sigma=sigma):
                width = arb(sigma) * sigma
                return lambda d: width / (width + d)
        raise NotImplementedError(self.kernel)


def sparse_times(matrix: sp.csr_array, vector: list[arb], tick: Callable[[int], None]) -> list[arb]:
    """Return matrix @ vector in balls, calling `tick` after each row."""
    out = []
    for start, stop in pairwise(matrix.indptr.tolist()):
        columns, values = matrix.indices[start:stop].tolist(), matrix.data[start:stop].tolist()
        out.append(sum((vector[j] * x for j, x in zip(columns, values, strict=True)), arb()))
        tick(1)
    return out
