"""What was read from a data file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmqp.data.tasks import Task
from svmqp.files.cells import matching
from svmqp.files.libsvm.predictor import REGRESSORS, LibsvmModel
from svmqp.kernels import Polynomial
from svmqp.machines.base import needs_diagonal
from svmqp.solving.pairs import OneAgainstOne
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError
from svmqp.support.report import Report, Reported, listing

TARGETS = ("classes", "numbers", "none")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Reported):
    """What was read. It unpacks as X, y."""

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

    def __iter__(self) -> Any:
        return iter((self.X, self.y))

    def to_dict(self) -> dict[str, Any]:
        shape = dict(zip(("n_rows", "n_features"), self.X.shape, strict=True))
        return {"source": self.source, **shape, "notes": list(self.notes)}

    def _report(self) -> Report:
        title = f"Read {self.source}: {self.X.shape[0]:,} rows, {self.X.shape[1]:,} features"
        return Report(title, {"": [("-", note) for note in self.notes]})


@dataclass(frozen=True)
class Template:
    """The training data that a new file must line up with."""

    features: Sequence[Any] | None
    width: int
    targets: str
    classes: list[Any]
    label: str | None = None
    ignores_new_features: bool = False
    may_be_wider: bool = False
    """A LIBSVM model shows only the features that its vectors use."""
    kernel_values: bool = False


def targets_of(task: Task) -> str:
    """Return what a task takes y to be."""
    return {"classification": "classes", "regression": "numbers", "detection": "none"}[task.name]


def template_of(model: Any) -> Template:
    if not isinstance(model, Solution | OneAgainstOne | LibsvmModel):
        raise InputError(
            "like must be a Solution, or what read_data returned for the training file."
        )
    classes = [] if getattr(model, "classes", None) is None else model.classes.tolist()
    if isinstance(model, LibsvmModel):
        targets = "classes" if classes else "numbers" if model.svm_type in REGRESSORS else "none"
        width, given = len(model.features), model.kernel.is_precomputed
        return Template(
            model.features, width, targets, classes, may_be_wider=True, kernel_values=given
        )
    data = (model if isinstance(model, Solution) else model.solutions[0, 1]).data
    inner = isinstance(data.kernel, Polynomial) and not needs_diagonal(data)
    given = data.kernel.is_precomputed
    width = model.n if given and isinstance(model, OneAgainstOne) else data.X.shape[1]
    targets = targets_of(data.task)
    return Template(data.columns, width, targets, classes, data.label, inner, kernel_values=given)


def notes_on_targets(y: Any, targets: str, labelled: bool) -> list[str]:
    if targets == "none":
        return ["the labels are not used" if labelled else "no labels"]
    has_range = targets == "numbers" and y is not None and len(y)
    return [f"targets: from {y.min():g} to {y.max():g}"] if has_range else []


def rows_of_classes(labels: Any, classes: Any, source: str, notes: list[str]) -> Any:
    keep = np.ones(len(labels), dtype=bool)
    if classes is not None:
        found = [matching(labels, wanted) for wanted in classes]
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
