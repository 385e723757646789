"""Solve one working set to rounding level, by the cheapest means that gets there."""

from __future__ import annotations

from dataclasses import replace

from svmqp.solving.block import driver as block
from svmqp.solving.large.choice import can_factor, require_block
from svmqp.solving.large.state import State
from svmqp.solving.linear.spaces import BYTES_PER_ENTRY, GramSpace
from svmqp.solving.monitor import Monitor
from svmqp.solving.newton.ascent import ascend, first_step
from svmqp.solving.newton.iterate import SETTLED, Iterate
from svmqp.support.arrays import Index, Vector, with_rows, without

UNFACTORED_TERMS = 6000  # a larger set that is mostly free is first tried in float32


def solved_exactly(state: State, working: Index, monitor: Monitor) -> Iterate:
    """The optimum in these terms, with the others held, or else the best attempt."""
    data, gram, size, f_scale = state.data, state.double, len(working), state.data.terms.f_scale
    held, held_sizes = gram.times(without(state.beta, working), working)
    part = state.terms.take(working, state.beta)
    part = replace(part, target=part.target - held)
    found = Iterate(state.beta[working], state.g[working] - held, state.b, 0.0)

    def streamed(beta: Vector) -> tuple[Vector, Vector]:
        g, sizes = gram.symmetric_times(with_rows(0 * state.g, working, beta), working)
        return g, held_sizes + sizes

    def stored(beta: Vector) -> tuple[Vector, Vector]:
        return space.scores(beta), space.sizes(beta, beta)

    def goes_on() -> bool:
        return found.error > SETTLED and not monitor.cut_short

    monitor.switch_to("block descent", size)
    if not can_factor(data, size) or (state.mostly_free and size > UNFACTORED_TERMS):
        found = block.exactly(state.single.square(working), part, found, streamed, f_scale, monitor)
    if goes_on():
        require_block(data, int(part.free(found.beta).sum()), size, BYTES_PER_ENTRY)
        space = GramSpace(gram.square(working), held_sizes, gram.gram.nonnegative)
        start = replace(found, w=space.scores(found.beta))
        found = block.exactly(space.K, part, start, stored, f_scale, monitor)
        if goes_on():  # the set is singular or degenerate
            monitor.switch_to("Newton", size)
            start = replace(found, step=first_step(part, f_scale, space.diagonal))
            found = min(found, ascend(space, part, start, monitor), key=lambda f: f.error)
    beta = with_rows(state.beta, working, found.beta)
    return replace(found, beta=beta, w=beta)
