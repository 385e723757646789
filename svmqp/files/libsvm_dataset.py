"""A file in LIBSVM format as a Dataset."""

from __future__ import annotations

from typing import Any

import scipy.sparse as sp

from svmqp.files.cells import option
from svmqp.files.dataset import Dataset
from svmqp.files.kernel_values import holds_kernel_values
from svmqp.files.libsvm_data import (
    MAX_INDEX,
    is_unlabelled,
    parse_libsvm,
    parse_unlabelled,
    with_width,
)
from svmqp.files.numbers import whole_if_possible
from svmqp.files.targets import notes_on_targets, rows_of_classes
from svmqp.files.template import Template
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_integer
from svmqp.support.numbering import KernelValues, ZeroBasedRows


def from_libsvm(
    text: str,
    source: str,
    targets: str,
    classes: Any,
    like: Template | None,
    zero_based: bool | None,
    width: int | None,
) -> Dataset:
    if like and like.kernel_values:  # a new row's number is not used, and may be written so
        text = text.replace(" 0:? ", " ")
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
    if zero_based is None and (like.kernel_values if like else holds_kernel_values(X, source)):
        return _of_kernel_values(X, labels, source, targets, classes, like, width)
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
    y, keep = _targets(labels, source, targets, classes, notes)
    X = (ZeroBasedRows if zero_based else sp.csr_array)(with_width(X, width + first)[keep, first:])
    return Dataset(X, y, source, range(first, first + width), tuple(notes), None, targets)


def _of_kernel_values(
    rows: Any,
    labels: Any,
    source: str,
    targets: str,
    classes: Any,
    like: Template | None,
    width: int | None,
) -> Dataset:
    n = like.width if like else rows.shape[0]
    if rows.shape[1] - 1 > n or width not in (None, n):
        raise InputError(
            f"{source} must hold one kernel value for each of the {n:,} training rows, but has "
            f"{width or rows.shape[1] - 1:,}. Give K(row, training row j) at index j."
        )
    notes = [
        f"LIBSVM format, precomputed kernel values (for features, give {option('zero_based')})"
    ]
    y, keep = _targets(labels, source, targets, classes, notes)
    K = with_width(rows, n + 1)[keep, 1:]
    K = KernelValues(K if like else K[:, keep])
    return Dataset(K, y, source, range(1, K.shape[1] + 1), tuple(notes), None, targets)


def _targets(
    labels: Any, source: str, targets: str, classes: Any, notes: list[str]
) -> tuple[Any, Any]:
    """y, and the rows that are kept."""
    y, keep = labels, slice(None)
    if labels is not None and targets != "numbers":
        keep = rows_of_classes(whole_if_possible(labels), classes, source, notes)
        y = whole_if_possible(labels)[keep] if targets == "classes" else None
    notes += notes_on_targets(y, targets, labelled=labels is not None)
    return y, keep
