"""What `certify` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from svmqp.support.report import Report, Reported


@dataclass(frozen=True, repr=False)
class Certificate(Reported):
    """lower ≤ optimum ≤ upper, whatever the rounding, for the problem that `statement` names."""

    lower: float
    upper: float
    w_distance: float
    """A bound on ‖w − w*‖. With a kernel, w is Σ dual_coefᵢ·φ(xᵢ), or a Model's `w_features`."""
    statement: str

    @property
    def relative_gap(self) -> float:
        size = max(abs(self.upper), abs(self.lower)) or 1.0
        return (self.upper - self.lower) / size if size < math.inf else math.inf

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"relative_gap": self.relative_gap}

    def _report(self) -> Report:
        lines = [
            ("lower", repr(self.lower)),
            ("upper", repr(self.upper)),
            ("relative gap", f"{self.relative_gap:.1e}"),
            ("‖w − w*‖ at most", f"{self.w_distance * 1.05:.1e}"),  # printing must not round down
            ("proven for", self.statement),
        ]
        return Report("Proven bounds on the optimum", {"": lines})
