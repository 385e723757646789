"""Read CSV, TSV and other delimited text."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd

from svmqp.files.cells import NUMERIC, SAMPLE_LINES, NeedsText, first_lines
from svmqp.files.dataset import Dataset, ReadOptions
from svmqp.files.tables.columns import LABEL_NAMES
from svmqp.files.tables.dataset import from_table
from svmqp.files.tables.header import first_row
from svmqp.files.tables.table import MAX_CELLS, TOP, Table, parse_body, require_size
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of

DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
UNNAMED = ("", "Unnamed: 0")


def read_delimited(text: str, options: ReadOptions) -> Dataset:
    """Return a CSV or TSV file's data: by the fast path, or else with every cell as text."""
    if options.decimal:
        one_of("decimal", options.decimal, (".", ","))
    with suppress(NeedsText, InputError):  # only the text can say which cell is at fault
        return from_table(parse_table(text, options, as_text=False), options)
    return from_table(parse_table(text, options, as_text=True), options)


def parse_table(text: str, options: ReadOptions, as_text: bool) -> Table:
    """Return the named columns below any title. Unless `as_text`, a long table has a `Body`."""
    source, delimiter, like = options.source, options.delimiter, options.like
    mentioned = [options.label, *(options.drop or ()), *LABEL_NAMES, like and like.label]
    names = {str(name).casefold() for name in mentioned if name is not None}
    if hint := re.match(r'"?sep=(.)"?.*(?=\n)', text):  # Excel's own first line
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or _find_delimiter(text, source)
    if as_text or not (top_text := TOP.match(text)):
        cells, body = split_cells(text, source, delimiter), None
    else:
        cells = split_cells(top_text[0], source, delimiter)
        body = parse_body(text, top_text, cells, source, delimiter)
    cells = _without_blanks(cells)
    if cells.empty:
        raise InputError(f"{source} has no data. Give a file with one row per sample.")
    notes = [f"separated by {DELIMITERS.get(delimiter, repr(delimiter))}"]
    below = body.cells if body else cells[:0]
    start, has_header = first_row(cells, below, source, options.header, names)
    if start:
        notes.append(f"skipped as a title: row {', '.join(map(str, cells.index[:start]))}")
        cells = _without_blanks(cells.iloc[start:])
    if len(cells) <= has_header:
        raise InputError(f"{source} has a header but no rows. Give a file with one row per sample.")
    titles = cells.iloc[0].tolist() if has_header else [""] * cells.shape[1]
    cells = above = cells.iloc[int(has_header) :]
    if body:
        cells = body.joined_to(above)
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
    return Table(
        source,
        cells,
        positions,
        delimiter,
        has_header,
        notes,
        row_labels,
        options.decimal,
        body,
        above,
    )


def _find_delimiter(text: str, source: str) -> str:
    """Return the first delimiter that splits most lines. Commas come late: they may be decimal."""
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


def split_cells(text: str, source: str, delimiter: str) -> pd.DataFrame:
    """Return every cell as stripped text, indexed by row numbers from 1."""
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
    """Raise InputError where two stray quotes have turned whole rows into one cell.

    Any other quoted cell may span lines.
    """
    width = np.median([len(row.nonzero()[0]) for row in cells[:SAMPLE_LINES] if any(row)] or [0])
    for row, column in np.argwhere(np.frompyfunc(str.count, 2, 1)(cells, "\n")):
        for line in cells[row, column].split("\n")[1:]:
            pieces = [piece.strip() for piece in line.split(delimiter)]
            if len(pieces) >= width - 1 and any(map(NUMERIC.fullmatch, pieces)):
                raise InputError(
                    f"{source}, row {row + 1}, column {column + 1} opens a quote that takes in the "
                    f"line {line[:40]!r}. Remove the stray quote, or the line break."
                )


def _without_blanks(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the cells without the rows and columns that are wholly empty."""
    filled = cells.to_numpy() != ""
    return cells.loc[filled.any(axis=1), filled.any(axis=0)]


def _has_r_row_names(cells: pd.DataFrame, text: str, delimiter: str) -> bool:
    """Return whether the first column holds the row names of R's write.table.

    They have no cell in the header, and are quoted or count from 1.
    """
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
