"""Tell a table's title, header and data apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from svmqp.files.cells import NUMERIC, SAMPLE_LINES, is_missing, parse_number
from svmqp.support.errors import InputError


def first_row(
    cells: pd.DataFrame, below: pd.DataFrame, source: str, header: bool | None, names: set[str]
) -> tuple[int, bool]:
    """Return where the table starts, below any title, and whether that row is a header.

    `below` holds any rows after `cells`. `names` are the column names that the user has mentioned,
    in lower case.
    """
    top = _FirstRows(cells, below, names)
    start = int(top.like_data.argmax()) if top.like_data.any() else 1
    worded = top.words.any(axis=1) & (bool(header) | top.has_known_name | ~top.numeric.any())
    may_be_header = (top.has_misplaced_word | worded) & (top.filled >= max(top.width - 1, 2))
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
            f"{source}, row {cells.index[start]} may be a header or data: column "
            f"{cells.columns[odd] + 1} holds {top.text[start, odd][:40]!r}. "
            "Correct it, or say which with --header or --no-header (header= in Python)."
        )
    return start, False


class _FirstRows:
    """The evidence on each of the first rows, from what the columns hold further down."""

    def __init__(self, cells: pd.DataFrame, below: pd.DataFrame, names: set[str]) -> None:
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
        self.has_misplaced_word: Any = self.words[:, self.numeric].any(axis=1)  # among numbers
        rows = zip(text, self.words, strict=True)
        self.has_known_name = np.array(
            [bool(names & set(map(str.casefold, row[is_word]))) for row, is_word in rows]
        )
        numbers = self.is_number[:, self.numeric].sum(axis=1)
        self.like_data = numbers >= max(self.numeric.sum() / 2, 1)
        self.like_data &= (self.filled > self.width / 2) | self.is_number[:, 0]
        self.like_data &= (self.filled >= self.width) | ~self.has_misplaced_word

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
