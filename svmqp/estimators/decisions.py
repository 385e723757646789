"""The decision values of all the pairs of classes at once."""

from __future__ import annotations

import numpy as np

from svmqp.solving.pairing import Pair, Pairs, classes_of_pairs
from svmqp.support.arrays import Matrix, Rows
from svmqp.support.threads import one_blas_thread
from svmqp.terms.instance import Point

BLOCK_ENTRIES = 2**20  # kernel values held at a time: 8 MB
FEWEST_ROWS = 512  # in such a block, so that threads can share it


class Decisions:
    """Computes each pair's f, which is positive for its second class.

    Pairs with an explicit w share one matrix product. The others share their kernel values, since a
    support vector serves many pairs. A pair with more digits than float64 has its own `Predictor`.
    """

    def __init__(self, pairs: Pairs, points: dict[Pair, Point]) -> None:
        self.pairs, positions, classes = pairs, pairs.rows.positions, pairs.rows.classes
        table = np.zeros((pairs.n, classes - 1))
        for (i, j), point in points.items():
            rows = pairs.rows[i, j]
            coef = point.beta.reshape(-1, len(rows)).sum(axis=0)
            table[rows, np.where(positions[rows] == i, j - 1, i)] = coef
        used = np.flatnonzero(table.any(axis=1))
        self.support = used[np.argsort(positions[used], kind="stable")]
        """The rows that are support vectors of some pair, by class."""
        self.starts = np.searchsorted(positions[self.support], np.arange(classes + 1)).tolist()
        self.table = table[self.support]
        """LIBSVM's layout: in the pair (i, j), class i has column j − 1, and class j column i."""
        self.b = np.mean([point.b for point in points.values()], axis=1)
        """Each pair's intercept, less the origin of the targets."""
        self.W: Matrix | None = None
        if pairs.kernel.is_explicit(pairs.X.shape[1]):
            self.W = np.array([point.w for point in points.values()]).T
        self.extended = {
            k: (pair, point)
            for k, (pair, point) in enumerate(points.items())
            if point.limbs is not None
        }

    def __call__(self, Z: Rows) -> Matrix:
        """Return f as len(Z) × pairs. It may overflow."""
        n, width = Z.shape[0], len(self.support) if self.W is None else len(self.W)
        step = max(FEWEST_ROWS, BLOCK_ENTRIES // max(width, 2 * len(self.b)))
        with np.errstate(all="ignore"):
            if n <= step:
                f = self._scores(Z)
            else:
                with one_blas_thread():
                    f = np.concatenate([self._scores(Z[k : k + step]) for k in range(0, n, step)])
            f = f + self.b + self.pairs.first.instance.origin
        for k, (pair, point) in self.extended.items():
            data = self.pairs.formulation(pair).instance
            own = Z[:, self.pairs.rows[pair]] if data.kernel.is_precomputed else Z
            f[:, k] = point.predictor(data).decision_function(own)
        return f

    def _scores(self, Z: Rows) -> Matrix:
        """Return w·φ(z) for each row and pair."""
        kernel, classes = self.pairs.kernel, self.pairs.rows.classes
        if self.W is not None:
            return kernel.explicit_features(Z) @ self.W
        K = kernel.gram(Z, self.pairs.X).block(None, self.support)
        if classes == 2:
            return K @ self.table
        by_class = np.empty((classes, len(K), classes - 1))
        for c in range(classes):
            own = slice(self.starts[c], self.starts[c + 1])
            np.matmul(K[:, own], self.table[own], out=by_class[c])
        first, second = classes_of_pairs(classes)
        return (by_class[first, :, second - 1] + by_class[second, :, first]).T
