"""Turn what users pass into plain arrays and numbers, or say what is wrong with it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.support.arrays import Rows, Vector
from svmqp.support.errors import InputError, MemoryLimitError
from svmqp.support.tables import as_array, column_names, naming_rows, row_error, separate_columns

GIB = 2**30
DEFAULT_MEMORY_LIMIT = 4 * GIB
FORMULATION_LIMIT = "the formulation's memory_limit (bytes; --memory-limit takes GiB)"


def positive_number(name: str, value: Any, *, zero: bool = False, infinite: bool = False) -> float:
    """Return the value as a positive, finite float. `zero` and `infinite` allow those too."""
    try:
        number = float(value) if _is_number(value) else math.nan
    except OverflowError:
        number = math.nan
    if not (number > 0 or (zero and number == 0)) or (math.isinf(number) and not infinite):
        wanted = f"{'non-negative' if zero else 'positive'}{'' if infinite else ', finite'}"
        raise InputError(f"{name} must be a {wanted} number, not {value!r}.")
    return number


def share(name: str, value: Any) -> float:
    """Return the value as a float in (0, 1]."""
    if not (_is_number(value) and 0 < value <= 1):
        raise InputError(f"{name} is a share, so it must be above 0 and at most 1, not {value!r}.")
    return float(value)


def positive_integer(name: str, value: Any) -> int:
    if not (_is_number(value) and value >= 1 and value % 1 == 0):
        raise InputError(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def as_floats(name: str, values: Any) -> NDArray[np.float64]:
    """Return a float64 copy. Text, dates and complex numbers are refused, not converted."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(object), np.nan)
    try:
        columns = separate_columns(values)
        array = _side_by_side(columns) if columns else as_array(values)
    except ValueError as error:
        raise InputError(f"{name} has rows of different lengths. Give each the same.") from error
    if array.dtype.kind not in "biuf":
        cells = np.asarray(values, dtype=object) if array.dtype.kind in "US" else array
        for place, cell in np.ndenumerate(cells):
            if not isinstance(cell, numbers.Real | np.bool_ | Decimal):
                advice = ", which is not a real number. Encode, fill in or drop such values."
                _refuse_cell(f"{name} holds {cell!r}", place, values, advice)
        array = cells
    try:
        return np.array(array, dtype=np.float64, order="C")
    except OverflowError as error:
        raise InputError(f"{name} holds a number too large for float64. Scale it.") from error


def as_rows(name: str, values: Any) -> Rows:
    """Return a private, finite, two-dimensional float64 copy, in CSR if the input is sparse."""
    if sp.issparse(values) and values.ndim != 2:
        rows = values
    elif sp.issparse(values):
        rows = sp.csr_array(values, copy=True)
        rows.data = as_floats(name, rows.data)
        rows.sum_duplicates()
        rows.eliminate_zeros()
    else:
        rows = as_floats(name, values)
    if rows.ndim != 2 and 0 not in rows.shape:
        raise InputError(
            f"{name} must have one row per sample, but its shape is {rows.shape}. "
            "Use reshape(-1, 1) for a single feature or reshape(1, -1) for a single sample."
        )
    if 0 in rows.shape:
        raise InputError(f"{name} is empty (shape {rows.shape}). Give it rows and columns.")
    if not np.isfinite(rows.data if sp.issparse(rows) else rows).all():
        entries = sp.coo_array(rows)
        first = np.flatnonzero(~np.isfinite(entries.data))[0]
        place = (entries.row[first], entries.col[first])
        _refuse_not_finite(name, entries.data[first], place, values)
    return rows


def as_vector(name: str, values: Any, length: int, *, finite: bool = True) -> Vector:
    vector = as_floats(name, values)
    if vector.size != length or max(vector.shape, default=1) != length:
        raise InputError(f"{name} must have {length} entries, but its shape is {vector.shape}.")
    vector = vector.ravel()
    if finite and not np.isfinite(vector).all():
        row = np.flatnonzero(~np.isfinite(vector))[0]
        _refuse_not_finite(name, vector[row], (row,), values)
    return vector


def as_classes(y: Any, n: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each row's label, and the sorted distinct labels."""
    try:
        labels = as_array(y)
    except ValueError as error:
        raise InputError("y has rows of different lengths. Give one label per row.") from error
    if labels.shape not in ((n,), (n, 1)):
        raise InputError(f"X has {n} rows but y has shape {labels.shape}. Give one label per row.")
    labels = labels.ravel()
    _refuse_missing_labels(y, labels)
    try:
        if labels.dtype.kind in "US" and not isinstance(y, np.ndarray):
            np.unique(np.asarray(y, dtype=object))  # NumPy has turned any numbers into text
        classes = np.unique(labels)
    except TypeError as error:
        raise InputError("y mixes labels that cannot be ordered. Use one type.") from error
    return labels, classes


def as_labels(y: Any, n: int) -> tuple[Vector, NDArray[Any]]:
    """Return each row's sign ±1, and the two labels. The smaller label comes first, and is −1."""
    labels, classes = as_classes(y, n)
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5].tolist())) + (", …" if len(classes) > 5 else "")
        count = "one class" if len(classes) == 1 else f"{len(classes)} classes"
        raise InputError(f"y has {count} ({shown}). Give rows of exactly two classes.")
    return np.where(labels == classes[1:], 1.0, -1.0), classes


def as_sample_weights(sample_weight: Any, n: int) -> Vector:
    if sample_weight is None:
        return np.ones(n)
    weights = as_vector("sample_weight", sample_weight, n)
    if weights.min() < 0:
        row = weights.argmin()
        raise row_error(
            row, f"sample_weight is {weights[row]} in row {row}. It must be zero or more."
        )
    if weights.max() > np.finfo(float).max / n:
        raise InputError("sample_weight is too large to add up in float64. Scale it.")
    return weights


def class_factors(class_weight: Any, classes: Sequence[Any], totals: Vector) -> Vector:
    """Return one weight per class. "balanced" gives total weight / (classes × class's weight)."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    if not isinstance(class_weight, Mapping):
        raise InputError(
            f"class_weight must be None, 'balanced' or {{label: weight}}, not {class_weight!r}."
        )
    if unknown := [label for label in class_weight if label not in classes]:
        raise InputError(f"class_weight names {unknown[0]!r}, but the labels are {classes}.")
    return np.array(
        [positive_number(f"class_weight[{c!r}]", class_weight.get(c, 1.0)) for c in classes]
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _refuse_missing_labels(y: Any, labels: NDArray[Any]) -> None:
    if labels.dtype.kind in "biuf":
        missing = ~np.isfinite(labels) | (
            np.ma.getmaskarray(y).ravel() if np.ma.isMaskedArray(y) else False
        )
    else:
        # Read the original cells: NumPy turns a NaN among strings into the text "nan".
        absent = ("None", "nan", "NaN", "<NA>", "NaT")
        cells = np.asarray(y, dtype=object).ravel() if labels.dtype.kind != "O" else labels
        missing = np.array([not isinstance(c, str) and str(c) in absent for c in cells])
    if missing.any():
        row = missing.argmax()
        raise row_error(row, f"y is missing, NaN or infinite in row {row}. Label or drop that row.")


def _side_by_side(columns: list[Any]) -> NDArray[Any]:
    """Return a table's columns as one array, of objects unless all of them are numeric."""
    arrays = [as_array(column) for column in columns]
    if all(array.dtype.kind in "biuf" for array in arrays):
        return np.column_stack(arrays)
    # As an object, a time in nanoseconds would be an integer.
    return np.column_stack(
        [(a.astype(str) if a.dtype.kind in "mM" else a).astype(object) for a in arrays]
    )


def _refuse_not_finite(name: str, value: float, place: tuple[Any, ...], values: Any) -> NoReturn:
    shown = "NaN" if math.isnan(value) else value
    _refuse_cell(f"{name} holds {shown}", place, values, ". Replace the value or drop the row.")


def _refuse_cell(fault: str, place: tuple[Any, ...], values: Any, advice: str) -> NoReturn:
    """Raise InputError with the fault, the cell's row and column by name, and the advice."""
    if not place:
        raise InputError(fault + advice)
    where, names = f" in row {place[0]}", column_names(values)
    if len(place) == 2:
        where += f", column {repr(names[place[1]]) if names else place[1]}"
    with naming_rows(values):
        raise row_error(place[0], fault + where + advice)


def require_memory(
    needed: float, limit: float, work: str, way_out: str, setting: str = FORMULATION_LIMIT
) -> None:
    """Raise MemoryLimitError if `needed` passes `limit`. Both are in bytes."""
    if needed > limit:
        raise MemoryLimitError(
            f"{work} needs about {_size(needed)}, past the memory limit of {_size(limit)}. "
            f"{way_out}, or raise {setting}."
        )


def _size(count: float) -> str:
    return f"{count / GIB:,.1f} GiB" if count >= GIB else f"{count / 2**20:.3g} MiB"
