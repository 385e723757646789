"""Take a rough answer to the limit of float64."""

from __future__ import annotations

import math
from dataclasses import replace

from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.solving.coordinates import Coordinates
from svmqp.solving.first_guess import Guess, sampling_order
from svmqp.solving.large.shrinking import ascend_shrinking
from svmqp.solving.large.working_set import SPARE_ROWS, WorkingSets
from svmqp.solving.linear.spaces import GramSpace
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import ascend, first_step
from svmqp.solving.newton.iterate import balanced


def refined_point(data: Instance, guess: Guess, monitor: Monitor) -> Point:
    """The optimum, or the best attempt, for an instance with no excluded row."""
    coordinates = Coordinates(data)
    box, at = coordinates.box, coordinates.to_iterate(guess.point)
    if (features := coordinates.features) is not None:
        at = replace(at, step=first_step(data, features.diagonal, reach=1e3))
        at = ascend_shrinking(features, box, at, monitor)
    elif data.n <= SPARE_ROWS[0]:
        space = GramSpace.of(data)
        at = ascend(space, box, replace(at, step=first_step(data, space.diagonal)), monitor)
    else:
        sets = WorkingSets(data, box, at.beta, at.b, monitor)
        at = sets.solve(sampling_order(data), guess.known, guess.g)
    if at.error == math.inf and box.curvature == 0:  # let even a failed attempt be feasible
        at = replace(at, beta=balanced(at.beta, -at.beta))
    if monitor.steps or not monitor.cut_short:
        result = (
            "out of time" if monitor.cut_short else f"KKT error of {at.error:.2g} rounding units"
        )
        monitor.record("Newton", data.n, result)
    return coordinates.to_point(at)
