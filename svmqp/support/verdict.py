"""The result of an optimality check."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """How accurate a point is, and the name of the rule that limits it."""

    tolerance: float
    """The smallest `tol` at which the point passes; infinite if there is none."""
    limited_by: str


def relative(excess: float, scale: float) -> float:
    """Return the smallest tol with excess ≤ tol·scale, or ∞ if there is none."""
    if excess <= 0:
        return 0.0
    return float(excess / scale) if math.isfinite(excess) and 0 < scale < math.inf else math.inf
