"""Where a machine's loss begins, read from its task and its terms."""

from __future__ import annotations

import numpy as np

from svmqp.machines.tasks import Regressor
from svmqp.machines.unstated import Unstated
from svmqp.plots.subjects import Solution
from svmqp.support.arrays import ROUNDING, Mask, Vector
from svmqp.support.errors import NotApplicableError
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Instance

VISIBLE = 1e-9  # of the scale of f: a shorter distance is rounding, and is not drawn


def is_regression(data: Instance) -> bool:
    return isinstance(data.machine, Regressor)


def require_plane(s: Solution) -> None:
    if s.is_degenerate:
        raise NotApplicableError(
            f"{s.evaluation.instance.machine!r} has w = 0 and ρ = 0 on these rows, so there is no "
            "boundary to draw. A larger nu or another kernel may give one."
        )


def margins(answer: Evaluation) -> list[float]:
    """The values of f on a classifier's margins, in order: ±1, or ±ρ."""
    data = answer.instance
    if data.classes is None:
        return []
    targets = data.by_row(_targets(answer))
    sides = [line[data.included & (data.y == sign)] for line in targets for sign in (-1, 1)]
    return _levels(sides, answer)


def tube(answer: Evaluation) -> list[float]:
    """The values of y − f on the edges of a regressor's tube, in order: ±ε."""
    data = answer.instance
    residuals = (data.y - data.origin) - data.by_row(_targets(answer))
    return _levels(list(residuals[:, data.included]), answer)


def _targets(answer: Evaluation) -> Vector:
    """The f, from the instance's origin, at which each term's loss begins."""
    b = answer.point.b
    return answer.terms.target - (answer.terms.per_term(b) - b.mean())


def _levels(groups: list[Vector], answer: Evaluation) -> list[float]:
    """The values, other than 0, that a whole group shares. If its rows differ, there is no line."""
    rounding = VISIBLE * answer.scale + ROUNDING * np.abs(answer.terms.target).max()
    shared = {float(np.median(values)) for values in groups if np.ptp(values) <= rounding}
    return sorted(level for level in shared if abs(level) > rounding)


def named(levels: list[float]) -> str:
    texts = [f"{level:.3g}" for level in levels]
    if len(texts) == 2 and texts[0] == f"-{texts[1]}":
        return f"±{texts[1]}"
    return ", ".join(texts).replace("-", "−")


def slack(s: Solution) -> tuple[Mask, Vector]:
    """The rows with slack, and the change in decision value that would take each one's away."""
    answer, data = s.evaluation, s.evaluation.instance
    xi = data.by_row(answer.xi)
    steps = data.by_row(answer.slack_signs * answer.xi)[xi.argmax(axis=0), np.arange(data.n)]
    slipping = data.included & (xi.max(axis=0) > VISIBLE * answer.f_scale)
    return slipping, data.machine.objective_scale * steps[slipping]


def slack_name(s: Solution) -> str:
    """A user's own model has a loss that is unknown here, so this need not be its slack."""
    data = s.evaluation.instance
    if not isinstance(data.machine, Unstated):
        return "slack"
    return "residual" if is_regression(data) else "shortfall"


def is_plain(s: Solution) -> bool:
    """Whether the decision value is f itself, so that the boundary is a plane in feature space."""
    return np.array_equal(s.decision_values, s.evaluation.f)


def decision_name(s: Solution) -> str:
    return "f(x)" if is_plain(s) else "decision value"
