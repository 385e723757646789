"""Score held-out predictions with scikit-learn's scorers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names

from svmqp.data.tasks import DETECTION, REGRESSION, Task
from svmqp.solving.solution import Solution
from svmqp.support.arrays import ROUNDING, Index, Rows, Vector, with_rows
from svmqp.support.errors import InputError
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import terms_on_margin
from svmqp.terms.instance import Instance

ERROR_FROM_W = 1e-12  # of f's scale: w's own rounding, which `rounding_bounds` leaves out


def snap_ties(decision: Vector, answer: Evaluation, sizes: Vector | None) -> Vector:
    """Return the decision values, made equal to each other or to 0 where only rounding differs.

    Rounding depends on where a fit started, so it must decide neither a rank nor a sign. `sizes`
    is Σⱼ|K(z, xⱼ)βⱼ| for each row z: far from the training rows, f − b is tiny and so is its error.
    None gives each row the error of a row on the margin.
    """
    rounding_bounds = answer.rounding_bounds
    least = rounding_bounds[answer.terms.included].min()
    rounding = rounding_bounds[terms_on_margin(answer)].max(initial=least)
    if answer.has_own_w:
        rounding = max(rounding, ERROR_FROM_W * answer.scale)
    shares = 1.0 if sizes is None or not answer.sizes.any() else sizes / answer.sizes.max()
    return _snapped(decision, rounding, shares, answer.terms.has_intercept)


def snap_ties_by_plane(decision: Vector, solution: Solution, Z: Rows | None) -> Vector:
    """Return what `snap_ties` does, for each plane of a machine without terms.

    Z is the rows that `decision` is of. None gives each row the error of a row on the margin.
    """
    data, columns = solution.data, []
    for f, plane in zip(decision.reshape(len(decision), -1).T, solution.planes, strict=True):
        shares: Vector | float = 1.0
        if Z is not None and not data.explicit and plane.sizes.any():
            _, sizes = data.kernel.gram(Z, data.spanning_rows).times(plane.expansion)
            shares = sizes / plane.sizes.max()
        rounding = max(plane.boundary_rounding, ERROR_FROM_W * plane.f_scale)
        columns.append(_snapped(f, rounding, shares, data.intercept != "none"))
    return np.transpose(columns).reshape(decision.shape)


def _snapped(decision: Vector, rounding: float, shares: Vector | float, has_b: bool) -> Vector:
    """Return the values with their ties made exact. Each row's error is a share of `rounding`."""
    errors = np.full(len(decision), rounding) * np.clip(shares, 0, 1)
    # The error of b moves all rows alike, so it can change a sign but not a rank.
    is_zero = np.abs(decision) <= (rounding if has_b else errors)
    order = np.argsort(decision)
    values, errors = np.where(is_zero, 0.0, decision)[order], errors[order]
    starts = np.append(True, np.diff(values) > np.maximum(errors[1:], errors[:-1]))
    return with_rows(np.empty(len(values)), order, values[starts][np.cumsum(starts) - 1])


class HeldOut(BaseEstimator):
    """A stand-in estimator for a scorer. It returns stored answers for the held-out rows X."""

    def __init__(self, X: Any, decision: Vector, predictions: Any, classes: Any) -> None:
        self.X, self.decision, self.predictions, self.classes = X, decision, predictions, classes
        self.classes_ = classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes is None else "classifier"
        return tags

    def predict(self, X: Any) -> Any:
        return self._on(X, self.predictions)

    def decision_function(self, X: Any) -> Vector:
        return self._on(X, self.decision)

    def _on(self, X: Any, answers: Any) -> Any:
        if X is not self.X:
            raise InputError("A score may predict only the held-out rows. Pass its X unchanged.")
        return answers


@dataclass(frozen=True)
class Scorer:
    name: str
    scorer: Callable[..., float]

    @classmethod
    def of(cls, task: Task, title: str, scoring: Any) -> Scorer:
        """Return the scorer for `scoring`. None means accuracy, or R² in regression."""
        if scoring is None:
            if task == DETECTION:
                raise InputError(
                    f"{title} has no y, so it has no default score. Give scoring: "
                    "'accuracy' is the share of held-out rows taken as normal, which always "
                    "favours a wider region; a callable (model, X, y) can judge otherwise."
                )
            scoring = "r2" if task == REGRESSION else "accuracy"
        if callable(scoring):
            return cls(getattr(scoring, "__name__", repr(scoring)), scoring)
        if not isinstance(scoring, str) or scoring not in get_scorer_names():
            raise InputError(
                "scoring must be a callable (model, X, y) or one of scikit-learn's names, such as "
                f"'accuracy', 'roc_auc', 'r2' or 'neg_mean_squared_error', not {scoring!r}."
            )
        return cls(scoring, get_scorer(scoring))

    def __call__(self, data: Instance, rows: Index, decision: Vector, predictions: Any) -> float:
        """Return the score on `rows`, by their sample weights. Class weights only train."""
        kept = data.included[rows]
        rows = rows[kept]
        weights = data.sample_weights[rows]
        is_even = np.ptp(weights) <= ROUNDING * weights.max()
        model = HeldOut(data.X[rows], decision[kept], predictions[kept], data.classes)
        options = {} if is_even else {"sample_weight": weights}
        return self.of_model(model, model.X, data.targets[rows], **options)

    def of_model(self, model: Any, X: Any, y: Any, **options: Any) -> float:
        """Return a fitted model's score on the rows X."""
        try:
            value = float(self.scorer(model, X, y, **options))
        except (AttributeError, TypeError, ValueError) as error:
            arguments = "model, X, y, sample_weight=w" if options else "model, X, y"
            raise InputError(
                f"The score {self.name} failed ({error}). It is called as "
                f"scoring({arguments}), with predict and decision_function."
            ) from error
        if math.isnan(value):
            raise InputError(f"The score {self.name} is NaN. Use larger folds or another score.")
        return value
