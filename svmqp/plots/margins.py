"""Where a machine's loss begins, read from its task and its terms."""

from __future__ import annotations

import numpy as np

from svmqp.data.predictor import FittedPlane
from svmqp.data.tasks import REGRESSION
from svmqp.data.training_set import TrainingSet
from svmqp.solving.solution import Solution
from svmqp.support.arrays import ROUNDING, Mask, Vector
from svmqp.support.errors import NotApplicableError
from svmqp.terms.instance import Instance

VISIBLE = 1e-9  # of the scale of f: a shorter distance is rounding, and is not drawn


def is_regression(data: TrainingSet) -> bool:
    return data.task == REGRESSION


def require_plane(s: Solution) -> None:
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
    texts = [f"{level:.3g}" for level in levels]
    if len(texts) == 2 and texts[0] == f"-{texts[1]}":
        return f"±{texts[1]}"
    return ", ".join(texts).replace("-", "−")


def slack(s: Solution) -> tuple[Mask, Vector]:
    """The rows with slack, and the change in decision value that would take each one's away."""
    slipping = s.data.included & (np.abs(s.plane.slack) > VISIBLE * s.plane.f_scale)
    return slipping, s.plane.slack[slipping]


def slack_name(s: Solution) -> str:
    """A user's own model has a loss that is unknown here, so this need not be its slack."""
    data = s.data
    if isinstance(data, Instance):
        return "slack"
    return "residual" if is_regression(data) else "shortfall"


def is_plain(s: Solution) -> bool:
    """Whether the decision value is f itself, so that the boundary is a plane in feature space."""
    return np.array_equal(s.decision_values, s.plane.f)


def decision_name(s: Solution) -> str:
    return "f(x)" if is_plain(s) else "decision value"
