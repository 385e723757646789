"""Score the cells of a grid for an estimator of ours, or for a pipeline that ends in one."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from svmqp.sensitivity.grid import Cell, Fold, leaving_one_out
from svmqp.sensitivity.scores import HeldOut, Scorer
from svmqp.solving.batch import sharing_grams
from svmqp.support.errors import InputError

# The last step's parameters that change neither its rows nor their Gram matrix.
OF_THE_LOSS = ("C", "nu", "epsilon", "loss", "class_weight", "machine")


def last_step(model: Any) -> Any:
    """Return a pipeline's final estimator, or `model` itself if it is no pipeline."""
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def require_ours(model: Any) -> None:
    kinds = type(last_step(model)).__mro__
    if not any(kind.__module__.startswith("svmqp.estimators") for kind in kinds):
        raise InputError(
            "With X, tune takes one of svmqp.estimators, or a pipeline that ends in one, and not "
            f"{kinds[0].__module__}.{kinds[0].__name__}. A formulation holds its own rows, and "
            "other estimators need GridSearchCV."
        )


@dataclass(frozen=True)
class EstimatorSearch:
    """Scores cells on every fold. It is sent to the workers, so it must pickle."""

    model: Any
    settings: dict[Cell, dict[str, Any]]
    X: Any
    y: Any
    folds: list[Fold] | None
    score: Scorer
    tol: float | None

    def model_at(self, cell: Cell) -> Any:
        """Return an unfitted copy of the model, with a cell's parameters."""
        model = clone(self.model)
        if self.tol is not None:
            last_step(model).set_params(tol=self.tol)
        try:
            return model.set_params(**clone(self.settings[cell], safe=False))
        except ValueError as error:
            raise InputError(
                f"{error} In a pipeline, put the step's name in front, as in 'svc__C'."
            ) from error

    def refit(self, cell: Cell) -> Any:
        return self.model_at(cell).fit(self.X, self.y)

    def groups(self) -> list[list[Cell]]:
        """Return the cells in lists that differ only in the parameters OF_THE_LOSS, such as C."""
        prefix = f"{self.model.steps[-1][0]}__" if isinstance(self.model, Pipeline) else ""
        groups: dict[Hashable, list[Cell]] = {}
        for cell, settings in self.settings.items():
            key = frozenset(
                (name, type(value), value if isinstance(value, Hashable) else id(value))
                for name, value in settings.items()
                if not any(f"{name}__".startswith(f"{prefix}{own}__") for own in OF_THE_LOSS)
            )
            groups.setdefault(key, []).append(cell)
        return list(groups.values())

    def scorers(self, cells: list[Cell]) -> Generator[Callable[[Cell], float]]:
        """Yield for each fold the function that scores any of these cells, which are a group."""
        if self.folds is None:
            yield self._score_without_each_row
        for fold in self.folds or ():
            with sharing_grams():
                yield FoldOfSteps(self, fold).score

    def _score_without_each_row(self, cell: Cell) -> float:
        """Return a cell's one score on all its leave-one-out predictions."""
        n, decisions, predictions = np.shape(self.X if self.y is None else self.y)[0], [], []
        for fold in leaving_one_out(n):
            model, X, _ = FoldOfSteps(self, fold).fitted(cell)
            predictions.append(model.predict(X))
            decisions.append(getattr(model, "decision_function", model.predict)(X))
        if len({each.shape for each in decisions}) > 1:
            raise InputError("Leave-one-out needs two rows of each class. Leave out the rare one.")
        y = np.ones(n) if self.y is None else self.y
        classes = np.unique(y) if is_classifier(self.model) else None
        held_out = HeldOut(self.X, np.concatenate(decisions), np.concatenate(predictions), classes)
        return self.score.of_model(held_out, self.X, y)


class FoldOfSteps:
    """One fold's rows. The steps before the last are fitted to them once, for a group of cells."""

    def __init__(self, search: EstimatorSearch, fold: Fold) -> None:
        self._search, self._fold = search, fold
        self._fitted: tuple[list[Any], Any] | None = None

    def _part(self, model: Any, rows: Any) -> tuple[Any, Any]:
        X, y = (
            each if each is None else _safe_indexing(each, rows)
            for each in (self._search.X, self._search.y)
        )
        if get_tags(model).input_tags.pairwise:
            X = _safe_indexing(
                X if hasattr(X, "shape") else np.asarray(X), self._fold.train, axis=1
            )
        return X, y

    def score(self, cell: Cell) -> float:
        return self._search.score.of_model(*self.fitted(cell))

    def fitted(self, cell: Cell) -> tuple[Any, Any, Any]:
        """Return a cell's model, fitted to the training rows, with the held-out X and y."""
        try:
            model = self._trained(cell)
        except InputError as error:
            if re.search(r"\brow \d", str(error)):
                error.args = (f"{error} That number counts only this fold's training rows.",)
            raise
        X, y = self._part(model, self._fold.test)
        normal = np.ones(len(self._fold.test))  # a detector's rows count as normal
        return model, X, normal if y is None else y

    def _trained(self, cell: Cell) -> Any:
        model = self._search.model_at(cell)
        X, y = self._part(model, self._fold.train)
        if isinstance(model, Pipeline) and len(model) > 1:
            if self._fitted is None:
                earlier = model[:-1]
                transformed = earlier.fit_transform(X, y)
                self._fitted = earlier.steps, transformed
            model.steps[:-1], X = self._fitted
            model[-1].fit(X, y)
        else:
            model.fit(X, y)
        return model
