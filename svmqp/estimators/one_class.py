"""OneClassSVM."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import validate_data

from svmqp import machines
from svmqp.estimators.base import ROWS, Estimator, refuse_degenerate
from svmqp.solving.pairs import Pair
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Rows, Vector
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT
from svmqp.terms.check.optimal_set import terms_on_margin


class OneClassSVM(OutlierMixin, Estimator):
    """`sklearn.svm.OneClassSVM`, with a verified optimum: 0 ≤ α ≤ 1, Σα = νn and `offset_` = ρ."""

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
        self._keep(locals())

    def _machine(self) -> machines.OneClass:
        return machines.OneClass(nu=self.nu)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """y is ignored."""
        return self._fit(X, None, sample_weight)

    def _validated(self, X: Any, y: Any) -> tuple[Rows, Any]:
        return validate_data(self, X, **ROWS), None

    def _lay_out(self, solutions: Mapping[Pair, Solution]) -> None:
        refuse_degenerate(solutions[0, 1])
        super()._lay_out(solutions)
        answer = solutions[0, 1].evaluation
        self._rounding = answer.rounding_bounds[terms_on_margin(answer)].max(initial=0.0)
        self.offset_ = 0.0 - self.intercept_

    def decision_function(self, X: Any) -> Vector:
        """Kα − ρ. It is exactly 0 on the boundary, where rounding would give it either sign."""
        f = self._decision(X)[:, 0]
        return np.where(np.abs(f) > self._rounding, f, 0.0)

    def score_samples(self, X: Any) -> Vector:
        """Kα."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Any:
        """+1 on and inside the boundary, and −1 for a novelty."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
