"""Score the cells of a grid for an estimator of ours, or for a pipeline that ends in one."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from svmqp.sensitivity.grid import Cell, Fold
from svmqp.sensitivity.scores import Scorer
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
    folds: list[Fold]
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
        """Return the cells in lists that differ only in the loss."""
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
        for fold in self.folds:
            with sharing_grams():
                yield FoldOfSteps(self, fold).score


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
        X, y = self._part(model, self._fold.test)
        normal = np.ones(len(self._fold.test))  # a detector's rows count as normal
        return self._search.score.of_model(model, X, normal if y is None else y)
