"""Turn the options of `svmqp tune` into a grid search."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline

import svmqp
from svmqp.cli import problem
from svmqp.cli.machines import flag, machine_of, parameter_types
from svmqp.cli.pairwise import Posed, classes_of
from svmqp.data.scaling import Scaling
from svmqp.estimators import MachineClassifier
from svmqp.files.dataset import Dataset
from svmqp.sensitivity.grid import (
    Cell,
    ParameterGrid,
    formulation_for,
    parameter_names,
    with_kernel,
)
from svmqp.sensitivity.tune import tune_estimator
from svmqp.sensitivity.tuning import Tuning
from svmqp.solving.pairing import Pairs
from svmqp.solving.pairs import OneAgainstOne, solve_pairs, votes
from svmqp.support.arrays import Rows
from svmqp.support.errors import InputError

# C and γ are those of LIBSVM's tools/grid.py, in its order. It has no grid for ν or σ.
USUAL_GRID = {
    "C": [2.0**k for k in range(-5, 16, 2)],
    "nu": [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8],
    "gamma": [2.0**k for k in range(3, -16, -2)],
    "sigma": [2.0**k for k in range(-2, 8)],
}
WIDTHS = {"gaussian": "gamma", "laplacian": "gamma", "polynomial": "gamma", "cauchy": "sigma"}


def pose_search(options: Namespace) -> tuple[Dataset, Posed, dict[str, list[Any]]]:
    """Return the data, the formulation and the grid. Parameters left open get USUAL_GRID."""
    kernel = problem.KERNEL_ALIASES.get(options.kernel, options.kernel) or "gaussian"
    grid = dict(map(_axis, options.grid))
    if len(grid) < len(options.grid):
        raise InputError("--grid names a parameter twice. Give all its values in one list.")
    if both := [name for name in grid if getattr(options, name, None) is not None]:
        raise InputError(f"{flag(both[0])} fixes what --grid varies. Leave one of them out.")
    stated = {*grid, *problem.given(options, tuple(USUAL_GRID))}
    widths = [] if stated & {"gamma", "sigma"} else [WIDTHS.get(kernel)]
    names = [*parameter_names(machine_of(options)), *widths]
    grid = {k: v for k, v in USUAL_GRID.items() if k in names and k not in stated} | grid
    if not grid:
        raise InputError("Every parameter is fixed. Leave one out, or give --grid NAME=VALUES.")
    first = {name: values[0] for name, values in grid.items() if name in problem.PARAMETERS}
    data, posed = problem.pose(Namespace(**vars(options) | first | {"kernel": kernel}))
    return data, posed, grid


def search(options: Namespace, posed: Posed, grid: dict[str, list[Any]]) -> Tuning:
    """Return the scores of the grid. Any scaling is learnt on the training rows of each fold."""
    choices = problem.given(options, ("scoring", "tol", "progress"))
    choices |= {"n_jobs": options.jobs, "cv": options.cv}
    if options.cv != "loo" and options.shuffle and options.cv >= 2:
        # Files are often sorted, so the rows are shuffled first, as LIBSVM does.
        kind = StratifiedKFold if classes_of(posed) else KFold
        choices["cv"] = kind(options.cv, shuffle=True, random_state=options.seed)
    if not isinstance(posed, Pairs):
        return svmqp.tune(posed, grid, **choices)
    return _search_pairs(options, posed, grid, choices)


def _search_pairs(
    options: Namespace, posed: Pairs, grid: dict[str, list[Any]], choices: dict[str, Any]
) -> Tuning:
    """Return the same for more than two classes. Its `best` is a one-against-one result."""
    data = posed.formulation((0, 1)).instance
    cells = ParameterGrid.of(data, grid)
    weights = options.class_weight and problem.class_weight(options.class_weight, posed.classes)
    model = _Voting(
        data.machine, intercept=data.intercept, class_weight=weights, memory_limit=data.memory_limit
    )
    # The rows are scaled already, but scaling a fold again undoes what the other rows did to it.
    steps = Pipeline([("scale", _Scaler(options.scale)), ("svm", model)])
    settings = {
        cell: {"svm__machine": machine, "svm__kernel": cells.kernels[cell]}
        for cell, machine in cells.machines.items()
    }
    y = posed.classes[posed.rows.positions]
    found = tune_estimator(steps, cells, settings, posed.X, y, **choices)

    def on_all_rows(cell: Cell) -> OneAgainstOne:
        kernel = cells.kernels[cell]
        first = formulation_for(posed.first, with_kernel(data, kernel), cells.machines[cell])
        best = replace(posed, first=first, kernel=kernel, _tested={})
        return solve_pairs(best, strategy="working_set", **problem.given(options, ("tol",)))

    return replace(found, _name_of_model=type(data.machine).__name__, _refit=on_all_rows)


class _Voting(MachineClassifier):
    def predict(self, X: Any) -> Any:
        """Return what a saved result would, in which a tied vote goes to the first class."""
        return self.classes_[votes(self._decision(X), len(self.classes_)).argmax(axis=1)]


class _Scaler(TransformerMixin, BaseEstimator):
    def __init__(self, kind: str | None) -> None:
        self.kind = kind

    def fit(self, X: Rows, y: Any = None) -> Self:
        self.scaling_ = Scaling.of(self.kind, X) if self.kind else None
        return self

    def transform(self, X: Rows) -> Rows:
        return X if self.scaling_ is None else self.scaling_(X)


def _axis(text: str) -> tuple[str, list[Any]]:
    """Return the name and the values of one --grid NAME=VALUES."""
    name, _, values = text.partition("=")
    kinds = parameter_types() | dict.fromkeys(problem.PARAMETERS, float) | {"degree": int}
    if name not in kinds:
        raise InputError(f"--grid has no parameter {name!r}. Choose from {', '.join(kinds)}.")
    try:
        return name, [_value(kinds[name], word.strip()) for word in values.split(",")]
    except (ValueError, OverflowError) as error:
        raise InputError(f"--grid takes such as C=0.1,1,2^5, not {text!r}.") from error


def _value(kind: type, word: str) -> Any:
    """Return one value of a grid. A float may be written as a power, such as 2^-5."""
    base, is_power, exponent = word.partition("^")
    return float(base) ** int(exponent) if is_power and kind is float else kind(word)
