"""The six KKT residuals, for reading. The verdict is in `check`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np

from svmqp.optimality.evaluation import Evaluation
from svmqp.support.arrays import Vector, read_only


@dataclass(frozen=True)
class KKTResiduals:
    """The largest absolute violation of each condition; all are ≥ 0."""

    stationarity_w: float
    """|w − Σαᵢyᵢφ(xᵢ)|. Zero where w is defined by that sum."""
    stationarity_b: float
    """|Σαᵢyᵢ|. For a penalized intercept |b − Σαᵢyᵢ|, and without one |b|."""
    primal_feasibility: float
    """max(0, 1 − ξᵢ − yᵢf(xᵢ), −ξᵢ)."""
    dual_feasibility: float
    """max(0, −αᵢ, αᵢ − Cᵢ). The squared hinge has no upper bound."""
    complementarity_margin: float
    """|αᵢ(yᵢf(xᵢ) − 1 + ξᵢ)|."""
    complementarity_slack: float
    """|(Cᵢ − αᵢ)ξᵢ|. Zero for a hard margin, and |2Cᵢξᵢ − αᵢ| for the squared hinge."""
    _per_row: dict[str, Vector] = field(repr=False, compare=False)

    @property
    def per_row(self) -> Mapping[str, Vector]:
        """The last four residuals on each of the user's rows."""
        return MappingProxyType({name: read_only(row) for name, row in self._per_row.items()})

    def to_dict(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def max(self) -> float:
        return float(np.max(list(self.to_dict().values())))


def kkt_residuals(at: Evaluation) -> KKTResiduals:
    data, alpha, xi = at.instance, at.point.alpha, at.xi
    surplus = (at.margins - 1 + xi) * data.included
    if data.hard:
        slack = np.zeros(data.n)
    elif data.loss == "hinge":
        slack = np.abs((data.costs - alpha) * xi)
    else:
        slack = np.abs(2 * data.costs * xi - alpha)
    per_row = {
        "primal_feasibility": np.maximum(np.maximum(-surplus, -xi), 0) + 0.0,
        "dual_feasibility": np.maximum(np.maximum(-alpha, alpha - data.upper), 0) + 0.0,
        "complementarity_margin": np.abs(alpha * surplus),
        "complementarity_slack": slack,
    }
    return KKTResiduals(
        stationarity_w=0.0
        if at.point.w is None
        else np.abs(at.point.w - at.w_of_alpha).max().item(),
        stationarity_b=intercept_residual(at),
        **{name: float(values.max()) for name, values in per_row.items()},
        _per_row=per_row,
    )


def intercept_residual(at: Evaluation) -> float:
    total, b = float(at.beta.sum()), at.point.b
    return abs({"free": total, "penalized": b - total, "none": b}[at.instance.intercept])
