"""The layout of a CSV or TSV file: its delimiter, title, header and rows."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from svmqp.errors import InputError

DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
NUMERIC = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
SAMPLE_LINES = 300
MAX_CELLS = 50_000_000


@dataclass
class Grid:
    cells: pd.DataFrame
    """Stripped text under the column names, indexed by the file's own row numbers."""
    positions: list[int]
    """Each column's number in the file, from 1."""
    delimiter: str
    has_header: bool
    notes: list[str]


def option(name: str) -> str:
    return f"--{name.replace('_', '-')} ({name}= in Python)"


def read_grid(
    text: str, source: str, delimiter: str | None, header: bool | None, names: set[str]
) -> Grid:
    """`names` are column names that the user has mentioned, in lower case."""
    if hint := re.match(r'"?sep=(.)"?.*(?=\n)', text):  # Excel's own first line
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or _delimiter(text, source)
    cells = _cells(text, source, delimiter)
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.empty:
        raise InputError(f"{source} has no data. Give a file with one row per sample.")
    notes = [f"separated by {DELIMITERS.get(delimiter, repr(delimiter))}"]
    top, has_header = _first_row(cells, source, header, names)
    if top:
        notes.append(f"skipped as a title: row {', '.join(map(str, cells.index[:top]))}")
        cells = cells.iloc[top:].loc[:, (cells.iloc[top:] != "").any(axis=0)]
    positions = [position + 1 for position in cells.columns]
    if has_header:
        cells, titles = cells.iloc[1:], cells.iloc[0].tolist()
        _refuse_long_rows(cells, titles, source)
        cells, notes = _without_row_numbers(cells, titles, notes)
        titles, positions = titles[-cells.shape[1] :], positions[-cells.shape[1] :]
        cells.columns = _column_names(titles, positions, source)
    else:
        cells.columns = [str(position) for position in positions]
        notes.append("no header, so columns go by number")
    if cells.empty:
        raise InputError(f"{source} has a header but no rows. Give a file with one row per sample.")
    return Grid(cells, positions, delimiter, has_header, notes)


def _delimiter(text: str, source: str) -> str:
    """The first that splits most lines. Commas come late, since they may be decimal."""
    lines = [
        line for line in text[:4_000_000].split("\n", SAMPLE_LINES)[:SAMPLE_LINES] if line.strip()
    ]
    for delimiter in DELIMITERS:
        rows = csv.reader(map(str.strip, lines, [" \xa0"] * len(lines)), delimiter=delimiter)
        try:
            split = [len(row) > 1 for row in rows]
        except csv.Error:
            continue
        if split and np.mean(split[len(split) // 2 :]) > 0.7:
            return delimiter
    if not lines:
        raise InputError(f"{source} is empty. Give a file with one row per sample.")
    return ","


def _cells(text: str, source: str, delimiter: str) -> pd.DataFrame:
    if len(delimiter) != 1:
        raise InputError(f"The delimiter must be one character, not {delimiter!r}.")
    lines = text.split("\n")
    if delimiter == " ":
        text = "\n".join(line.strip() for line in lines)
    counts = [
        len(line.split()) if delimiter == " " else line.count(delimiter) + 1 for line in lines
    ]
    if max(counts) * len(lines) > MAX_CELLS or max(counts) > 100_000:
        raise InputError(
            f"{source} has {len(lines):,} rows of up to {max(counts):,} columns, past the limit of "
            f"{MAX_CELLS:,} cells or 100,000 columns. Use LIBSVM format, or pass an array."
        )
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=delimiter,
            names=range(max(counts) + 1),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            index_col=False,
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"{source} is not a table ({str(error).strip()}). Check its quotes."
        ) from error
    stripped = np.frompyfunc(str.strip, 1, 1)(cells.fillna("").to_numpy(dtype=object))
    return pd.DataFrame(stripped, index=cells.index + 1, dtype=object)


def _first_row(
    cells: pd.DataFrame, source: str, header: bool | None, names: set[str]
) -> tuple[int, bool]:
    """Where the table starts, below any title, and whether that row is a header."""
    text = cells.iloc[:SAMPLE_LINES].to_numpy()
    is_number = np.vectorize(lambda cell: bool(NUMERIC.fullmatch(cell)), otypes=[bool])(text)
    filled = (text != "").sum(axis=1)
    width = Counter(filled[len(text) // 2 :].tolist()).most_common(1)[0][0]
    numeric = is_number[len(text) // 2 :].mean(axis=0) > 0.5
    like_data = is_number[:, numeric].sum(axis=1) >= max(numeric.sum() / 2, 1)
    like_data &= (filled > width / 2) | is_number[:, 0]
    first = int(like_data.argmax()) if like_data.any() else 1
    wide = [
        k for k in range(first) if filled[k] >= max(width - 1, 2) and not text[k, 0].startswith("#")
    ]
    if wide:
        return max(wide, key=lambda k: min(filled[k], width)), header is not False
    if header is not None:
        return first, header
    row = text[first].tolist() if first < len(text) else []
    if any(cell.casefold() in names for cell in row if not NUMERIC.fullmatch(cell)):
        return first, True
    numbers = [cell for cell in row if NUMERIC.fullmatch(cell)]
    counting = any(numbers == [str(k + start) for k in range(len(numbers))] for start in (0, 1))
    if counting and len(numbers) >= 3:
        raise InputError(
            f"{source}, row {cells.index[first]} ({', '.join(row[:5])}) may be a header or data. "
            "Say which with --header or --no-header (header= in Python)."
        )
    return first, False


def _refuse_long_rows(cells: pd.DataFrame, titles: list[str], source: str) -> None:
    if not titles[-1] and len(long := cells.index[cells.iloc[:, -1] != ""]):
        raise InputError(
            f"{source}, row {long[0]} has more cells than the header has names. "
            "Name every column, and quote any cell that holds the delimiter."
        )


def _without_row_numbers(
    cells: pd.DataFrame, titles: list[str], notes: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """pandas and R write their row labels as a first column with no name."""
    labels = cells.iloc[:, 0]
    if titles[0] in ("", "Unnamed: 0") and labels.is_unique and all(map(str.isdigit, labels)):
        return cells.iloc[:, 1:], [
            *notes,
            "left out the unnamed first column, which numbers the rows",
        ]
    return cells, notes


def _column_names(titles: list[str], positions: list[int], source: str) -> list[str]:
    names = [title or str(position) for title, position in zip(titles, positions, strict=True)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has two columns named {repeated[0]!r}. Rename one.")
    return names
