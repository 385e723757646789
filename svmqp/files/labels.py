"""Cells of text as class labels."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmqp.files.numbers import NeedsText, is_missing, parse_number, whole_if_possible
from svmqp.support.arrays import Mask

ZERO_PADDED = re.compile(r"0\d")


@dataclass(frozen=True)
class LabelType:
    """What an ARFF header or the training data says of a column's labels. By default, nothing."""

    is_text: bool | None = None
    names: Collection[str] = ()
    """Known classes, which are not missing even if they are spelled like "NA"."""

    def missing(self, cells: pd.Series) -> Mask:
        return is_missing(cells, labels=True) & ~cells.isin(self.names).to_numpy()

    def read(self, cells: pd.Series) -> NDArray[Any]:
        """Numbers, whole if possible, unless that would join two classes or a cell is no number."""
        if cells.dtype == np.float64:
            numbers = whole_if_possible(cells.to_numpy())
            if self.is_text or numbers.dtype != np.int64:  # the spelling matters
                raise NeedsText
            return numbers
        codes, distinct = pd.factorize(cells.to_numpy(object))
        spellings = [cell.replace(",", ".").removeprefix("+") for cell in distinct]
        values = np.array([parse_number(cell.replace(",", "."), ".") for cell in distinct])
        if self.is_text or not (np.abs(values) < 2**53).all():
            return distinct.astype(str)[codes]
        # 1, +1 and 1.0 are one class, but 1.1 and 1.10, or 1 and 01, may be two codes.
        classes = {
            spelling if value % 1 or ZERO_PADDED.match(spelling) else value
            for spelling, value in zip(spellings, values, strict=True)
        }
        if self.is_text is None and len(classes) > len(set(values)):
            return distinct.astype(str)[codes]
        return whole_if_possible(values)[codes]


def to_labels(texts: Collection[str]) -> NDArray[Any]:
    """The labels of a column that nothing is known about."""
    return LabelType().read(pd.Series(list(texts), dtype=object))


def whole_numbers_or_text(texts: NDArray[Any]) -> NDArray[Any]:
    """Text labels as integers, if they all are and no two classes are joined by that."""
    numbers = to_labels(texts.tolist())
    return numbers if numbers.dtype == np.int64 and len(set(numbers)) == len(set(texts)) else texts
