"""Keep the rows of some classes, and say what y holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from svmqp.files import columns
from svmqp.support.errors import InputError
from svmqp.support.report import listing


def notes_on_targets(y: Any, targets: str, labelled: bool) -> list[str]:
    if targets == "none":
        return ["the labels are not used" if labelled else "no labels"]
    has_range = targets == "numbers" and y is not None and len(y)
    return [f"targets: from {y.min():g} to {y.max():g}"] if has_range else []


def rows_of_classes(labels: Any, classes: Any, source: str, notes: list[str]) -> Any:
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
