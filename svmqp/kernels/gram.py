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
    """Kᵢⱼ = evaluate(left, right)ᵢⱼ, for rows that a kernel has prepared once."""

    left: Rows
    right: Rows
    evaluate: Callable[[Rows, Rows], Matrix]
    nonnegative: bool = False
    thread_safe: bool = True
    dtype: type = np.float64

    def block(self, rows: Index | None = None, columns: Index | None = None) -> Matrix:
        """K[rows][:, columns]; None means all."""
        rows = np.arange(self.left.shape[0]) if rows is None else rows
        columns = np.arange(self.right.shape[0]) if columns is None else columns
        out: Matrix = np.empty((len(rows), len(columns)), self.dtype)

        def store(down: slice, across: slice, tile: Matrix) -> None:
            out[down, across] = tile

        self._visit(rows, columns, store)
        return require_finite(out, rows)

    def square(self, rows: Index) -> Matrix:
        """`block(rows, rows)` for K(X, X). Each pair is computed once."""
        out: Matrix = np.empty((len(rows), len(rows)), self.dtype)

        def store(down: slice, across: slice, tile: Matrix) -> None:
            out[down, across], out[across, down] = tile, tile.T

        self._visit(rows, rows, store, upper_only=True)
        require_finite(out.diagonal(), rows)  # no other entry is larger
        return out

    def times(self, beta: Vector, rows: Index | None = None) -> tuple[Vector, Vector]:
        """Σⱼ Kᵢⱼβⱼ, and Σⱼ|Kᵢⱼβⱼ|, which sizes its rounding error. Zeros in β cost nothing."""
        rows = np.arange(self.left.shape[0]) if rows is None else rows
        columns = np.flatnonzero(beta)
        weights: Matrix = np.stack([beta[columns], np.abs(beta[columns])]).astype(self.dtype)
        totals = np.zeros((2, len(rows)))

        def add(down: slice, across: slice, tile: Matrix) -> None:
            totals[:, down] += self._weigh(weights[:, across], tile.T)

        self._visit(rows, columns, add)
        return require_finite(totals[0], rows), totals[1]

    def symmetric_times(self, beta: Vector, rows: Index) -> tuple[Vector, Vector]:
        """`times` for K(X, X) and a β that is zero off `rows`. Each pair is computed once."""
        support, others = rows[beta[rows] != 0], rows[beta[rows] == 0]
        weights = np.stack([beta[support], np.abs(beta[support])])
        mirrored: dict[int, Matrix] = {}  # by strip, so that no two threads add to one number
        totals = np.zeros((2, len(beta)))

        def add(down: slice, across: slice, tile: Matrix) -> None:
            totals[:, support[down]] += self._weigh(weights[:, across], tile.T)
            if across.start >= down.stop:
                if down.start not in mirrored:
                    mirrored[down.start] = np.zeros((2, len(support)))
                mirrored[down.start][:, across] = self._weigh(weights[:, down], tile)

        self._visit(support, support, add, upper_only=True)
        totals[:, support] += sum(mirrored[strip] for strip in sorted(mirrored))
        totals[:, others] = self.times(beta, others)
        return require_finite(totals[0, rows], rows), totals[1, rows]

    def _weigh(self, weights: Matrix, tile: Matrix) -> tuple[Vector, Vector]:
        return weights[0] @ tile, weights[1] @ (tile if self.nonnegative else np.abs(tile))

    def _visit(
        self, rows: Index, columns: Index, use: Callable[..., None], upper_only: bool = False
    ) -> None:
        cheap_calls = self.thread_safe and not sp.issparse(self.right)
        side = CACHED_TILE if cheap_calls else LARGE_TILE
        pieces = [(across, self.right[columns[across]]) for across in _slices(len(columns), side)]

        def visit_strip(down: slice) -> None:
            left = self.left[rows[down]]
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
    """Both sparse or both dense, whichever multiplies faster, without columns empty in both."""
    if not (sp.issparse(A) or sp.issparse(B)):
        return A, B
    same = A is B
    A, B = sp.csr_array(A), sp.csr_array(B)
    columns = np.union1d(used_columns(A), used_columns(B)) if A.nnz + B.nnz else np.arange(1)
    fill = (A.nnz + B.nnz) / ((A.shape[0] + B.shape[0]) * len(columns))
    convert = dense if fill > DENSE_FILL else sp.csr_array
    left = convert(A[:, columns])
    return left, left if same else convert(B[:, columns])


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def require_finite(values: Matrix, rows: Index) -> Matrix:
    if not np.isfinite(values).all():
        row = rows[np.argwhere(~np.isfinite(values))[0, 0]]
        raise row_error(
            row,
            f"The kernel overflows or is NaN in row {row}. Scale the data or change the kernel.",
        )
    return values
