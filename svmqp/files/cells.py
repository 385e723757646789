"""Turn the text of a file's cells into numbers and labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmqp.support.arrays import Mask, Matrix
from svmqp.support.errors import InputError

# A file's layout is judged from at most so many lines and characters at its start.
SAMPLE_LINES, SAMPLE_SIZE = 300, 4_000_000
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "."}
SEPARATORS = "\xa0\u2009\u202f'’"  # of thousands, and never decimal
NUMERIC = re.compile(rf"[-+−]?[.,]?\d[\d.,]*([ {SEPARATORS}]\d{{3}}[\d.,]*)*([eE][-+]?\d+)?")
PLAIN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
ZERO_PADDED = re.compile(r"0\d")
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
    """The fast path, which parses numbers directly, has given up. Read every cell as text."""


def to_numbers(
    cells: pd.DataFrame, source: str, delimiter: str, decimal: str | None
) -> tuple[Matrix, str]:
    """Return the cells' values and the decimal mark used. An error names the first bad cell."""
    flat = cells.to_numpy().ravel()

    def place(k: int) -> str:
        row, column = divmod(k, cells.shape[1])
        return f"{source}, row {cells.index[row]}, column {cells.columns[column]!r}"

    # Between commas, "5 200" may come from two numbers with decimal commas, as in "1,5 200,5".
    numbers = _without_separators(flat, SEPARATORS + ("" if delimiter == "," else " "))
    mark = decimal or decimal_mark(numbers, delimiter, place)
    try:
        values = plain_numbers(numbers, mark)
    except ValueError:
        values = np.array([parse_number(cell, mark, grouped=True) for cell in numbers])
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        cell = flat[bad[0]]
        if cell.casefold() in MISSING:
            raise InputError(
                f"{place(bad[0])} is missing ({cell!r}). Fill it in, or leave out such rows with "
                f"{option('drop_incomplete')} or, in training, the column with {option('drop')}."
            )
        raise InputError(
            f"{place(bad[0])} holds {cell[:40]!r}, which is not a finite number. "
            f"Write it as a plain number, leave the column out with {option('drop')}, or make a "
            f"0/1 column of each value with {option('categorical')}."
        )
    return values.reshape(cells.shape), mark


def _without_separators(cells: NDArray[Any], separators: str) -> NDArray[Any]:
    """Return the cells without the spaces or apostrophes between a number's thousands."""
    joined = "".join(cells)
    if not any(separator in joined for separator in separators):
        return cells
    grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([.,]\d*)?")
    removal = str.maketrans("", "", separators)
    plain = [cell.translate(removal) if grouped.fullmatch(cell) else cell for cell in cells]
    return np.array(plain, dtype=object)


def decimal_mark(cells: NDArray[Any], delimiter: str, place: Callable[[int], str]) -> str:
    """Return the decimal mark that the cells use, or raise InputError if that is ambiguous.

    1,234 is a fraction only where semicolons or other cells say so. `place(k)` names cell k.
    """
    joined = "\n".join(cells)
    shown = [mark for mark, grouped in SURELY_GROUPED.items() if grouped.search(joined)]
    if len(shown) == 1:
        return shown[0]

    def cells_with(mark: str) -> Iterator[int]:
        holders = (k for k, cell in enumerate(cells if mark in joined else ()) if mark in cell)
        return (k for k in holders if not cells[k].strip("0123456789.,eE+-−"))

    used = [mark for mark in ".," if next(cells_with(mark), None) is not None]
    suspect = "." if delimiter == ";" else ","
    unclear = suspect in used and all(
        MAYBE_GROUPED.fullmatch(cells[k]) for k in cells_with(suspect)
    )
    if unclear or len(used) == 2:
        k = next(cells_with(suspect if unclear else min(used, key=joined.count)))
        raise InputError(
            f"{place(k)} holds {cells[k]!r}, whose mark may be decimal or separate thousands. "
            f"Give the decimal mark with {option('decimal')}."
        )
    return used[0] if used else "."


def plain_numbers(cells: NDArray[Any], mark: str) -> NDArray[np.float64]:
    """Return the values, quickly. Raise ValueError unless every cell is a plain number.

    Such a number has only digits, signs, an exponent and this decimal mark.
    """
    if not re.fullmatch(f"[-+0-9eE{mark}]*", "".join(cells.ravel())):
        raise ValueError("not plain numbers")  # float alone would also take "1_0" and "nan"
    return (cells if mark == "." else _replace(cells, mark, ".")).astype(np.float64)


def parse_number(cell: str, mark: str, grouped: bool = False) -> float:
    """Return the cell's value, or NaN. With `grouped`, the other mark may separate thousands."""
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


def is_missing(cells: pd.DataFrame | pd.Series | NDArray[Any], labels: bool = False) -> Mask:
    """Return which cells are empty or hold a mark such as "NA"."""
    if isinstance(cells, pd.DataFrame):
        return np.column_stack([is_missing(column, labels) for _, column in cells.items()])
    if cells.dtype == np.float64:
        return np.zeros(cells.shape, dtype=bool)
    marks = MISSING - {"-"} if labels else MISSING  # a class may be called "-"
    codes, distinct = pd.factorize(np.ravel(cells))
    missing = np.array([cell.casefold() in marks for cell in distinct], dtype=bool)
    return missing[codes].reshape(np.shape(cells))


@dataclass(frozen=True)
class LabelType:
    """What an ARFF header or the training data says of a column's labels. By default, nothing."""

    is_text: bool | None = None
    names: Collection[str] = ()
    """Known classes, which are not missing even if they are spelled like "NA"."""

    def missing(self, cells: pd.Series) -> Mask:
        return is_missing(cells, labels=True) & ~cells.isin(self.names).to_numpy()

    def read(self, cells: pd.Series) -> NDArray[Any]:
        """Return the labels as numbers, whole if possible.

        They stay text if a cell is no number, or if numbers would join two classes.
        """
        if cells.dtype == np.float64:
            numbers = whole_if_possible(cells.to_numpy())
            if self.is_text or numbers.dtype != np.int64:  # the spelling matters
                raise NeedsText
            return numbers
        codes, distinct = pd.factorize(cells.to_numpy(object))
        spellings = [cell.replace(",", ".").removeprefix("+") for cell in distinct]
        values = np.array([parse_number(cell.replace(",", "."), ".") for cell in distinct])
        if self.is_text or not (np.abs(values) < 2**53).all():
            return distinct.astype(str)[codes]
        # 1, +1 and 1.0 are one class, but 1.1 and 1.10, or 1 and 01, may be two codes.
        classes = {
            spelling if value % 1 or ZERO_PADDED.match(spelling) else value
            for spelling, value in zip(spellings, values, strict=True)
        }
        if self.is_text is None and len(classes) > len(set(values)):
            return distinct.astype(str)[codes]
        return whole_if_possible(values)[codes]


def to_labels(texts: Collection[str]) -> NDArray[Any]:
    """Return the labels of a column that nothing is known about."""
    return LabelType().read(pd.Series(list(texts), dtype=object))


def whole_numbers_or_text(texts: NDArray[Any]) -> NDArray[Any]:
    """Return text labels as integers, if they all are and no two classes are joined by that."""
    numbers = to_labels(texts.tolist())
    return numbers if numbers.dtype == np.int64 and len(set(numbers)) == len(set(texts)) else texts


def whole_if_possible(values: NDArray[Any]) -> NDArray[Any]:
    """Return the values as int64 if all are exact integers, and else as they are."""
    whole = (values == np.round(values)).all() and (np.abs(values) < 2**53).all()
    return values.astype(np.int64) if whole else values


def matching(labels: NDArray[Any], wanted: object) -> Mask:
    """Return which labels equal `wanted`, which may be a number given as text."""
    if labels.dtype.kind == "U":
        return labels == str(wanted).strip()
    number = to_labels([str(wanted).strip()])
    return labels == number[0] if number.dtype.kind != "U" else np.zeros(len(labels), dtype=bool)


def first_lines(text: str) -> list[str]:
    """Return the non-empty lines of the sample at the start of a text."""
    lines = text[:SAMPLE_SIZE].split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    return [line for line in lines if line.strip()]


def option(name: str) -> str:
    """Return how a message names an option, for both the command line and Python."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"
