"""Which columns of a table are the label and the features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from svmqp.errors import InputError
from svmqp.files.grid import NUMERIC, Grid, option
from svmqp.files.numbers import is_missing, to_labels
from svmqp.report import listing

LABEL_NAMES = ("label", "class", "target", "y")


def find_column(grid: Grid, wanted: Any, source: str) -> str:
    """By exact name, then by name in any letter case, then by its number from 1 (or from −1)."""
    names, text = grid.cells.columns.tolist(), str(wanted).strip()
    if text in names:
        return text
    alike = [name for name in names if name.casefold() == text.casefold()]
    if len(alike) == 1:
        return str(alike[0])
    if not alike and text.removeprefix("-").isdecimal():
        by_number = dict(zip(grid.positions, names, strict=True))
        by_number |= dict(zip(range(-len(names), 0), names, strict=True))
        if int(text) in by_number:
            return str(by_number[int(text)])
    raise InputError(
        f"{source} has {'several columns named' if alike else 'no column'} {text!r}. "
        f"Its columns are {listing(alike or names, most=40)}."
    )


def guess_label(grid: Grid, among: list[str], classes: Sequence[Any] | None, source: str) -> str:
    """The one column with a label's usual name, or else the one that plainly holds two classes."""
    named = [name for name in among if name.casefold() in LABEL_NAMES]
    fitting = [name for name in among if _holds_classes(grid.cells[name], classes)]
    agreed = [name for name in named if name in fitting]
    if len(agreed) == 1 or (len(named) == 1 and not fitting):
        return (agreed or named)[0]
    if len(fitting) == 1 and not named:
        # A binary feature must not be taken for the label of a file with many classes.
        text = [name for name in among if not any(map(NUMERIC.fullmatch, grid.cells[name][:99]))]
        if classes or text == fitting or (not text and fitting[0] in (among[0], among[-1])):
            return fitting[0]
        fitting = among
    raise InputError(
        f"It is not clear which column of {source} is the label. Name it with {option('label')}, "
        f"out of {listing(sorted({*named, *fitting}, key=among.index) or among, most=40)}."
    )


def lined_up(
    grid: Grid, spare: list[str], names: Sequence[Any] | None, width: int, source: str
) -> list[str]:
    """A new file's columns for a model's features: by name if it can be, and else in order."""
    numbered = names is None or all(str(name).isdecimal() for name in names)
    if len(spare) == width and (numbered or not grid.has_header):
        return spare
    if names is not None and numbered != grid.has_header:
        return [find_column(grid, name, source) for name in names]
    raise InputError(
        f"{source} has {len(spare)} possible features, but the model has {width}. "
        f"Name the label with {option('label')}, and any other column with {option('drop')}."
    )


def only_labels(column: Any, classes: Sequence[Any]) -> bool:
    """Whether the column could hold the true labels for a model of these classes."""
    return not is_missing(column, labels=True).any() and set(to_labels(column).tolist()) <= set(
        classes
    )


def _holds_classes(column: Any, classes: Sequence[Any] | None) -> bool:
    distinct = column.unique()
    labels = to_labels(distinct[~is_missing(distinct, labels=True)])
    if classes is None:
        return len(np.unique(labels)) == 2
    return all(matching(labels, wanted).any() for wanted in classes)


def matching(labels: Any, wanted: Any) -> Any:
    """The rows whose label is `wanted`, which may be a number given as text."""
    if labels.dtype.kind == "U":
        return labels == str(wanted).strip()
    number = to_labels([str(wanted).strip()])
    return labels == number[0] if number.dtype.kind != "U" else np.zeros(len(labels), dtype=bool)
