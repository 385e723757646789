"""Sparse rows that remember what the indices of their LIBSVM file meant.

They are types, not attributes, because SciPy keeps the type through slicing and copying.
"""

from __future__ import annotations

from typing import Any

import scipy.sparse as sp


class OneBasedRows(sp.csr_array):
    """Column j has the index j + 1, as is usual in LIBSVM's files."""


class ZeroBasedRows(sp.csr_array):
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
    return type(X)(rows) if isinstance(X, OneBasedRows | ZeroBasedRows | KernelValues) else rows
