"""The five estimators, named as in `sklearn.svm`."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from svmqp import machines
from svmqp.estimators.base import ROWS, Estimator, fold_class_weight
from svmqp.formulations import KernelDual
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.solving.pairing import Pair, Pairs, formulate_pairs
from svmqp.solving.pairs import StoredSolutions, votes
from svmqp.solving.solution import Solution
from svmqp.support import inputs
from svmqp.support.arrays import Matrix, Rows, Vector
from svmqp.support.errors import ConvergenceError, InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT
from svmqp.terms.check.optimal_set import terms_on_margin
from svmqp.terms.instance import Point


class ClassifierEstimator(ClassifierMixin, Estimator):
    """A classifier that solves one problem for each pair of classes.

    `solutions_[i, j]` sets `classes_[i]` against `classes_[j]`, on the rows `rows_[i, j]`.
    """

    decision_function_shape: str
    break_ties: bool
    probability: bool
    class_weight: Any = None  # only SVC takes it

    def _validated(self, X: Any, y: Any) -> tuple[Rows, Any]:
        X, y = super()._validated(X, y)
        if self.probability not in (False, "deprecated"):
            raise InputError(
                "probability=True is not supported, since an SVM's optimum holds no probabilities. "
                "Wrap the estimator in sklearn.calibration.CalibratedClassifierCV."
            )
        inputs.one_of("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        return X, y

    def _pose(self, X: Rows, y: Any, weights: Vector) -> Pairs:
        self._machine()  # a bad parameter is no pair's fault
        wanted = fold_class_weight(self.class_weight, y, weights)
        pairs = formulate_pairs(
            self._formulate, X, y, kernel=self.kernel_, sample_weight=weights, class_weight=wanted
        )
        self.classes_, self.class_weight_ = pairs.classes, pairs.class_weights
        return pairs

    def _divisors_of(self, points: dict[Pair, Point]) -> Vector:
        """Return ±1: past two classes, scikit-learn's f is positive for a pair's first class."""
        return np.full(len(points), 1.0 if len(points) == 1 else -1.0)

    def decision_function(self, X: Any) -> Any:
        """Return f for two classes; else each class's votes ("ovr") or each pair's f ("ovo")."""
        f = self._decision(X)
        if len(self.classes_) == 2:
            return f[:, 0]
        return f if self.decision_function_shape == "ovo" else self._votes(f, break_ties=True)

    def predict(self, X: Any) -> Any:
        """Return the class that wins the most pairs, for each row."""
        wins = self._votes(self._decision(X), self.break_ties)
        return self.classes_[wins.argmax(axis=1)]

    def _votes(self, f: Matrix, break_ties: bool) -> Matrix:
        return votes(f * np.sign(self._divisors), len(self.classes_), break_ties)


class SVC(ClassifierEstimator):
    """`sklearn.svm.SVC`, with its names and signs, and a verified optimum for each pair of classes.

    Args:
        C: The penalty on the loss.
        loss: "hinge" or "squared_hinge".
        class_weight: "balanced", or a dict with a factor > 0 for each class.
        decision_function_shape, break_ties: As in scikit-learn.
        probability: Only False. Wrap the estimator in CalibratedClassifierCV.

    The other arguments, the attributes and the errors are described in `fit`.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "hinge",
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
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        verbose: bool = False,
        probability: bool = False,
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())

    def _machine(self) -> machines.CSVC:
        return machines.CSVC(C=self.C, loss=self.loss)

    def _formulate(self, X: Rows, y: Any, **options: Any) -> MachineFormulation:
        return KernelDual(X, y, self.C, loss=self.loss, memory_limit=self.memory_limit, **options)


class NuSVC(ClassifierEstimator):
    """`sklearn.svm.NuSVC`: each pair's f is divided by its ρ, so the margins are at ±1.

    It has no `class_weight`, which scikit-learn's ignores. Use `sample_weight`.

    Args:
        nu: At most this share of the rows are margin errors, and at least this share are support.
        decision_function_shape, break_ties, probability: As in `SVC`.

    The other arguments, the attributes and the errors are described in `fit`.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-9,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        time_limit: float | None = None,
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        verbose: bool = False,
        probability: bool = False,
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())

    def _machine(self) -> machines.NuSVC:
        return machines.NuSVC(nu=self.nu)

    def _require_usable(self, solution: Solution) -> None:
        place = "the rows of classes {!r} and {!r}".format(*solution.classes.tolist())
        _refuse_degenerate(solution, place)
        if not (rho := solution.evaluation.values["rho"]) > 0:
            raise ConvergenceError(
                f"The best attempt on {place} has no margin (ρ = {rho:g}) to scale f by. "
                "Raise nu, or the time limit if there is one.",
                solution,
            )

    def _divisors_of(self, points: dict[Pair, Point]) -> Vector:
        machine = self._machine()
        rho = [machine.values(point.b, math.nan)["rho"] for point in points.values()]
        return super()._divisors_of(points) * rho


class RegressorEstimator(RegressorMixin, Estimator):
    def predict(self, X: Any) -> Vector:
        """Return f = K @ dual_coef_ + intercept_ for each row."""
        return self._decision(X)[:, 0]


class SVR(RegressorEstimator):
    """`sklearn.svm.SVR`, with a verified optimum.

    Args:
        C, epsilon: The penalty on the loss, and the half-width of the tube that has no loss.
        loss: "epsilon_insensitive" or "squared_epsilon_insensitive".

    The other arguments, the attributes and the errors are described in `fit`.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        loss: str = "epsilon_insensitive",
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-9,
        time_limit: float | None = None,
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        verbose: bool = False,
    ) -> None:
        self._store_arguments(locals())

    def _machine(self) -> machines.EpsilonSVR:
        return machines.EpsilonSVR(C=self.C, epsilon=self.epsilon, loss=self.loss)


class NuSVR(RegressorEstimator):
    """`sklearn.svm.NuSVR`, with a verified optimum.

    Args:
        nu, C: The largest share of the rows outside the tube, and the penalty on the loss.

    The other arguments, the attributes and the errors are described in `fit`.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-9,
        time_limit: float | None = None,
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        verbose: bool = False,
    ) -> None:
        self._store_arguments(locals())

    def _machine(self) -> machines.NuSVR:
        return machines.NuSVR(C=self.C, nu=self.nu)

    @property
    def epsilon_(self) -> float:
        """The half-width of the tube that ν chose."""
        return self.solution_.evaluation.values["epsilon"]


class OneClassSVM(OutlierMixin, Estimator):
    """`sklearn.svm.OneClassSVM`, with a verified optimum: 0 ≤ α ≤ 1, Σα = νn and `offset_` = ρ.

    Args:
        nu: The largest share of the training rows outside the boundary.

    The other arguments, the attributes and the errors are described in `SVC.fit`.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-9,
        time_limit: float | None = None,
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        verbose: bool = False,
    ) -> None:
        self._store_arguments(locals())

    def _machine(self) -> machines.OneClass:
        return machines.OneClass(nu=self.nu)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the normal rows X, and return self. y is ignored; the rest is as in `SVC.fit`."""
        return self._fit(X, None, sample_weight)

    def _validated(self, X: Any, y: Any) -> tuple[Rows, Any]:
        return validate_data(self, X, **ROWS), None

    def _require_usable(self, solution: Solution) -> None:
        _refuse_degenerate(solution)

    def _set_attributes(self, solved: StoredSolutions, points: dict[Pair, Point]) -> None:
        super()._set_attributes(solved, points)
        answer = solved[0, 1].evaluation
        self._rounding = answer.rounding_bounds[terms_on_margin(answer)].max(initial=0.0)
        self.offset_ = 0.0 - self.intercept_

    def decision_function(self, X: Any) -> Vector:
        """Return Kα − ρ. It is exactly 0 on the boundary, where rounding could give either sign."""
        f = self._decision(X)[:, 0]
        return np.where(np.abs(f) > self._rounding, f, 0.0)

    def score_samples(self, X: Any) -> Vector:
        """Return Kα."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Any:
        """Return +1 on and inside the boundary, and −1 for a novelty."""
        return np.where(self.decision_function(X) >= 0, 1, -1)


def _refuse_degenerate(solution: Solution, place: str = "") -> None:
    """Raise InputError if w = 0 and ρ = 0. `place` names the rows in the message."""
    if solution.is_degenerate:
        raise InputError(
            f"{solution.formulation.machine!r} has w = 0 and ρ = 0 on {place or 'these rows'}, so "
            "there is no boundary. A larger nu or another kernel may give one."
        )
