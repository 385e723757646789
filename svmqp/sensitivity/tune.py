"""Share the cells among workers, and gather their scores."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import joblib
import numpy as np

from svmqp.formulations.base import QPModel
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.formulations.model import as_formulation
from svmqp.kernels import Kernel
from svmqp.machines.base import Machine
from svmqp.sensitivity.fits import FoldFits, SharedGram, solve_near
from svmqp.sensitivity.grid import Cell, Fold, ParameterGrid, folds_of, posed
from svmqp.sensitivity.leave_one_out import leave_one_out
from svmqp.sensitivity.scores import Scorer, with_ties
from svmqp.solving.driver import solve_on_own_engine
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, read_only
from svmqp.support.errors import InputError, NotApplicableError, SvmqpError
from svmqp.support.inputs import positive_number
from svmqp.support.monitor import Progress
from svmqp.support.report import Report, Reported
from svmqp.support.threads import numerical_work

SHOWN_CELLS = 5  # of the best, and of the failures


Outcomes: TypeAlias = dict[Cell, list[float] | Exception]


def tune(
    formulation: Any,
    grid: Mapping[str, Sequence[Any]],
    *,
    cv: Any = 5,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    tol: float = 1e-9,
    progress: bool | None = None,
) -> Tuning:
    """Cross-validate each combination of the machine's and the kernel's parameters in `grid`.

    cv: a count of folds, a scikit-learn splitter (with `groups`), (train, test) pairs, or "loo".
    scoring: one of scikit-learn's names, or a callable (model, X, y). Higher is better.
    n_jobs: joblib's. Inside `joblib.parallel_config(backend="dask")` a cluster does the work.
    tol: that of the check, which every fit passes. A cell that fails goes into `failures`.
    """
    if isinstance(formulation, Solution):
        raise InputError("tune takes a formulation. Give solution.formulation.")
    side = as_formulation(formulation, "tune")
    if isinstance(side, QPModel) or not isinstance(side, MachineFormulation):
        raise NotApplicableError(
            "tune does not apply to a modified model or one of your own: its declaration fixes "
            "its rows and parameters, so it cannot be posed on a fold. Write it as a machine."
        )
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a count of workers, or -1 for all cores, not {n_jobs!r}.")
    data = side.instance
    cells, score = ParameterGrid.of(data, grid), Scorer.of(data, scoring)
    search = GridSearch(side, folds_of(data, cv, groups), score, positive_number("tol", tol))
    count = 1 if search.folds is None else len(search.folds)
    with Progress(progress, "fits", count * len(cells.machines)) as bar:
        outcomes = _gathered(search, cells, n_jobs, bar, count)
    fold_scores, failures = np.full((*cells.shape, count), np.nan), {}
    for cell, outcome in sorted(outcomes.items()):
        if isinstance(outcome, Exception):
            failures[cell] = outcome
        else:
            fold_scores[cell] = outcome
    if len(failures) == len(outcomes):
        cell, error = next(iter(failures.items()))
        if isinstance(error, SvmqpError):
            error.args = (f"Every cell failed. At {cells.parameters(cell)}: {error}",)
        raise error
    return Tuning(side, cells, fold_scores, failures, score.name, search.folds, search.tol)


@dataclass(frozen=True)
class GridSearch:
    """What a worker needs."""

    side: MachineFormulation
    folds: list[Fold] | None
    score: Scorer
    tol: float

    def run(
        self,
        kernel: Kernel,
        machines: dict[Cell, Machine],
        advance: Callable[[], None] = lambda: None,
    ) -> Outcomes:
        """Each cell's score on each fold, or its first error."""
        data = replace(self.side.instance, kernel=kernel)
        gram, outcomes = SharedGram(data), dict[Cell, Any]({cell: [] for cell in machines})
        try:
            if kernel != self.side.kernel:
                kernel.validate(data.X)
        except InputError as error:
            return dict.fromkeys(machines, error)

        def scored(fits: FoldFits | None, fold: Fold | None, machine: Machine) -> float:
            if fits is None or fold is None:
                whole = solve_near(posed(self.side, data, machine), None, self.tol)
                left_out = leave_one_out(whole, progress=False)
                answer, sizes = whole.evaluation, None  # with an intercept, each row has its own b
                if not (data.explicit or answer.terms.has_intercept):
                    sizes = answer.sizes - np.abs(answer.dual_coef) * data.diagonal
                decision = with_ties(left_out.decision, answer, sizes)
                return self.score(data, np.arange(data.n), decision, left_out.predictions)
            solution, decision = fits.fit(machine)
            return self.score(data, fold.test, decision, solution.predictions(decision))

        with numerical_work():
            for k, fold in enumerate(self.folds or [None]):
                fits = None if fold is None else FoldFits(self.side, gram, fold, self.tol)
                for cell, machine in machines.items():
                    try:
                        if isinstance(outcomes[cell], list):
                            outcomes[cell].append(scored(fits, fold, machine))
                    except Exception as error:
                        outcomes[cell] = error if fold is None else _in_fold(error, k)
                    advance()
        return outcomes


def _in_fold(error: Exception, k: int) -> Exception:
    """Without its traceback, which would keep the Gram matrix alive."""
    if isinstance(error, SvmqpError):
        error.args = (f"In fold {k}: {error}",)
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def _gathered(
    search: GridSearch, grid: ParameterGrid, n_jobs: int | None, bar: Progress, fits: int
) -> Outcomes:
    """A job is the cells of one kernel, or a part of them if that would leave workers idle."""
    workers, groups = joblib.effective_n_jobs(n_jobs), grid.by_kernel()
    outcomes: Outcomes = {}

    def arguments(cells: list[Cell]) -> tuple[Kernel, dict[Cell, Machine]]:
        return grid.kernels[cells[0]], {cell: grid.machines[cell] for cell in cells}

    def run(jobs: list[list[Cell]]) -> None:
        streams = joblib.parallel.get_active_backend()[0].supports_return_generator
        stream = "generator_unordered" if streams else "list"
        pool = joblib.Parallel(n_jobs, return_as=stream, max_nbytes=None)
        for found in pool(joblib.delayed(search.run)(*arguments(job)) for job in jobs):
            outcomes.update(found)
            bar.advance(fits * len(found))

    if workers == 1:
        for cells in groups:  # here, the bar can follow each fit
            outcomes |= search.run(*arguments(cells), bar.advance)
        return outcomes
    size = math.ceil(len(grid.machines) / workers)
    try:
        run([cells[k : k + size] for cells in groups for k in range(0, len(cells), size)])
    except Exception:  # a worker died, or a job did not pickle: find out in which cell
        for cell in sorted(grid.machines.keys() - outcomes.keys()):
            try:
                run([[cell]])
            except Exception as error:
                outcomes[cell] = error
    return outcomes


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Reported):
    """Arrays have an axis for each parameter, in the grid's order. A failed cell holds NaN."""

    _side: MachineFormulation
    _grid: ParameterGrid
    fold_scores: Matrix
    """With one more axis, over the folds. Leave-one-out has one score, of all its predictions."""
    failures: dict[Cell, Exception]
    """The error of each failed cell, by its index in `scores`."""
    scoring: str
    _folds: list[Fold] | None
    _tol: float

    @property
    def grid(self) -> dict[str, list[Any]]:
        return {name: list(values) for name, values in self._grid.values.items()}

    @cached_property
    def scores(self) -> Matrix:
        """The mean over the folds."""
        return read_only(self.fold_scores.mean(axis=-1))

    @cached_property
    def _ranking(self) -> list[Cell]:
        """Ties fall as in GridSearchCV, which runs through the names in alphabetical order."""
        axes = np.argsort(list(self._grid.values))
        passed = (cell for cell in self._grid.machines if cell not in self.failures)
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
    def best(self) -> Solution:
        """The best cell on all rows. It is solved on first use, so its failure loses no score."""
        data = replace(self._side.instance, kernel=self._grid.kernels[self.best_index])
        return solve_on_own_engine(
            posed(self._side, data, self._grid.machines[self.best_index]), tol=self._tol
        )

    def to_frame(self) -> Any:
        """A row for each cell: its parameters, score, std, rank, each fold's score and error."""
        import pandas as pd

        cells = list(self._grid.machines)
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
        """Plain Python values, without `best`."""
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
        """A heat map of the scores. See `svmqp.plots.tuning`."""
        from svmqp import plots

        return plots.tuning(self, ax)

    def _error(self, cell: Cell) -> str:
        return f"{type(self.failures[cell]).__name__}: {self.failures[cell]}"

    def _name(self, cell: Cell) -> str:
        pairs = self._grid.parameters(cell).items()
        return ", ".join(f"{k}={v:g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in pairs)

    def _report(self) -> Report:
        folds = "leave-one-out" if self._folds is None else f"{len(self._folds)} folds"
        failed = f", of which {len(self.failures):,} failed" * bool(self.failures)
        lines = [("cells", f"{self.scores.size:,}{failed}"), ("score", f"{self.scoring}, {folds}")]
        edges = [
            name
            for name, value in self.best_params.items()
            if isinstance(value, int | float)
            and len(values := self._grid.values[name]) > 2
            and value in (min(values), max(values))
        ]
        lines += [("at the grid's edge", ", ".join(edges))] * bool(edges)
        best = [(self._name(k), f"{self.scores[k]:.6g}") for k in self._ranking[:SHOWN_CELLS]]
        errors = [(self._name(k), self._error(k)) for k in list(self.failures)[:SHOWN_CELLS]]
        title = f"{type(self._side.machine).__name__}, best at {self._name(self.best_index)}"
        return Report(title, {"": lines, "Best cells": best, "Failed cells": errors})
