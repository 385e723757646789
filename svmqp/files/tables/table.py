"""A table of named columns, and the fast path that parses a long one straight into numbers."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from svmqp.files.cells import (
    NUMERIC,
    SAMPLE_LINES,
    LabelType,
    NeedsText,
    decimal_mark,
    option,
    plain_numbers,
    to_numbers,
)
from svmqp.support.arrays import Matrix
from svmqp.support.errors import InputError

MAX_CELLS, MAX_COLUMNS = 25_000_000, 100_000
TOP_LINES = SAMPLE_LINES + 20  # with room for the empty lines around a title
# The top of a table that has more rows below it. The group is the top's last line.
TOP = re.compile(rf"(?:.*+\n){{{TOP_LINES - 1}}}(.*+\n)(?=\s*+\S)")
MORE = re.compile(r"\s*+\S")
WHOLE = re.compile(r"[-+]?\d+([.,]0*)?")
# Small pieces save memory, but a wide one needs more rows to repay the cost of its columns.
PIECE_SIZE, PIECE_LINES = 2_000_000, 2_000
# From 3.1 pandas always rounds correctly, and warns against asking for it.
PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
CORRECT_ROUNDING = {"float_precision": "round_trip"} if PANDAS < (3, 1) else {}


@dataclass
class Table:
    """The cells of a CSV, TSV or ARFF file, before its label and features are chosen."""

    source: str
    cells: pd.DataFrame
    """Stripped text or finite float64 under the column names, by the file's own row numbers."""
    positions: list[int]
    """Each column's number in the file, from 1."""
    delimiter: str
    has_header: bool
    notes: list[str]
    row_labels: str | None = None
    """A first column with no name, which is how pandas and R write their row labels."""
    decimal: str | None = None
    body: Body | None = None
    """The part that was read straight as numbers, if any."""
    top: pd.DataFrame | None = None
    """The text of the rows above it."""
    usual_labels: dict[str, str] = field(default_factory=dict)
    """For each kind of target, the column that the format's convention makes y."""
    declared: dict[str, LabelType] = field(default_factory=dict)
    """The columns' types, where the format states them."""

    def label_type(self, name: str, trained: Sequence[Any] = ()) -> LabelType:
        """Return how to read a column as labels: like the `trained` classes, or as declared."""
        declared = self.declared.get(name, LabelType())
        if not trained:
            return declared
        names = [label for label in trained if isinstance(label, str)]
        return LabelType(bool(names), {*names, *declared.names})

    def numbers(self, cells: pd.DataFrame) -> tuple[Matrix, str]:
        """Return the values of some of the cells, and their decimal mark."""
        if cells.columns.empty:
            return np.empty(cells.shape), "."
        if text := [name for name in cells.columns if self.label_type(name).is_text]:
            raise InputError(
                f"{self.source}, column {text[0]!r} is declared to hold dates or categories, which "
                f"are not numbers. Convert it to numeric, or leave it out with {option('drop')}."
            )
        if self.body is None:
            return to_numbers(cells, self.source, self.delimiter, self.decimal)
        return self.body.numbers(cells, self.top, self.delimiter, self.decimal)


def require_size(rows: int, columns: int, source: str) -> None:
    """Raise InputError if a table is too large to hold as cells."""
    if rows * columns > MAX_CELLS or columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {rows:,} rows of up to {columns:,} columns, past the limit of "
            f"{MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns. Use LIBSVM format, or pass an array."
        )


@dataclass(frozen=True)
class Body:
    """The rows below the top of a long table, parsed straight into numbers.

    Wherever reading them as text might give another result, the methods raise NeedsText.
    """

    cells: pd.DataFrame
    """Float64 in the columns that the top shows to be numbers, and text in the others."""
    mark: str
    """The decimal mark that they were read with."""
    has_mark: bool
    """Whether that mark occurs in their text."""

    def joined_to(self, top: pd.DataFrame) -> pd.DataFrame:
        """Return the whole table, `top` and then these rows, in the columns that `top` fills."""
        if (self.cells.drop(columns=top.columns) != "").any(axis=None):
            raise NeedsText
        numeric = top.columns[self.cells.dtypes[top.columns] == np.float64]
        numbers = pd.DataFrame(self._plain(top[numeric]), top.index, numeric)
        top = pd.concat([numbers, top.drop(columns=numeric)], axis=1)[top.columns]
        return pd.concat([top, self.cells[top.columns]])

    def numbers(
        self, cells: pd.DataFrame, top: pd.DataFrame, delimiter: str, decimal: str | None
    ) -> tuple[Matrix, str]:
        """Return what `to_numbers` would. The text of `top` must settle the decimal mark."""
        top = top.loc[top.index.intersection(cells.index), cells.columns]
        flat = top.to_numpy().ravel()
        mark = decimal or decimal_mark(flat, delimiter, place=str)
        may_group = self.mark == "," or delimiter == ";"
        if may_group and self.has_mark and not decimal and self.mark not in "".join(flat):
            raise NeedsText
        if mark != self.mark:
            raise NeedsText
        text = cells.columns[cells.dtypes != np.float64]
        numbers = dict(zip(text, self._plain(cells[text]).T, strict=True))
        return cells.assign(**numbers).to_numpy(np.float64, copy=True), mark

    def _plain(self, cells: pd.DataFrame) -> Matrix:
        try:
            values = plain_numbers(cells.to_numpy(object), self.mark)
        except ValueError as error:
            raise NeedsText from error
        if not np.isfinite(values).all():
            raise NeedsText
        return values


def parse_body(
    text: str, top_text: re.Match[str], top: pd.DataFrame, source: str, delimiter: str
) -> Body:
    """Return the rows below the top, in the column types that the top shows, or raise NeedsText.

    `top_text` is the match of TOP, and `top` holds its cells.
    """
    filled = top[(top.to_numpy() != "").any(axis=1)]
    if len(top) < TOP_LINES or len(filled) < SAMPLE_LINES:
        raise NeedsText
    sample = filled.iloc[SAMPLE_LINES // 2 :]
    numeric = [j for j, cells in sample.items() if all(map(NUMERIC.fullmatch, cells.tolist()))]
    if 0 in numeric and sample[0].is_unique and all(map(str.isdigit, sample[0])):
        numeric.remove(0)  # they may number the rows, which only their digits tell
    mark = "," if "," in "".join(sample[numeric].to_numpy().ravel()) else "."
    if re.search(rf"0(?<![-+\d{mark}]0)\d", text):  # as labels, 01 and 1 differ
        numeric = [j for j in numeric if not all(map(WHOLE.fullmatch, sample[j]))]
    if not numeric:
        raise NeedsText
    if mark == "," and text.find(".", top_text.start(1)) >= 0:  # pandas would take both marks
        raise NeedsText
    require_size(text.count("\n") + 1, top.shape[1] - 1, source)
    names = top.columns if delimiter == " " else top.columns[:-1]  # a line may end in a space
    types = dict.fromkeys(names, np.dtype(object)) | dict.fromkeys(numeric, np.dtype(float))
    pieces = _pieces(text, top_text.start(1), max(PIECE_SIZE, PIECE_LINES * len(top_text[1])))
    cells = pd.concat(
        [_parse(piece, delimiter, mark, types) for piece in pieces], ignore_index=True
    )
    if not all(np.isfinite(cells[j].to_numpy()).all() for j in numeric):
        raise NeedsText
    cells.index += TOP_LINES + 1
    for j in names.difference(numeric):
        cells[j] = pd.Series([*map(str.strip, cells[j].tolist())], cells.index, dtype=object)
    return Body(cells, mark, text.find(mark, top_text.end()) >= 0)


def _pieces(text: str, start: int, size: int) -> Iterator[str]:
    """Yield the text from `start` on, in pieces of whole lines and about `size` characters.

    Each starts with the last line of the one before, since pandas does not check its first row.
    """
    while (end := text.find("\n", start + size)) >= 0 and MORE.match(text, end):
        yield text[start:end]
        start, size = (last := text.rfind("\n", 0, end) + 1), max(size, end - last + 1)
    yield text[start:].rstrip("\n")


def _parse(piece: str, delimiter: str, mark: str, types: dict[int, Any]) -> pd.DataFrame:
    """Return a piece's cells, without the first row, which it shares with the piece before."""
    try:
        cells = pd.read_csv(
            io.BytesIO(piece.encode()),
            sep=delimiter,
            decimal=mark,
            names=list(types),
            dtype=types,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            index_col=False,
            low_memory=False,  # or it makes pieces of its own
            **CORRECT_ROUNDING,
        )
    except ValueError as error:
        raise NeedsText from error
    if '"' in piece and len(cells) <= piece.count("\n"):  # the quote may be a stray one
        raise NeedsText
    return cells.iloc[1:]
