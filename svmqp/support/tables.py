"""The names that a pandas, Arrow or polars table gives its rows and columns."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmqp.support.errors import InputError
from svmqp.support.numbering import NamedColumns


def as_array(values: Any) -> NDArray[Any]:
    """`np.asarray`, except that an Arrow null is None, where NumPy may invent a category."""
    if not has_arrow_nulls(values):
        return np.asarray(values)
    columns = separate_columns(values)
    cells = [column.to_pylist() for column in columns] if columns else values.to_pylist()
    return np.array(cells, dtype=object).T


def has_arrow_nulls(values: Any) -> bool:
    """Whether this is an Arrow array or table with a missing value."""
    if not type(values).__module__.startswith("pyarrow"):
        return False
    return any(getattr(column, "null_count", 0) for column in separate_columns(values) or [values])


def index_of(values: Any) -> Any:
    """The row labels, which only pandas has."""
    return values.index if hasattr(values, "iloc") else None


def first_index_of(*tables: Any) -> Any:
    """The row labels of the first table that has any, or None."""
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
    """Those of an Arrow or polars table. Converted whole, its dates would become numbers."""
    if hasattr(type(values), "column_names"):
        return list(values.columns)
    return values.get_columns() if hasattr(type(values), "get_columns") else None


def require_same_index(**given: Any) -> None:
    """Rows are paired by position, which is right only if their labels agree."""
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
    label = row if index is None else index[row : row + 1].tolist()[0]
    is_position = isinstance(label, int) and label == int(row)
    return f"row {row}" if is_position else f"row {row} (index {label!r})"


def row_error(row: Any, message: str) -> InputError:
    """An error whose message has "row <row>", to which `naming_rows` adds the label."""
    error = InputError(message)
    vars(error)["unnamed_row"] = int(row)
    return error


@contextmanager
def naming_rows(*tables: Any, index: Any = None) -> Iterator[None]:
    """Give a `row_error` its label in this index, or in that of the first table that has one."""
    try:
        yield
    except InputError as error:
        index = next((i for i in (index, *map(index_of, tables)) if i is not None), ())
        if (row := vars(error).get("unnamed_row", len(index))) < len(index):
            del vars(error)["unnamed_row"]
            error.args = (str(error).replace(f"row {row}", row_name(index, row), 1),)
        raise
