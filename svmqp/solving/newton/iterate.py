"""Where refinement stands."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from svmqp.support.arrays import Vector

# Errors are counted in units of rounding.
SETTLED = 4.0  # up to here an error is no error
NEARLY_SETTLED = 1e4  # the free set is right, and only its equations are ill-conditioned


@dataclass(frozen=True)
class Iterate:
    beta: Vector
    w: Vector
    """In the space's own terms: weights on features, or coefficients on rows."""
    b: Vector
    step: float
    """The proximal step s reached so far."""
    error: float = np.inf
    """The worst KKT violation, in units of its own rounding error."""
