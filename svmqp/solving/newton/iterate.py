"""The one problem that refinement sees, whatever the formulation and the variant."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.support.arrays import Index, Mask, Vector

INTERCEPT_CURVATURE = {"free": 0.0, "penalized": 1.0, "none": None}


@dataclass(frozen=True)
class Box:
    """maximise target·β − ½‖Σβᵢφᵢ‖² − ½Σridgeᵢβᵢ² over lower ≤ β ≤ upper.

    The intercept obeys curvature·b = Σβ + held_sum, so curvature 0 is the sum constraint.
    With curvature None there is no intercept.
    """

    target: Vector
    lower: Vector
    upper: Vector
    ridge: Vector
    relative_step: Vector
    """Each row's proximal step, relative to the others'."""
    curvature: float | None
    held_sum: float = 0.0
    """Σβ over rows held fixed outside this problem."""
    held_size: float = 0.0
    """Σ|β| over the same rows."""

    @classmethod
    def of(cls, data: Instance, origin: float = 0.0) -> Box:
        """An SVM's dual in β = αy, with b measured from `origin`."""
        return cls(
            target=data.y - origin,
            lower=np.where(data.y > 0, 0.0, -data.upper),
            upper=np.where(data.y > 0, data.upper, 0.0),
            ridge=data.ridge,
            relative_step=np.ones(data.n) if data.hard else data.weights / data.weights.mean(),
            curvature=INTERCEPT_CURVATURE[data.intercept],
        )

    def take(self, rows: Index, beta: Vector) -> Box:
        """The problem in `rows`, with the other rows held at β."""
        held = without(beta, rows)
        return replace(
            self,
            **{
                k: getattr(self, k)[rows]
                for k in ("target", "lower", "upper", "ridge", "relative_step")
            },
            held_sum=self.held_sum + held.sum(),
            held_size=self.held_size + np.abs(held).sum(),
        )

    def clip(self, beta: Vector) -> Vector:
        return np.minimum(np.maximum(beta, self.lower), self.upper)

    def free(self, beta: Vector) -> Mask:
        return (beta > self.lower) & (beta < self.upper)

    def imbalance(self, beta: Vector, b: float) -> float:
        """The residual of the intercept's condition."""
        if self.curvature is None:
            return 0.0
        return float(beta.sum() + self.held_sum - self.curvature * b)

    def gradient(self, beta: Vector, f: Vector) -> Vector:
        return self.target - f - self.ridge * beta

    def violations(self, beta: Vector, gradient: Vector) -> Vector:
        """The gradient's size on the rows that could follow it, and 0 on the others."""
        return np.maximum(gradient * (beta < self.upper), -gradient * (beta > self.lower))


@dataclass(frozen=True)
class Iterate:
    beta: Vector
    w: Vector
    """In the space's own terms: weights on features, or coefficients on rows."""
    b: float
    step: float
    """The proximal step s reached so far."""
    error: float = np.inf
    """The worst KKT violation, in units of its own rounding error."""


def without(values: Vector, rows: Index) -> Vector:
    rest = values.copy()
    rest[rows] = 0.0
    return rest


def with_rows(values: Vector, rows: Index, part: Vector) -> Vector:
    merged = values.copy()
    merged[rows] = part
    return merged


def balanced(beta: Vector, gradient: Vector) -> Vector:
    """Σβ = 0, by releasing rows of the heavier sign, those that gain least first."""
    sign = np.sign(beta.sum())
    rows = np.flatnonzero(sign * beta > 0)
    rows = rows[np.argsort(sign * gradient[rows])]
    amounts = np.abs(beta[rows])
    return with_rows(beta, rows, sign * np.clip(np.cumsum(amounts) - abs(beta.sum()), 0, amounts))
