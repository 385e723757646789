"""A CSV or TSV file as named columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from svmqp.files.body import Body, split_top
from svmqp.files.cells import DELIMITERS, find_delimiter, first_lines, option, split_cells
from svmqp.files.header import first_row
from svmqp.files.labels import LabelType
from svmqp.files.numbers import to_numbers
from svmqp.support.arrays import Matrix
from svmqp.support.errors import InputError

UNNAMED = ("", "Unnamed: 0")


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
