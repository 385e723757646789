"""Many rows with a kernel: double the sample, and solve each size on its terms near the margin."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from svmqp.solving.block import driver as block
from svmqp.solving.large import choice
from svmqp.solving.large.exact_round import solved_exactly
from svmqp.solving.large.state import State
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.finish import noise
from svmqp.solving.newton.iterate import SETTLED, Iterate
from svmqp.support.arrays import Index, Vector, with_rows, without
from svmqp.support.errors import MemoryLimitError

WHOLE_TERMS = 4200  # up to here one block holds every term, in 140 MB
FIRST_ROWS = 1000  # the smallest sample
SAMPLE_SHARE, EXACT_SHARE = 10, 25  # a working set starts with one term in so many
ROUNDS = 300
ROUGH_GAP = 0.01  # of f's scale: where a rough round stops
LEFTOVER, LAST_LEFTOVER = 0.4, 0.04  # violators per working term that end the rough rounds
DRIFT_UNITS, SINGLE_ROUNDING = 16, 1e-6  # how far `g` is distrusted
HOPELESS = 1e8  # an error, in rounding units, that more rounds will not mend
MOSTLY = 1 / 4  # of a sample's terms
PROJECTED_TERMS, PROJECTION_CAUTION = 2000, 0.85  # from so many free terms, their growth is trusted


def solve_by_working_sets(
    state: State, order: Index, known: int, earlier_g: Vector | None, monitor: Monitor
) -> Iterate:
    """The optimum. β so far takes only the first `known` rows of `order` into account."""
    data, every, free = state.data, np.arange(len(state.g)), []
    if len(every) <= WHOLE_TERMS and choice.can_factor(data, len(every)):
        return solved_exactly(state, choice.by_group(state, every), monitor)
    for halvings in range(max(0, int(math.log2(data.n / max(known, FIRST_ROWS)))), -1, -1):
        size = math.ceil(data.n / 2**halvings)
        state.grow_to(data.by_row(every)[:, order[:size]].ravel())
        working = _first_set(state, data.by_row(every)[:, order[known:size]].ravel(), earlier_g)
        if state.mostly_free and not halvings:
            break  # a rough round would build the same large block as an exact one
        _rough_rounds(state, working, LEFTOVER if halvings else LAST_LEFTOVER, monitor)
        known = size
        free.append(int(state.free.sum()))
        state.mostly_free = free[-1] > MOSTLY * len(state.sample)
        result = "out of time" if monitor.out_of_time else "a rough optimum"
        monitor.record("working sets", size, f"{result}, with {free[-1]:,} free rows")
        if monitor.cut_short:
            return state.iterate
        if len(free) > 2 and free[-1] > PROJECTED_TERMS and state.mostly_free:
            # So many are free, and so steadily more, that it is safe to refuse early.
            growth = min(free[-1] / max(free[-2], 1), free[-2] / max(free[-3], 1), 2)
            count = int(free[-1] * max(PROJECTION_CAUTION * growth, 1) ** halvings)
            choice.require_block(data, count, count, choice.SINGLE_BYTES, "a projected")
    return _exact_rounds(state, monitor)


def _first_set(state: State, fresh: Index, earlier_g: Vector | None) -> Index:
    """The first working set of a larger sample.

    The f found so far predicts the next one well. So fresh terms that it puts inside the margin go
    straight to their bound, and the terms nearest its margin make up for them.
    """
    terms, wanted = state.terms, len(state.sample) // SAMPLE_SHARE
    gradient = terms.gradient(state.beta, state.g if earlier_g is None else earlier_g, state.b)
    working = choice.nearest(state, np.abs(gradient), wanted)
    placed = np.setdiff1d(fresh, working)
    if ((state.beta != 0) & ~state.free).any():  # the bounds are within reach
        beta = with_rows(state.beta, placed, terms.ends(gradient)[placed])
        if np.isfinite(beta).all() and state.can_balance(beta, working):
            state.move_to(beta)
            return working
    if not state.can_balance(state.beta, working):
        state.balance(gradient)
    return choice.chosen(state, wanted)


def _rough_rounds(state: State, working: Index, leftover: float, monitor: Monitor) -> None:
    """Solve each working set roughly, until few terms outside it want to move."""
    for _ in range(ROUNDS):
        # At tiny C all of g is small, and the gap must be too, to tell the terms apart.
        spread, size = 2 * state.g[state.sample].std(), len(state.sample)
        tol = ROUGH_GAP * min(state.data.terms.f_scale or spread, spread)
        gram = state.single if state.mostly_free else state.rough
        part, beta = state.terms.take(working, state.beta), state.beta[working]
        found = block.roughly(gram.square(working), part, beta, state.g[working], tol, monitor)
        state.b = found.b
        state.move_to(with_rows(state.beta, working, found.beta))
        outside = int(np.count_nonzero(without(state.violations, working) > tol / 2))
        monitor.note(f"{size:,} of {len(state.g):,} terms, {outside:,} violators")
        if outside <= leftover * len(working) or monitor.out_of_time:
            return
        working = choice.chosen(state, min(size // SAMPLE_SHARE, 2 * outside))


def _exact_rounds(state: State, monitor: Monitor) -> Iterate:
    """Solve each working set to rounding level, until no term outside it wants to move."""
    outside = 0
    for done in range(ROUNDS):
        wanted = max(2 * outside, (done + 1) * len(state.g) // EXACT_SHARE)
        if not state.can_balance(state.beta, working := choice.chosen(state, wanted)):
            state.balance(state.gradient)
            working = choice.chosen(state, wanted)
        try:
            found = solved_exactly(state, working, monitor)
        except MemoryLimitError:
            if not state.mostly_free:
                raise
            state.mostly_free = False  # this set was sized for float32, and one to factor may fit
            continue
        if len(working) == len(state.g):
            return found
        state.b = found.b
        state.move_to(found.beta)
        outside = _count_violators(state, working)
        monitor.note(f"exact rounds, {outside:,} violators")
        if not outside or found.error > HOPELESS or monitor.out_of_time:
            break
    return replace(state.iterate, error=np.inf if outside else found.error)


def _count_violators(state: State, working: Index) -> int:
    """Outside the working set. Terms that `g` is too coarse to decide are recomputed."""
    distance = np.abs(state.gradient)
    drift = distance[state.free].max(initial=0.0)  # free terms have no gradient of their own
    doubt = DRIFT_UNITS * drift + SINGLE_ROUNDING * np.abs(state.g).max()
    close = np.setdiff1d(np.flatnonzero(distance <= doubt), working)
    state.g[close], sizes = state.double.times(state.beta, close)
    rounding_errors = noise(
        state.terms, state.iterate, with_rows(np.zeros(len(state.g)), close, sizes)
    )
    return int(np.count_nonzero(without(state.violations, working) > SETTLED * rounding_errors))
