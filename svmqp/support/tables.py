"""The names that a table or a file gives to its rows and columns.

A sparse matrix remembers its file's numbering by its class, because SciPy keeps the class through
slicing and copying.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.support.errors import InputError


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
    """Rows from a file of precomputed kernel values: column j holds K(row, training row j)."""


def file_indices(X: Any) -> range | None:
    """Return the file's index for each column, or None if X does not remember a file."""
    if isinstance(X, OneBasedRows):
        return range(1, X.shape[1] + 1)
    return range(X.shape[1]) if isinstance(X, ZeroBasedRows) else None


def numbered_as(X: Any, rows: Any) -> Any:
    """Return `rows`, a sparse copy of X, in X's class if that says what the columns mean."""
    return type(X)(rows) if isinstance(X, NumberedRows | KernelValues) else rows


def _keeps_columns(key: Any) -> bool:
    """Return whether `X[key]` leaves each column that it selects in its place."""
    columns = key[-1] if isinstance(key, tuple) and len(key) > 1 else ...
    if isinstance(columns, slice):
        return columns.start in (None, 0) and columns.step in (None, 1)
    return columns is ...


def as_array(values: Any) -> NDArray[Any]:
    """Return `np.asarray(values)`, with None for an Arrow null, where NumPy may invent a value."""
    if not has_arrow_nulls(values):
        return np.asarray(values)
    columns = separate_columns(values)
    cells = [column.to_pylist() for column in columns] if columns else values.to_pylist()
    return np.array(cells, dtype=object).T


def has_arrow_nulls(values: Any) -> bool:
    """Return whether this is an Arrow array or table with a missing value."""
    if not type(values).__module__.startswith("pyarrow"):
        return False
    return any(getattr(column, "null_count", 0) for column in separate_columns(values) or [values])


def index_of(values: Any) -> Any:
    """Return a pandas object's row labels, or None for anything else."""
    return values.index if hasattr(values, "iloc") else None


def first_index_of(*tables: Any) -> Any:
    """Return the row labels of the first table that has any, or None."""
    return next((index for index in map(index_of, tables) if index is not None), None)


def column_names(values: Any) -> tuple[Any, ...] | None:
    if isinstance(values, NamedColumns):
        return values.names
    for attribute in ("column_names", "columns"):  # Arrow's `columns` are the data
        if hasattr(type(values), attribute):
            return tuple(getattr(values, attribute))
    return None


def series_name(values: Any) -> str | None:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else None


def separate_columns(values: Any) -> list[Any] | None:
    """Return the columns of an Arrow or polars table, or None for anything else.

    If such a table were converted whole, its dates would become numbers.
    """
    if hasattr(type(values), "column_names"):
        return list(values.columns)
    return values.get_columns() if hasattr(type(values), "get_columns") else None


def require_same_index(**given: Any) -> None:
    """Raise if the tables' row labels disagree, since rows are paired by position."""
    require_equal_indexes({name: index_of(values) for name, values in given.items()})


def require_equal_indexes(given: dict[str, Any]) -> None:
    indexes = [(name, index) for name, index in given.items() if index is not None]
    for name, index in indexes[1:]:
        first, wanted = indexes[0]
        if len(index) != len(wanted) or index.equals(wanted):
            continue  # lengths have their own message
        pairs = enumerate(zip(wanted.tolist(), index.tolist(), strict=True))
        for row, (one, other) in pairs:
            if repr(one) != repr(other) and (one == other) is not True:
                raise InputError(
                    f"The indexes of {first} and {name} disagree: position {row} is {one!r} in "
                    f"{first} and {other!r} in {name}. Pass {name}.loc[{first}.index] to pair the "
                    f"rows by label, or {name}.to_numpy() to pair them by position."
                )


def row_name(index: Any, row: int) -> str:
    """Return "row 3", with the row's label added if it is not its position."""
    label = row if index is None else index[row : row + 1].tolist()[0]
    is_position = isinstance(label, int) and label == int(row)
    return f"row {row}" if is_position else f"row {row} (index {label!r})"


def row_error(row: Any, message: str) -> InputError:
    """Return an error whose message has "row <row>", to which `naming_rows` adds the label."""
    error = InputError(message)
    vars(error)["unnamed_row"] = int(row)
    return error


@contextmanager
def naming_rows(*tables: Any, index: Any = None) -> Iterator[None]:
    """Add the row's label to a `row_error`, from `index` or the first table that has one."""
    try:
        yield
    except InputError as error:
        if index is None:
            index = first_index_of(*tables)
        row = vars(error).get("unnamed_row")
        if index is not None and row is not None and row < len(index):
            del vars(error)["unnamed_row"]
            error.args = (str(error).replace(f"row {row}", row_name(index, row), 1),)
        raise
