"""Turn a table's text columns into 0/1 columns, which are named like "island=Biscoe"."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from svmqp.files.cells import NUMERIC, NeedsText, is_missing, option, to_labels
from svmqp.files.tables.table import Table, require_size
from svmqp.support.arrays import Mask
from svmqp.support.errors import InputError
from svmqp.support.report import listing

MOST_CATEGORIES = 100  # with more, a text column is likely to hold identifiers
FEWEST_SUSPECT = 6  # this many values are identifiers too, if they outnumber half the rows
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"\d+([-/.])\d\d?\1\d+|\d\d?:\d\d|(19|20)\d\d[-/]\d\d?$"
    rf"|\d+[- ]{MONTH}[- ,]+\d|{MONTH} \d+,? \d|{MONTH}[- ](19|20)\d\d$",
    re.IGNORECASE,
)
QUANTITY = re.compile(
    r"[$€£¥] ?[-+]?[\d.,]+|[-+]?[\d.,]+ ?(%|[$€£¥]|°?[a-zA-Zµ]{1,3})|[\d.,]+ [a-z]+"
)
WHOLE = re.compile(r"^(-?\d+)\.0$")  # pandas writes a code this way if its column has a gap

Categories: TypeAlias = dict[str, list[str]]  # each column's values, in the order of the features


def is_categorical(table: Table, name: str) -> bool:
    """Return whether a feature column holds categories, and not numbers.

    One number among its cells makes it a column of numbers, so that a typo is reported.
    """
    declared, column = table.label_type(name), table.cells[name]
    if declared.is_text is not None:  # ARFF; a nominal {0, 1} is a 0/1 column already
        return bool(declared.names) and not set(to_labels(declared.names).tolist()) <= {0, 1}
    if column.dtype == np.float64 or NUMERIC.fullmatch(column.iloc[0]):
        return False
    values = column[~gaps_in(column, declared.names)].unique()
    return len(values) > 0 and not any(map(NUMERIC.fullmatch, values))


def gaps_in(column: pd.Series, known: Collection[str]) -> Mask:
    """Return which cells are missing. A `known` category is not, even if it is spelled "NA"."""
    if column.dtype == np.float64:  # it was parsed as numbers, but categories need the text
        raise NeedsText
    return is_missing(column) & ~column.isin(known).to_numpy()


def categories_of(table: Table, column: pd.Series, is_stated: bool) -> list[str]:
    """Return a training column's sorted categories. Unless `is_stated`, refuse unlikely ones."""
    name, declared = str(column.name), table.label_type(str(column.name))
    if declared.is_text is not None and declared.names:
        return sorted({*map(_as_code, declared.names)})
    values = sorted({*map(_as_code, column[~gaps_in(column, declared.names)].unique())})
    if is_stated or not values:
        return values
    where, fault = f"{table.source}, column {name!r}", None
    if date := next(filter(DATE.match, values), None):
        fault = f"holds dates or times, such as {date!r}. Convert them to numbers"
    elif len(amounts := [*filter(QUANTITY.fullmatch, values)]) > len(values) / 2:
        fault = f"holds numbers with units, such as {amounts[0]!r}. Write them as plain numbers"
    elif len(values) > min(MOST_CATEGORIES, max(len(column) / 2, FEWEST_SUSPECT - 1)) or (
        len(values) == len(column) > 2
    ):
        fault = f"has {len(values):,} different texts in {len(column):,} rows, like an identifier"
    if fault:
        raise InputError(
            f"{where} {fault}. Leave the column out with {option('drop')}, or make a 0/1 column "
            f"of each value with {option('categorical')}."
        )
    require_one_spelling(values, (), where)
    return values


def _as_code(text: str) -> str:
    """Return "3" for "3.0", and any other text as it is."""
    return WHOLE.sub(r"\1", text)


def require_one_spelling(values: Iterable[Any], known: Collection[str], where: str) -> None:
    """Raise InputError if two texts differ only in letter case, unless both are `known`."""
    spellings = defaultdict(set)
    for text in (value for value in (*values, *known) if isinstance(value, str)):
        spellings[text.casefold()].add(str(text))
    for alike in spellings.values():
        if len(alike) > 1 and not alike <= set(known):
            raise InputError(
                f"{where} has {' and '.join(map(repr, sorted(alike)))}, which differ only in "
                f"letter case. Spell them one way, or if they do differ, name the column in "
                f"{option('categorical')}."
            )


def indicators(table: Table, column: pd.Series, values: list[str]) -> pd.DataFrame:
    """Return a 0/1 column for each of the values. Raise InputError for any other cell."""
    require_size(len(column), len(values), f"{table.source}, with {column.name!r} as 0/1 columns,")
    is_gap, (cell_codes, texts) = gaps_in(column, values), pd.factorize(column)
    codes = pd.Index(values, dtype=object).get_indexer([*map(_as_code, texts)])[cell_codes]
    if (codes < 0).any():
        k = int(codes.argmin())
        place = f"{table.source}, row {column.index[k]}, column {column.name!r}"
        if is_gap[k]:
            raise InputError(
                f"{place} is missing ({column.iloc[k]!r}). Fill it in, or leave out such rows "
                f"with {option('drop_incomplete')} or, in training, the column with "
                f"{option('drop')}."
            )
        raise InputError(
            f"{place} holds {column.iloc[k][:40]!r}, but training had only {listing(values)}. "
            "Correct it, leave out the row, or train again with rows of that category."
        )
    names = [f"{column.name}={value}" for value in values]
    return pd.DataFrame(1.0 * (codes[:, None] == np.arange(len(values))), columns=names)


def columns_behind(features: Sequence[Any], table: Table) -> dict[Any, list[str] | None]:
    """Return the training file's columns, each with its categories or None, from the features.

    A feature "a=b" is a category of the column a, unless the new file has it as a 0/1 column.
    """
    present = {name.casefold() for name in table.cells.columns}
    is_expanded = not table.has_header and len(present) >= len(features)
    columns: dict[Any, Any] = {}
    for feature in features:
        cuts = [k for k, character in enumerate(str(feature)) if character == "="]
        if not cuts or is_expanded or feature.casefold() in present:
            columns[feature] = None
            continue
        cut = next((k for k in cuts if feature[:k].casefold() in present), cuts[0])
        columns[feature[:cut]] = [*(columns.get(feature[:cut]) or ()), feature[cut + 1 :]]
    return columns
