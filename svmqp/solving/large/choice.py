"""Which terms go into a working set, and how many the memory allows."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.solving.large.state import State
from svmqp.solving.linear.spaces import BYTES_PER_ENTRY
from svmqp.support.arrays import Index, Vector

FEWEST_SPARE, MOST_SPARE = 700, 5000  # a working set holds the free terms and so many others
SPARE_PER_FREE, SPARE_IF_MOSTLY_FREE = 0.6, 0.3
NEARLY_ALL = 0.7  # of the sample: then all of it costs less than a second round would
VIOLATOR_SHARE = 0.4  # of the spare places, for each direction
SINGLE_BYTES = 4.5  # per entry of a block that is kept in float32 and never factored


def chosen(state: State, wanted: int) -> Index:
    """The free terms, the worst violators, and the terms nearest the margin."""
    gradient, groups = state.gradient, len(state.b)
    violations, distance = state.violations * ~state.free, np.abs(gradient)
    places = None if state.mostly_free else int(VIOLATOR_SHARE * _spare(state, wanted) / groups)
    for sign, group in product((1, -1), range(groups)):  # or a sum would let nothing move
        pull = violations * ((sign * gradient > 0) & (state.terms.group == group))
        worst = np.argsort(-pull)[:places]
        distance[worst[pull[worst] > 0]] = -1.0
    return nearest(state, distance, wanted)


def nearest(state: State, distance: Vector, wanted: int) -> Index:
    free = int(state.free.sum())
    require_block(state.data, free, free + FEWEST_SPARE, SINGLE_BYTES)
    ranking = np.argsort(np.where(state.free, -np.inf, distance)[state.sample])
    return by_group(state, state.sample[ranking[: free + _spare(state, wanted)]])


def by_group(state: State, places: Index) -> Index:
    return places[np.lexsort((places, state.terms.group[places]))]


def can_factor(data: Instance, terms: int) -> bool:
    return BYTES_PER_ENTRY * terms**2 <= data.memory_limit


def require_block(
    data: Instance, free: int, terms: int, per_entry: float, certainty: str = "about"
) -> None:
    data.require_memory(
        per_entry * min(terms, len(data.terms)) ** 2,
        f"A kernel solve with {certainty} {free:,} free support vectors",
        "Leave fewer rows free, with a wider kernel, a smaller C or fewer rows",
    )


def _spare(state: State, wanted: int) -> int:
    free, limit = int(state.free.sum()), state.data.memory_limit
    if state.mostly_free:
        joining = int(np.count_nonzero((state.violations > 0) & ~state.free))
        spare = joining + SPARE_IF_MOSTLY_FREE * (free + joining)
        spare = len(state.sample) if free + spare > NEARLY_ALL * len(state.sample) else spare
    else:
        spare = min(max(wanted, SPARE_PER_FREE * free), MOST_SPARE)
    per_entry = SINGLE_BYTES if state.mostly_free else BYTES_PER_ENTRY
    return int(max(min(spare, math.sqrt(limit / per_entry) - free), FEWEST_SPARE))
