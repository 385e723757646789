"""Cross-validate a grid of parameters, with its cells shared among workers."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import joblib
import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import indexable

from svmqp.data.scaling import Scaling
from svmqp.data.tasks import CLASSIFICATION, DETECTION, REGRESSION
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.sensitivity.fits import FoldFits, SharedGram
from svmqp.sensitivity.grid import (
    Cell,
    Cells,
    Fold,
    ParameterGrid,
    as_machine_formulation,
    folds_of,
    formulation_for,
    leaving_one_out,
    splits,
    with_kernel,
)
from svmqp.sensitivity.leave_one_out import leave_one_out
from svmqp.sensitivity.pipelines import EstimatorSearch, last_step, require_ours
from svmqp.sensitivity.scores import Scorer, snap_ties, snap_ties_by_plane
from svmqp.sensitivity.tuning import Tuning
from svmqp.solving.driver import solve_on_own_engine
from svmqp.solving.many import require_job_count
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError, SvmqpError
from svmqp.support.inputs import positive_number
from svmqp.support.monitor import Progress
from svmqp.support.payback import repays
from svmqp.support.threads import numerical_work
from svmqp.terms.instance import Instance
from svmqp.terms.solver.refinement import UNCOMPILED_TERMS, predicted_seconds

DEFAULT_TOL = 1e-9

Search: TypeAlias = "GridSearch | EstimatorSearch"
Outcomes: TypeAlias = dict[Cell, list[float] | Exception]


def tune(
    formulation: Any,
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]],
    *,
    X: Any = None,
    y: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    tol: float = DEFAULT_TOL,
    progress: bool | None = None,
) -> Tuning:
    """Cross-validate each combination of the parameters in `grid`, and return the scores.

    Args:
        formulation: A machine's formulation, which holds the rows and the other parameters. Or one
            of `svmqp.estimators`, or a scikit-learn pipeline that ends in one.
        grid: The values of each parameter, such as {"C": [0.1, 1, 10], "gamma": [0.01, 0.1]}, or
            a list of such dicts. A pipeline's names are GridSearchCV's, such as "svc__C".
        X, y: The rows and their targets, for an estimator or a pipeline. Earlier steps are fitted
            on the training rows of each fold.
        cv: A count of folds, a scikit-learn splitter, (train, test) pairs, or "loo".
        scoring: One of scikit-learn's names, or a callable (model, X, y). Higher is better.
            None means accuracy, or R² in regression.
        groups: Each row's group, for a splitter that uses them.
        n_jobs: joblib's. Inside `joblib.parallel_config(backend="dask")` a cluster does the work.
        tol: The tolerance of the check, which every fit passes. An estimator has its own, too.
        progress: Whether to show a bar. None shows one on long runs in a terminal or notebook.

    Returns:
        A Tuning, with `scores`, `best_params` and `best`. A cell that fails is in its `failures`.

    Raises:
        InputError: An argument is unusable. If every cell fails, the first one's error is raised.
        NotApplicableError: The model is modified, or is not a machine.
    """
    tol = positive_number("tol", tol)
    if X is not None or y is not None or hasattr(formulation, "fit"):
        cells = Cells.read(grid)
        settings = {cell: cells.parameters(cell) for cell in cells}
        options = {"cv": cv, "scoring": scoring, "groups": groups, "n_jobs": n_jobs, "tol": tol}
        return tune_estimator(formulation, cells, settings, X, y, progress=progress, **options)
    formulation = as_machine_formulation(formulation, "tune")
    data = formulation.instance
    cells, score = ParameterGrid.of(data, grid), Scorer.of(data.task, data.title, scoring)
    folds = folds_of(data, cv, groups)
    seconds = len(folds or [None]) * len(cells.machines) * predicted_seconds(data.n)
    may_compile = data.n > UNCOMPILED_TERMS or repays("svmqp.terms.solver.smo.climb", seconds)
    search = GridSearch(formulation, cells, folds, score, tol, may_compile)
    return _tuned(search, cells, type(data.machine).__name__, n_jobs, progress)


def tune_estimator(
    model: Any,
    cells: Cells,
    settings: dict[Cell, dict[str, Any]],
    X: Any,
    y: Any,
    *,
    cv: Any,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    tol: float = DEFAULT_TOL,
    progress: bool | None = None,
) -> Tuning:
    """Return what `tune` does for an estimator. `settings` are each cell's for its `set_params`."""
    require_ours(model)
    name = type(last_step(model)).__name__
    task = (
        CLASSIFICATION if is_classifier(model) else REGRESSION if is_regressor(model) else DETECTION
    )
    if X is None or (y is None and task != DETECTION):
        raise InputError(f"A {name} holds no rows. Give them to tune, as X= and y=.")
    score, is_classes = Scorer.of(task, name, scoring), task == CLASSIFICATION
    folds = splits(cv, X, y, groups, is_classes)
    own_tol = None if tol == DEFAULT_TOL else tol
    X, y = copy.deepcopy(indexable(X, y))  # `best` is fitted later
    search = EstimatorSearch(model, settings, X, y, folds, score, own_tol)
    for cell in cells:  # a wrong name is the caller's fault, not a cell's
        search.model_at(cell)
    return _tuned(search, cells, name, n_jobs, progress)


def _tuned(
    search: Search, cells: Cells, name: str, n_jobs: int | None, progress: bool | None
) -> Tuning:
    """Run a search, and return its scores. Raise the first error if every cell fails."""
    require_job_count(n_jobs)
    count = len(search.folds or [None])
    with Progress(progress, "fits", count * math.prod(cells.shape)) as bar:
        outcomes = _run_jobs(search, n_jobs, bar, count)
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
    return Tuning(name, cells, fold_scores, failures, search.score.name, search.folds, search.refit)


def _run(search: Search, cells: list[Cell], advance: Callable[[], None] = lambda: None) -> Outcomes:
    """Return each cell's score on each fold, or its first error. The cells are of one group."""
    outcomes = dict[Cell, Any]({cell: [] for cell in cells})
    try:
        with closing(search.scorers(cells)) as scorers:
            for k, score in enumerate(scorers):
                for cell in cells:
                    try:
                        if isinstance(outcomes[cell], list):
                            outcomes[cell].append(score(cell))
                    except Exception as error:
                        outcomes[cell] = error if search.folds is None else _in_fold(error, k)
                    advance()
    except InputError as error:  # the rows do not suit the group's kernel
        return dict.fromkeys(cells, error)
    return outcomes


@dataclass(frozen=True)
class GridSearch:
    """Scores a formulation's cells on every fold. It is sent to the workers, so it must pickle."""

    formulation: MachineFormulation
    grid: ParameterGrid
    folds: list[Fold] | None
    score: Scorer
    tol: float
    may_compile: bool

    def groups(self) -> list[list[Cell]]:
        return self.grid.by_kernel()

    def refit(self, cell: Cell) -> Solution:
        data = with_kernel(self.formulation.instance, self.grid.kernels[cell])
        best = formulation_for(self.formulation, data, self.grid.machines[cell])
        return solve_on_own_engine(best, tol=self.tol)

    def scorers(self, cells: list[Cell]) -> Generator[Callable[[Cell], float]]:
        """Yield for each fold the function that scores any of these cells, which share a kernel."""
        whole = with_kernel(self.formulation.instance, self.grid.kernels[cells[0]])
        gram = SharedGram(whole, self.may_compile)
        with numerical_work():
            if self.folds is None:
                yield partial(self._score_without_each_row, gram)
            for fold in self.folds or ():
                yield partial(self._score, gram.data, self._fits(gram, fold))

    def _fits(self, gram: SharedGram, fold: Fold) -> FoldFits:
        if (data := gram.data).scaling is not None:
            # Scaling the scaled rows again undoes what the held-out ones did to them.
            X = Scaling.of(data.scaling.kind, data.X[fold.train])(data.X)
            gram = SharedGram(replace(data, X=X, scaling=None), self.may_compile)
        return FoldFits(self.formulation, gram, fold, self.tol)

    def _score(self, data: Instance, fits: FoldFits, cell: Cell) -> float:
        """Return a cell's score on the fold of `fits`."""
        solution, decision = fits.fit(self.grid.machines[cell])
        return self.score(data, fits.fold.test, decision, solution.predictions(decision))

    def _score_without_each_row(self, gram: SharedGram, cell: Cell) -> float:
        """Return a cell's one score on all its leave-one-out predictions."""
        data, machine = gram.data, self.grid.machines[cell]
        if data.scaling is not None:  # each fit has a scaling of its own, so none can be updated
            fits = (self._fits(gram, fold).fit(machine) for fold in leaving_one_out(data.n))
            found = [(decision, solution.predictions(decision)) for solution, decision in fits]
            decision, predictions = map(np.concatenate, zip(*found, strict=True))
            return self.score(data, np.arange(data.n), decision, predictions)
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


def _run_jobs(search: Search, n_jobs: int | None, bar: Progress, fits: int) -> Outcomes:
    """Return the outcome of every cell, from `n_jobs` workers.

    A job is a group of cells that share a Gram matrix, or a part of one if workers would be idle.
    """
    workers, groups = joblib.effective_n_jobs(n_jobs), search.groups()
    every, outcomes = {cell for cells in groups for cell in cells}, Outcomes()

    def run(jobs: list[list[Cell]]) -> None:
        streams = joblib.parallel.get_active_backend()[0].supports_return_generator
        stream = "generator_unordered" if streams else "list"
        pool = joblib.Parallel(n_jobs, return_as=stream, max_nbytes=None)
        for found in pool(joblib.delayed(_run)(search, job) for job in jobs):
            outcomes.update(found)
            bar.advance(fits * len(found))

    if workers == 1:
        for cells in groups:  # here, the bar can follow each fit
            outcomes |= _run(search, cells, bar.advance)
        return outcomes
    size = math.ceil(len(every) / workers)
    try:
        run([cells[k : k + size] for cells in groups for k in range(0, len(cells), size)])
    except Exception:  # a worker died, or a job did not pickle: find out in which cell
        for cell in sorted(every - outcomes.keys()):
            try:
                run([[cell]])
            except Exception as error:
                outcomes[cell] = error
    return outcomes
