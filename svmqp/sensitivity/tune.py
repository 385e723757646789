"""Cross-validate a grid of parameters, with its cells shared among workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import joblib
import numpy as np

from svmqp.formulations import Formulation
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels import Kernel
from svmqp.machines.base import Machine
from svmqp.sensitivity.fits import FoldFits, SharedGram
from svmqp.sensitivity.grid import (
    Cell,
    Fold,
    ParameterGrid,
    as_machine_formulation,
    folds_of,
    formulation_for,
    with_kernel,
)
from svmqp.sensitivity.leave_one_out import leave_one_out
from svmqp.sensitivity.scores import Scorer, snap_ties, snap_ties_by_plane
from svmqp.solving.driver import solve_on_own_engine
from svmqp.solving.many import require_job_count
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, read_only
from svmqp.support.errors import InputError, SvmqpError
from svmqp.support.inputs import positive_number
from svmqp.support.monitor import Progress
from svmqp.support.payback import repays
from svmqp.support.report import Report, Reported
from svmqp.support.threads import numerical_work
from svmqp.terms.instance import Instance
from svmqp.terms.solver.refinement import UNCOMPILED_TERMS, predicted_seconds

if TYPE_CHECKING:
    import pandas as pd

SHOWN_CELLS = 5  # of the best, and of the failures

Outcomes: TypeAlias = dict[Cell, list[float] | Exception]


def tune(
    formulation: Formulation,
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

    Args:
        formulation: The problem. It gives the rows, and the parameters that are not in the grid.
        grid: The values of each parameter, such as {"C": [0.1, 1, 10], "gamma": [0.01, 0.1]}.
        cv: A count of folds, a scikit-learn splitter, (train, test) pairs, or "loo".
        scoring: One of scikit-learn's names, or a callable (model, X, y). Higher is better.
            None means accuracy, or R² in regression.
        groups: Each row's group, for a splitter that uses them.
        n_jobs: joblib's. Inside `joblib.parallel_config(backend="dask")` a cluster does the work.
        tol: The tolerance of the check, which every fit passes.
        progress: Whether to show a bar. None shows one on long runs in a terminal or notebook.

    Returns:
        A Tuning, with `scores`, `best_params` and `best`. A cell that fails is in its `failures`.

    Raises:
        InputError: An argument is unusable. If every cell fails, the first one's error is raised.
        NotApplicableError: The model is modified, or is not a machine.
    """
    formulation = as_machine_formulation(formulation, "tune")
    require_job_count(n_jobs)
    data = formulation.instance
    cells, score = ParameterGrid.of(data, grid), Scorer.of(data, scoring)
    folds, tol = folds_of(data, cv, groups), positive_number("tol", tol)
    count = 1 if folds is None else len(folds)
    seconds = count * len(cells.machines) * predicted_seconds(data.n)
    may_compile = data.n > UNCOMPILED_TERMS or repays("svmqp.terms.solver.smo.climb", seconds)
    search = GridSearch(formulation, folds, score, tol, may_compile)
    with Progress(progress, "fits", count * len(cells.machines)) as bar:
        outcomes = _run_jobs(search, cells, n_jobs, bar, count)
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
    return Tuning(formulation, cells, fold_scores, failures, score.name, search.folds, search.tol)


@dataclass(frozen=True)
class GridSearch:
    """Scores cells on every fold. It is sent to the workers, so it must pickle."""

    formulation: MachineFormulation
    folds: list[Fold] | None
    score: Scorer
    tol: float
    may_compile: bool

    def run(
        self,
        kernel: Kernel,
        machines: dict[Cell, Machine],
        advance: Callable[[], None] = lambda: None,
    ) -> Outcomes:
        """Return each cell's score on each fold, or its first error. The cells share `kernel`."""
        try:
            data = with_kernel(self.formulation.instance, kernel)
        except InputError as error:
            return dict.fromkeys(machines, error)

        gram, outcomes = (
            SharedGram(data, self.may_compile),
            dict[Cell, Any]({cell: [] for cell in machines}),
        )
        with numerical_work():
            for k, fold in enumerate(self.folds or [None]):
                fits = None if fold is None else FoldFits(self.formulation, gram, fold, self.tol)
                for cell, machine in machines.items():
                    try:
                        if isinstance(outcomes[cell], list):
                            outcomes[cell].append(self._score(data, fits, machine))
                    except Exception as error:
                        outcomes[cell] = error if fold is None else _in_fold(error, k)
                    advance()
        return outcomes

    def _score(self, data: Instance, fits: FoldFits | None, machine: Machine) -> float:
        """Return a machine's score on the fold of `fits`, or by leave-one-out if that is None."""
        if fits is not None:
            solution, decision = fits.fit(machine)
            return self.score(data, fits.fold.test, decision, solution.predictions(decision))
        whole = solve_on_own_engine(
            formulation_for(self.formulation, data, machine), tol=self.tol, progress=False
        )
        left_out = leave_one_out(whole, progress=False)
        decision = left_out.decision
        # Each row has its own w and b. Without either, its error shrinks with its kernel values.
        has_w_or_b = data.explicit or data.intercept != "none"
        if data.has_terms:
            answer = whole.evaluation
            sizes = None if has_w_or_b else answer.sizes - np.abs(answer.dual_coef) * data.diagonal
            decision = snap_ties(decision, answer, sizes)
        elif has_w_or_b:
            decision = snap_ties_by_plane(decision, whole, None)
        return self.score(data, np.arange(data.n), decision, left_out.predictions)


def _in_fold(error: Exception, k: int) -> Exception:
    """Return the error with its fold named, and no traceback to keep the Gram matrix alive."""
    if isinstance(error, SvmqpError):
        error.args = (f"In fold {k}: {error}",)
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def _run_jobs(
    search: GridSearch, grid: ParameterGrid, n_jobs: int | None, bar: Progress, fits: int
) -> Outcomes:
    """Return the outcome of every cell, from `n_jobs` workers.

    A job is the cells of one kernel, or a part of them if that would leave workers idle.
    """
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
    """The scores of a grid search, and its best cell.

    Arrays have an axis for each parameter, in the grid's order. A failed cell holds NaN.
    """

    _formulation: MachineFormulation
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
        """The cells that passed, best first. Ties fall as in GridSearchCV: by sorted names."""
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
        data = with_kernel(self._formulation.instance, self._grid.kernels[self.best_index])
        best = formulation_for(self._formulation, data, self._grid.machines[self.best_index])
        return solve_on_own_engine(best, tol=self._tol)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each cell: its parameters, score, std, rank, fold scores and error."""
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
            and len(values := self._grid.values[name]) > 2
            and value in (min(values), max(values))
        ]
        if edges:
            lines.append(("at the grid's edge", ", ".join(edges)))
        best = [(self._name(k), f"{self.scores[k]:.6g}") for k in self._ranking[:SHOWN_CELLS]]
        errors = [(self._name(k), self._error(k)) for k in list(self.failures)[:SHOWN_CELLS]]
        title = f"{type(self._formulation.machine).__name__}, best at {self._name(self.best_index)}"
        return Report(title, {"": lines, "Best cells": best, "Failed cells": errors})
