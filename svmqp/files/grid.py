"""A CSV or TSV file as named columns of text."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from svmqp.files.cells import DELIMITERS, find_delimiter, first_lines, split_cells
from svmqp.files.header import first_row
from svmqp.support.errors import InputError

UNNAMED = ("", "Unnamed: 0")


@dataclass
class Grid:
    cells: pd.DataFrame
    """Stripped text under the column names, indexed by the file's own row numbers."""
    positions: list[int]
    """Each column's number in the file, from 1."""
    delimiter: str
    has_header: bool
    notes: list[str]
    row_labels: str | None = None
    """A first column with no name, which is how pandas and R write their row labels."""


def read_grid(
    text: str, source: str, delimiter: str | None, header: bool | None, names: set[str]
) -> Grid:
    """`names` are column names that the user has mentioned, in lower case."""
    if hint := re.match(r'"?sep=(.)"?.*(?=\n)', text):  # Excel's own first line
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or find_delimiter(text, source)
    cells = _without_blanks(split_cells(text, source, delimiter))
    if cells.empty:
        raise InputError(f"{source} has no data. Give a file with one row per sample.")
    notes = [f"separated by {DELIMITERS.get(delimiter, repr(delimiter))}"]
    top, has_header = first_row(cells, source, header, names)
    if top:
        notes.append(f"skipped as a title: row {', '.join(map(str, cells.index[:top]))}")
        cells = _without_blanks(cells.iloc[top:])
    if len(cells) <= has_header:
        raise InputError(f"{source} has a header but no rows. Give a file with one row per sample.")
    titles = [""] * cells.shape[1]
    if has_header:
        cells, titles = cells.iloc[1:], cells.iloc[0].tolist()
        if titles[0] == "#" and not any(cells.iloc[:, -1]):  # "# a b" over two columns
            cells, titles = cells.iloc[:, :-1], titles[1:]
        elif titles[0].casefold() not in names:
            titles[0] = titles[0].lstrip("# ")
        if not titles[-1] and _has_r_row_names(cells, text, delimiter):
            titles = ["", *titles[:-1]]
        _refuse_long_rows(cells, titles, source)
    else:
        notes.append("no header, so columns go by number")
    positions = [position + 1 for position in cells.columns]
    cells.columns = _column_names(titles, positions, source)
    row_labels = cells.columns[0] if has_header and titles[0] in UNNAMED else None
    return Grid(cells, positions, delimiter, has_header, notes, row_labels)


def _without_blanks(cells: pd.DataFrame) -> pd.DataFrame:
    filled = cells.to_numpy() != ""
    return cells.loc[filled.any(axis=1), filled.any(axis=0)]


def _has_r_row_names(cells: pd.DataFrame, text: str, delimiter: str) -> bool:
    """write.table gives them no cell in the header, and they are quoted or count from 1."""
    lines, labels = first_lines(text), cells.iloc[:, 0]
    if lines[0].endswith(delimiter) or not (labels.is_unique and all(cells.iloc[:, -1])):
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
