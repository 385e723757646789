"""SVC and NuSVC. More than two classes are solved one against one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from svmqp import machines
from svmqp.estimators.base import ROWS, Estimator, refuse_degenerate
from svmqp.formulations import KernelDual
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.solving.pairs import Pair, formulate_pairs, solve_pairs, votes
from svmqp.solving.solution import Solution
from svmqp.support import inputs
from svmqp.support.arrays import Index, Matrix, Rows, Vector
from svmqp.support.errors import ConvergenceError, InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT


class ClassifierEstimator(ClassifierMixin, Estimator):
    """`solutions_[i, j]` sets `classes_[i]` against `classes_[j]`, on the rows `rows_[i, j]`."""

    decision_function_shape: str
    break_ties: bool
    probability: bool

    def _validated(self, X: Any, y: Any) -> tuple[Rows, Any]:
        X, y = validate_data(self, X, y, **ROWS)
        check_classification_targets(y)
        if self.probability not in (False, "deprecated"):
            raise InputError(
                "probability=True is not supported, since an SVM's optimum holds no probabilities. "
                "Wrap the estimator in sklearn.calibration.CalibratedClassifierCV."
            )
        inputs.one_of("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        return X, y

    def _solve(self, X: Rows, y: Any, weights: Vector) -> tuple[Index, Mapping[Pair, Solution]]:
        self._machine()  # a bad parameter is no pair's fault
        wanted, labels = getattr(self, "class_weight", None), np.unique(y[weights > 0]).tolist()
        if isinstance(wanted, dict) and all(label in wanted for label in labels):
            wanted = {label: wanted[label] for label in labels}  # a fold may lack a class
        pairs = formulate_pairs(
            self._formulate, X, y, kernel=self.kernel_, sample_weight=weights, class_weight=wanted
        )
        self.classes_, self.class_weight_ = pairs.classes, pairs.class_weights
        positions = np.where(np.isin(y, pairs.classes), np.searchsorted(pairs.classes, y), -1)
        return positions, self._solved(solve_pairs, pairs).solutions

    def _divisor(self, solution: Solution) -> float:
        """With more than two classes, scikit-learn's positive side is the pair's first class."""
        return 1.0 if len(self.classes_) == 2 else -1.0

    def decision_function(self, X: Any) -> Any:
        """f for two classes; else each class's votes ("ovr") or each pair's f ("ovo")."""
        f = self._decision(X)
        if len(self.classes_) == 2:
            return f[:, 0]
        return f if self.decision_function_shape == "ovo" else self._votes(f, break_ties=True)

    def predict(self, X: Any) -> Any:
        wins = self._votes(self._decision(X), self.break_ties)
        return self.classes_[wins.argmax(axis=1)]

    def _votes(self, f: Matrix, break_ties: bool) -> Matrix:
        return votes(f * np.sign(self._divisors), len(self.classes_), break_ties)


class SVC(ClassifierEstimator):
    """`sklearn.svm.SVC`'s names and signs, with a verified optimum for each pair of classes.

    `kernel` may also be "laplacian", "cauchy" or a svmqp kernel, and `loss` "squared_hinge".
    `tol` is that of svmqp's check. docs/estimator.md has the rest.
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
        self._keep(locals())

    def _machine(self) -> machines.CSVC:
        return machines.CSVC(C=self.C, loss=self.loss)

    def _formulate(self, X: Rows, y: Any, **options: Any) -> MachineFormulation:
        return KernelDual(X, y, self.C, loss=self.loss, memory_limit=self.memory_limit, **options)


class NuSVC(ClassifierEstimator):
    """`sklearn.svm.NuSVC`: each pair's f is divided by its ρ, so the margins are at ±1.

    It has no `class_weight`, which scikit-learn's ignores. Use `sample_weight`.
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
        self._keep(locals())

    def _machine(self) -> machines.NuSVC:
        return machines.NuSVC(nu=self.nu)

    def _divisor(self, solution: Solution) -> float:
        place = "the rows of classes {!r} and {!r}".format(*solution.classes.tolist())
        refuse_degenerate(solution, place)
        if not (rho := solution.evaluation.values["rho"]) > 0:
            raise ConvergenceError(
                f"The best attempt on {place} has no margin (ρ = {rho:g}) to scale f by. "
                "Raise nu, or the time limit if there is one.",
                solution,
            )
        return rho * super()._divisor(solution)
