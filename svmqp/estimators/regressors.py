"""SVR and NuSVR."""

from __future__ import annotations

from typing import Any

from sklearn.base import RegressorMixin

from svmqp import machines
from svmqp.estimators.base import Estimator
from svmqp.support.arrays import Vector
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT


class RegressorEstimator(RegressorMixin, Estimator):
    def predict(self, X: Any) -> Vector:
        """f = K @ dual_coef_ + intercept_."""
        return self._decision(X)[:, 0]


class SVR(RegressorEstimator):
    """`sklearn.svm.SVR`, with a verified optimum. `loss` may be "squared_epsilon_insensitive"."""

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
        self._keep(locals())

    def _machine(self) -> machines.EpsilonSVR:
        return machines.EpsilonSVR(C=self.C, epsilon=self.epsilon, loss=self.loss)


class NuSVR(RegressorEstimator):
    """`sklearn.svm.NuSVR`, with a verified optimum."""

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
        self._keep(locals())

    def _machine(self) -> machines.NuSVR:
        return machines.NuSVR(C=self.C, nu=self.nu)

    @property
    def epsilon_(self) -> float:
        """The half-width of the tube that ν chose."""
        return self.solution_.evaluation.values["epsilon"]
