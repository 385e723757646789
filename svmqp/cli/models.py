"""Read a model file of any kind, find the problem that it solves, and predict with it."""

from __future__ import annotations

import re
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

import svmqp
from svmqp.cli import problem
from svmqp.cli.machines import machine_named, machine_of
from svmqp.cli.pairwise import AgainstRest, Trained, solutions_of
from svmqp.data.predictor import Predictor
from svmqp.files.dataset import Dataset
from svmqp.files.json_io import parse_candidates
from svmqp.files.libsvm.liblinear import LiblinearModel
from svmqp.files.libsvm.model import PARSERS, first_word
from svmqp.files.libsvm.predictor import LibsvmModel
from svmqp.files.libsvm.ranges import beside, read_ranges
from svmqp.files.libsvm.rows import with_width
from svmqp.files.text import read_text
from svmqp.kernels import Kernel
from svmqp.machines.base import Machine
from svmqp.oracle.candidate import Candidate
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Rows
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_rows

ARRAYS = re.compile(rb"PK.{28}[\w/]+\.npy", re.DOTALL)
SCORE_LINES = {
    "accuracy": "Accuracy: {:.3%}",
    "mean_squared_error": "Mean squared error: {:.6g}",
    "r_squared": "R²: {:.6g}",
    "novelty_share": "Novelties: {:.3%}",
}


def read_model(path: str) -> tuple[Trained | list[Candidate], list[str]]:
    """Return a saved solution, a library's model or JSON candidates, and any unused JSON keys."""
    if is_archive(path):
        return svmqp.load(path), []
    text = read_text(path)
    if parse := PARSERS.get(first_word(text)):
        return parse(text, path), []
    return parse_candidates(text, path)


def is_archive(path: str) -> bool:
    """Return whether a file is an .npz archive, as a saved solution is."""
    try:
        with open(path, "rb") as file:
            # A zip names its first member here. Ours hold arrays; another may hold a model's text.
            return path.endswith(".npz") or (file.seekable() and bool(ARRAYS.match(file.read(99))))
    except OSError:
        return False


def problem_of(options: Namespace, model: Trained | list[Candidate]) -> tuple[Machine, Kernel]:
    """Return the machine and the kernel to audit on. The model supplies what the options omit.

    It also fills in `options.intercept` and `options.scale`.
    """
    if isinstance(model, list):
        return machine_of(options), problem.kernel_of(options)
    own: Machine | type[Machine]
    if isinstance(model, LiblinearModel):
        if model.machine is None and options.machine is None:
            raise InputError(
                f"No machine has the objective of LIBLINEAR's {model.solver_type}. Train with "
                "-s 1, 2, 3, 11, 12, 13 or 21, or give --machine to judge it on another problem."
            )
        if model.intercept is None and options.intercept is None:
            raise InputError(
                f"The model was trained with the penalty ½(b/{model.bias:g})², which no "
                "--intercept states. Train with -B 1, or give one to judge it on another problem."
            )
        own, kernel, intercept = model.machine or svmqp.machines.CSVC, model.kernel, model.intercept
    elif isinstance(model, LibsvmModel):
        own, kernel, intercept = machine_named(model.svm_type), model.kernel, None
    else:
        data = solutions_of(model)[0, 1].formulation.instance  # a user's own Model has none
        own, kernel, intercept = data.machine, data.kernel, data.intercept
        options.scale = options.scale or (data.scaling and data.scaling.kind)
    options.intercept = options.intercept or intercept
    return machine_of(options, own), problem.kernel_of(options, kernel)


def audit_against_rest(
    options: Namespace, data: Dataset, machine: Machine, kernel: Kernel, model: LiblinearModel
) -> AgainstRest:
    """Return the audit of each of LIBLINEAR's planes, one class against the rest.

    LIBLINEAR weights a class only in its own problem, and leaves the rest at C.
    """
    labels = np.unique(data.y) if data.targets == "classes" else np.empty(0)
    if labels.tolist() != list(model.parts):
        raise InputError(
            f"The model has the classes {list(model.parts)}, each against the rest, but the "
            f"problem has {labels.tolist()}. Audit it on all of its own training data."
        )
    weights = problem.class_weight(options.class_weight, labels) if options.class_weight else {}
    if weights == "balanced":
        raise InputError("LIBLINEAR has no 'balanced'. Give --class-weight as it was trained.")
    results = {}
    for label, part in model.parts.items():
        own = Namespace(**vars(options) | {"class_weight": f"1={weights.get(label, 1)}"})
        two_classes = replace(data, y=np.where(data.y == label, 1, -1))
        posed = problem.formulate(own, two_classes, machine, kernel)
        results[label] = svmqp.audit(posed, part, tol=options.tol)
    return AgainstRest(results)


def rows_to_predict(options: Namespace, model: Trained) -> Dataset:
    """Return the data file, lined up with the model's features."""
    ranges = beside(options.model)
    if options.range and not isinstance(model, LibsvmModel):
        raise InputError("A saved solution holds its own scaling, if any. Leave out --range.")
    if isinstance(model, LibsvmModel) and options.range is None and ranges.exists():
        raise InputError(
            f"{ranges} says that the model was trained on scaled rows. Give --range to scale "
            f"{options.data} by it, or --no-range if that file is scaled already."
        )
    if not (isinstance(model, LibsvmModel) and model.kernel.is_precomputed):
        data = problem.read(options, like=model)
        if not (options.range and isinstance(model, LibsvmModel)):
            return data
        columns = range(model.features.start, model.features.start + data.X.shape[1])
        return replace(data, X=read_ranges(ranges, columns)(as_rows("X", data.X)))
    # The model does not say how many training rows there were, so the file keeps its own width.
    data = problem.read(Namespace(**vars(options) | {"zero_based": True}), like=model)
    if not (sp.issparse(data.X) and np.count_nonzero(data.X.indices == 0) == data.X.shape[0]):
        raise InputError(
            f"{options.model} has a precomputed kernel, so each line of {options.data} must read "
            "'label 0:any 1:K(row, training row 1) 2:…'. Give the kernel's values in that form."
        )
    return data


def decision_values(model: Trained, X: Rows) -> NDArray[np.float64]:
    """Return the model's f on a file's rows, with a column for each pair if it has several."""
    if isinstance(model, LibsvmModel) or solutions_of(model)[0, 1].data.kernel.is_precomputed:
        return model.decision_function(X)
    if isinstance(model, Solution):
        return _decision(model, X)
    return np.column_stack([_decision(solution, X) for solution in model.solutions.values()])


def _decision(solution: Solution, X: Rows) -> NDArray[np.float64]:
    """Return the decision values of rows that may have features past the training file's.

    Those features were zero throughout that file.
    """
    data = solution.data
    if X.shape[1] <= data.X.shape[1]:
        return solution.decision_function(X)
    if data.scaling is not None:  # it takes a constant feature to 0
        return solution.decision_function(with_width(X, data.X.shape[1]))
    if not data.kernel.is_of_inner_products:
        f = [
            _widened(plane, X.shape[1]).decision_function(as_rows("Z", X))
            for plane in solution.planes
        ]
        return np.column_stack(f) if len(f) > 1 else f[0]
    # They leave every inner product with a training row as it is, and add only to K(z, z).
    cut, zero = with_width(X, data.X.shape[1]), np.zeros(X.shape[0])
    added = data.decision(zero, lambda: data.kernel.diagonal(X))
    added = added - data.decision(zero, lambda: data.kernel.diagonal(cut))
    return (solution.decision_function(cut).T + added).T


def _widened(plane: Predictor, width: int) -> Predictor:
    """Return the same predictor, on training rows that are padded with zeros to `width`."""
    wide = replace(plane.data, X=with_width(sp.csr_array(plane.data.X), width))
    return replace(plane, data=wide, dual_coef=plane.expansion, w=None)


def scores(data: Dataset, predicted: NDArray[Any], classes: list[Any]) -> dict[str, float | None]:
    """Return the scores that fit the task, by name. One is None if the file lacks its y."""
    y = data.y
    if data.targets == "none":
        return {"novelty_share": float(np.mean(predicted < 0))}
    if data.targets == "classes":
        has_known_labels = y is not None and np.isin(y, classes).any()
        return {"accuracy": float(np.mean(predicted == y)) if has_known_labels else None}
    if y is None:
        return {"mean_squared_error": None, "r_squared": None}
    error = float(np.mean((predicted - y) ** 2))
    return {"mean_squared_error": error, "r_squared": 1 - error / y.var() if np.ptp(y) else None}
