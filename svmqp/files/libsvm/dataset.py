"""Read a data file in LIBSVM format."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from svmqp.files.cells import SAMPLE_SIZE, first_lines, option, whole_if_possible
from svmqp.files.dataset import Dataset, ReadOptions, Template, notes_on_targets, rows_of_classes
from svmqp.files.libsvm.rows import (
    MAX_INDEX,
    SPACED_VALUE,
    is_unlabelled,
    parse_libsvm,
    parse_unlabelled,
    with_width,
)
from svmqp.support.arrays import Index, Rows, Vector
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_integer
from svmqp.support.tables import KernelValues, OneBasedRows, ZeroBasedRows

ASYMMETRY = 1e-4  # of the largest value: a kernel may be printed to a few digits
SURELY_KERNEL_ROWS = (
    10  # so many rows, numbered in order and with as many columns, are not features
)
LIBSVM_START = re.compile(r"\s*[^\s,;#]++\s+\w+:[^\s,;:]+(\s+\w+:|\s*(#|$))")
# With commas inside, a line shows its format only if it is all indices and numbers.
LIBSVM_WITH_COMMAS = re.compile(r"\s*[-+.\deE,]++ +(\d+:[-+.\deE]+(,\d+)?(\s+|$))+(#|$)")
SEVERAL_FIELDS = re.compile(r"[^\s#,;|]*[\s,;|]+[^\s#]")


def is_libsvm(text: str) -> bool:
    """Return whether most lines are in LIBSVM format. A title such as "Exported 12:30" is too."""
    lines = [
        line
        for line in first_lines(SPACED_VALUE.sub(":", text[:SAMPLE_SIZE]))
        if SEVERAL_FIELDS.match(line.strip())
    ]
    if not lines:
        return is_unlabelled(text)
    fitting = [line for line in lines if LIBSVM_START.match(line) or LIBSVM_WITH_COMMAS.match(line)]
    return len(lines) <= 2 * len(fitting)


def read_libsvm(text: str, options: ReadOptions) -> Dataset:
    """Return the file's data. X is sparse, and holds features or a precomputed kernel's values."""
    source, like, targets = options.source, options.like, options.targets
    zero_based, width = options.zero_based, options.n_features
    if like and like.kernel_values:  # a new row's number is not used, and may be written so
        text = text.replace(" 0:? ", " ")
    if not is_unlabelled(text):
        X, labels = parse_libsvm(text, source)
    elif options.classes is None and (like or targets == "none"):
        X, labels = parse_unlabelled(text, source), None
    else:
        raise InputError(
            f"{source} has no labels. Start each line with one, or read it as unlabelled rows: "
            "with a machine that takes no y (targets='none' in Python) and no classes."
        )
    if X.shape[0] == 0:
        raise InputError(f"{source} has no data. Give a file with one row per sample.")
    if zero_based is None and (like.kernel_values if like else _holds_kernel_values(X, source)):
        return _kernel_dataset(X, labels, options)
    uses_zero = bool((X.indices == 0).any())
    if zero_based is None:
        zero_based = uses_zero if like is None else _counts_from_zero(X, like, source)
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
    y, keep = _targets(labels, options, notes)
    X = (ZeroBasedRows if zero_based else OneBasedRows)(with_width(X, width + first)[keep, first:])
    return Dataset(X, y, source, range(first, first + width), tuple(notes), None, targets)


def _counts_from_zero(rows: Rows, like: Template, source: str) -> bool:
    """Return whether a new file counts its features from 0. `rows` has index j in column j.

    It counts as the training file does, or else in the only way that fits the model's features.
    """
    if isinstance(like.features, range):
        return like.features.start == 0
    uses_zero, last = (rows.indices == 0).any(), rows.indices.max(initial=0)
    if uses_zero and last < like.width:
        return True
    if not uses_zero and last in (0, like.width):
        return False
    raise InputError(
        f"{source} may count features from 0 or from 1, or have other ones than the model's "
        f"{like.width}, whose training rows do not say. If they are the same features, give "
        "--zero-based or --no-zero-based (zero_based= in Python)."
    )


def _targets(
    labels: Vector | None, options: ReadOptions, notes: list[str]
) -> tuple[Any, Index | slice]:
    """Return y and the rows that are kept, and add to the `notes`."""
    targets, like = options.targets, options.like
    y: Any = labels
    keep: Index | slice = slice(None)
    if labels is not None and targets != "numbers":
        keep = rows_of_classes(whole_if_possible(labels), options, notes)
        y = whole_if_possible(labels)[keep] if targets == "classes" else None
    if y is not None and like and any(isinstance(label, str) for label in like.classes):
        y = y.astype(str)
    notes += notes_on_targets(y, targets, labelled=labels is not None)
    return y, keep


def _holds_kernel_values(rows: Rows, source: str) -> bool:
    """Return whether a training file is a precomputed kernel. `rows` has index j in column j.

    Such a file has each row's number at index 0, and then a row of a symmetric matrix.
    """
    n, width = rows.shape[0], rows.shape[1] - 1
    numbers = rows[:, [0]].toarray().ravel()
    if len(np.unique(numbers)) < max(n, 2) or not ((numbers >= 1) & (numbers % 1 == 0)).all():
        return False
    in_order = np.array_equal(numbers, np.arange(1, n + 1)) and width == n
    if in_order and n >= SURELY_KERNEL_ROWS:
        return True
    if numbers.max() > width:  # K is square
        return False
    K = with_width(rows, max(width, n) + 1)[:, numbers.astype(np.intp)]
    # A kernel's largest value is on its diagonal, so that is not zero.
    if not (K.diagonal().any() and abs(K - K.T).max() <= ASYMMETRY * abs(K).max()):
        return False
    if not in_order:
        raise InputError(
            f"{source} holds precomputed kernel values, but not for the rows 1 to {n} in order. "
            f"Write it for just these rows, or read it as features with {option('zero_based')}."
        )
    return True


def _kernel_dataset(rows: Rows, labels: Vector | None, options: ReadOptions) -> Dataset:
    """Return the data of a precomputed kernel: K(row, training row j) is at index j."""
    source, like, width = options.source, options.like, options.n_features
    n = like.width if like else rows.shape[0]
    if like and like.may_be_wider:
        n = max(n, width or rows.shape[1] - 1)
    if rows.shape[1] - 1 > n or width not in (None, n):
        raise InputError(
            f"{source} must hold one kernel value for each of the {n:,} training rows, but has "
            f"{width or rows.shape[1] - 1:,}. Give K(row, training row j) at index j."
        )
    notes = [
        f"LIBSVM format, precomputed kernel values (for features, give {option('zero_based')})"
    ]
    y, keep = _targets(labels, options, notes)
    K = with_width(rows, n + 1)[keep, 1:]
    K = KernelValues(K if like else K[:, keep])
    return Dataset(K, y, source, range(1, K.shape[1] + 1), tuple(notes), None, options.targets)
