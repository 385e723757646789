"""Take a rough answer to the limit of float64, in coordinates that suit the arithmetic."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from svmqp.arrays import Vector, centre_of, dense, shifted, used_columns
from svmqp.instance import Instance
from svmqp.point import Point
from svmqp.solving.ascent import ascend
from svmqp.solving.box import Box, Iterate
from svmqp.solving.monitor import Monitor
from svmqp.solving.spaces import FeatureSpace, GramSpace


def refine(data: Instance, start: Point, monitor: Monitor) -> Point:
    """The optimum, or the best attempt, for an instance with no excluded row."""
    # At tiny C, b is within rounding of the heavier class's label; measure it from there.
    free_b = data.intercept == "free"
    origin = float(np.sign(data.y @ data.weights)) if free_b and not data.hard else 0.0
    box = Box.of(data, origin)
    beta = box.clip(start.alpha * data.y)
    b = start.b - origin
    if data.explicit:
        at, w, b = _refine_weights(data, box, beta, start.w, b, monitor)
    else:
        space = GramSpace(data.gram.block(), np.zeros(data.n))
        at = ascend(space, box, Iterate(beta, beta, b, first_step(data, space.diagonal)), monitor)
        w, b = None, at.b
    monitor.record("Newton", data.n, f"KKT error of {at.error:.2g} rounding units")
    return Point(np.abs(at.beta), float(b + origin), w)


def first_step(data: Instance, diagonal: Vector, reach: float = 10.0) -> float:
    """C smooths the hinge over the margin's own height; a hard margin's α scale like 1/K."""
    return float(min(data.C * data.weights.mean(), reach / (np.mean(diagonal) or 1.0)))


def _refine_weights(
    data: Instance, box: Box, beta: Vector, start_w: Vector | None, b: float, monitor: Monitor
) -> tuple[Iterate, Vector, float]:
    Z = data.features
    w = np.zeros(Z.shape[1])
    columns = np.arange(Z.shape[1])
    if sp.issparse(Z):
        columns = used_columns(Z) if Z.nnz else columns[:1]
        Z = Z[:, columns]
        Z = dense(Z) if Z.nnz * 4 > np.prod(Z.shape) or np.prod(Z.shape) < 2**17 else Z
    centre = centre_of(Z) if data.intercept == "free" else np.zeros(len(columns))
    space = FeatureSpace.of(shifted(Z, centre))
    first_w = w[columns] if start_w is None else start_w[columns]
    first = Iterate(
        beta, first_w, b + float(centre @ first_w), first_step(data, space.diagonal, 1e3)
    )
    at = ascend(space, box, first, monitor)
    w[columns] = at.w
    return at, w, at.b - float(centre @ at.w)
