"""Where a model's loss begins: the margins or the tube to draw, and each row's slack."""

from __future__ import annotations

import numpy as np

from svmqp.data.predictor import FittedPlane
from svmqp.data.tasks import REGRESSION
from svmqp.solving.solution import Solution
from svmqp.support.arrays import ROUNDING, Mask, Vector
from svmqp.support.errors import NotApplicableError
from svmqp.terms.instance import Instance

VISIBLE = 1e-9  # of the scale of f: a shorter distance is rounding, and is not drawn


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
