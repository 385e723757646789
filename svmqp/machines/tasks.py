"""What y means, and how f becomes a prediction: to classify, to regress or to detect novelty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from svmqp.machines.base import Machine
from svmqp.support import inputs
from svmqp.support.arrays import Vector, centre_of
from svmqp.support.errors import InputError
from svmqp.support.tables import row_error

LARGEST_TARGET = 1e150  # its square must not overflow


class Classifier(Machine):
    """Two labels. f > 0 predicts the larger."""

    def read_targets(self, y: Any, n: int) -> tuple[Vector, NDArray[Any]]:
        if y is None:
            raise InputError(f"{self.title} needs y. Give one of two labels for each row.")
        return inputs.as_labels(y, n)

    def predict(self, f: Vector, classes: Any, rounding: float) -> NDArray[Any]:
        return classes[(f > 0).astype(np.intp)]

    def slack_roles(
        self, f: Vector, y: Vector, alpha: Vector, rounding: Vector
    ) -> NDArray[np.str_]:
        cases = [alpha < 0, y * f >= -rounding]
        return np.select(cases, ["beyond_margin", "inside_margin"], "misclassified")

    def columns(self, f: Vector, y: Vector, classes: Any) -> dict[str, Any]:
        labels = classes[(y > 0).astype(np.intp)]
        return {"label": labels, "y": y.astype(int), "decision": f, "margin": y * f}


class Regressor(Machine):
    """Real targets. The prediction is f."""

    def read_targets(self, y: Any, n: int) -> tuple[Vector, None]:
        if y is None:
            raise InputError(f"{self.title} needs y. Give a number for each row.")
        targets = inputs.as_vector("y", y, n)
        if abs(targets[row := np.abs(targets).argmax()]) > LARGEST_TARGET:
            raise row_error(
                row, f"y is {targets[row]:g} in row {row}, too large to square. Scale it."
            )
        return targets, None

    def origin(self, y: Vector) -> float:
        # Nothing says that a user's own loss does not depend on y itself.
        return 0.0 if self.is_own else float(centre_of(y[:, None])[0])

    def alpha(self, dual_coef: Vector, y: Vector) -> Vector:
        return np.abs(dual_coef)

    def predict(self, f: Vector, classes: Any, rounding: float) -> Vector:
        return f

    def slack_roles(
        self, f: Vector, y: Vector, alpha: Vector, rounding: Vector
    ) -> NDArray[np.str_]:
        return np.where(y > f, "above_tube", "below_tube")

    def columns(self, f: Vector, y: Vector, classes: Any) -> dict[str, Any]:
        return {"y": y, "decision": f, "residual": y - f}


class Detector(Machine):
    """No y. The prediction is +1 on and inside the boundary, f ≥ 0, and −1 for a novelty."""

    intercepts: ClassVar[Sequence[str]] = ("free",)

    def read_targets(self, y: Any, n: int) -> tuple[Vector, None]:
        if y is not None:
            raise InputError(
                f"{self.title} takes no y. Leave it out, and give only the normal rows."
            )
        return np.ones(n), None

    def predict(self, f: Vector, classes: Any, rounding: float) -> NDArray[Any]:
        return np.where(f >= -rounding, 1, -1)

    def slack_roles(
        self, f: Vector, y: Vector, alpha: Vector, rounding: Vector
    ) -> NDArray[np.str_]:
        return np.full(len(f), "outlier")

    def columns(self, f: Vector, y: Vector, classes: Any) -> dict[str, Any]:
        return {"decision": f}
