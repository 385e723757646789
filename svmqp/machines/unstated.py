"""Stand-ins for the machine that a user's own model does not have. They carry its task.

Their terms are never solved or checked. They only say where f is measured from: y, or else 0.
"""

from __future__ import annotations

import math
from typing import Any, NoReturn

from svmqp.machines.base import CURVATURE, Machine, Sample, Term
from svmqp.machines.declaration import Plane
from svmqp.machines.tasks import Classifier, Detector, Regressor
from svmqp.support.arrays import Vector


class Unstated(Machine):
    @property
    def title(self) -> str:
        return "This model"

    def primal(self, plane: Plane, rows: Sample) -> NoReturn:
        raise NotImplementedError

    def origin(self, y: Vector) -> float:
        return 0.0

    def terms(self, rows: Sample) -> list[Term]:
        target = 0 if isinstance(self, Detector) else rows.y
        sign = rows.y if isinstance(self, Classifier) else 1
        return [Term(sign=sign, target=target, floor=-math.inf, cap=math.inf, ridge=1)]


class UnstatedClassifier(Unstated, Classifier):
    pass


class UnstatedRegressor(Unstated, Regressor):
    pass


class UnstatedDetector(Unstated, Detector):
    intercepts = tuple(CURVATURE)


UNSTATED: dict[str, Any] = {
    "classification": UnstatedClassifier,
    "regression": UnstatedRegressor,
    "detection": UnstatedDetector,
}
