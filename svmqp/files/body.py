"""A long table: its top as text, which shows the layout, and the rest straight as numbers."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from svmqp.files.cells import NUMERIC, SAMPLE_LINES, require_size, split_cells
from svmqp.files.numbers import NeedsText, decimal_mark, plain_numbers
from svmqp.support.arrays import Matrix

TOP_LINES = SAMPLE_LINES + 20  # with room for the empty lines around a title
TOP = re.compile(rf"(?:.*+\n){{{TOP_LINES - 1}}}(.*+\n)(?=\s*+\S)")
MORE = re.compile(r"\s*+\S")
WHOLE = re.compile(r"[-+]?\d+([.,]0*)?")
# Small pieces save memory, but a wide one needs more rows to repay the cost of its columns.
PIECE_SIZE, PIECE_LINES = 2_000_000, 2_000
# From 3.1 pandas always rounds correctly, and warns against asking for it.
PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
CORRECT_ROUNDING = {"float_precision": "round_trip"} if PANDAS < (3, 1) else {}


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
