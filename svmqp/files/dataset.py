"""Read a data file, in LIBSVM format or as a table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svmqp.files import columns
from svmqp.files.cells import first_lines, option
from svmqp.files.grid import Grid, read_grid
from svmqp.files.libsvm_data import (
    MAX_INDEX,
    is_unlabelled,
    parse_libsvm,
    parse_unlabelled,
    with_width,
)
from svmqp.files.numbers import is_missing, to_labels, to_numbers, whole_if_possible
from svmqp.files.template import TARGETS, Template, template_of
from svmqp.files.text import read_text
from svmqp.support.atomic import FilePath
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of, positive_integer
from svmqp.support.report import Report, Reported, listing

LIBSVM_START = re.compile(r"\s*[^\s,;#]+\s+\w+:[^\s,;:]+(\s+\w+:|\s*(#|$))")
SEVERAL_FIELDS = re.compile(r"[^\s#,;|]*[\s,;|]+[^\s#]")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Reported):
    """What was read. It unpacks as X, y."""

    X: Any
    """A DataFrame from a table, and a sparse matrix from LIBSVM format."""
    y: Any
    """None for unlabelled rows, and if a file to predict on has no labels."""
    source: str
    features: Sequence[Any]
    """Column names, or the range of LIBSVM indices."""
    notes: tuple[str, ...]
    """Every choice made in reading, and everything left out."""
    label: str | None = None
    """The name of a table's label column."""
    targets: str = "classes"
    """What y was read as."""

    def __iter__(self) -> Any:
        return iter((self.X, self.y))

    def to_dict(self) -> dict[str, Any]:
        shape = dict(zip(("n_rows", "n_features"), self.X.shape, strict=True))
        return {"source": self.source, **shape, "notes": list(self.notes)}

    def _report(self) -> Report:
        title = f"Read {self.source}: {self.X.shape[0]:,} rows, {self.X.shape[1]:,} features"
        return Report(title, {"": [("-", note) for note in self.notes]})


def read_data(
    path: FilePath,
    *,
    label: str | int | None = None,
    drop: Sequence[str | int] = (),
    classes: Sequence[Any] | None = None,
    drop_incomplete: bool = False,
    like: Any = None,
    format: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    zero_based: bool | None = None,
    n_features: int | None = None,
    targets: str | None = None,
) -> Dataset:
    """Read LIBSVM format, CSV or TSV. docs/files.md describes the options.

    label, drop: columns of a table, by name in any letter case or by number from 1.
    classes: keep the rows with these labels.
    like: a Solution or the training Dataset, whose features this file must line up with.
    targets: what y is: "classes", "numbers" or "none". It follows `like`, or else is "classes".
    """
    text, source = read_text(path), str(path)
    template = None if like is None else _template(like)
    if targets is None:
        targets = template.targets if template else "classes"
    if one_of("targets", targets, TARGETS) == "numbers" and classes is not None:
        raise InputError(f"Numeric targets have no classes. Leave out {option('classes')}.")
    drop = [drop] if isinstance(drop, str | int) else list(drop)
    if format is None:
        format = "libsvm" if _is_libsvm(text) else "table"
    table_options = {
        "label": label,
        "drop": drop or None,
        "drop_incomplete": drop_incomplete or None,
    }
    table_options |= {"header": header, "delimiter": delimiter, "decimal": decimal}
    if one_of("format", format, ("libsvm", "table")) == "libsvm":
        _refuse_unused(table_options, f"{source} is in LIBSVM format")
        return _from_libsvm(text, source, targets, classes, template, zero_based, n_features)
    if template and template.may_be_wider and n_features is not None:
        width, n_features = max(positive_integer("n_features", n_features), template.width), None
        template = replace(template, features=None, width=width)
    _refuse_unused({"zero_based": zero_based, "n_features": n_features}, f"{source} is a table")
    decimal = decimal and one_of("decimal", decimal, (".", ","))
    mentioned = [label, *drop, *columns.LABEL_NAMES, template and template.label]
    names = {str(name).casefold() for name in mentioned if name is not None}
    grid = read_grid(text, source, delimiter, header, names)
    label_name, features = _choose_columns(grid, source, label, drop, targets, classes, template)
    return _from_table(
        grid, source, label_name, features, targets, classes, drop_incomplete, decimal, template
    )


def _template(like: Any) -> Template:
    if not isinstance(like, Dataset):
        return template_of(like)
    classes = list(set(like.y)) if like.y is not None and like.targets == "classes" else []
    return Template(like.features, like.X.shape[1], like.targets, classes, like.label)


def _is_libsvm(text: str) -> bool:
    """By most lines, since a title such as "Exported 12:30" has the same form."""
    lines = [line for line in first_lines(text) if SEVERAL_FIELDS.match(line.strip())]
    if not lines:
        return is_unlabelled(text)
    return len(lines) <= 2 * sum(bool(LIBSVM_START.match(line)) for line in lines)


def _refuse_unused(options: dict[str, Any], reason: str) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(
            f"{reason}, to which {option(given[0])} does not apply. "
            f"Leave it out, or correct the format with {option('format')}."
        )


def _from_libsvm(
    text: str,
    source: str,
    targets: str,
    classes: Any,
    like: Template | None,
    zero_based: bool | None,
    width: int | None,
) -> Dataset:
    if not is_unlabelled(text):
        X, labels = parse_libsvm(text, source)
    elif classes is None and (like or targets == "none"):
        X, labels = parse_unlabelled(text, source), None
    else:
        raise InputError(
            f"{source} has no labels. Start each line with one, or read it as unlabelled rows: "
            "with a machine that takes no y (targets='none' in Python) and no classes."
        )
    if X.shape[0] == 0:
        raise InputError(f"{source} has no data. Give a file with one row per sample.")
    uses_zero = bool((X.indices == 0).any())
    if zero_based is None:
        zero_based = uses_zero if like is None else like.features == range(like.width)
    if uses_zero and not zero_based:
        raise InputError(
            f"{source} uses the index 0, but features are counted from 1. "
            f"Read the training file too with {option('zero_based')}."
        )
    first = 0 if zero_based else 1
    notes, own = [f"LIBSVM format, indices from {first}"], max(X.shape[1] - first, 1)
    if width is not None and not own <= positive_integer("n_features", width) <= MAX_INDEX:
        raise InputError(f"n_features must be from {own}, as {source} has, to {MAX_INDEX:,}.")
    width = width or max(own, like.width if like else 0)
    if like and width > like.width:
        effect = (
            "which cannot affect this model"
            if like.ignores_new_features
            else "which are zero in training"
        )
        notes.append(f"has features past the training data's {like.width}, {effect}")
        width = like.width if like.ignores_new_features else width
    y, keep = labels, slice(None)
    if labels is not None and targets != "numbers":
        keep = _rows_of_classes(whole_if_possible(labels), classes, source, notes)
        y = whole_if_possible(labels)[keep] if targets == "classes" else None
    notes += _notes_on_targets(y, targets, labelled=labels is not None)
    X = sp.csr_array(with_width(X, width + first)[keep, first:])
    return Dataset(X, y, source, range(first, first + width), tuple(notes), None, targets)


def _choose_columns(
    grid: Grid,
    source: str,
    label: Any,
    drop: list[Any],
    targets: str,
    classes: Any,
    like: Template | None,
) -> tuple[str | None, list[str]]:
    dropped = [columns.find_column(grid, name, source) for name in drop]
    name = None if label is None else columns.find_column(grid, label, source)
    spare = [column for column in grid.cells.columns if column not in (*dropped, name)]
    if like is None:
        spare = columns.without_row_labels(grid, spare, source)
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


def _from_table(
    grid: Grid,
    source: str,
    label: str | None,
    features: list[str],
    targets: str,
    classes: Any,
    drop_incomplete: bool,
    decimal: str | None,
    like: Template | None,
) -> Dataset:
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
    has_classes = label is not None and (targets == "classes" or classes is not None)
    unlabelled = is_missing(cells[label], labels=True) if has_classes else False
    if (
        drop_incomplete
        and (incomplete := is_missing(cells[numeric]).any(axis=1) | unlabelled).any()
    ):
        notes.append(f"left out the incomplete rows {listing(cells.index[incomplete])}")
        cells = cells[~incomplete]
    if has_classes:
        if (missing := is_missing(cells[label], labels=True)).any():
            raise InputError(
                f"{source}, row {cells.index[missing][0]}, column {label!r}: the label is missing. "
                f"Fill it in, or leave out such rows with {option('drop_incomplete')}."
            )
        keep = _rows_of_classes(to_labels(cells[label]), classes, source, notes)
        cells = cells.iloc[keep]
        y = to_labels(cells[label]) if targets == "classes" else None
    values, mark = to_numbers(cells[numeric], source, grid.delimiter, decimal)
    if len(numeric) > len(features):
        values, y = values[:, :-1], values[:, -1].copy()
    notes += _notes_on_targets(y, targets, labelled=label is not None)
    notes += ["decimal commas"] if mark == "," else []
    names = list(like.features) if like and like.features else features
    X = pd.DataFrame(values, columns=names)
    return Dataset(X, y, source, tuple(names), tuple(notes), label, targets)


def _notes_on_targets(y: Any, targets: str, labelled: bool) -> list[str]:
    if targets == "none":
        return ["the labels are not used" if labelled else "no labels"]
    has_range = targets == "numbers" and y is not None and len(y)
    return [f"targets: from {y.min():g} to {y.max():g}"] if has_range else []


def _rows_of_classes(labels: Any, classes: Any, source: str, notes: list[str]) -> Any:
    keep = np.ones(len(labels), dtype=bool)
    if classes is not None:
        found = [columns.matching(labels, wanted) for wanted in classes]
        if absent := [
            wanted for wanted, rows in zip(classes, found, strict=True) if not rows.any()
        ]:
            raise InputError(
                f"{source} has no row of class {absent[0]!r}. It has {_counts(labels)}."
            )
        keep = np.any(found, axis=0)
        notes += [f"left out the classes {_counts(labels[~keep])}"] if not keep.all() else []
    notes.append(f"classes: {_counts(labels[keep])}")
    return np.flatnonzero(keep)


def _counts(labels: Any) -> str:
    values, counts = np.unique(labels, return_counts=True)
    return listing(
        [f"{value!r} ({count:,})" for value, count in zip(values.tolist(), counts, strict=True)]
    )
