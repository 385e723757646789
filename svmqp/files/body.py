"""A long table: its top as text, which shows the layout, and the rest straight as numbers."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from svmqp.files.cells import NUMERIC, SAMPLE_LINES, require_size, split_cells
from svmqp.files.numbers import NeedsText, decimal_mark, plain_numbers
from svmqp.support.arrays import Matrix

TOP_LINES = SAMPLE_LINES + 20  # with room for the empty lines around a title
TOP = re.compile(rf"(?:.*+\n){{{TOP_LINES - 1}}}(.*+\n)(?=\s*+\S)")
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
        joined = "".join(flat)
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
    if not numeric:
        raise NeedsText
    mark = "," if "," in "".join(sample[numeric].to_numpy().ravel()) else "."
    if mark == "," and text.find(".", found.start(1)) >= 0:  # pandas would take both marks
        raise NeedsText
    content = text.encode()
    lines = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1
    require_size(int(lines), top.shape[1] - 1, source)
    end = text[-SAMPLE_LINES:]
    length = lines - (len(end) - len(end.rstrip("\n"))) - TOP_LINES
    # pandas does not check the length of its first row, so it starts on one that is known.
    rest = io.BytesIO(content)
    rest.seek(len(text[: found.start(1)].encode()))
    names = top.columns if delimiter == " " else top.columns[:-1]  # a line may end in a space
    try:
        cells = pd.read_csv(
            rest,
            nrows=length + 1,
            sep=delimiter,
            decimal=mark,
            names=names,
            dtype=dict.fromkeys(names, object) | dict.fromkeys(numeric, np.float64),
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            index_col=False,
            low_memory=False,  # or the first row of each piece goes unchecked too
            **CORRECT_ROUNDING,
        ).iloc[1:]
    except ValueError as error:
        raise NeedsText from error
    if len(cells) != length or not all(np.isfinite(cells[j].to_numpy()).all() for j in numeric):
        raise NeedsText
    cells.index += TOP_LINES
    for j in names.difference(numeric):
        codes, distinct = pd.factorize(cells[j].to_numpy())
        if any("\n" in cell for cell in distinct):  # only the text shows a stray quote
            raise NeedsText
        stripped = np.frompyfunc(str.strip, 1, 1)(distinct)[codes]
        cells[j] = pd.Series(stripped, cells.index, dtype=object)
    return top, Body(cells, mark, text.find(mark, found.end()) >= 0)
