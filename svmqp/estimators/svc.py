"""A scikit-learn estimator on top of `solve`."""

from __future__ import annotations

import math
import warnings
from itertools import combinations
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from svmqp import kernels
from svmqp.formulations import KernelDual
from svmqp.results.solution import Solution
from svmqp.solving.driver import solve
from svmqp.support import inputs
from svmqp.support.arrays import Matrix, Rows, Vector, squared_norms
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.memory import DEFAULT_MEMORY_LIMIT


class SVC(ClassifierMixin, BaseEstimator):
    """`sklearn.svm.SVC`'s names and signs, with a verified optimum for each pair of classes.

    `kernel` may also be "laplacian", "cauchy" or a svmqp kernel. `tol` is that of svmqp's check.
    After `fit`, `solutions_[i, j]` is the Solution for `classes_[i]` against `classes_[j]`, on the
    training rows `rows_[i, j]`. docs/estimator.md has the rest.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-9,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        time_limit: float | None = None,
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.time_limit = time_limit
        self.memory_limit = memory_limit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel in ("precomputed", kernels.Precomputed())
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        inputs.one_of("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        weights = inputs.as_sample_weights(sample_weight, len(y))
        if not weights.any():
            raise InputError("Every sample weight is zero. Give two classes some weight.")
        self.classes_ = np.unique(y[weights > 0])
        if len(self.classes_) < 2:
            raise InputError("y has one class with any weight. Give rows of two or more classes.")
        member = [y == label for label in self.classes_]
        totals = np.array([weights[rows].sum() for rows in member])
        self.class_weight_ = self._class_weights(y, totals)
        self.shape_fit_, self._gamma = X.shape, self._resolved_gamma(X, weights)
        self.kernel_ = self._resolved_kernel()
        if isinstance(self.kernel_, kernels.Precomputed):
            self.kernel_.gram(X, X)  # refuses a matrix that is not square
        costs = weights * (self.class_weight_ @ member)
        pairs = combinations(range(len(member)), 2)
        self.rows_ = {(i, j): np.flatnonzero(member[i] | member[j]) for i, j in pairs}
        self.solutions_ = {
            pair: self._solve(self.kernel_.restrict(X, rows), y[rows], costs[rows])
            for pair, rows in self.rows_.items()
        }
        self.fit_status_ = int(any(s.status != "optimal" for s in self.solutions_.values()))
        self._lay_out(X, member)
        return self

    def _solve(self, X: Rows, y: Any, costs: Vector) -> Solution:
        options = {
            "kernel": self.kernel_,
            "sample_weight": costs,
            "memory_limit": self.memory_limit,
        }
        try:
            dual = KernelDual(X, y, self.C, **options)  # type: ignore[arg-type]
            return solve(dual, tol=self.tol, time_limit=self.time_limit, progress=False)
        except ConvergenceError as error:
            warnings.warn(str(error), ConvergenceWarning, stacklevel=4)
            return error.solution

    def _class_weights(self, y: Any, totals: Vector) -> Vector:
        wanted, classes = self.class_weight, self.classes_.tolist()
        if isinstance(wanted, dict) and all(label in wanted for label in classes):
            wanted = {label: wanted[label] for label in classes}  # a fold may lack a class
        return inputs.class_factors(wanted, classes, totals)

    def _resolved_gamma(self, X: Rows, weights: Vector) -> float:
        """ "scale" counts the weights, so that they equal repeated rows."""
        if not isinstance(self.gamma, str):
            return inputs.positive_number("gamma", self.gamma)
        if inputs.one_of("gamma", self.gamma, ("scale", "auto")) == "auto":
            return 1 / X.shape[1]
        shares = weights / weights.sum() / X.shape[1]
        mean = float((shares @ X).sum())
        if sp.issparse(X):
            rows = sp.csr_array(X, copy=True)
            rows.sum_duplicates()
            rows.data -= mean
            zeros = X.shape[1] - np.diff(rows.indptr)
            variance = shares @ (squared_norms(rows) + zeros * mean**2)
        else:
            variance = shares @ squared_norms(X - mean)
        return float(1 / (X.shape[1] * variance)) if variance > 1e-28 * mean**2 else 1.0

    def _resolved_kernel(self) -> kernels.Kernel:
        settings = self.gamma, self.degree, self.coef0
        if isinstance(self.kernel, kernels.Kernel) and settings != ("scale", 3, 0):
            raise InputError(
                f"{self.kernel!r} has its own parameters. Leave out gamma, degree and coef0."
            )
        if not isinstance(self.kernel, str):
            return kernels.as_kernel(self.kernel)
        makers = {
            "linear": kernels.Linear,
            "poly": lambda: kernels.Polynomial(self.degree, gamma=self._gamma, offset=self.coef0),
            "rbf": lambda: kernels.Gaussian(gamma=self._gamma),
            "laplacian": lambda: kernels.Laplacian(gamma=self._gamma),
            "cauchy": lambda: kernels.Cauchy(sigma=1 / math.sqrt(self._gamma)),
            "precomputed": kernels.Precomputed,
        }
        return makers[inputs.one_of("kernel", self.kernel, list(makers))]()

    @property
    def _sign(self) -> float:
        """With more than two classes, scikit-learn's positive side is the pair's first class."""
        return 1.0 if len(self.classes_) == 2 else -1.0

    def _lay_out(self, X: Rows, member: list[Any]) -> None:
        """In the pair (i, j), class i's coefficients go in row j − 1 and class j's in row i."""
        table = np.zeros((len(member) - 1, X.shape[0]))
        for (i, j), rows in self.rows_.items():
            line = np.where(member[i][rows], j - 1, i)
            table[line, rows] = self._sign * self.solutions_[i, j].dual_coef
        by_class = [np.flatnonzero(rows & table.any(axis=0)) for rows in member]
        self.support_ = np.concatenate(by_class).astype(np.int32)
        self.n_support_ = np.array([len(rows) for rows in by_class], dtype=np.int32)
        self.dual_coef_ = table[:, self.support_] + 0.0
        self.intercept_ = np.array([self._sign * s.b for s in self.solutions_.values()])
        precomputed = isinstance(self.kernel_, kernels.Precomputed)
        self.support_vectors_ = np.empty((0, 0)) if precomputed else X[self.support_]

    @property
    def coef_(self) -> Matrix:
        check_is_fitted(self)
        if not isinstance(self.kernel_, kernels.Linear):
            raise NotApplicableError("coef_ exists only for a linear kernel. Use dual_coef_.")
        return np.array([self._sign * s.w for s in self.solutions_.values()])

    def decision_function(self, X: Any) -> Any:
        f = self._pairwise(X)
        if len(self.classes_) == 2:
            return f[:, 0]
        return -f if self.decision_function_shape == "ovo" else self._votes(f, break_ties=True)

    def predict(self, X: Any) -> Any:
        votes = self._votes(self._pairwise(X), self.break_ties)
        return self.classes_[votes.argmax(axis=1)]

    def _pairwise(self, X: Any) -> Matrix:
        """f for each pair, positive for its second class."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        precomputed = isinstance(self.kernel_, kernels.Precomputed)
        return np.column_stack(
            [
                s.decision_function(X[:, self.rows_[pair]] if precomputed else X)
                for pair, s in self.solutions_.items()
            ]
        )

    def _votes(self, f: Matrix, break_ties: bool) -> Matrix:
        """Each class's wins, plus less than a third of a vote for its summed confidence."""
        first, second = np.eye(len(self.classes_))[np.array(list(self.rows_)).T]
        votes, confidence = (f > 0) @ second + (f <= 0) @ first, f @ (second - first)
        return votes + confidence / (3 * (np.abs(confidence) + 1)) if break_ties else votes
