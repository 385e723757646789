"""Which columns of a table are the label and the features."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from svmqp.files.cells import NUMERIC, matching, option
from svmqp.files.dataset import Template
from svmqp.files.tables.table import Table
from svmqp.support.errors import InputError
from svmqp.support.report import listing

LABEL_NAMES = ("label", "class", "target", "y")
MOST_CLASSES = 1000  # in a column that is taken for the label without being named


def find_columns(grid: Table, wanted: Sequence[Any], source: str) -> list[str]:
    """Each by its name, or else by its number from 1 (or from −1)."""
    names = grid.cells.columns.tolist()
    numbers = [*grid.positions, *range(-len(names), 0)]
    by_number = dict(zip(map(str, numbers), names * 2, strict=True))
    return _look_up([str(each).strip() for each in wanted], names, by_number, source)


def _look_up(
    wanted: list[str], names: list[str], aliases: dict[str, str], source: str
) -> list[str]:
    """Each by its exact name, then by its name in any letter case, then by an alias."""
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


def guess_label(grid: Table, among: list[str], classes: Sequence[Any] | None, source: str) -> str:
    """The one column with a label's usual name, or else the one that plainly holds two classes."""
    named = [name for name in among if name.casefold() in LABEL_NAMES]
    fitting = [name for name in among if _holds_classes(grid, name, classes)]
    agreed = [name for name in named if name in fitting]
    if len(agreed) == 1 or (len(named) == 1 and not fitting):
        return (agreed or named)[0]
    if len(fitting) == 1 and not named:
        # A binary feature must not be taken for the label of a file with many classes.
        top = grid.cells[:99].select_dtypes(exclude=np.float64)
        text = [n for n in among if n in top and not any(map(NUMERIC.fullmatch, top[n]))]
        if classes or text == fitting or (not text and fitting[0] in (among[0], among[-1])):
            return fitting[0]
        fitting = among
    likely = {*named, *fitting} or set(among)
    raise InputError(
        f"It is not clear which column of {source} is the label. Name it with {option('label')}, "
        f"out of {listing([name for name in among if name in likely], most=40)}."
    )


def usual_label(grid: Table, among: list[str], targets: str) -> str | None:
    """The column that the format's convention makes y, unless another has a label's name."""
    usual = grid.usual_labels.get(targets)
    rivals = [name for name in among if name != usual and name.casefold() in LABEL_NAMES]
    return usual if usual in among and not rivals else None


def guess_target(grid: Table, among: list[str], source: str) -> str:
    """Only its name tells a numeric target from a feature."""
    if len(named := [name for name in among if name.casefold() in LABEL_NAMES]) == 1:
        return named[0]
    raise InputError(
        f"It is not clear which column of {source} is the target. Name it with {option('label')}, "
        f"out of {listing(named or among, most=40)}."
    )


def unwanted_label(grid: Table, among: list[str], source: str) -> str | None:
    """A label that must not become a feature of unlabelled rows. A "y" may be a coordinate."""
    named = [
        name
        for name in among
        if name.casefold() in LABEL_NAMES
        and (name.casefold() != "y" or _holds_classes(grid, name, None))
    ]
    return guess_target(grid, named, source) if named else None


def without_row_labels(grid: Table, among: list[str], source: str) -> list[str]:
    """Leave out an unnamed first column that numbers the rows, and doubt any other one."""
    if grid.row_labels not in among:
        return among
    labels = grid.cells[grid.row_labels]
    if not (labels.is_unique and all(str(label).isdigit() for label in labels.tolist())):
        raise InputError(
            f"{source}, column {grid.positions[0]} has no name, and may label the rows. "
            f"Name it in the header, or leave it out with {option('drop')}."
        )
    grid.notes.append("the unnamed first column numbers the rows")
    return among[1:]


def true_label(grid: Table, spare: list[str], like: Template) -> str | None:
    """The column of a new file that plainly holds the model's classes, if there is one."""
    by_name = _goes_by_name(grid, like)
    taken = {str(name).casefold() for name in like.features or ()} if by_name else ()
    others = [name for name in spare if name == like.label or name.casefold() not in taken]
    known = [like.label.casefold()] if like.label else LABEL_NAMES
    named = [name for name in others if name.casefold() in known]
    if like.targets != "classes":  # any column of numbers might be the target
        return named[0] if len(named) == 1 else None
    if grid.has_header:
        # Beside features found by name, any other column might hold 0 and 1.
        by_content = not by_name or any(isinstance(label, str) for label in like.classes)
        others = named or (others if by_content else [])
    found = [name for name in others if _may_be_labels(grid, name, like)]
    return found[0] if len(found) == 1 else None


def lined_up(
    grid: Table, spare: list[str], label: str | None, like: Template, source: str
) -> list[str]:
    """A new file's columns for a model's features: by name if it can be, and else in order."""
    by_name = _goes_by_name(grid, like)
    names = [] if isinstance(like.features, range) else list(map(str, like.features or ()))
    if len(spare) == like.width and not (by_name and grid.has_header):
        if label is None and grid.has_header:
            _refuse_label_as_feature(grid, spare, like, source)
        return names if set(names) == set(spare) else spare  # a header may consist of numbers
    # Without a header, only the label's place shows that the layout is the training file's.
    same_layout = label is not None and like.label in (None, label) and set(names) <= set(spare)
    if by_name and (grid.has_header or same_layout):
        others = [name for name in grid.cells if name not in (label, like.label)]
        found = _look_up(names, others, {}, source)
        if len(set(found)) < len(set(names)):
            raise InputError(
                f"{source}, column {Counter(found).most_common(1)[0][0]!r} fits several features "
                "whose names differ only in letter case. Give each its own column."
            )
        return found
    unused = f" If it leaves the last ones unused, give {option('n_features')}."
    raise InputError(
        f"{source} has {len(spare)} possible features, but the model has {like.width}. "
        f"Name the label with {option('label')}, and any other column with {option('drop')}."
        + (unused if like.may_be_wider else "")
    )


def _refuse_label_as_feature(grid: Table, spare: list[str], like: Template, source: str) -> None:
    """Columns that are taken in order may be as many as the features because one is the label."""
    features = set(map(str, like.features or ()))
    for name in spare:
        if name.casefold() == "y" and like.targets != "numbers":  # it may be a coordinate
            is_label = _may_be_labels(grid, name, like) or _holds_classes(grid, name, None)
        elif name.casefold() in (*LABEL_NAMES, like.label and like.label.casefold()):
            is_label = not name.isdecimal()
        else:
            is_label = name == grid.usual_labels.get("classes") and _may_be_labels(grid, name, like)
        if is_label and name not in features:
            raise InputError(
                f"{source}, column {name!r} looks like the label, which leaves {len(spare) - 1} "
                f"of the model's {like.width} features. Add the missing one. If {name!r} is a "
                "feature, rename it, and in ARFF declare it numeric."
            )


def _goes_by_name(grid: Table, like: Template) -> bool:
    """Whether the file and the training data both have a header, or both number their columns."""
    if like.features is None or isinstance(like.features, range):
        return False
    return all(str(name).isdecimal() for name in like.features) != grid.has_header


def _may_be_labels(grid: Table, name: str, like: Template) -> bool:
    """It holds all of the model's classes, or nothing else, or some under the training name."""
    column, label_type = grid.cells[name], grid.label_type(name, like.classes)
    if column.nunique() > MOST_CLASSES or label_type.missing(column).any():
        return False
    held, classes = set(label_type.read(column).tolist()), set(like.classes)
    as_in_training = grid.has_header and name.casefold() == (like.label or "").casefold()
    return bool(held & classes) and (as_in_training or held <= classes or held >= classes)


def _holds_classes(grid: Table, name: str, classes: Sequence[Any] | None) -> bool:
    column, label_type = grid.cells[name], grid.label_type(name)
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
