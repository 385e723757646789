"""The sums in a QP's KKT conditions, in float64 or in balls, each with its rounding error."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from flint import arb
from numpy.typing import NDArray

from svmqp.formulations.standard_form import StandardForm
from svmqp.support.arrays import EPS, ROUNDING, Matrix, Vector
from svmqp.support.extended import LIMB_BITS, from_limbs, precision, rounded

Balls: TypeAlias = NDArray[np.object_]

GUARD_BITS = 128  # beyond the limbs' own, so that summing adds nothing to their rounding
# No relative accuracy can be asked of a 0. A sum that cancels to this share of its magnitudes,
# twice as far as float64 can see, is judged against that share.
VANISHING = EPS**2


@dataclass(frozen=True, eq=False)
class Sums:
    """Each `sizes` is the sum of the magnitudes in a quantity, and `unit` times it is its error."""

    x: Vector
    y: Vector
    Px: Vector
    """Px."""
    gradient: Vector
    """Px + q + Aᵀy."""
    excess: Vector
    """Ax − u."""
    curvature: float
    """xᵀPx."""
    objective: float
    dual_objective: float
    Px_sizes: Vector
    gradient_sizes: Vector
    excess_sizes: Vector
    linear_size: float
    """|q|ᵀ|x| + |u|ᵀ|y|."""
    least_objective: float
    """An objective smaller than this counts as 0."""
    unit: float

    @classmethod
    def in_float64(cls, qp: StandardForm, x: Vector, y: Vector) -> Sums:
        return cls._of(qp, x, y, (qp.P @ x, qp.A @ x, qp.A.T @ y), ROUNDING)

    @classmethod
    def in_balls(cls, qp: StandardForm, x_limbs: Matrix, y_limbs: Matrix) -> Sums:
        bits = LIMB_BITS * max(len(x_limbs), len(y_limbs))
        with precision(bits + GUARD_BITS):
            x, y = balls(x_limbs), balls(y_limbs)
            return cls._of(qp, x, y, (times(qp.P, x), times(qp.A, x), times(qp.A.T, y)), 2.0**-bits)

    @classmethod
    def _of(cls, qp: StandardForm, x: Any, y: Any, products: Any, unit: float) -> Sums:
        Px, Ax, ATy = products
        floats = rounded if x.dtype == object else np.asarray
        x_sizes, y_sizes, A = np.abs(floats(x)), np.abs(floats(y)), abs(qp.A)
        curvature, Px_sizes = x @ Px, abs(qp.P) @ x_sizes
        linear_size = float(np.abs(qp.q) @ x_sizes + np.abs(qp.u) @ y_sizes)
        return cls(
            x=floats(x),
            y=floats(y),
            Px=floats(Px),
            gradient=floats(Px + qp.q + ATy),
            excess=floats(Ax - qp.u),
            curvature=float(curvature),
            objective=float(curvature / 2 + x @ qp.q + qp.offset),
            dual_objective=float(qp.offset - curvature / 2 - y @ qp.u),
            Px_sizes=Px_sizes,
            gradient_sizes=Px_sizes + np.abs(qp.q) + A.T @ y_sizes,
            excess_sizes=A @ x_sizes + np.abs(qp.u),
            linear_size=linear_size,
            least_objective=VANISHING * (abs(qp.offset) + linear_size + float(x_sizes @ Px_sizes)),
            unit=unit,
        )


def balls(limbs: Matrix | Vector) -> Balls:
    """A vector, or its limbs, as balls that NumPy can add and multiply."""
    return np.array(from_limbs(limbs), dtype=object)


def times(matrix: Any, vector: Balls) -> Balls:
    """A sparse float64 matrix times balls, at the current precision."""
    used = np.flatnonzero([not value.is_zero() for value in vector])
    rows, vector = sp.csr_array(matrix[:, used]), vector[used]
    product = np.full(matrix.shape[0], arb(), dtype=object)
    for i in np.flatnonzero(np.diff(rows.indptr)):
        place = slice(rows.indptr[i], rows.indptr[i + 1])
        product[i] = vector[rows.indices[place]].dot(rows.data[place])
    return product
