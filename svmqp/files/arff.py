"""Weka's ARFF, dense or sparse, as named columns."""

from __future__ import annotations

import re
from collections.abc import Iterator

import arff
import pandas as pd

from svmqp.files.cells import require_size
from svmqp.files.grid import Grid
from svmqp.support.errors import InputError

START = re.compile(r"(\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
KEYWORD = re.compile(
    r"^[ \t]*(@relation|@attribute)[ \t]+(.*?)[ \t]*$", re.IGNORECASE | re.MULTILINE
)
# Values are taken as text, like a table's: the library would cut an "integer" 1.5 to 1.
PLAIN_TYPE = re.compile(
    r"""^(@attribute (?:'[^']*'|"[^"]*"|\S+))[ \t]+(numeric|real|integer|date)\b.*""",
    re.IGNORECASE | re.MULTILINE,
)
CAUSES = {
    "BadAttributeName": "this name is taken. Rename the attribute",
    "BadAttributeType": "the type must be numeric, string, date or {a, list}. Change it",
    "BadDataFormat": "the row does not have one value for each attribute. Check its commas",
    "BadNominalValue": "a value is not among those that its attribute lists. Add it there",
    "BadLayout": (
        "ARFF has @relation, @attribute lines, @data and then rows. Check that order, quote any "
        "text with spaces, put commas between values, and remove row weights and end comments"
    ),
}


def is_arff(text: str) -> bool:
    return START.match(text) is not None


def read_arff(text: str, source: str) -> Grid:
    lines, number = PLAIN_TYPE.sub(r"\1 string", KEYWORD.sub(r"\1 \2", text)).split("\n"), 0

    def counted() -> Iterator[str]:
        nonlocal number
        for line in lines:
            number += 1
            yield line

    rows = {}
    try:
        content = arff.load(counted(), return_type=arff.DENSE_GEN)
        names, kinds = zip(*content["attributes"], strict=True)
        require_size(len(lines) - number, len(names), source)
        for row in content["data"]:  # decoded one at a time, so `number` is its line
            rows[number] = ["?" if value is None else value.strip() for value in row]
    except InputError:
        raise
    except (arff.ArffException, ValueError, IndexError) as error:
        cause = type(error).__name__ if isinstance(error, arff.ArffException) else "BadLayout"
        raise InputError(
            f"{source}, line {number} ({lines[number - 1][:60].strip()!r}): "
            f"{CAUSES.get(cause, CAUSES['BadLayout'])}."
        ) from error
    if not rows:
        raise InputError(f"{source} has no data. Give a file with one row per sample.")
    cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
    last = {"classes" if isinstance(kinds[-1], list) else "numbers": names[-1]}
    return Grid(cells, [*range(1, len(names) + 1)], ",", True, ["ARFF"], usual_labels=last)
