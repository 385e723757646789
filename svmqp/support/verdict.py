"""What a check says of an answer."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    tolerance: float
    """The smallest `tol` at which the point passes; infinite if there is none."""
    limited_by: str


def relative(excess: float, scale: float) -> float:
    """The smallest tol with excess ≤ tol·scale."""
    if excess <= 0:
        return 0.0
    return float(excess / scale) if math.isfinite(excess) and 0 < scale < math.inf else math.inf
