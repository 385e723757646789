"""Every pair's f on new rows, with each feature and kernel value computed once."""

from __future__ import annotations

import numpy as np

from svmqp.estimators.stored import StoredSolutions
from svmqp.kernels import Kernel, Precomputed
from svmqp.problem import point
from svmqp.results.pairs import Pair
from svmqp.support.arrays import Index, Matrix, Rows
from svmqp.support.threads import one_blas_thread

BLOCK_ENTRIES = 2**20  # kernel values held at a time: 8 MB
FEWEST_ROWS = 512  # in such a block, so that threads can share it


class Decisions:
    """f comes from w where the features are explicit, and from all its digits where it has more.

    The other pairs share their kernel values, since a support vector serves many of them.
    """

    def __init__(self, stored: StoredSolutions) -> None:
        self.stored, self.pairs = stored, list(stored)
        self.alone: list[int] = []
        """The pairs that keep more digits, or have no other to share with."""
        self.constants = np.zeros((2, len(stored)))
        """b and the origin that it is measured from, added in that order."""
        self.planes: dict[int, Matrix] = {}
        coefficients = {}
        for k, (pair, answer) in enumerate(stored.answers.items()):
            data, found = stored.instance(pair), answer.point
            self.constants[:, k] = found.b.mean(), data.origin
            if found.limbs is None and found.w is not None and data.explicit:
                self.planes[k] = found.w
            elif found.limbs is not None or len(stored) == 1:
                self.alone.append(k)
            else:
                coefficients[k] = stored.rows[pair], point.coefficients(data, found)
        self.kernel: Kernel = data.kernel
        self.by_class: list[tuple[Index, list[int], Matrix]] = []
        """A class's support vectors, the pairs that use them, and their coefficients there."""
        positions = stored.rows.positions
        for c in range(stored.rows.classes):
            if used := [k for k in coefficients if c in self.pairs[k]]:
                parts = (coefficients[k] for k in used)
                table = np.column_stack([coef[positions[rows] == c] for rows, coef in parts])
                support = table.any(axis=1)
                self.by_class.append(
                    (np.flatnonzero(positions == c)[support], used, table[support])
                )

    def __call__(self, Z: Rows) -> Matrix:
        """len(Z) × pairs, positive for each pair's second class. It may have overflowed."""
        f = np.zeros((Z.shape[0], len(self.pairs)))
        with np.errstate(all="ignore"):
            if self.planes:
                self._add_planes(f, Z)
            if self.by_class:
                self._add_expansions(f, Z)
        f += self.constants[0]
        f += self.constants[1]
        for k in self.alone:
            f[:, k] = self._on_its_own(self.pairs[k], Z)
        return f

    def _add_planes(self, f: Matrix, Z: Rows) -> None:
        W = np.column_stack(list(self.planes.values()))
        for start in range(0, len(f), point.BLOCK_ROWS):
            rows = slice(start, start + point.BLOCK_ROWS)
            f[rows, list(self.planes)] = self.kernel.explicit_features(Z[rows]) @ W

    def _add_expansions(self, f: Matrix, Z: Rows) -> None:
        gram, everything = self.kernel.gram(Z, self.stored.X), np.arange(len(f))
        for support, used, table in self.by_class:
            step = max(FEWEST_ROWS, BLOCK_ENTRIES // max(len(support), 1))
            for start in range(0, len(f), step):
                rows = slice(start, start + step)
                K = gram.block(everything[rows], support)
                with one_blas_thread():
                    f[rows, used] += K @ table

    def _on_its_own(self, pair: Pair, Z: Rows) -> Matrix:
        data = self.stored.instance(pair)
        if isinstance(data.kernel, Precomputed) and data.n < Z.shape[1]:
            Z = Z[:, self.stored.rows[pair]]
        return point.decision(data, self.stored.answers[pair].point, Z)
