"""A CSV or TSV file as named columns."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from svmqp.files.cells import (
    DELIMITERS,
    NUMERIC,
    SAMPLE_LINES,
    LabelType,
    NeedsText,
    decimal_mark,
    find_delimiter,
    first_lines,
    option,
    plain_numbers,
    require_size,
    split_cells,
    to_numbers,
)
from svmqp.files.tables.header import first_row
from svmqp.support.arrays import Matrix
from svmqp.support.errors import InputError

UNNAMED = ("", "Unnamed: 0")
TOP_LINES = SAMPLE_LINES + 20  # with room for the empty lines around a title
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
        """How to read a column as labels: like the classes of training, or else as declared."""
        declared = self.declared.get(name, LabelType())
        if not trained:
            return declared
        names = [label for label in trained if isinstance(label, str)]
        return LabelType(bool(names), {*names, *declared.names})

    def numbers(self, cells: pd.DataFrame, source: str) -> tuple[Matrix, str]:
        """The values of some of the cells, and their decimal mark."""
        if text := [name for name in cells.columns if self.label_type(name).is_text]:
            raise InputError(
                f"{source}, column {text[0]!r} is declared to hold dates or categories, which are "
                f"not numbers. Convert it to numeric, or leave it out with {option('drop')}."
            )
        if self.body is None:
            return to_numbers(cells, source, self.delimiter, self.decimal)
        return self.body.numbers(cells, self.top, self.delimiter, self.decimal)


def read_grid(
    text: str,
    source: str,
    delimiter: str | None,
    decimal: str | None,
    header: bool | None,
    names: set[str],
    as_text: bool,
) -> Table:
    """`names` are column names that the user has mentioned, in lower case."""
    if hint := re.match(r'"?sep=(.)"?.*(?=\n)', text):  # Excel's own first line
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or find_delimiter(text, source)
    cells, body = (
        (split_cells(text, source, delimiter), None)
        if as_text
        else split_top(text, source, delimiter)
    )
    cells = _without_blanks(cells)
    if cells.empty:
        raise InputError(f"{source} has no data. Give a file with one row per sample.")
    notes = [f"separated by {DELIMITERS.get(delimiter, repr(delimiter))}"]
    top, has_header = first_row(cells, body.cells if body else cells[:0], source, header, names)
    if top:
        notes.append(f"skipped as a title: row {', '.join(map(str, cells.index[:top]))}")
        cells = _without_blanks(cells.iloc[top:])
    if len(cells) <= has_header:
        raise InputError(f"{source} has a header but no rows. Give a file with one row per sample.")
    titles = cells.iloc[0].tolist() if has_header else [""] * cells.shape[1]
    cells = above = cells.iloc[int(has_header) :]
    if body:
        cells = body.under(above)
    if has_header:
        if titles[0] == "#" and (cells.iloc[:, -1] == "").all():  # "# a b" over two columns
            cells, titles = cells.iloc[:, :-1], titles[1:]
        elif titles[0].casefold() not in names:
            titles[0] = titles[0].lstrip("# ")
        if not titles[-1] and _has_r_row_names(cells, text, delimiter):
            titles = ["", *titles[:-1]]
        _refuse_long_rows(cells, titles, source)
    else:
        notes.append("no header, so columns go by number")
    positions = [position + 1 for position in cells.columns]
    above = above[cells.columns]
    cells.columns = above.columns = _column_names(titles, positions, source)
    row_labels = cells.columns[0] if has_header and titles[0] in UNNAMED else None
    return Table(cells, positions, delimiter, has_header, notes, row_labels, decimal, body, above)


def _without_blanks(cells: pd.DataFrame) -> pd.DataFrame:
    filled = cells.to_numpy() != ""
    return cells.loc[filled.any(axis=1), filled.any(axis=0)]


def _has_r_row_names(cells: pd.DataFrame, text: str, delimiter: str) -> bool:
    """write.table gives them no cell in the header, and they are quoted or count from 1."""
    lines, labels = first_lines(text), cells.iloc[:, 0]
    if lines[0].endswith(delimiter) or not (labels.is_unique and (cells.iloc[:, -1] != "").all()):
        return False
    return lines[-1].startswith('"') or list(labels) == [str(k + 1) for k in range(len(labels))]


def _refuse_long_rows(cells: pd.DataFrame, titles: list[str], source: str) -> None:
    if not titles[-1] and len(long := cells.index[cells.iloc[:, -1] != ""]):
        raise InputError(
            f"{source}, row {long[0]} has more cells than the header has names. "
            "Name every column, and quote any cell that holds the delimiter."
        )


def _column_names(titles: list[str], positions: list[int], source: str) -> list[str]:
    names = [title or str(position) for title, position in zip(titles, positions, strict=True)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has two columns named {repeated[0]!r}. Rename one.")
    return names


@dataclass(frozen=True)
class Body:
    """The rows below the top. Reading them as text would give the same, or else NeedsText."""

    cells: pd.DataFrame
    """Float64 in the columns that the top shows to be numbers, and text in the others."""
    mark: str
    """The decimal mark that they were read with."""
    has_mark: bool

    def under(self, top: pd.DataFrame) -> pd.DataFrame:
        """The whole table, in the columns that `top` fills."""
        if (self.cells.drop(columns=top.columns) != "").any(axis=None):
            raise NeedsText
        numeric = top.columns[self.cells.dtypes[top.columns] == np.float64]
        numbers = pd.DataFrame(self._plain(top[numeric]), top.index, numeric)
        top = pd.concat([numbers, top.drop(columns=numeric)], axis=1)[top.columns]
        return pd.concat([top, self.cells[top.columns]])

    def numbers(
        self, cells: pd.DataFrame, top: pd.DataFrame, delimiter: str, decimal: str | None
    ) -> tuple[Matrix, str]:
        """As `to_numbers`. The text of `top` must settle the decimal mark for all of `cells`."""
        top = top.loc[top.index.intersection(cells.index), cells.columns]
        flat = top.to_numpy().ravel()
        joined = "\n".join(flat)
        mark = decimal or decimal_mark(flat, joined, delimiter, place=str)
        may_group = self.mark == "," or delimiter == ";"
        if may_group and self.has_mark and not decimal and self.mark not in joined:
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


def split_top(text: str, source: str, delimiter: str) -> tuple[pd.DataFrame, Body | None]:
    """A short table is all top."""
    if not (found := TOP.match(text)):
        return split_cells(text, source, delimiter), None
    top = split_cells(found[0], source, delimiter)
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
    if mark == "," and text.find(".", found.start(1)) >= 0:  # pandas would take both marks
        raise NeedsText
    require_size(text.count("\n") + 1, top.shape[1] - 1, source)
    names = top.columns if delimiter == " " else top.columns[:-1]  # a line may end in a space
    types = dict.fromkeys(names, np.dtype(object)) | dict.fromkeys(numeric, np.dtype(float))
    pieces = _pieces(text, found.start(1), max(PIECE_SIZE, PIECE_LINES * len(found[1])))
    cells = pd.concat(
        [_parse(piece, delimiter, mark, types) for piece in pieces], ignore_index=True
    )
    if not all(np.isfinite(cells[j].to_numpy()).all() for j in numeric):
        raise NeedsText
    cells.index += TOP_LINES + 1
    for j in names.difference(numeric):
        cells[j] = pd.Series([*map(str.strip, cells[j].tolist())], cells.index, dtype=object)
    return top, Body(cells, mark, text.find(mark, found.end()) >= 0)


def _pieces(text: str, start: int, size: int) -> Iterator[str]:
    """Each starts with the last line of the one before: pandas does not check its first row."""
    while (end := text.find("\n", start + size)) >= 0 and MORE.match(text, end):
        yield text[start:end]
        start, size = (last := text.rfind("\n", 0, end) + 1), max(size, end - last + 1)
    yield text[start:].rstrip("\n")


def _parse(piece: str, delimiter: str, mark: str, types: dict[int, Any]) -> pd.DataFrame:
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
