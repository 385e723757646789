"""Products with the Gram matrix in ball arithmetic: each result encloses the true value."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from flint import arb, arb_mat

from svmqp.kernels import Cauchy, Gaussian, Laplacian, Polynomial, Radial
from svmqp.optimality.rational import narrowed
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Index
from svmqp.support.progress import Progress

STRIP = 256  # rows at a time
KEPT_ENTRIES = 4_000_000  # up to here, strips are kept for the next product
BYTES_PER_BALL = 200


class BallGram:
    """K(X, X) on the float64 data and parameters. A user's kernel is (K + Kᵀ)/2 + shift·I."""

    def __init__(self, data: Instance, bar: Progress, shift: float = 0.0) -> None:
        self.data, self.bar, self.shift = data, bar, shift
        self.support: Index = np.arange(1)
        self._strips: dict[int, arb_mat] = {}

    def times(self, beta: list[arb]) -> list[arb]:
        """Kβ. Only the columns where some β so far was not zero are computed."""
        kernel = self.data.kernel
        if isinstance(kernel, Polynomial) and kernel.degree == 1:
            constant = sum(beta, arb()) * kernel.offset
            return [g * kernel.gamma + constant for g in self.X_times(self.Xt_times(beta))]
        used = np.flatnonzero([not value.is_zero() for value in beta])
        if not np.isin(used, self.support).all():
            self.support, self._strips = np.union1d(self.support, used), {}
            vars(self).pop("_partners", None)
        column = arb_mat(len(self.support), 1, [beta[j] for j in self.support])
        starts = range(0, self.data.n, STRIP)
        g = [value for start in starts for value in (self._strip(start) * column).entries()]
        return [value + own * self.shift for value, own in zip(g, beta, strict=True)]

    def X_times(self, w: list[arb]) -> list[arb]:
        return self._product(sp.csr_array(self.data.X), w)

    def Xt_times(self, beta: list[arb]) -> list[arb]:
        return self._product(sp.csr_array(self.data.X.T), beta)

    def _product(self, matrix: sp.csr_array, vector: list[arb]) -> list[arb]:
        out = []
        for start, stop in zip(
            matrix.indptr[:-1].tolist(), matrix.indptr[1:].tolist(), strict=True
        ):
            columns, values = matrix.indices[start:stop].tolist(), matrix.data[start:stop].tolist()
            out.append(sum((vector[j] * x for j, x in zip(columns, values, strict=True)), arb()))
            self.bar.advance()
        return out

    def _strip(self, start: int) -> arb_mat:
        if start in self._strips:
            return self._strips[start]
        rows = np.arange(start, min(start + STRIP, self.data.n))
        if isinstance(self.data.kernel, Polynomial | Radial):
            inner = arb_mat([self._rows[i] for i in rows]) * self._partners
            strip = arb_mat(
                len(rows), len(self.support), list(map(self._profile(), inner.entries()))
            )
        else:
            K, Kt = (
                self._given[np.ix_(rows, self.support)],
                self._given[np.ix_(self.support, rows)].T,
            )
            strip = (arb_mat(K.tolist()) + arb_mat(Kt.tolist())) / 2
        if self.data.n * len(self.support) <= KEPT_ENTRIES:
            self._strips[start] = strip
        self.bar.advance(len(rows))
        return strip

    @cached_property
    def _given(self) -> np.ndarray:
        return self.data.gram.block()

    @cached_property
    def _rows(self) -> list[list[arb]]:
        """x, or (x, ‖x‖², 1) for a kernel of the distance."""
        X = self.data.X
        width = min(X.shape[1], X.nnz) if sp.issparse(X) else X.shape[1]
        needed = BYTES_PER_BALL * (self.data.n * width + STRIP * len(self.support))
        self.data.require_memory(needed, "A proof in ball arithmetic", "Certify a smaller problem")
        rows = [[arb(x) for x in row] for row in narrowed(X).tolist()]
        if isinstance(self.data.kernel, Radial):
            return [[*row, sum((x * x for x in row), arb()), arb(1)] for row in rows]
        return rows

    @cached_property
    def _partners(self) -> arb_mat:
        """The columns z, or (−2z, 1, ‖z‖²), whose products with `_rows` are x·z or ‖x − z‖²."""
        rows = [self._rows[j] for j in self.support]
        if isinstance(self.data.kernel, Radial):
            rows = [[*(-2 * z for z in row[:-2]), row[-1], row[-2]] for row in rows]
        return arb_mat(rows).transpose()

    def _profile(self) -> Callable[[arb], arb]:
        match self.data.kernel:
            case Polynomial(degree=degree, gamma=gamma, offset=offset):
                return lambda p: (p * gamma + offset) ** degree
            case Gaussian(gamma=gamma):
                rate = arb(-gamma)
                return lambda d: (d * rate).exp()
            case Laplacian(gamma=gamma):
                rate = arb(-gamma)
                return lambda d: (d.nonnegative_part().sqrt() * rate).exp()
            case Cauchy(sigma=sigma):
                width = arb(sigma) * sigma
                return lambda d: width / (width + d)
        raise NotImplementedError(self.data.kernel)
