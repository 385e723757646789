"""Find what there is to draw in a result: its planes, their margins and the rows' slack."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from svmqp.data.predictor import FittedPlane
from svmqp.data.tasks import REGRESSION
from svmqp.data.training_set import TrainingSet
from svmqp.formulations import Formulation
from svmqp.solving.pairing import Pair
from svmqp.solving.pairs import OneAgainstOne
from svmqp.solving.solution import Solution
from svmqp.support.arrays import ROUNDING, Index, Mask, Matrix, Vector
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.terms.instance import Instance

VISIBLE = 1e-9  # of the scale of f: a shorter distance is rounding, and is not drawn


if TYPE_CHECKING:
    from svmqp.estimators.base import KernelEstimator


ColumnNames: TypeAlias = Sequence[Any] | None


class PairSolutions(NamedTuple):
    """What a one-against-one result and a fitted classifier have in common."""

    classes: NDArray[Any]
    rows: Mapping[Pair, Index]
    solutions: Mapping[Pair, Solution]
    predict: Callable[[Matrix], NDArray[Any]]


def unpacked(
    given: object, in_own_units: bool = False
) -> tuple[Solution | PairSolutions, TrainingSet, ColumnNames]:
    """Return what there is to draw, its training set (the first pair's), and the columns' names.

    Of a pipeline that is its last step, on the rows that this step sees.
    """
    subject, data, columns = _unpacked(given)
    if data.scaling is None or in_own_units:
        return subject, data, columns
    if isinstance(subject, PairSolutions):
        predict, inverse = subject.predict, data.scaling.inverse
        subject = subject._replace(predict=lambda Z: predict(inverse(Z)))
    return subject, data, tuple(f"{name}, scaled" for name in columns or ())


def _unpacked(given: Any) -> tuple[Solution | PairSolutions, TrainingSet, ColumnNames]:
    while hasattr(given, "steps"):
        given = given[-1]
    if isinstance(given, Solution):
        if not given.planes:
            raise NotApplicableError(
                "This model has no plane, so there is nothing to draw. Write it in a svmqp.Plane, "
                "and give that to Model as plane=."
            )
        return given, given.data, given.data.columns
    if isinstance(given, OneAgainstOne):
        solutions, names = given.solutions, ()
    else:
        estimator = _fitted_estimator(given)
        solutions, names = estimator.solutions_, tuple(getattr(given, "feature_names_in_", ()))
    first = next(iter(solutions.values()))
    data, columns = first.data, names or first.data.columns
    if len(solutions) == 1:
        return first, data, columns
    if isinstance(given, OneAgainstOne):
        return PairSolutions(given.classes, given.rows, solutions, given.predict), data, columns
    nameless = copy.copy(estimator)  # or scikit-learn warns that the grid has no column names
    nameless.__dict__.pop("feature_names_in_", None)
    pairs = PairSolutions(estimator.classes_, estimator.rows_, solutions, nameless.predict)
    return pairs, data, columns


def one_solution(given: object, plot: str, multiclass: bool = False) -> Solution:
    """Return the solution in `given`, for a `plot` that shows one. `multiclass` allows those."""
    subject = unpacked(given)[0]
    if isinstance(subject, PairSolutions):
        name = "solutions" if isinstance(given, OneAgainstOne) else "solutions_"
        raise NotApplicableError(
            f"{plot} shows one solution, and this has one for each pair of classes. "
            f"Give one of them, such as .{name}[0, 1]."
        )
    if subject.is_multiclass and not multiclass:
        has = "one for each class" if subject.predicts_largest_f else "a rule of its own"
        raise NotApplicableError(
            f"{plot} shows one plane with the boundary f = 0, and this model has {has}. "
            "Plot its solution."
        )
    return subject


def _fitted_estimator(given: object) -> KernelEstimator:
    """Return `given` if it is a fitted svmqp estimator. Else raise, and say what to give."""
    from svmqp.estimators.base import KernelEstimator  # other plots need no scikit-learn

    name = type(given).__name__
    if isinstance(given, KernelEstimator):
        if "solutions_" in vars(given):
            return given
        raise InputError(f"This {name} is not fitted, so there is nothing to draw. Call fit first.")
    if isinstance(given, Formulation):
        raise InputError(
            f"This {name} is not solved, so there is nothing to draw. Give svmqp.solve's result."
        )
    advice = "Give one of those."
    if hasattr(given, "fit"):  # another library's estimator
        advice = "Fit one from svmqp.estimators. Of a search, give its best_estimator_."
    raise InputError(
        f"This plot takes a Solution or a fitted svmqp estimator, not {name}. {advice}"
    )


def require_plane(s: Solution) -> None:
    """Raise NotApplicableError if f is 0 everywhere, so that there is no boundary."""
    if s.is_degenerate:
        raise NotApplicableError(
            f"{s.formulation.machine!r} has w = 0 and ρ = 0 on these rows, so there is no "
            "boundary to draw. A larger nu or another kernel may give one."
        )


def margins(plane: FittedPlane) -> list[float]:
    """Return the values of f on a classifier's margins, in order: ±1, or ±ρ."""
    data = plane.data
    if data.classes is None:
        return []
    sides = [line[data.included & (data.y == sign)] for line in plane.levels for sign in (-1, 1)]
    return _shared_levels(sides, plane)


def tube(plane: FittedPlane) -> list[float]:
    """Return the values of y − f on the edges of a regressor's tube, in order: ±ε."""
    data = plane.data
    residuals = (data.y - data.origin) - plane.levels
    return _shared_levels(list(residuals[:, data.included]), plane)


def _shared_levels(groups: list[Vector], plane: FittedPlane) -> list[float]:
    """Return the values, other than 0, that all rows of a group share, and so can be drawn."""
    scale = min(plane.f_scale, float(np.ptp(plane.g)))
    rounding = VISIBLE * scale + ROUNDING * np.abs(plane.levels).max()
    shared = {float(np.median(values)) for values in groups if np.ptp(values) <= rounding}
    return sorted(level for level in shared if abs(level) > rounding)


def named(levels: list[float]) -> str:
    """Return the levels as text for a legend, such as "±1"."""
    texts = [f"{level:.3g}" for level in levels]
    if len(texts) == 2 and texts[0] == f"-{texts[1]}":
        return f"±{texts[1]}"
    return ", ".join(texts).replace("-", "−")


def slack(s: Solution) -> tuple[Mask, Vector]:
    """Return a mask of the rows with slack, and the change in decision value that removes each."""
    has_slack = s.data.included & (np.abs(s.plane.slack) > VISIBLE * s.plane.f_scale)
    return has_slack, s.plane.slack[has_slack]


def slack_name(s: Solution) -> str:
    """Return the legend's word for the slack.

    The loss of a model without terms is unknown here, so what is drawn need not be its slack.
    """
    data = s.data
    if isinstance(data, Instance) and data.has_terms:
        return "slack"
    return "residual" if data.task == REGRESSION else "shortfall"


def all_decision_values(s: Solution) -> Vector:
    """Return the decision values of the training rows, and then of any unlabelled ones."""
    if s.data.unlabelled is None:
        return s.decision_values
    return np.concatenate([s.decision_values, s.decision_function(s.data.unlabelled)])


def decision_is_f(s: Solution) -> bool:
    """Return whether the decision value is f, so that the boundary is a plane in feature space."""
    return np.array_equal(s.decision_values, s.plane.f)


def decision_name(s: Solution) -> str:
    return "f(x)" if decision_is_f(s) else "decision value"
