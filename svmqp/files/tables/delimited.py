"""Read CSV, TSV and other delimited text."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from svmqp.files.cells import (
    NUMERIC,
    SAMPLE_LINES,
    NeedsText,
    first_lines,
    is_missing,
    parse_number,
)
from svmqp.files.dataset import Dataset, ReadOptions
from svmqp.files.tables.columns import LABEL_NAMES, from_table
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
    trained = like.features if like and isinstance(like.features, tuple) else ()
    categories = {str(name).partition("=")[2] for name in trained} - {""}
    start, has_header = first_row(
        _FirstRows(cells, below, names, categories), source, options.header
    )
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


def first_row(top: _FirstRows, source: str, header: bool | None) -> tuple[int, bool]:
    """Return where the table starts, below any title, and whether that row is a header."""
    start = int(top.like_data.argmax()) if top.like_data.any() else 1
    only_words = ~top.numeric.any() & (top.words.sum(axis=1) == top.filled)
    worded = top.words.any(axis=1) & (bool(header) | top.has_known_name | only_words)
    is_wide = top.filled >= min(top.width, max(top.width - 1, 2))
    may_be_header = (top.has_misplaced_word | worded) & is_wide
    # A title such as "Results, 2024" can look like data, but a name that was asked for outranks it.
    clean = top.like_data & ~top.has_misplaced_word & (top.filled >= top.width)
    above = [
        *range(start),
        *np.flatnonzero((top.has_known_name & ~top.like_data)[: clean.argmax()]),
    ]
    if rows := [k for k in above if may_be_header[k] and not top.is_comment(k)]:
        return max(rows, key=top.rank), header is not False
    if start == len(top.text):
        return start, False
    while not header and start and top.is_data_with_gaps(start - 1):
        start -= 1
    if header is not False and start and top.is_commented_header(start - 1):
        return start - 1, True
    if header is not None or top.has_known_name[start]:
        return start, header is not False
    if top.is_ambiguous(start):
        odd = top.words[start].argmax()
        raise InputError(
            f"{source}, row {top.cells.index[start]} may be a header or data: column "
            f"{top.cells.columns[odd] + 1} holds {top.text[start, odd][:40]!r}. "
            "Correct it, or say which with --header or --no-header (header= in Python)."
        )
    return start, False


class _FirstRows:
    """The evidence on each of the first rows, from what the columns hold further down.

    `below` holds any rows after `cells`. `names` are the column names that the user has mentioned,
    in lower case, and `categories` are the values of a model's text columns.
    """

    def __init__(
        self, cells: pd.DataFrame, below: pd.DataFrame, names: set[str], categories: set[str]
    ) -> None:
        self.cells = cells
        self.text = text = cells.iloc[:SAMPLE_LINES].to_numpy()
        self.is_number = np.array([[*map(bool, map(NUMERIC.fullmatch, row))] for row in text])
        self.filled = (text != "").sum(axis=1)
        # The lower half of the rows shows the usual width, and which columns hold numbers.
        self.width = Counter(self.filled[len(text) // 2 :].tolist()).most_common(1)[0][0]
        self.numeric = self.is_number[len(text) // 2 :].mean(axis=0) > 0.5
        self.counts = {
            j: Counter(cells.iloc[:, j].tolist() + below[cells.columns[j]].tolist())
            for j in np.flatnonzero(~self.numeric)
        }
        # A word is text that its column does not repeat, as it would a class.
        self.words = ~self.is_number
        self.words[~self.is_number] = ~is_missing(text[~self.is_number], labels=True)
        for j, count in self.counts.items():
            self.words[:, j] &= [count[cell] == 1 for cell in text[:, j]]
        is_category = np.isin(text, list(categories))
        self.words &= ~is_category
        self.has_misplaced_word: Any = self.words[:, self.numeric].any(axis=1)  # among numbers
        rows = zip(text, self.words, strict=True)
        self.has_known_name = np.array(
            [bool(names & set(map(str.casefold, row[is_word]))) for row, is_word in rows]
        )
        numbers = self.is_number[:, self.numeric].sum(axis=1)
        self.like_data = numbers >= max(self.numeric.sum() / 2, 1)
        self.like_data &= (self.filled > self.width / 2) | self.is_number[:, 0]
        self.like_data &= (self.filled >= self.width) | ~self.has_misplaced_word
        self.like_data |= is_category.all(axis=1)

    def rank(self, k: int) -> tuple[bool, int, int]:
        """Return a key that is largest for the likeliest header.

        That has a name that was asked for, then the most words, and then is lowest.
        """
        return bool(self.has_known_name[k]), min(self.words[k].sum(), self.width), k

    def is_comment(self, k: int) -> bool:
        return bool(self.text[k, 0].startswith("#"))

    def is_commented_header(self, k: int) -> bool:
        """Return whether row k is a header behind a #, as NumPy's savetxt writes it."""
        lone = self.text[k, 0] == "#"
        return self.is_comment(k) and self.width in (self.filled[k], self.filled[k] - lone)

    def is_data_with_gaps(self, k: int) -> bool:
        lone_word = self.filled[k] == 1 and self.words[k].any()
        return not (self.has_misplaced_word[k] or lone_word or self.is_comment(k))

    def is_ambiguous(self, k: int) -> bool:
        """Return whether row k, though mostly numbers, may be a header.

        It may if it has a word out of place, or its numbers are in order as column names are.
        """
        for j in np.flatnonzero(self.words[k] & ~self.numeric):
            seen = set(self.text[: k + 1, j])
            others = [times for cell, times in self.counts[j].items() if cell not in seen]
            if len(others) >= 2 and min(others) > 1:
                return True
        numbers = self.text[k, self.is_number[k]].tolist()
        counting = any(numbers == [str(n + base) for n in range(len(numbers))] for base in (0, 1))
        below = self.text[k + 1 :, self.is_number[k]].T
        fractions = any(len(cells) and all("." in cell for cell in cells) for cells in below)
        if self.has_misplaced_word[k] or (counting and len(numbers) >= 3 - fractions):
            return True
        # Years or wavelengths: too many to be in order by chance, or whole above fractions.
        whole = fractions and all(map(str.isdigit, numbers))
        unlike_data = len(numbers) >= (3 if whole else 8) and len(self.text) > k + 2
        return unlike_data and _in_order(numbers) and not any(map(_in_order, below.T))


def _in_order(cells: Iterable[str]) -> bool:
    """Return whether the numbers strictly rise or strictly fall."""
    steps = np.diff([parse_number(cell.replace(",", "."), ".") for cell in cells])
    return bool((steps > 0).all() or (steps < 0).all())
