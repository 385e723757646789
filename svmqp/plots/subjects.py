"""Find what there is to draw in a solution, a one-against-one result or a fitted estimator."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from svmqp.data.training_set import TrainingSet
from svmqp.formulations import Formulation
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError, NotApplicableError


class Pairs(NamedTuple):
    """What a one-against-one result and a fitted classifier have in common."""

    classes: Any
    rows: Mapping[tuple[int, int], Any]
    solutions: Mapping[tuple[int, int], Solution]
    predict: Callable[[Any], Any]


class Planes(NamedTuple):
    """A solution with a plane for each class."""

    solution: Solution


def unpacked(given: Any) -> tuple[Solution | Pairs | Planes, TrainingSet, Any]:
    """What there is to draw in what a user gave, one of its problems, and the columns."""
    if isinstance(given, Solution):
        if not given.planes:
            raise NotApplicableError(
                "This model has no plane, so there is nothing to draw. Write it in a svmqp.Plane, "
                "and give that to Model as plane=."
            )
        data = given.data
        return Planes(given) if len(given.planes) > 1 else given, data, data.columns
    fitted = hasattr(given, "solutions_")
    solutions = given.solutions_ if fitted else getattr(given, "solutions", None)
    if not isinstance(solutions, Mapping):
        raise InputError(_not_a_result(given))
    first = next(iter(solutions.values()))
    data = first.data
    columns = tuple(getattr(given, "feature_names_in_", ())) or data.columns
    if len(solutions) == 1:
        return first, data, columns
    if not fitted:
        return Pairs(given.classes, given.rows, solutions, given.predict), data, columns
    nameless = copy.copy(given)  # or scikit-learn warns that the grid has no column names
    vars(nameless).pop("feature_names_in_", None)
    return Pairs(given.classes_, given.rows_, solutions, nameless.predict), data, columns


def one_solution(given: Any, plot: str) -> Solution:
    subject = unpacked(given)[0]
    if isinstance(subject, Pairs):
        name = "solutions_" if hasattr(given, "solutions_") else "solutions"
        raise NotApplicableError(
            f"{plot} shows one solution, and this has one for each pair of classes. "
            f"Give one of them, such as .{name}[0, 1]."
        )
    if isinstance(subject, Planes):
        raise NotApplicableError(
            f"{plot} shows one plane, and this model has one for each class. Plot its solution."
        )
    return subject


def _not_a_result(given: Any) -> str:
    name = type(given).__name__
    ours = any(kind.__module__.startswith("svmqp.") for kind in type(given).__mro__)
    if ours and hasattr(given, "fit"):
        return f"This {name} is not fitted, so there is nothing to draw. Call fit first."
    if isinstance(given, Formulation):
        return f"This {name} is not solved, so there is nothing to draw. Give svmqp.solve's result."
    way_out = "Give one of those."
    if hasattr(given, "fit"):
        way_out = (
            "Fit one from svmqp.estimators. Of a pipeline give the last step, and of a search "
            "its best_estimator_."
        )
    return f"This plot takes a Solution or a fitted svmqp estimator, not {name}. {way_out}"
