"""A table's text, split into cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmqp.support.arrays import Mask, Matrix
from svmqp.support.errors import InputError

DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
SEPARATORS = "\xa0\u2009\u202f'’"  # of thousands, and never decimal
NUMERIC = re.compile(rf"[-+−]?[.,]?\d[\d.,]*([ {SEPARATORS}]\d{{3}}[\d.,]*)*([eE][-+]?\d+)?")
SAMPLE_LINES = 300
SAMPLE_SIZE = 4_000_000
MAX_CELLS, MAX_COLUMNS = 25_000_000, 100_000
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "."}
PLAIN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
MAYBE_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
ZERO_PADDED = re.compile(r"0\d")


def option(name: str) -> str:
    return f"--{name.replace('_', '-')} ({name}= in Python)"


def first_lines(text: str) -> list[str]:
    lines = text[:SAMPLE_SIZE].split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    return [line for line in lines if line.strip()]


def find_delimiter(text: str, source: str) -> str:
    """The first that splits most lines. Commas come late, since they may be decimal."""
    lines = [line.strip(" \xa0") for line in first_lines(text)]
    if not lines:
        raise InputError(f"{source} is empty. Give a file with one row per sample.")
    for delimiter in DELIMITERS:
        try:
            split = [len(row) > 1 for row in csv.reader(lines, delimiter=delimiter)]
        except csv.Error:
            continue
        if np.mean(split[len(split) // 2 :]) > 0.7:
            return delimiter
    return ","


def require_size(rows: int, columns: int, source: str) -> None:
    if rows * columns > MAX_CELLS or columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {rows:,} rows of up to {columns:,} columns, past the limit of "
            f"{MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns. Use LIBSVM format, or pass an array."
        )


def split_cells(text: str, source: str, delimiter: str) -> pd.DataFrame:
    """Stripped text, indexed by row numbers from 1."""
    if len(delimiter) != 1 or delimiter in '\n\r"' or not delimiter.isascii():
        raise InputError(f"The delimiter must be one character, such as ';', not {delimiter!r}.")
    if (length := text.count("\n") + 1) > MAX_CELLS:  # before each line becomes an object
        require_size(length, text.count(delimiter) // length + 1, source)
    lines = text.split("\n")
    if delimiter == " ":
        text = "\n".join(line.strip() for line in lines)
    counts = [
        len(line.split()) if delimiter == " " else line.count(delimiter) + 1 for line in lines
    ]
    require_size(len(lines), max(counts), source)
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=delimiter,
            names=range(max(counts) + 1),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            index_col=False,
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"{source} is not a table ({str(error).strip()}). Check its quotes."
        ) from error
    stripped = np.frompyfunc(str.strip, 1, 1)(cells.to_numpy())
    if len(cells) < len(lines) - (not lines[-1]):
        _refuse_swallowed_rows(stripped, source, delimiter)
    return pd.DataFrame(stripped, index=cells.index + 1, dtype=object)


def _refuse_swallowed_rows(cells: np.ndarray, source: str, delimiter: str) -> None:
    """A quoted cell may span lines, but two stray quotes also turn whole rows into one cell."""
    width = np.median([len(row.nonzero()[0]) for row in cells[:SAMPLE_LINES] if any(row)] or [0])
    for row, column in np.argwhere(np.frompyfunc(str.count, 2, 1)(cells, "\n")):
        for line in cells[row, column].split("\n")[1:]:
            pieces = [piece.strip() for piece in line.split(delimiter)]
            if len(pieces) >= width - 1 and any(map(NUMERIC.fullmatch, pieces)):
                raise InputError(
                    f"{source}, row {row + 1}, column {column + 1} opens a quote that takes in the "
                    f"line {line[:40]!r}. Remove the stray quote, or the line break."
                )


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


@dataclass(frozen=True)
class LabelType:
    """What an ARFF header or the training data says of a column's labels. By default, nothing."""

    is_text: bool | None = None
    names: Collection[str] = ()
    """Known classes, which are not missing even if they are spelled like "NA"."""

    def missing(self, cells: pd.Series) -> Mask:
        return is_missing(cells, labels=True) & ~cells.isin(self.names).to_numpy()

    def read(self, cells: pd.Series) -> NDArray[Any]:
        """Numbers, whole if possible, unless that would join two classes or a cell is no number."""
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
    """The labels of a column that nothing is known about."""
    return LabelType().read(pd.Series(list(texts), dtype=object))


def whole_numbers_or_text(texts: NDArray[Any]) -> NDArray[Any]:
    """Text labels as integers, if they all are and no two classes are joined by that."""
    numbers = to_labels(texts.tolist())
    return numbers if numbers.dtype == np.int64 and len(set(numbers)) == len(set(texts)) else texts


def matching(labels: Any, wanted: Any) -> Any:
    """The rows whose label is `wanted`, which may be a number given as text."""
    if labels.dtype.kind == "U":
        return labels == str(wanted).strip()
    number = to_labels([str(wanted).strip()])
    return labels == number[0] if number.dtype.kind != "U" else np.zeros(len(labels), dtype=bool)
