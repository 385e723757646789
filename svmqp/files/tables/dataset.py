"""Turn a table's columns into a Dataset."""

from __future__ import annotations

import pandas as pd

from svmqp.files.cells import is_missing, option, whole_numbers_or_text
from svmqp.files.dataset import Dataset, ReadOptions, notes_on_targets, rows_of_classes
from svmqp.files.tables.columns import choose_columns
from svmqp.files.tables.table import Table
from svmqp.support.errors import InputError
from svmqp.support.report import listing


def from_table(table: Table, options: ReadOptions) -> Dataset:
    """Return a table's features as a DataFrame X and its label column as y, on the wanted rows."""
    source, targets, classes, like = options.source, options.targets, options.classes, options.like
    label, features = choose_columns(table, options)
    if not features:
        raise InputError(
            f"{source} has no feature column. Check it, or give {option('delimiter')}."
        )
    notes, y = table.notes, None
    cells = table.cells[features if label is None else [*features, label]]
    if label:
        notes.append(f"label: column {label!r}")
    notes.append(f"features: {listing(features, most=6)}")
    if left_out := [column for column in table.cells.columns if column not in cells.columns]:
        notes.append(f"left out the columns {listing(left_out)}")
    notes += [f"{name!r} is used as a feature" for name in features if name.casefold() == "id"]
    numeric = [*features, label] if label and targets == "numbers" else features
    label_type = None
    if label is not None and (targets == "classes" or classes is not None):
        label_type = table.label_type(label, like.classes if like else ())
    if options.drop_incomplete:
        gaps = pd.DataFrame(is_missing(cells[numeric]), cells.index, numeric)
        if label_type:
            gaps[label] = label_type.missing(cells[label])
        cells = cells[_complete_rows(gaps, source, notes)]
    if label_type:
        if (missing := label_type.missing(cells[label])).any():
            raise InputError(
                f"{source}, row {cells.index[missing][0]}, column {label!r}: the label is missing. "
                f"Fill it in, or leave out such rows with {option('drop_incomplete')}."
            )
        labels = label_type.read(cells[label])
        keep = rows_of_classes(labels, options, notes)
        cells, labels = cells.iloc[keep], labels[keep]
        if classes and labels.dtype.kind == "U" and not (like and label_type.is_text):
            labels = whole_numbers_or_text(labels)  # the only words may have been left out
        y = labels if targets == "classes" else None
    values, mark = table.numbers(cells[numeric])
    if len(numeric) > len(features):
        values, y = values[:, :-1], values[:, -1].copy()
    notes += notes_on_targets(y, targets, labelled=label is not None)
    if mark == ",":
        notes.append("decimal commas")
    names = list(like.features) if like and like.features else features
    X = pd.DataFrame(values, columns=names, copy=False)
    return Dataset(X, y, source, tuple(names), tuple(notes), label, targets)


def _complete_rows(gaps: pd.DataFrame, source: str, notes: list[str]) -> pd.Series:
    """Return which rows have no gap, and note the others. `gaps` is true for each missing cell."""
    incomplete = gaps.any(axis=1)
    if incomplete.all():
        counts = gaps.sum().sort_values(ascending=False, kind="stable")
        worst = [f"{name!r} in {count:,}" for name, count in counts.items() if count]
        raise InputError(
            f"{source} has no complete row: of its {len(gaps):,} rows, values are missing from "
            f"{listing(worst)}. Fill them in, or leave out columns with {option('drop')}."
        )
    if incomplete.any():
        notes.append(f"left out the incomplete rows {listing(gaps.index[incomplete])}")
    return ~incomplete
