"""Turn a table's columns into a Dataset."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svmqp.files.cells import NUMERIC, is_missing, matching, option, whole_numbers_or_text
from svmqp.files.dataset import Dataset, ReadOptions, Template, notes_on_targets, rows_of_classes
from svmqp.files.tables.categories import (
    Categories,
    categories_of,
    columns_behind,
    gaps_in,
    indicators,
    is_categorical,
    require_one_spelling,
)
from svmqp.files.tables.table import Table
from svmqp.support.errors import InputError
from svmqp.support.report import listing

LABEL_NAMES = ("label", "class", "target", "y")
MOST_CLASSES = 1000  # in a column that is taken for the label without being named


def from_table(table: Table, options: ReadOptions) -> Dataset:
    """Return a table's features as a DataFrame X and its label column as y, on the wanted rows."""
    source, targets, classes, like = options.source, options.targets, options.classes, options.like
    trained = (
        columns_behind(like.features, table) if like and isinstance(like.features, tuple) else {}
    )
    if like and trained:
        options = replace(options, like=replace(like, features=tuple(trained), width=len(trained)))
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
    stated = _find_columns(table, options.categorical or ())
    known: Categories = {
        name: values for name, values in zip(features, trained.values(), strict=False) if values
    }
    if like is None:
        known = {
            name: list(table.label_type(name).names)
            for name in features
            if name in stated or is_categorical(table, name)
        }
    numeric = [name for name in features if name not in known]
    numeric += [label] if label and targets == "numbers" else []
    label_type = None
    if label is not None and (targets == "classes" or classes is not None):
        label_type = table.label_type(label, like.classes if like else ())
    if options.drop_incomplete:
        gaps = {name: is_missing(cells[name]) for name in numeric}
        gaps |= {name: gaps_in(cells[name], values) for name, values in known.items()}
        gaps |= {label: label_type.missing(cells[label])} if label and label_type else {}
        cells = cells[_complete_rows(pd.DataFrame(gaps, cells.index), source, notes)]
    if label_type:
        if (missing := label_type.missing(cells[label])).any():
            raise InputError(
                f"{source}, row {cells.index[missing][0]}, column {label!r}: the label is missing. "
                f"Fill it in, or leave out such rows with {option('drop_incomplete')}."
            )
        labels = label_type.read(cells[label])
        if label not in stated and labels.dtype.kind == "U":
            require_one_spelling(set(labels), label_type.names, f"{source}, column {label!r}")
        keep = rows_of_classes(labels, options, notes)
        cells, labels = cells.iloc[keep], labels[keep]
        if classes and labels.dtype.kind == "U" and not (like and label_type.is_text):
            labels = whole_numbers_or_text(labels)  # the only words may have been left out
        y = labels if targets == "classes" else None
    values, mark = table.numbers(cells[numeric])
    if label in numeric:
        values, y = values[:, :-1], values[:, -1].copy()
    notes += notes_on_targets(y, targets, labelled=label is not None)
    if mark == ",":
        notes.append("decimal commas")
    X = pd.DataFrame(values, columns=numeric[: values.shape[1]], copy=False)
    if known:
        if like is None:
            known = {name: categories_of(table, cells[name], name in stated) for name in known}
        parts = (indicators(table, cells[k], known[k]) if k in known else X[k] for k in features)
        X = pd.concat(parts, axis=1)
        notes += [f"{name!r} became 0/1 columns for {listing(v)}" for name, v in known.items()]
    if like and like.features:
        X.columns = list(like.features)
    elif X.columns.has_duplicates:
        name = X.columns[X.columns.duplicated()][0]
        raise InputError(f"{source} would have two features named {name!r}. Rename that column.")
    return Dataset(X, y, source, tuple(X.columns), tuple(notes), label, targets)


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


def choose_columns(table: Table, options: ReadOptions) -> tuple[str | None, list[str]]:
    """Return the name of the label column, if there is one, and the names of the features.

    `options.targets` says what kind of y is wanted. `options.like` is the training file's layout,
    if this is a file to predict on.
    """
    targets, classes, like = options.targets, options.classes, options.like
    name = None if options.label is None else _find_columns(table, [options.label])[0]
    taken = {name, *_find_columns(table, options.drop or ())}
    among = [column for column in table.cells.columns if column not in taken]
    if like is None:
        among = _without_row_labels(table, among)
        if name is None and targets != "none":
            name = _usual_label(table, among, targets)
        if name is None and (targets == "classes" or classes):
            name = _guess_label(table, among, classes)
        elif name is None:
            guess = _guess_target if targets == "numbers" else _unwanted_label
            name = guess(table, among)
        return name, [column for column in among if column != name]
    among = [column for column in among if column != table.row_labels]
    if name is None and len(among) > like.width:
        name = _label_of_new_file(table, among, like)
    if name is None and classes:
        name = _guess_label(table, among, classes)
    among = [column for column in among if column != name]
    return name, _lined_up(table, among, name, like)


def _find_columns(table: Table, wanted: Sequence[str | int]) -> list[str]:
    """Return the names of columns that are given by name, or by number from 1 (or from −1)."""
    names = table.cells.columns.tolist()
    numbers = [*table.positions, *range(-len(names), 0)]
    by_number = dict(zip(map(str, numbers), names * 2, strict=True))
    return _look_up([str(each).strip() for each in wanted], names, by_number, table.source)


def _look_up(
    wanted: list[str], names: list[str], aliases: dict[str, str], source: str
) -> list[str]:
    """Return the match of each wanted text: exact, else in any letter case, else by an alias."""
    by_letters = defaultdict(list)
    for name in names:
        by_letters[name.strip().casefold()].append(name)
    found = []
    for text in wanted:
        alike = by_letters[text.strip().casefold()]
        if text in alike or len(alike) == 1:
            found.append(text if text in alike else alike[0])
        elif not alike and text in aliases:
            found.append(aliases[text])
        else:
            raise InputError(
                f"{source} has {'several columns named' if alike else 'no column'} {text!r}. "
                f"Add or rename a column: it has {listing(alike or names, most=40)}."
            )
    return found


def _without_row_labels(table: Table, among: list[str]) -> list[str]:
    """Return the columns without an unnamed first one that numbers the rows.

    An unnamed first column that holds anything else is an InputError.
    """
    if table.row_labels not in among:
        return among
    labels = table.cells[table.row_labels]
    if not (labels.is_unique and all(str(label).isdigit() for label in labels.tolist())):
        raise InputError(
            f"{table.source}, column {table.positions[0]} has no name, and may label the rows. "
            f"Name it in the header, or leave it out with {option('drop')}."
        )
    table.notes.append("the unnamed first column numbers the rows")
    return among[1:]


def _usual_label(table: Table, among: list[str], targets: str) -> str | None:
    """Return the column that the format's convention makes y, unless another has a label's name."""
    usual = table.usual_labels.get(targets)
    rivals = [name for name in among if name != usual and name.casefold() in LABEL_NAMES]
    return usual if usual in among and not rivals else None


def _guess_label(table: Table, among: list[str], classes: Sequence[Any] | None) -> str:
    """Return the one column with a label's usual name, or else the one that plainly has classes."""
    named = [name for name in among if name.casefold() in LABEL_NAMES]
    fitting = [name for name in among if _holds_classes(table, name, classes)]
    agreed = [name for name in named if name in fitting]
    if len(agreed) == 1 or (len(named) == 1 and not fitting):
        return (agreed or named)[0]
    if len(fitting) == 1 and not named:
        # A binary feature must not be taken for the label of a file with many classes.
        top = table.cells[:99].select_dtypes(exclude=np.float64)
        text = [n for n in among if n in top and not any(map(NUMERIC.fullmatch, top[n]))]
        if classes or text == fitting or (not text and fitting[0] in (among[0], among[-1])):
            return fitting[0]
        fitting = among
    likely = [name for name in among if name in named or name in fitting] or among
    raise InputError(
        f"It is not clear which column of {table.source} is the label. "
        f"Name it with {option('label')}, out of {listing(likely, most=40)}."
    )


def _guess_target(table: Table, among: list[str]) -> str:
    """Return the one column with a label's usual name. Nothing else tells targets from features."""
    if len(named := [name for name in among if name.casefold() in LABEL_NAMES]) == 1:
        return named[0]
    raise InputError(
        f"It is not clear which column of {table.source} is the target. "
        f"Name it with {option('label')}, out of {listing(named or among, most=40)}."
    )


def _unwanted_label(table: Table, among: list[str]) -> str | None:
    """Return the label column, if any, that must not become a feature of unlabelled rows.

    A "y" may be a coordinate, so it counts only if it holds two classes.
    """
    named = [
        name
        for name in among
        if name.casefold() in LABEL_NAMES
        and (name.casefold() != "y" or _holds_classes(table, name, None))
    ]
    return _guess_target(table, named) if named else None


def _holds_classes(table: Table, name: str, classes: Sequence[Any] | None) -> bool:
    """Return whether a column holds all of `classes` or, if that is None, exactly two labels."""
    column, label_type = table.cells[name], table.label_type(name)
    most = 2 if classes is None and column.dtype == np.float64 else MOST_CLASSES
    if column[: 2 * MOST_CLASSES].nunique() > most:  # as most features soon show
        return False
    distinct = column.drop_duplicates()
    if len(distinct) > MOST_CLASSES:
        return False
    labels = label_type.read(distinct[~label_type.missing(distinct)])
    if classes is None:
        return len(np.unique(labels)) == 2
    return all(matching(labels, wanted).any() for wanted in classes)


def _label_of_new_file(table: Table, among: list[str], like: Template) -> str | None:
    """Return the column of a file to predict on that plainly holds y, if there is one."""
    by_name = _goes_by_name(table, like)
    taken = {str(name).casefold() for name in like.features or ()} if by_name else ()
    others = [name for name in among if name == like.label or name.casefold() not in taken]
    known = [like.label.casefold()] if like.label else LABEL_NAMES
    named = [name for name in others if name.casefold() in known]
    if like.targets != "classes":  # any column of numbers might be the target
        return named[0] if len(named) == 1 else None
    if table.has_header:
        # Beside features found by name, any other column might hold 0 and 1.
        by_content = not by_name or any(isinstance(label, str) for label in like.classes)
        others = named or (others if by_content else [])
    found = [name for name in others if _may_be_labels(table, name, like)]
    return found[0] if len(found) == 1 else None


def _lined_up(table: Table, among: list[str], label: str | None, like: Template) -> list[str]:
    """Return a new file's column for each of the model's features: by name, or else in order."""
    by_name = _goes_by_name(table, like)
    names = [] if isinstance(like.features, range) else list(map(str, like.features or ()))
    if len(among) == like.width and not (by_name and table.has_header):
        if label is None and table.has_header:
            _refuse_label_as_feature(table, among, like)
        return names if set(names) == set(among) else among  # a header may consist of numbers
    # Without a header, only the label's place shows that the layout is the training file's.
    same_layout = label is not None and like.label in (None, label) and set(names) <= set(among)
    if by_name and (table.has_header or same_layout):
        others = [name for name in table.cells if name not in (label, like.label)]
        found = _look_up(names, others, {}, table.source)
        if len(set(found)) < len(set(names)):
            raise InputError(
                f"{table.source}, column {Counter(found).most_common(1)[0][0]!r} fits several "
                "features whose names differ only in letter case. Give each its own column."
            )
        return found
    unused = f" If it leaves the last ones unused, give {option('n_features')}."
    raise InputError(
        f"{table.source} has {len(among)} possible features, but the model has {like.width}. "
        f"Name the label with {option('label')}, and any other column with {option('drop')}."
        + (unused if like.may_be_wider else "")
    )


def _refuse_label_as_feature(table: Table, among: list[str], like: Template) -> None:
    """Raise InputError if the columns are as many as the features only because one is the label."""
    features = set(map(str, like.features or ()))
    for name in among:
        if name.casefold() == "y" and like.targets != "numbers":  # it may be a coordinate
            is_label = _may_be_labels(table, name, like) or _holds_classes(table, name, None)
        elif name.casefold() in (*LABEL_NAMES, like.label and like.label.casefold()):
            is_label = not name.isdecimal()
        else:
            is_label = name == table.usual_labels.get("classes") and _may_be_labels(
                table, name, like
            )
        if is_label and name not in features:
            raise InputError(
                f"{table.source}, column {name!r} looks like the label, which leaves "
                f"{len(among) - 1} of the model's {like.width} features. Add the missing one. "
                f"If {name!r} is a feature, rename it, and in ARFF declare it numeric."
            )


def _goes_by_name(table: Table, like: Template) -> bool:
    """Return whether columns are matched by name: both files have a header, or neither has.

    Columns without a header are named by their numbers.
    """
    if like.features is None or isinstance(like.features, range):
        return False
    return all(str(name).isdecimal() for name in like.features) != table.has_header


def _may_be_labels(table: Table, name: str, like: Template) -> bool:
    """Return whether a column fits the model's classes.

    It does if it holds all of them, or nothing else, or some under the training label's name.
    """
    column, label_type = table.cells[name], table.label_type(name, like.classes)
    if column.nunique() > MOST_CLASSES or label_type.missing(column).any():
        return False
    held, classes = set(label_type.read(column).tolist()), set(like.classes)
    as_in_training = table.has_header and name.casefold() == (like.label or "").casefold()
    return bool(held & classes) and (as_in_training or held <= classes or held >= classes)
