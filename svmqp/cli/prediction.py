"""A model's predictions on a file's rows, and the score that fits its task."""

from __future__ import annotations

import copy
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.cli import problem
from svmqp.files.dataset import Dataset
from svmqp.files.libsvm_data import with_width
from svmqp.files.libsvm_predictor import LibsvmModel
from svmqp.kernels import Polynomial, Precomputed
from svmqp.optimality.evaluation import Evaluation
from svmqp.problem.instance import Instance
from svmqp.results.pairs import OneAgainstOne
from svmqp.results.solution import Solution
from svmqp.support.errors import InputError

SCORE_LINES = {
    "accuracy": "Accuracy: {:.3%}",
    "mean_squared_error": "Mean squared error: {:.6g}",
    "r_squared": "R²: {:.6g}",
    "novelty_share": "Novelties: {:.3%}",
}


def rows_to_predict(options: Namespace, model: Solution | OneAgainstOne | LibsvmModel) -> Dataset:
    """The data file, lined up with the model's features."""
    if not (isinstance(model, LibsvmModel) and isinstance(model.kernel, Precomputed)):
        return problem.read(options, like=model)
    # The model does not say how many training rows there were, so the file keeps its own width.
    data = problem.read(Namespace(**vars(options) | {"zero_based": True}), like=model)
    if not (sp.issparse(data.X) and np.count_nonzero(data.X.indices == 0) == data.X.shape[0]):
        raise InputError(
            f"{options.model} has a precomputed kernel, so each line of {options.data} must read "
            "'label 0:any 1:K(row, training row 1) 2:…'. Give the kernel's values in that form."
        )
    return data


def predictions(model: Any, X: Any) -> tuple[Any, Any]:
    """The decision values and the predictions."""
    if isinstance(model, OneAgainstOne):
        wide = {pair: _widened(s, X.shape[1]) for pair, s in model.solutions.items()}
        model = replace(model, solutions=wide)
        return model.decision_function(X), model.predict(X)
    f = _decision(model, X) if isinstance(model, Solution) else model.decision_function(X)
    return f, model.predictions(f)


def _decision(solution: Solution, X: Any) -> Any:
    """Features past the training file's were zero throughout it."""
    data = solution.instance
    if X.shape[1] <= data.X.shape[1] or not isinstance(data.kernel, Polynomial):
        return _widened(solution, X.shape[1]).decision_function(X)
    # They leave every inner product with a training row as it is, and add only to K(z, z).
    cut, zero = with_width(X, data.X.shape[1]), np.zeros(X.shape[0])
    added = data.machine.decision(zero, lambda: data.kernel.diagonal(X))
    added = added - data.machine.decision(zero, lambda: data.kernel.diagonal(cut))
    return (solution.decision_function(cut).T + added).T


def _widened(solution: Solution, width: int) -> Solution:
    data = solution.instance
    if width <= data.X.shape[1] or isinstance(data.kernel, Precomputed):
        return solution
    wide = copy.copy(solution)
    padded: dict[str, Any] = {"X": with_width(sp.csr_array(data.X), width), "columns": None}
    wide.planes = tuple(_on(plane, replace(plane.instance, **padded)) for plane in solution.planes)
    return wide


def _on(plane: Evaluation, wide: Instance) -> Evaluation:
    if plane.point.w is not None and not wide.explicit:  # w is over this very factor
        vars(wide)["cholesky"] = plane.instance.cholesky
    return replace(plane, instance=wide)


def scores(data: Dataset, predicted: Any, classes: Any) -> dict[str, float | None]:
    """None where the file does not hold what a score needs."""
    y = data.y
    if data.targets == "none":
        return {"novelty_share": float(np.mean(predicted < 0))}
    if data.targets == "classes":
        judged = y is not None and np.isin(y, classes).any()
        return {"accuracy": float(np.mean(predicted == y)) if judged else None}
    if y is None:
        return {"mean_squared_error": None, "r_squared": None}
    error = float(np.mean((predicted - y) ** 2))
    return {"mean_squared_error": error, "r_squared": 1 - error / y.var() if np.ptp(y) else None}
