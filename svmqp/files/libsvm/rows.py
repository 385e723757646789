"""Parse and write rows in LIBSVM's format: a label, then index:value pairs, on each line."""

from __future__ import annotations

import io
import re
from collections import defaultdict
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from svmqp.data.training_set import TrainingSet
from svmqp.support.arrays import Index, Rows, Vector
from svmqp.support.errors import InputError

MAX_INDEX = 20_000_000
ROW_START = re.compile(r"^[ \t]*(?=[^\s#])", re.MULTILINE)
ENTRY = re.compile(r"\d+:")
SPACED_VALUE = re.compile(r":(?<=\d:)[ \t]+(?=[^\s:]+(?!\S))")  # as fixed-width formats write it
MISTAKES = {
    r"\s*[^\s:,]+(,\s*[^\s:,]+)+(\s|$)": (
        "the label has a comma, as with several labels per row or a decimal comma. "
        "Give each row one label, and write decimals with a point"
    ),
    r"[^#]*:\s*[-+]?\d*,\d+(?![\d:])": "a value has a decimal comma. Write it with a point",
}
DIGITS = (17, 8)  # svmqp writes the first, and LIBSVM the second


def parse_libsvm(text: str, source: str, first_line: int = 1) -> tuple[Rows, Vector]:
    """Return the rows and the labels. Column j holds index j, so column 0 is usually empty."""
    try:
        return _parse(text)
    except (ValueError, OverflowError) as error:
        lines = text.split("\n")
        number, reason = _first_bad_line(lines, str(error))
        reason = next(
            (why for form, why in MISTAKES.items() if re.match(form, lines[number])), reason
        )
        raise InputError(
            f"{source}, line {number + first_line} ({lines[number][:60].strip()!r}): {reason}. "
            "Each line must read 'label index:value …', in finite numbers, with indices rising "
            f"from 1 to at most {MAX_INDEX:,}."
        ) from error


def _parse(text: str) -> tuple[Rows, Vector]:
    content = SPACED_VALUE.sub(":", text).encode()
    X, labels = load_svmlight_file(io.BytesIO(content), zero_based=True)
    if X.shape[1] > MAX_INDEX + 1:
        raise ValueError(f"feature index {X.shape[1] - 1:,} is too large")
    if not np.isfinite(X.data).all():
        raise ValueError(f"feature {X.indices[~np.isfinite(X.data)][0]} is NaN or infinite")
    if not np.isfinite(labels).all():
        raise ValueError("the label is NaN or infinite")
    return sp.csr_array(X), labels


def _first_bad_line(lines: list[str], reason: str) -> tuple[int, str]:
    """Return the first bad line's index and its fault, by bisection: the parser gives no line."""
    low, high = 0, len(lines)
    while True:
        middle = max((low + high) // 2, low + 1)
        try:
            _parse("\n".join(lines[low:middle]))
            low = middle
        except (ValueError, OverflowError) as error:
            too_large = isinstance(error, OverflowError)
            high, reason = middle, "a feature index is too large" if too_large else str(error)
        if high - low <= 1 and high == middle:
            return min(low, len(lines) - 1), reason.rstrip(".")


def is_unlabelled(text: str) -> bool:
    """Return whether there are rows, and each starts with index:value."""
    return ROW_START.search(text) is not None and all(
        ENTRY.match(text, start.end()) for start in ROW_START.finditer(text)
    )


def parse_unlabelled(text: str, source: str) -> Rows:
    """Return the rows of a file without labels, in the columns that `parse_libsvm` gives."""
    lines = text.rstrip().split("\n")
    first = next(number for number, line in enumerate(lines) if ROW_START.match(line))
    if empty := [number for number in range(first, len(lines)) if not lines[number].strip()]:
        raise InputError(
            f"{source}, line {empty[0] + 1} is empty, and without labels that may be a row of "
            "zeros. Remove it, or write it as 1:0."
        )
    return parse_libsvm(ROW_START.sub("0 ", text), source)[0]


def row_texts(rows: Rows, first: int, digits: int) -> list[str]:
    """Return each row as index:value pairs, with indices from `first`."""
    pairs = zip((rows.indices + first).tolist(), rows.data.tolist(), strict=True)
    entries = [f"{index}:{value:.{digits}g}" if value else "" for index, value in pairs]
    spans = zip(rows.indptr[:-1], rows.indptr[1:], strict=True)
    return [" ".join(filter(None, entries[start:stop])) for start, stop in spans]


def first_index(data: TrainingSet) -> int:
    """Return the index that LIBSVM's files give to the data's first column."""
    return data.columns.start if isinstance(data.columns, range) else 1


def with_width(rows: Rows, width: int) -> Rows:
    """Return sparse rows, cut or padded with zeros."""
    resized = rows.copy()
    resized.resize(rows.shape[0], width)
    return resized


def support_rows(
    vectors: Rows, first: int, beta: Vector, sides: Vector, data: TrainingSet
) -> Index:
    """Return the training row that each of a model file's support vectors is a copy of.

    `sides` is each vector's class as ±1, or without classes the sign of its β. Among equal rows of
    a regression, a β > 0 takes the largest y and a β < 0 the least. At an optimum β rises with y
    among equal rows, so the largest |β| chooses first.
    """
    rows, free = np.full(len(beta), -1), data.included.copy()
    for digits in DIGITS:
        equal: dict[str, Any] = defaultdict(list)
        for row, text in enumerate(row_texts(sp.csr_array(data.X), first_index(data), digits)):
            equal[text].append(row)
        texts = row_texts(vectors, first, digits)
        unmatched = np.flatnonzero(rows < 0)
        if data.classes is None and np.ptp(data.y):  # otherwise equal rows are taken in order
            unmatched = unmatched[np.argsort(-np.abs(beta[unmatched]), kind="stable")]
        for k in unmatched:
            copies = equal[texts[k]] = np.asarray(equal[texts[k]], dtype=np.intp)
            copies = copies[free[copies] & (data.classes is None or data.y[copies] == sides[k])]
            if len(copies):
                rows[k] = copies[np.argmax(sides[k] * data.y[copies])]
                free[rows[k]] = False
    if (rows < 0).any():
        raise InputError(
            f"The model's support vector {rows.argmin() + 1} is not a row of the data with its "
            "label. Audit the model on its own training data, scaled in the same way."
        )
    return rows
