"""Cells of text as numbers: correctly rounded, and never guessed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmqp.files.cells import SEPARATORS, option
from svmqp.support.arrays import Mask, Matrix
from svmqp.support.errors import InputError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "."}
PLAIN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
MAYBE_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# With both marks, or one of them twice, a number shows which separates its thousands.
SURELY_GROUPED = {
    mark: re.compile(
        rf"^[-+−]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{other}]\d{{3}}|[{mark}]\d*)$", re.MULTILINE
    )
    for mark, other in (".,", ",.")
}
_replace = np.frompyfunc(str.replace, 3, 1)


class NeedsText(Exception):
    """The table is not clean enough to be read straight into numbers."""


def is_missing(cells: Any, labels: bool = False) -> Mask:
    if isinstance(cells, pd.DataFrame):
        return np.column_stack([is_missing(column, labels) for _, column in cells.items()])
    if cells.dtype == np.float64:
        return np.zeros(cells.shape, dtype=bool)
    marks = MISSING - {"-"} if labels else MISSING  # a class may be called "-"
    codes, distinct = pd.factorize(np.ravel(cells))
    missing = np.array([cell.casefold() in marks for cell in distinct], dtype=bool)
    return missing[codes].reshape(np.shape(cells))


def to_numbers(
    cells: pd.DataFrame, source: str, delimiter: str, decimal: str | None
) -> tuple[Matrix, str]:
    """The values, and the decimal mark that they were read with."""
    flat = cells.to_numpy().ravel()

    def place(k: int) -> str:
        row, column = divmod(k, cells.shape[1])
        return f"{source}, row {cells.index[row]}, column {cells.columns[column]!r}"

    # Between commas, "5 200" may come from two numbers with decimal commas, as in "1,5 200,5".
    numbers = _without_separators(flat, SEPARATORS + ("" if delimiter == "," else " "))
    mark = decimal or decimal_mark(numbers, "\n".join(numbers), delimiter, place)
    try:
        values = plain_numbers(numbers, mark)
    except ValueError:
        values = np.array([parse_number(cell, mark, grouped=True) for cell in numbers])
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        cell = flat[bad[0]]
        if cell.casefold() in MISSING:
            raise InputError(
                f"{place(bad[0])} is missing ({cell!r}). Fill it in, or leave out such rows with "
                f"{option('drop_incomplete')} or the column with {option('drop')}."
            )
        raise InputError(
            f"{place(bad[0])} holds {cell[:40]!r}, which is not a finite number. "
            f"Write it as a plain number, or leave the column out with {option('drop')}."
        )
    return values.reshape(cells.shape), mark


def _without_separators(cells: NDArray[Any], separators: str) -> NDArray[Any]:
    """The cells, without the spaces or apostrophes that stand between a number's thousands."""
    joined = "".join(cells)
    if not any(separator in joined for separator in separators):
        return cells
    grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([.,]\d*)?")
    removal = str.maketrans("", "", separators)
    plain = [cell.translate(removal) if grouped.fullmatch(cell) else cell for cell in cells]
    return np.array(plain, dtype=object)


def plain_numbers(cells: NDArray[Any], mark: str) -> NDArray[np.float64]:
    """A ValueError unless every cell is a number with no more than digits, signs and this mark."""
    if not re.fullmatch(f"[-+0-9eE{mark}]*", "".join(cells.ravel())):
        raise ValueError("not plain numbers")  # float alone would also take "1_0" and "nan"
    return (cells if mark == "." else _replace(cells, mark, ".")).astype(np.float64)


def whole_if_possible(values: NDArray[Any]) -> NDArray[Any]:
    whole = (values == np.round(values)).all() and (np.abs(values) < 2**53).all()
    return values.astype(np.int64) if whole else values


def parse_number(cell: str, mark: str, grouped: bool = False) -> float:
    """NaN unless the cell is a number. With `grouped`, the other mark may separate thousands."""
    other = "," if mark == "." else "."
    cell = cell.replace("−", "-")
    if other in cell:
        if not (
            grouped and re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?", cell)
        ):
            return np.nan
        cell = cell.replace(other, "")
    cell = cell.replace(mark, ".")
    return float(cell) if PLAIN.fullmatch(cell) else np.nan


def decimal_mark(cells: Any, joined: str, delimiter: str, place: Any) -> str:
    """The one mark in use. 1,234 is a fraction only where semicolons or other cells say so.

    `joined` has each of the cells on a line.
    """
    shown = [mark for mark, grouped in SURELY_GROUPED.items() if grouped.search(joined)]
    if len(shown) == 1:
        return shown[0]

    def having(mark: str) -> Iterator[int]:
        holders = (k for k, cell in enumerate(cells if mark in joined else ()) if mark in cell)
        return (k for k in holders if not cells[k].strip("0123456789.,eE+-−"))

    used = [mark for mark in ".," if next(having(mark), None) is not None]
    suspect = "." if delimiter == ";" else ","
    unclear = suspect in used and all(MAYBE_GROUPED.fullmatch(cells[k]) for k in having(suspect))
    if unclear or len(used) == 2:
        k = next(having(suspect if unclear else min(used, key=joined.count)))
        raise InputError(
            f"{place(k)} holds {cells[k]!r}, whose mark may be decimal or separate thousands. "
            f"Give the decimal mark with {option('decimal')}."
        )
    return used[0] if used else "."
