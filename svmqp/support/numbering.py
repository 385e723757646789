"""Sparse rows that remember what the indices of their LIBSVM file meant.

They are types, not attributes, because SciPy keeps the type through slicing and copying.
"""

from __future__ import annotations

from typing import Any

import scipy.sparse as sp


class ZeroBasedRows(sp.csr_array):
    """Column j has the index j, where LIBSVM's files usually give it j + 1."""


class KernelValues(sp.csr_array):
    """Column j holds K(row, training row j), and is no feature."""


def file_indices(X: Any) -> range | None:
    """The file's index for each column, where it is not the usual one."""
    return range(X.shape[1]) if isinstance(X, ZeroBasedRows) else None


def numbered_as(X: Any, rows: Any) -> Any:
    """`rows`, a sparse copy of X, with X's meaning."""
    return type(X)(rows) if isinstance(X, ZeroBasedRows | KernelValues) else rows
