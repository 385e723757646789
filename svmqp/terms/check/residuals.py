"""The six KKT residuals that results report. Optimality is decided in `rules`, not here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np

from svmqp.support.arrays import Vector, read_only
from svmqp.terms.check.evaluation import Evaluation


@dataclass(frozen=True)
class KKTResiduals:
    """The largest absolute violation of each condition; all are ≥ 0.

    The formulas are the classifier's. Another machine's have its own margins, sums and bounds.
    """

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
        """Return the six residuals by name."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def max(self) -> float:
        return float(np.max(list(self.to_dict().values())))


def kkt_residuals(answer: Evaluation) -> KKTResiduals:
    """Return the answer's residuals, in the units of the machine's own objective."""
    terms, point, xi, signs = answer.terms, answer.point, answer.xi, answer.slack_signs
    alpha, cap = signs * point.beta, signs * terms.ends(signs)
    surplus = (xi - signs * answer.deviations) * terms.included
    with np.errstate(all="ignore"):
        slack = np.where(
            answer.has_kink, (cap - alpha) * xi, np.minimum(xi / terms.ridge, cap) - alpha
        )
    scale = answer.instance.machine.objective_scale
    surplus, xi, slack = scale * surplus, scale * xi, scale * slack
    per_term = {
        "primal_feasibility": np.maximum(np.maximum(-surplus, -xi), 0),
        "dual_feasibility": np.abs(point.beta - terms.clip(point.beta)),
        "complementarity_margin": np.abs(alpha * surplus),
        "complementarity_slack": np.where(terms.hard, 0.0, np.abs(slack)),
    }
    per_row = {name: answer.instance.by_row(v).max(axis=0) + 0.0 for name, v in per_term.items()}
    return KKTResiduals(
        stationarity_w=0.0 if point.w is None else np.abs(point.w - answer.w_of_beta).max().item(),
        stationarity_b=float(answer.imbalance.max()),
        **{name: float(values.max()) for name, values in per_row.items()},
        _per_row=per_row,
    )
