"""What y means, and how f becomes a prediction: to classify, to regress or to detect novelty."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from svmqp.support import inputs
from svmqp.support.arrays import Index, Vector
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.tables import row_error

LARGEST_TARGET = 1e150  # its square must not overflow


@dataclass(frozen=True)
class Task(ABC):
    """One way to read y and to predict. It has no state, so two of one kind are equal."""

    name: ClassVar[str]

    @abstractmethod
    def read_targets(
        self, y: ArrayLike | None, n: int, title: str
    ) -> tuple[Vector, NDArray[Any] | None]:
        """Return y as n numbers, and the classes if there are any. Errors speak of `title`."""

    @abstractmethod
    def predict(self, f: Vector, classes: Any, rounding: float) -> NDArray[Any]:
        """Return the predictions for decision values f, which may be off by `rounding`."""

    @abstractmethod
    def columns(self, f: Vector, y: Vector, classes: Any) -> dict[str, NDArray[Any]]:
        """Return the first columns of a table with one line for each row."""

    def alpha(self, dual_coef: Vector, y: Vector) -> Vector:
        """Return each row's α, from its coefficient αy in f = K @ dual_coef + b."""
        return dual_coef * y + 0

    def class_numbers(self, y: Vector) -> Index:
        """Return each row's place among a classifier's sorted classes."""
        return (y > 0).astype(np.intp)

    def goal(self, y: Vector) -> Vector:
        """Return the value that each row's f is measured against."""
        return y


class Classification(Task):
    """Two labels, read as y = −1 and y = +1. Where f > 0, the larger label is predicted."""

    name = "classification"

    def read_targets(self, y: ArrayLike | None, n: int, title: str) -> tuple[Vector, NDArray[Any]]:
        if y is None:
            raise InputError(f"{title} needs y. Give one of two labels for each row.")
        return inputs.as_labels(y, n)

    def predict(self, f: Vector, classes: Any, rounding: float) -> NDArray[Any]:
        return classes[(f > 0).astype(np.intp)]

    def columns(self, f: Vector, y: Vector, classes: Any) -> dict[str, NDArray[Any]]:
        labels = classes[(y > 0).astype(np.intp)]
        return {"label": labels, "y": y.astype(int), "decision": f, "margin": y * f}


class Regression(Task):
    """Real targets. The prediction is f."""

    name = "regression"

    def read_targets(self, y: ArrayLike | None, n: int, title: str) -> tuple[Vector, None]:
        if y is None:
            raise InputError(f"{title} needs y. Give a number for each row.")
        targets = inputs.as_vector("y", y, n)
        if abs(targets[row := np.abs(targets).argmax()]) > LARGEST_TARGET:
            raise row_error(
                row, f"y is {targets[row]:g} in row {row}, too large to square. Scale it."
            )
        return targets, None

    def predict(self, f: Vector, classes: Any, rounding: float) -> Vector:
        return f

    def columns(self, f: Vector, y: Vector, classes: Any) -> dict[str, NDArray[Any]]:
        return {"y": y, "decision": f, "residual": y - f}

    def alpha(self, dual_coef: Vector, y: Vector) -> Vector:
        return np.abs(dual_coef)


class Detection(Task):
    """No y, so every row has y = 1. The prediction is +1 where f ≥ 0, and −1 for a novelty."""

    name = "detection"

    def read_targets(self, y: ArrayLike | None, n: int, title: str) -> tuple[Vector, None]:
        if y is not None:
            raise InputError(f"{title} takes no y. Leave it out, and give only the normal rows.")
        return np.ones(n), None

    def predict(self, f: Vector, classes: Any, rounding: float) -> NDArray[Any]:
        return np.where(f >= -rounding, 1, -1)

    def columns(self, f: Vector, y: Vector, classes: Any) -> dict[str, NDArray[Any]]:
        return {"decision": f}

    def goal(self, y: Vector) -> Vector:
        return np.zeros(len(y))


class ManyClasses(Task):
    """Two or more labels, read as y = 0, 1, 2, …. f has a column for each plane."""

    name = "multiclass"

    def read_targets(self, y: ArrayLike | None, n: int, title: str) -> tuple[Vector, NDArray[Any]]:
        if y is None:
            raise InputError(f"{title} needs y. Give a label for each row.")
        labels, classes = inputs.as_classes(y, n)
        if len(classes) < 2:
            raise InputError(f"y has one class ({classes.item()!r}). Give rows of two or more.")
        return np.searchsorted(classes, labels).astype(float), classes

    def predict(self, f: Vector, classes: Any, rounding: float) -> NDArray[Any]:
        return classes[f.argmax(axis=1)]

    def columns(self, f: Vector, y: Vector, classes: Any) -> dict[str, NDArray[Any]]:
        by_plane = f.reshape(len(y), -1).T
        names = classes if len(by_plane) == len(classes) else range(len(by_plane))
        decisions = {f"decision[{name}]": each for name, each in zip(names, by_plane, strict=True)}
        return {"label": classes[self.class_numbers(y)], **decisions}

    def alpha(self, dual_coef: Vector, y: Vector) -> Vector:
        raise NotApplicableError("A multiclass model has no one α. Use dual_coef, or multipliers.")

    def class_numbers(self, y: Vector) -> Index:
        return y.astype(np.intp)

    def goal(self, y: Vector) -> Vector:
        return np.zeros(len(y))


CLASSIFICATION, REGRESSION, DETECTION = Classification(), Regression(), Detection()
MULTICLASS = ManyClasses()
TASKS = {task.name: task for task in (CLASSIFICATION, REGRESSION, DETECTION)}
