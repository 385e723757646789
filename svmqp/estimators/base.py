"""What the estimators share: the kernel, the solve, and scikit-learn's fitted attributes."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from svmqp import kernels
from svmqp.data.predictor import to_plane
from svmqp.estimators.decisions import Decisions
from svmqp.formulations import Dual
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels.gram import require_finite
from svmqp.machines.base import Machine
from svmqp.solving.batch import StoredPoint
from svmqp.solving.pairing import Names, Pair, PairRows, Pairs, classes_of_pairs
from svmqp.solving.pairs import StoredSolutions, solve_and_store
from svmqp.solving.solution import Solution
from svmqp.support import inputs, tables
from svmqp.support.arrays import Index, Matrix, Rows, Vector, read_only, squared_norms
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.objects import ObjectRows
from svmqp.support.tables import numbered_as
from svmqp.terms.instance import Instance, Point

# How scikit-learn validates X. It leaves NaN to `as_rows`, whose error names the row.
ROWS = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}
ROUNDING_VARIANCE = 1e-28  # of the mean's square: what rounding leaves of a constant X

Result = TypeVar("Result")


class KernelEstimator(BaseEstimator):
    """Reads scikit-learn's input, and solves on svmqp's own engines. `solutions_` is the fit."""

    kernel: Any
    tol: float
    time_limit: float | None
    memory_limit: float
    verbose: bool
    solutions_: Mapping[Pair, Solution]
    rows_: Mapping[Pair, Index]

    def _store_arguments(self, parameters: dict[str, Any]) -> None:
        """Store the arguments of `__init__`, given its `locals()`."""
        self.__dict__.update({name: parameters[name] for name in parameters if name != "self"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel in ("precomputed", kernels.Precomputed())
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "solutions_")

    def _begin_fit(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[kernels.Kernel | None, Rows, Any, Vector]:
        """Forget the last fit, and return what `_read` does, with the validated weights."""
        self.__dict__.pop("solutions_", None)  # a failed fit must not predict with half the last
        with tables.naming_rows(X, y, sample_weight):
            own_kernel, X, y = self._read(X, y)
            weights = inputs.as_sample_weights(sample_weight, X.shape[0])
        if not weights.any():
            raise InputError("Every sample weight is zero. Give some rows a weight.")
        return own_kernel, X, y, weights

    def _read(self, X: Any, y: Any) -> tuple[kernels.Kernel | None, Rows, Any]:
        """Return a callable kernel fitted to the rows (else None), and the validated X and y."""
        if y is not None and tables.index_of(X) is not None:
            inputs.as_classes(y, len(X))  # unlike scikit-learn, it names a missing label's row
        elif tables.index_of(y) is not None or tables.has_arrow_nulls(y):
            inputs.as_classes(y, len(y))
        kernel, rows = None, None
        own = kernels.as_kernel(self.kernel) if callable(self.kernel) else None
        if isinstance(own, kernels.Function):
            kernel, rows = own.read("X", X)
        if isinstance(rows, ObjectRows):  # they have no features for scikit-learn to check
            y = self._validated(np.zeros(rows.shape), y)[1]
            del self.n_features_in_
            return kernel, rows, y
        X, y = self._validated(_without_nulls(X), y)
        self._sparse_type = type(X) if sp.issparse(X) else None
        return kernel, numbered_as(X, inputs.as_rows("X", X)), y

    def _validated(self, X: Any, y: Any) -> tuple[Rows, Any]:
        X, y = validate_data(self, X, y, y_numeric=not is_classifier(self), **ROWS)
        if is_classifier(self):
            check_classification_targets(y)
        return X, y

    def _solved(self, solver: Callable[..., Result], problem: object) -> Result:
        """Return the verified optimum, or the best attempt if the user set `time_limit`."""
        try:
            return solver(
                problem,
                tol=self.tol,
                strategy="working_set",  # svmqp's own engine, without OSQP
                time_limit=self.time_limit,
                progress=bool(self.verbose),
            )
        except ConvergenceError as error:
            if error.solution is None or self.time_limit is None:
                raise
            warnings.warn(str(error), ConvergenceWarning, stacklevel=5)
            return error.solution

    @property
    def solution_(self) -> Solution:
        """The Solution, where there is only one."""
        check_is_fitted(self)
        if len(self.solutions_) > 1:
            raise NotApplicableError("Each pair of classes has a solution. Use solutions_[i, j].")
        return self.solutions_[0, 1]

    def _new_rows(self, X: Any) -> Rows:
        """Return validated rows to predict on."""
        if not hasattr(self, "n_features_in_"):  # the rows are objects, which the kernel reads
            return self._first_instance().new_rows(X)
        is_plain = type(X) is np.ndarray and X.dtype == float and X.size > 0
        if (
            is_plain
            and X.shape[1:] == (self.n_features_in_,)
            and not hasattr(self, "feature_names_in_")
        ):
            return inputs.as_rows("X", X)  # scikit-learn would find nothing, and take long
        return inputs.as_rows("X", validate_data(self, _without_nulls(X), reset=False, **ROWS))

    def _first_instance(self) -> Instance:
        return self.solutions_[0, 1].formulation.instance


class Estimator(KernelEstimator, ABC):
    """A built-in machine under the names of `sklearn.svm`. Its `solutions_` are unscaled."""

    solutions_: StoredSolutions
    rows_: PairRows
    degree: int
    gamma: float | str
    coef0: float

    @abstractmethod
    def _machine(self) -> Machine: ...

    # Fitting

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for the verified optimum on svmqp's own engine, and return self.

        It sets scikit-learn's fitted attributes, and `solutions_`, which has each pair's Solution.
        These arguments of the constructor are the same for every estimator:
            kernel: "linear", "poly", "rbf", "laplacian", "cauchy", "precomputed", a callable,
                or a svmqp kernel, which brings its own parameters.
            gamma, degree, coef0: The parameters of a named kernel, as in scikit-learn.
            tol, time_limit, memory_limit: svmqp's own, for each pair of classes.
            verbose: Whether to show a progress bar.
            shrinking, cache_size, max_iter, random_state: Accepted, and without effect.

        Args:
            X, y, sample_weight: The rows, their targets and their weights, paired by position.

        Raises:
            InputError: The data or a parameter is unusable.
            ConvergenceError: No answer passed the check. With `time_limit` set, the best attempt
                is kept instead, with a ConvergenceWarning and `fit_status_` = 1.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        names = Names.of(X, y)
        own_kernel, X, y, weights = self._begin_fit(X, y, sample_weight)
        self.shape_fit_, self._gamma = X.shape, _resolved_gamma(self, X, weights)
        self.kernel_ = _resolved_kernel(self, self._gamma)
        if own_kernel is not None:
            self.kernel_ = own_kernel
        pairs = replace(self._pose(X, y, weights), names=names)
        solved = self._solved(solve_and_store, pairs)
        whole = [s for s in solved.answers.values() if isinstance(s, Solution)]
        for solution in whole:
            self._require_usable(solution)
        self.fit_status_ = int(any(s.status != "optimal" for s in whole))
        answers: dict[Pair, Any] = {
            pair: StoredPoint(s.evaluation.point, s.tol, s.stages) if isinstance(s, Solution) else s
            for pair, s in solved.answers.items()
        }
        steps = [max(1, sum(stage.iterations for stage in s.stages)) for s in answers.values()]
        self.n_iter_ = np.array(steps, np.int32) if is_classifier(self) else steps[0]
        self._set_attributes(solved, solved.points)
        self.rows_, self.solutions_ = pairs.rows, StoredSolutions(pairs, answers)
        return self

    def _formulate(self, X: Rows, y: Any, **options: Any) -> MachineFormulation:
        return Dual(self._machine(), X, y, memory_limit=self.memory_limit, **options)

    def _pose(self, X: Rows, y: Any, weights: Vector) -> Pairs:
        """Return the problems to solve."""
        return Pairs.of_one(self._formulate(X, y, kernel=self.kernel_, sample_weight=weights))

    def _require_usable(self, solution: Solution) -> None:
        """Raise if the solution cannot predict. One from compiled code always can."""

    def _divisors_of(self, points: dict[Pair, Point]) -> Vector:
        """Return the number that each pair's f is divided by, to give scikit-learn's f."""
        return np.ones(len(points))

    def _set_attributes(self, solved: StoredSolutions, points: dict[Pair, Point]) -> None:
        """Set `dual_coef_`, `support_` and the like."""
        pairs, classes = solved.pairs, solved.pairs.rows.classes
        decisions = self._decisions = Decisions(pairs, points)
        divisors = self._divisors = self._divisors_of(points)
        table = np.empty((classes, classes - 1))  # in the layout of the coefficients
        first, second = classes_of_pairs(classes)
        table[first, second - 1] = table[second, first] = divisors
        counts, b = np.diff(decisions.starts), decisions.b + pairs.first.instance.origin
        self.support_ = decisions.support.astype(np.int32)
        self.n_support_ = counts[: None if is_classifier(self) else 1].astype(np.int32)
        self.dual_coef_ = np.ascontiguousarray((decisions.table / table.repeat(counts, 0)).T) + 0.0
        if isinstance(self.kernel_, kernels.Linear) and decisions.W is not None:
            W, b = to_plane(self.kernel_, decisions.W, b)
            self._coef = (W / divisors).T
        self.intercept_ = b / divisors

    # The fitted model

    @property
    def support_vectors_(self) -> Rows:
        check_is_fitted(self)
        if self.kernel_.is_precomputed:
            return np.empty((0, 0))
        if isinstance(self.solutions_.pairs.X, ObjectRows):
            return self.solutions_.pairs.X[self.support_].given()
        return (self._sparse_type or np.asarray)(self.solutions_.pairs.X[self.support_])

    @property
    def coef_(self) -> Matrix:
        check_is_fitted(self)
        if not self.kernel_.weights_in_input_space:
            raise NotApplicableError("coef_ exists only for a linear kernel. Use dual_coef_.")
        return read_only(self._coef.copy())

    def _first_instance(self) -> Instance:
        return self.solutions_.pairs.formulation(
            (0, 1)
        ).instance  # without checking its solution again

    def _decision(self, X: Any) -> Matrix:
        """Return f on each row for each pair, with scikit-learn's sign and scale."""
        check_is_fitted(self)
        with tables.naming_rows(X):
            rows = self._new_rows(X)
            with np.errstate(over="ignore"):
                f = self._decisions(rows) / self._divisors
                require_finite(3 * np.abs(f).sum(axis=1), np.arange(len(f)))  # as `votes` adds them
        return f


def fold_class_weight(class_weight: Any, y: Any, weights: Vector) -> Any:
    """Return `class_weight` without the classes that these rows lack, as a fold's may."""
    labels = np.unique(y[weights > 0]).tolist() if isinstance(class_weight, dict) else []
    if labels and all(label in class_weight for label in labels):
        return {label: class_weight[label] for label in labels}
    return class_weight


def _without_nulls(X: Any) -> Any:
    """Return X. Raise if it has an Arrow null, which scikit-learn may read as a number."""
    return inputs.as_rows("X", X) if tables.has_arrow_nulls(X) else X


def _resolved_gamma(model: Estimator, X: Rows, weights: Vector) -> float:
    """Return gamma as a number. "scale" counts the weights, so that they equal repeated rows."""
    if not isinstance(gamma := model.gamma, str):
        is_unused = not isinstance(model.kernel, str) or model.kernel in ("linear", "precomputed")
        return inputs.positive_number("gamma", gamma, zero=is_unused)
    if inputs.one_of("gamma", gamma, ("scale", "auto")) == "auto" or isinstance(X, ObjectRows):
        return 1 / X.shape[1]
    with np.errstate(all="ignore"):
        mean, variance = _moments(X, weights)
        if not np.isfinite(variance):
            raise InputError("The variance of X overflows float64. Scale X.")
        is_constant = variance <= ROUNDING_VARIANCE * mean * mean
        return 1.0 if is_constant else 1 / X.shape[1] / variance


def _moments(X: Rows, weights: Vector) -> tuple[float, float]:
    """Return the weighted mean and variance of all the entries."""
    shares = weights / weights.sum() / X.shape[1]
    mean = float((shares @ X).sum())
    if sp.issparse(X):
        rows = sp.csr_array(X, copy=True)
        rows.data -= mean
        zeros = X.shape[1] - np.diff(rows.indptr)
        variance = shares @ (squared_norms(rows) + zeros * mean * mean)
    else:
        variance = shares @ squared_norms(X - mean)
    return mean, float(variance)


def _resolved_kernel(model: Estimator, gamma: float) -> kernels.Kernel:
    """Return the svmqp kernel that the estimator's `kernel`, `degree` and `coef0` stand for."""
    kernel, settings = model.kernel, (model.gamma, model.degree, model.coef0)
    if isinstance(kernel, kernels.Kernel) and settings != ("scale", 3, 0):
        raise InputError(f"{kernel!r} has its own parameters. Leave out gamma, degree and coef0.")
    if not isinstance(kernel, str):
        return kernels.as_kernel(kernel)
    makers = {
        "linear": kernels.Linear,
        "poly": lambda: kernels.Polynomial(model.degree, gamma=gamma, offset=model.coef0),
        "rbf": lambda: kernels.Gaussian(gamma=gamma),
        "laplacian": lambda: kernels.Laplacian(gamma=gamma),
        "cauchy": lambda: kernels.Cauchy(sigma=1 / math.sqrt(gamma)),
        "precomputed": kernels.Precomputed,
    }
    return makers[inputs.one_of("kernel", kernel, list(makers))]()
