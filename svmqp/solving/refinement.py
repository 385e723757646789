"""Take a rough answer to the limit of float64."""

from __future__ import annotations

import math
from dataclasses import replace

from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.solving.coordinates import Coordinates
from svmqp.solving.first_guess import Guess, sampling_order
from svmqp.solving.large.shrinking import ascend_shrinking
from svmqp.solving.large.state import State
from svmqp.solving.linear.spaces import GramSpace
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import FEATURE_REACH, ascend, first_step

UNCOMPILED_TERMS = 700  # up to here Newton's method takes less time than Numba's import


def refined_point(data: Instance, guess: Guess, monitor: Monitor) -> Point:
    """The optimum, or the best attempt, for an instance with no excluded row."""
    coordinates = Coordinates(data)
    terms, current = coordinates.terms, coordinates.to_iterate(guess.point)
    f_scale = data.terms.f_scale
    if (features := coordinates.features) is not None:
        current = replace(
            current, step=first_step(terms, f_scale, features.diagonal, FEATURE_REACH)
        )
        current = ascend_shrinking(features, terms, current, monitor)
    elif len(terms) <= UNCOMPILED_TERMS:
        space = GramSpace.of(data)
        current = ascend(
            space, terms, replace(current, step=first_step(terms, f_scale, space.diagonal)), monitor
        )
    else:
        from svmqp.solving.large.working_set import solve_by_working_sets  # it needs Numba

        state, order = State(data, terms, current), sampling_order(data)
        current = solve_by_working_sets(state, order, guess.known, guess.g, monitor)
    if current.error == math.inf and terms.constrained:  # let even a failed attempt be feasible
        current = replace(current, beta=terms.balanced(current.beta, -current.beta))
    if monitor.steps or not monitor.cut_short:
        result = (
            "out of time"
            if monitor.cut_short
            else f"KKT error of {current.error:.2g} rounding units"
        )
        monitor.record(monitor.method, data.n, result)
    return coordinates.to_point(current)
