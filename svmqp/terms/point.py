"""An answer to a problem, and the function f that it defines."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from svmqp.kernels import Linear, Precomputed, Radial
from svmqp.kernels.balls import sparse_times
from svmqp.kernels.gram import require_finite
from svmqp.support.arrays import EPS, Matrix, Rows, Vector
from svmqp.support.errors import NotApplicableError
from svmqp.support.extended import from_limbs, rounded
from svmqp.terms import digits
from svmqp.terms.instance import Instance

BLOCK_ROWS = 8192  # features are written out for this many new rows at a time


@dataclass(frozen=True, eq=False)
class Point:
    """Values for an instance's terms, and f(x) = w·φ(x) + b. Nothing says that it is optimal."""

    beta: Vector
    b: Vector
    """Each group's multiplier, measured from `instance.origin`. The intercept is their mean."""
    w: Vector | None = None
    """Weights on `instance.features`. None means w = Σβₖφ(x_row(k))."""
    xi: Vector | None = None
    """A solver's own slack, for each term. None means the slack that f implies."""
    limbs: tuple[Matrix, Matrix] | None = None
    """β and b with more digits, as in `support.extended`. The fields above are then rounded."""
    plane_limbs: Matrix | None = None
    """The same for a w of its own on explicit features, with the whole intercept after it."""


def intercept(instance: Instance, b: Vector) -> float:
    return float(b.mean() + instance.origin)


def decision(instance: Instance, point: Point, Z: Rows) -> Vector:
    """The decision value on new rows: f, unless the machine makes more of it."""
    extended = point.limbs[0] if point.limbs else point.plane_limbs

    def diagonal() -> Vector:
        require_diagonal(instance)
        return (
            instance.kernel.diagonal(Z) if extended is None else digits.ball_diagonal(instance, Z)
        )

    if extended is None:
        values = instance.machine.decision(
            scores(instance, point, Z) + point.b.mean() + instance.origin, diagonal
        )
    else:
        with digits.working_precision(len(extended)):
            values = rounded(instance.machine.decision(_extended_f(instance, point, Z), diagonal))
    return require_finite(values, np.arange(len(values)))


def require_diagonal(instance: Instance) -> None:
    if isinstance(instance.kernel, Precomputed):
        raise NotApplicableError(
            f"{instance.machine.title} needs K(z, z) of new rows, which K(new, training) does not "
            "hold. Use a callable kernel, or decision_values."
        )


def scores(instance: Instance, point: Point, Z: Rows) -> Vector:
    """w·φ(z), in float64."""
    if point.w is not None and instance.explicit:
        with np.errstate(all="ignore"):
            blocks = (Z[i : i + BLOCK_ROWS] for i in range(0, Z.shape[0], BLOCK_ROWS))
            g = np.concatenate(
                [instance.kernel.explicit_features(rows) @ point.w for rows in blocks]
            )
    else:
        g = instance.kernel.gram(Z, instance.X).times(coefficients(instance, point))[0]
    return g


def _extended_f(instance: Instance, point: Point, Z: Rows) -> Any:
    """In balls, at the working precision."""
    if point.limbs is None:
        *w, b = from_limbs(cast(Matrix, point.plane_limbs))
        features = sp.csr_array(instance.kernel.explicit_features(Z))
        return np.array(sparse_times(features, w, lambda rows: None)) + b
    beta, multipliers = point.limbs
    limbs, step = len(beta), max(BLOCK_ROWS, instance.n)
    # With K ≤ 1, double-double is enough if it leaves f right to the last bit of the margin.
    rounding = digits.unit_roundoff(2) * np.abs(beta[0]).sum()
    if isinstance(instance.kernel, Radial) and rounding < EPS * instance.terms.f_scale:
        limbs = 2
    coef = instance.row_sums(np.array(from_limbs(beta))).tolist()
    blocks = (Z[i : i + step] for i in range(0, Z.shape[0], step))
    parts = [digits.scores(instance, coef, limbs, rows, lambda rows: None) for rows in blocks]
    return np.concatenate(parts) + (np.mean(from_limbs(multipliers)) + instance.origin)


def coefficients(instance: Instance, point: Point) -> Vector:
    """c with w = Σcᵢφ(xᵢ), for a kernel without explicit features."""
    return instance.row_sums(point.beta) if point.w is None else instance.expansion(point.w)


def to_plane(kernel: Linear, w_features: Any, b: Any) -> tuple[Any, Any]:
    """The (w, b) with f(x) = w·x + b, from weights on φ(x) = (√γ x, √offset)."""
    if kernel.offset:
        w_features, b = w_features[:-1], b + math.sqrt(kernel.offset) * w_features[-1]
    return math.sqrt(kernel.gamma) * w_features, b


def from_plane(kernel: Linear, intercept: str, w: Vector, b: float) -> tuple[Vector, float]:
    """The inverse of `to_plane`. The constant is split in the way that costs least."""
    w_features = w / math.sqrt(kernel.gamma)
    if not kernel.offset:
        return w_features, b
    share = {"free": 0.0, "none": 1.0, "penalized": kernel.offset / (1 + kernel.offset)}[intercept]
    return np.append(w_features, share * b / math.sqrt(kernel.offset)), (1 - share) * b
