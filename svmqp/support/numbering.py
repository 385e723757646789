"""Rows that remember what their file called each column.

The sparse ones do so by their type, because SciPy keeps the type through slicing and copying.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp


class NamedColumns(np.ndarray):
    """An array whose columns have names. A selection of its rows keeps them."""

    names: tuple[str, ...] | None = None

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if not isinstance(part, NamedColumns):
            return part
        if part.shape[1:] != self.shape[1:] or not _keeps_columns(key):
            return np.asarray(part)
        part.names = self.names
        return part

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


class NumberedRows(sp.csr_array):
    """Sparse rows from a LIBSVM file. A selection that moves their columns is a plain array."""

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        return sp.csr_array(part) if type(part) is type(self) and not _keeps_columns(key) else part


class OneBasedRows(NumberedRows):
    """Column j has the index j + 1, as is usual in LIBSVM's files."""


class ZeroBasedRows(NumberedRows):
    """Column j has the index j."""


class KernelValues(sp.csr_array):
    """Column j holds K(row, training row j), and is no feature."""


def file_indices(X: Any) -> range | None:
    """The file's index for each column, or None if X does not remember a file."""
    if isinstance(X, OneBasedRows):
        return range(1, X.shape[1] + 1)
    return range(X.shape[1]) if isinstance(X, ZeroBasedRows) else None


def numbered_as(X: Any, rows: Any) -> Any:
    """`rows`, a sparse copy of X, with X's meaning."""
    return type(X)(rows) if isinstance(X, NumberedRows | KernelValues) else rows


def _keeps_columns(key: Any) -> bool:
    """Whether `X[key]` leaves each column that it selects in its place."""
    columns = key[-1] if isinstance(key, tuple) and len(key) > 1 else ...
    if isinstance(columns, slice):
        return columns.start in (None, 0) and columns.step in (None, 1)
    return columns is ...
