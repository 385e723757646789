"""A Gram matrix that is never stored: its tiles are computed as they are needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from svmqp.support.arrays import Index, Matrix, Rows, Vector, dense, used_columns
from svmqp.support.tables import row_error
from svmqp.support.threads import in_parallel

CACHED_TILE = 256  # stays in a core's own cache from the product to the sum
LARGE_TILE = 1024  # where each call has a high fixed cost
WORTH_THREADS = 2**18  # entries
DENSE_FILL = 1 / 32  # a dense product is that much faster per entry


@dataclass(frozen=True)
class Gram:
    """The lazy matrix K = evaluate(left, right), on rows that a kernel has prepared once."""

    left: Rows
    right: Rows
    evaluate: Callable[[Rows, Rows], Matrix]
    nonnegative: bool = False
    thread_safe: bool = True
    dtype: type = np.float64

    def block(self, rows: Index | None = None, columns: Index | None = None) -> Matrix:
        """Return K[rows][:, columns] as a dense array. None means all."""
        rows = np.arange(self.left.shape[0]) if rows is None else rows
        columns = np.arange(self.right.shape[0]) if columns is None else columns
        out: Matrix = np.empty((len(rows), len(columns)), self.dtype)

        def store(down: slice, across: slice, tile: Matrix) -> None:
            out[down, across] = tile

        self._for_each_tile(rows, columns, store)
        return require_finite(out, rows)

    def square(self, rows: Index) -> Matrix:
        """Return `block(rows, rows)` of a symmetric K(X, X), computing each pair once."""
        out: Matrix = np.empty((len(rows), len(rows)), self.dtype)

        def store(down: slice, across: slice, tile: Matrix) -> None:
            out[down, across], out[across, down] = tile, tile.T

        self._for_each_tile(rows, rows, store, upper_only=True)
        require_finite(out.diagonal(), rows)  # no other entry is larger
        return out

    def times(self, beta: Vector, rows: Index | None = None) -> tuple[Vector, Vector]:
        """Return Σⱼ Kᵢⱼβⱼ, and Σⱼ|Kᵢⱼβⱼ| to bound its rounding error. Zeros in β cost nothing."""
        rows = np.arange(self.left.shape[0]) if rows is None else rows
        columns = np.flatnonzero(beta)
        weights: Matrix = np.stack([beta[columns], np.abs(beta[columns])]).astype(self.dtype)
        totals = np.zeros((2, len(rows)))

        def add(down: slice, across: slice, tile: Matrix) -> None:
            totals[:, down] += self._signed_and_absolute(weights[:, across], tile.T)

        self._for_each_tile(rows, columns, add)
        return require_finite(totals[0], rows), totals[1]

    def symmetric_times(self, beta: Vector, rows: Index) -> tuple[Vector, Vector]:
        """Return `times` of K(X, X) for a β that is 0 off `rows`, computing each pair once."""
        support, others = rows[beta[rows] != 0], rows[beta[rows] == 0]
        weights = np.stack([beta[support], np.abs(beta[support])])
        mirrored: dict[int, Matrix] = {}  # by strip, so that no two threads add to one number
        totals = np.zeros((2, len(beta)))

        def add(down: slice, across: slice, tile: Matrix) -> None:
            totals[:, support[down]] += self._signed_and_absolute(weights[:, across], tile.T)
            if across.start >= down.stop:
                if down.start not in mirrored:
                    mirrored[down.start] = np.zeros((2, len(support)))
                mirrored[down.start][:, across] = self._signed_and_absolute(weights[:, down], tile)

        self._for_each_tile(support, support, add, upper_only=True)
        totals[:, support] += sum(mirrored[strip] for strip in sorted(mirrored))
        totals[:, others] = self.times(beta, others)
        return require_finite(totals[0, rows], rows), totals[1, rows]

    def _signed_and_absolute(self, weights: Matrix, tile: Matrix) -> tuple[Vector, Vector]:
        return weights[0] @ tile, weights[1] @ (tile if self.nonnegative else np.abs(tile))

    def _for_each_tile(
        self,
        rows: Index,
        columns: Index,
        use: Callable[[slice, slice, Matrix], None],
        upper_only: bool = False,
    ) -> None:
        """Call use(row slice, column slice, tile) on each tile, in threads where that pays."""
        cheap_calls = self.thread_safe and not sp.issparse(self.right)
        side = CACHED_TILE if cheap_calls else LARGE_TILE
        width = side if upper_only else max(side, side * side // max(len(rows), 1))
        pieces = [
            (across, _rows(self.right, columns[across])) for across in _slices(len(columns), width)
        ]

        def visit_strip(down: slice) -> None:
            left = _rows(self.left, rows[down])
            with np.errstate(all="ignore"):
                for across, right in pieces:
                    if not upper_only or across.start >= down.start:
                        use(down, across, self.evaluate(left, right))

        strips = _slices(len(rows), side)
        if self.thread_safe and len(rows) * len(columns) > WORTH_THREADS:
            in_parallel(visit_strip, strips)
        else:
            for strip in strips:
                visit_strip(strip)


def compact(A: Rows, B: Rows) -> tuple[Rows, Rows]:
    """Return A and B without the columns empty in both, sparse or dense as multiplies faster.

    Two dense matrices are returned as they are.
    """
    if not (sp.issparse(A) or sp.issparse(B)):
        return A, B
    same = A is B
    A, B = sp.csr_array(A), sp.csr_array(B)
    columns = np.union1d(used_columns(A), used_columns(B)) if A.nnz + B.nnz else np.arange(1)
    fill = (A.nnz + B.nnz) / ((A.shape[0] + B.shape[0]) * len(columns))
    convert = dense if fill > DENSE_FILL else sp.csr_array
    left = convert(A[:, columns])
    return left, left if same else convert(B[:, columns])


def _rows(matrix: Rows, places: Index) -> Rows:
    """Return matrix[places]. For an array, `take` is several times faster."""
    return matrix.take(places, axis=0) if type(matrix) is np.ndarray else matrix[places]


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def require_finite(values: Matrix, rows: Index) -> Matrix:
    """Return the kernel values, or raise an error that names the first row that is not finite."""
    if not np.isfinite(values).all():
        row = rows[np.argwhere(~np.isfinite(values))[0, 0]]
        raise row_error(
            row,
            f"The kernel overflows or is NaN in row {row}. Scale the data or change the kernel.",
        )
    return values
