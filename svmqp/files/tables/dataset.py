"""A table's columns as a Dataset."""

from __future__ import annotations

from typing import Any

import pandas as pd

from svmqp.files.cells import is_missing, option, whole_numbers_or_text
from svmqp.files.dataset import Dataset, Template, notes_on_targets, rows_of_classes
from svmqp.files.tables import columns
from svmqp.files.tables.table import Table
from svmqp.support.errors import InputError
from svmqp.support.report import listing


def from_table(
    grid: Table,
    *,
    source: str,
    label: Any,
    drop: list[Any],
    targets: str,
    classes: Any,
    drop_incomplete: bool,
    like: Template | None,
) -> Dataset:
    label, features = _choose_columns(grid, source, label, drop, targets, classes, like)
    if not features:
        raise InputError(
            f"{source} has no feature column. Check it, or give {option('delimiter')}."
        )
    notes, y = grid.notes, None
    cells = grid.cells[features if label is None else [*features, label]]
    notes += [f"label: column {label!r}"] if label else []
    notes.append(f"features: {listing(features, most=6)}")
    if left_out := [column for column in grid.cells.columns if column not in cells.columns]:
        notes.append(f"left out the columns {listing(left_out)}")
    notes += [f"{name!r} is used as a feature" for name in features if name.casefold() == "id"]
    numeric = [*features, label] if label and targets == "numbers" else features
    label_type = None
    if label is not None and (targets == "classes" or classes is not None):
        label_type = grid.label_type(label, like.classes if like else ())
    if drop_incomplete:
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
        keep = rows_of_classes(labels, classes, source, notes)
        cells, labels = cells.iloc[keep], labels[keep]
        if classes and labels.dtype.kind == "U" and not (like and label_type.is_text):
            labels = whole_numbers_or_text(labels)  # the only words may have been left out
        y = labels if targets == "classes" else None
    values, mark = grid.numbers(cells[numeric], source)
    if len(numeric) > len(features):
        values, y = values[:, :-1], values[:, -1].copy()
    notes += notes_on_targets(y, targets, labelled=label is not None)
    notes += ["decimal commas"] if mark == "," else []
    names = list(like.features) if like and like.features else features
    X = pd.DataFrame(values, columns=names, copy=False)
    return Dataset(X, y, source, tuple(names), tuple(notes), label, targets)


def _complete_rows(gaps: pd.DataFrame, source: str, notes: list[str]) -> pd.Series:
    """Which rows have no gap. `gaps` is true for each missing cell."""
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


def _choose_columns(
    grid: Table,
    source: str,
    label: Any,
    drop: list[Any],
    targets: str,
    classes: Any,
    like: Template | None,
) -> tuple[str | None, list[str]]:
    name = None if label is None else columns.find_columns(grid, [label], source)[0]
    taken = {name, *columns.find_columns(grid, drop, source)}
    spare = [column for column in grid.cells.columns if column not in taken]
    if like is None:
        spare = columns.without_row_labels(grid, spare, source)
        if name is None and targets != "none":
            name = columns.usual_label(grid, spare, targets)
        if name is None and (targets == "classes" or classes):
            name = columns.guess_label(grid, spare, classes, source)
        elif name is None:
            guess = columns.guess_target if targets == "numbers" else columns.unwanted_label
            name = guess(grid, spare, source)
        return name, [column for column in spare if column != name]
    spare = [column for column in spare if column != grid.row_labels]
    if name is None and len(spare) > like.width:
        name = columns.true_label(grid, spare, like)
    if name is None and classes:
        name = columns.guess_label(grid, spare, classes, source)
    spare = [column for column in spare if column != name]
    return name, columns.lined_up(grid, spare, name, like, source)
