"""Which rows train and which are held out."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from svmqp.problem.instance import Instance
from svmqp.support import tables
from svmqp.support.arrays import Index
from svmqp.support.errors import InputError


class Fold(NamedTuple):
    train: Index
    test: Index


def folds_of(data: Instance, cv: Any, groups: Any) -> list[Fold] | None:
    """The folds that GridSearchCV would make; None for leave-one-out."""
    is_splitter = hasattr(cv, "split") and not isinstance(cv, str)
    tables.require_equal_indexes({"X": data.index, "groups": tables.index_of(groups)})
    if groups is not None and not is_splitter:
        raise InputError("Only a splitter uses groups. Give one, such as cv=GroupKFold(5).")
    if isinstance(cv, str) and cv == "loo":
        return None
    if isinstance(cv, str) or not (is_splitter or isinstance(cv, numbers.Integral | Iterable)):
        raise InputError(
            "cv must be a count of folds, a scikit-learn splitter, (train, test) pairs or 'loo', "
            f"not {cv!r}."
        )
    labels = data.targets if is_splitter else data.y  # StratifiedKFold refuses labels like 0.5
    try:
        splitter = check_cv(cv, data.y, classifier=data.classes is not None)
        splits = [(train, test) for train, test in splitter.split(data.X, labels, groups)]
    except (TypeError, ValueError) as error:
        raise InputError(f"cv cannot split these {data.n:,} rows: {error}") from error
    if not splits:
        raise InputError("cv gave no folds. If it is a generator, it may have been used up.")
    return [_validated(data, k, *split) for k, split in enumerate(splits)]


def _validated(data: Instance, k: int, train: Any, test: Any) -> Fold:
    try:
        fold = Fold(*(np.arange(data.n)[np.asarray(rows)].ravel() for rows in (train, test)))
    except IndexError as error:
        raise InputError(
            f"Fold {k} must be two non-empty lists of row numbers below {data.n:,}: {error}."
        ) from error
    for rows, use in zip(fold, ("train on", "score"), strict=True):
        if not data.included[rows].any():
            raise InputError(f"Fold {k} has no row with any weight to {use}. Use other folds.")
    if data.classes is not None:
        trained = data.targets[fold.train[data.included[fold.train]]]
        if lost := np.setdiff1d(data.classes, trained).tolist():
            raise InputError(
                f"Fold {k} leaves no row of class {lost[0]!r} to train on. Use stratified folds, "
                "and give each class at least two rows with weight."
            )
    return fold
