"""What `tune` returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from svmqp.sensitivity.grid import (
    Cell,
    Cells,
    Fold,
)
from svmqp.support.arrays import Matrix, read_only
from svmqp.support.report import Report, Reported

SHOWN_CELLS = 5  # of the best, and of the failures


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Reported):
    """The scores of a grid search, and its best cell.

    Arrays have an axis for each parameter, in the grid's order. A failed cell holds NaN.
    """

    _name_of_model: str
    _grid: Cells
    fold_scores: Matrix
    """With one more axis, over the folds. Leave-one-out has one score, of all its predictions."""
    failures: dict[Cell, Exception]
    """The error of each failed cell, by its index in `scores`."""
    scoring: str
    _folds: list[Fold] | None
    _refit: Callable[[Cell], Any]

    @property
    def grid(self) -> dict[str, list[Any]]:
        return {name: list(values) for name, values in self._grid.values.items()}

    @cached_property
    def scores(self) -> Matrix:
        """The mean over the folds."""
        return read_only(self.fold_scores.mean(axis=-1))

    @cached_property
    def _ranking(self) -> list[Cell]:
        """The cells that passed, best first. Ties fall as in GridSearchCV: by sorted names."""
        axes = np.argsort(list(self._grid.values))
        passed = (cell for cell in self._grid if cell not in self.failures)
        return sorted(passed, key=lambda cell: (-self.scores[cell], [cell[k] for k in axes]))

    @property
    def best_index(self) -> Cell:
        return self._ranking[0]

    @property
    def best_params(self) -> dict[str, Any]:
        return self._grid.parameters(self.best_index)

    @property
    def best_score(self) -> float:
        return float(self.scores[self.best_index])

    @cached_property
    def best(self) -> Any:
        """The best cell on all rows: a Solution, or the fitted estimator or pipeline.

        It is solved on first use, so its failure loses no score.
        """
        return self._refit(self.best_index)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each cell: its parameters, score, std, rank, fold scores and error."""
        cells = list(self._grid)
        frame = pd.DataFrame([self._grid.parameters(cell) for cell in cells])
        folds = self.fold_scores.reshape(len(cells), -1)
        score = pd.Series(self.scores.ravel())
        return frame.assign(
            score=score,
            std=folds.std(axis=1),
            rank=score.rank(method="min", ascending=False).astype("Int64"),
            **{f"fold_{k}": column for k, column in enumerate(folds.T)},
            error=[self._error(cell) if cell in self.failures else "" for cell in cells],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the results as plain Python values, without `best`."""
        return {
            "scoring": self.scoring,
            "cv": "loo" if self._folds is None else len(self._folds),
            "grid": self.grid,
            "scores": self.scores.tolist(),
            "fold_scores": self.fold_scores.tolist(),
            "best_params": self.best_params,
            "best_score": self.best_score,
            "failures": [
                {"params": self._grid.parameters(k), "error": type(e).__name__, "message": str(e)}
                for k, e in self.failures.items()
            ],
        }

    def plot(self, ax: Any = None) -> Any:
        """Draw a heat map of the scores, and return the axes. See `svmqp.plots.tuning`."""
        from svmqp import plots

        return plots.tuning(self, ax)

    def _error(self, cell: Cell) -> str:
        return f"{type(self.failures[cell]).__name__}: {self.failures[cell]}"

    def _name(self, cell: Cell) -> str:
        pairs = self._grid.parameters(cell).items()
        return ", ".join(f"{k}={v:g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in pairs)

    def _report(self) -> Report:
        folds = "leave-one-out" if self._folds is None else f"{len(self._folds)} folds"
        failed = f", of which {len(self.failures):,} failed" if self.failures else ""
        lines = [("cells", f"{self.scores.size:,}{failed}"), ("score", f"{self.scoring}, {folds}")]
        edges = [
            name
            for name, value in self.best_params.items()
            if isinstance(value, int | float)
            and len(values := self._grid.values.get(name, ())) > 2
            and all(isinstance(each, int | float) for each in values)
            and value in (min(values), max(values))
        ]
        if edges:
            lines.append(("at the grid's edge", ", ".join(edges)))
        best = [(self._name(k), f"{self.scores[k]:.6g}") for k in self._ranking[:SHOWN_CELLS]]
        errors = [(self._name(k), self._error(k)) for k in list(self.failures)[:SHOWN_CELLS]]
        title = f"{self._name_of_model}, best at {self._name(self.best_index)}"
        return Report(title, {"": lines, "Best cells": best, "Failed cells": errors})
