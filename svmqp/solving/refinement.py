"""Take a rough answer to the limit of float64, in coordinates that suit the arithmetic."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from svmqp.arrays import Vector, centre_of, dense, shifted, stored_entries, used_columns
from svmqp.instance import Instance
from svmqp.point import Point
from svmqp.solving.ascent import ascend, first_step
from svmqp.solving.box import Box, Iterate
from svmqp.solving.first_guess import Guess, sampling_order
from svmqp.solving.monitor import Monitor
from svmqp.solving.shrinking import ascend_shrinking
from svmqp.solving.spaces import FeatureSpace, GramSpace
from svmqp.solving.working_set import SPARE_ROWS, WorkingSets


def refined_point(data: Instance, guess: Guess, monitor: Monitor) -> Point:
    """The optimum, or the best attempt, for an instance with no excluded row."""
    # At tiny C, b is within rounding of the heavier class's label; measure it from there.
    free_b = data.intercept == "free"
    origin = float(np.sign(data.y @ data.weights)) if free_b and not data.hard else 0.0
    box = Box.of(data, origin)
    beta, b = box.clip(guess.point.alpha * data.y), guess.point.b - origin
    w = None
    if data.explicit:
        at, w, b = _refine_weights(data, box, beta, guess.point.w, b, monitor)
    else:
        at = _refine_coefficients(data, box, beta, guess, b, monitor)
        b = at.b
    monitor.record("Newton", data.n, f"KKT error of {at.error:.2g} rounding units")
    return Point(np.abs(at.beta), b + origin, w)


def _refine_coefficients(
    data: Instance, box: Box, beta: Vector, guess: Guess, b: float, monitor: Monitor
) -> Iterate:
    if data.n <= SPARE_ROWS[0]:
        space = GramSpace(data.gram.block(), box.curvature is not None, np.zeros(data.n))
        return ascend(space, box, Iterate(beta, beta, b, first_step(data, space.diagonal)), monitor)
    sets = WorkingSets(data, box, beta, b, monitor)
    return sets.solve(sampling_order(data), guess.known, guess.g)


def _refine_weights(
    data: Instance, box: Box, beta: Vector, start_w: Vector | None, b: float, monitor: Monitor
) -> tuple[Iterate, Vector, float]:
    Z = data.features
    data.require_memory(
        40.0 * stored_entries(Z),
        f"A solve on {data.n:,} × {Z.shape[1]:,} features",
        "Use fewer rows",
    )
    w = np.zeros(Z.shape[1])
    columns = np.arange(Z.shape[1])
    if sp.issparse(Z):
        columns = used_columns(Z) if Z.nnz else columns[:1]
        Z = Z[:, columns]
        Z = dense(Z) if Z.nnz * 4 > np.prod(Z.shape) or np.prod(Z.shape) < 2**17 else Z
    centre = centre_of(Z) if data.intercept == "free" else np.zeros(len(columns))
    space = FeatureSpace.of(shifted(Z, centre))
    first_w = w[columns] if start_w is None else start_w[columns]
    step = first_step(data, space.diagonal, reach=1e3)
    at = Iterate(beta, first_w, b + float(centre @ first_w), step)
    at = ascend_shrinking(space, box, at, monitor)
    w[columns] = at.w
    return at, w, at.b - float(centre @ at.w)
