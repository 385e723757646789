"""Find what there is to draw in a solution, a one-against-one result or a fitted estimator."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from svmqp.data.training_set import TrainingSet
from svmqp.formulations import Formulation
from svmqp.solving.pairs import OneAgainstOne, Pair
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index, Matrix
from svmqp.support.errors import InputError, NotApplicableError

if TYPE_CHECKING:
    from svmqp.estimators.base import KernelEstimator

ColumnNames: TypeAlias = Sequence[Any] | None


class PairSolutions(NamedTuple):
    """What a one-against-one result and a fitted classifier have in common."""

    classes: NDArray[Any]
    rows: Mapping[Pair, Index]
    solutions: Mapping[Pair, Solution]
    predict: Callable[[Matrix], NDArray[Any]]


def unpacked(given: object) -> tuple[Solution | PairSolutions, TrainingSet, ColumnNames]:
    """Return what there is to draw, its training set (the first pair's), and the columns' names."""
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
        advice = (
            "Fit one from svmqp.estimators. Of a pipeline give the last step, and of a search "
            "its best_estimator_."
        )
    raise InputError(
        f"This plot takes a Solution or a fitted svmqp estimator, not {name}. {advice}"
    )
