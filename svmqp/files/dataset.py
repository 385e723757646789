"""What every reader of data files takes and returns, and the steps on labels that they share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmqp.data.tasks import DETECTION, REGRESSION, Task
from svmqp.files.cells import matching
from svmqp.support.arrays import Index
from svmqp.support.errors import InputError
from svmqp.support.report import Report, Reported, listing

TARGETS = ("classes", "numbers", "none")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Reported):
    """What `svmqp.read_data` returns. It unpacks as X, y."""

    X: Any
    """A DataFrame from a table, an array from ARFF, and a sparse matrix from LIBSVM format."""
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

    def __iter__(self) -> Iterator[Any]:
        return iter((self.X, self.y))

    def to_dict(self) -> dict[str, Any]:
        shape = dict(zip(("n_rows", "n_features"), self.X.shape, strict=True))
        return {"source": self.source, **shape, "notes": list(self.notes)}

    def _report(self) -> Report:
        title = f"Read {self.source}: {self.X.shape[0]:,} rows, {self.X.shape[1]:,} features"
        return Report(title, {"": [("-", note) for note in self.notes]})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The arguments of `read_data`, as a format's reader gets them. None means not given."""

    source: str
    """The file's name, for messages."""
    targets: str
    classes: Sequence[Any] | None
    like: Template | None
    label: str | int | None
    drop: list[str | int] | None
    categorical: list[str | int] | None
    drop_incomplete: bool | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    zero_based: bool | None
    n_features: int | None


@dataclass(frozen=True)
class Template:
    """The training data that a new file must line up with."""

    features: Sequence[Any] | None
    width: int
    targets: str
    classes: list[Any]
    label: str | None = None
    ignores_new_features: bool = False
    """Whether features past `width` cannot change a prediction, so that they may be cut off."""
    may_be_wider: bool = False
    """A LIBSVM model shows only the features that its vectors use."""
    kernel_values: bool = False
    """Whether a row holds K(row, training rows) in place of features."""


def targets_of(task: Task) -> str:
    """Return what y is for this task, as one of TARGETS."""
    return {REGRESSION: "numbers", DETECTION: "none"}.get(task, "classes")


def rows_of_classes(labels: NDArray[Any], options: ReadOptions, notes: list[str]) -> Index:
    """Return the rows of the wanted classes, or all rows. Add the class counts to `notes`."""
    keep = np.full(len(labels), options.classes is None)
    for wanted in () if options.classes is None else options.classes:
        if not (rows := matching(labels, wanted)).any():
            raise InputError(
                f"{options.source} has no row of class {wanted!r}. It has {_counts(labels)}."
            )
        keep |= rows
    if not keep.all():
        notes.append(f"left out the classes {_counts(labels[~keep])}")
    notes.append(f"classes: {_counts(labels[keep])}")
    return np.flatnonzero(keep)


def notes_on_targets(y: Any, targets: str, labelled: bool) -> list[str]:
    """Return the note, if any, on labels that were ignored or on the range of numeric targets."""
    if targets == "none":
        return ["the labels are not used" if labelled else "no labels"]
    has_range = targets == "numbers" and y is not None and len(y)
    return [f"targets: from {y.min():g} to {y.max():g}"] if has_range else []


def _counts(labels: NDArray[Any]) -> str:
    values, counts = np.unique(labels, return_counts=True)
    return listing(
        [f"{value!r} ({count:,})" for value, count in zip(values.tolist(), counts, strict=True)]
    )
