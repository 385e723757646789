"""A table's text, split into cells."""

from __future__ import annotations

import csv
import io
import re

import numpy as np
import pandas as pd

from svmqp.support.errors import InputError

DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
SEPARATORS = "\xa0\u2009\u202f'’"  # of thousands, and never decimal
NUMERIC = re.compile(rf"[-+−]?[.,]?\d[\d.,]*([ {SEPARATORS}]\d{{3}}[\d.,]*)*([eE][-+]?\d+)?")
SAMPLE_LINES = 300
SAMPLE_SIZE = 4_000_000
MAX_CELLS, MAX_COLUMNS = 25_000_000, 100_000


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
