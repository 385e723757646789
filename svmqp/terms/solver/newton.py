"""The proximal-point method on the dual, each step solved by semismooth Newton in (w, b).

A step of length s from βₖ sets β = clip((βₖ + s(target − f))/(1 + s·ridge)), where f minimises a
convex, piecewise quadratic function with gradient (w − Σβᵢφᵢ, ρb − Σβ). See Niu, Wang, Tang,
Wang and Song, arXiv:1910.01312.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.support.arrays import EPS, Mask, Vector, line_search, with_rows
from svmqp.support.monitor import Monitor
from svmqp.terms.form import Terms
from svmqp.terms.solver.finish import (
    NEARLY_SETTLED,
    SETTLED,
    Iterate,
    finish,
    kkt_error,
    rebalanced,
    sum_rounding_error,
)
from svmqp.terms.solver.spaces import FeatureSpace, Space

NEWTON_STEPS = 60  # per proximal step
SLOPPINESS = 0.1  # stop once Newton's decrement is this share of the proximal term
FULL_STEP = 1e-3  # a line search this close to 1 has found Newton's own step
PROXIMAL_STEPS = 120
PATIENCE = 6  # steps without a better attempt, once the best is close to rounding level
EXHAUSTIONS = 12  # proximal steps that Newton could not finish: rounding is leading it astray
STEADY = 200  # the free set is worth finishing when at most one term in this many has changed
LARGEST_GRAM_STEP, LARGEST_FEATURE_STEP = (
    10.0,
    1e3,
)  # the first step times K; features solve stiffer systems
GROWTH_IF_EASY, GROWTH, GROWTH_IF_HARD = 25.0, 5.0, 1.5
NOISE_SHARE = 1e-3  # of β, that rounding in f may move in one step
FEW_ROWS = 1500  # below this a step's cost is all overhead
REACH = 2.0  # keep the rows within this many times the last step's movement of the margin
WORTH_SHRINKING, STILL_WORTH_IT = 0.5, 0.7  # shares of the rows that are kept


def ascend(space: Space, terms: Terms, current: Iterate, monitor: Monitor) -> Iterate:
    """Return the optimum of `terms`, or the best attempt; its `error` tells which.

    It takes ever longer proximal steps, and tries `finish` whenever the free set stops changing.
    """
    best, stalled = replace(current, beta=terms.clip(current.beta), error=np.inf), 0
    exhausted = 0
    for _ in range(PROXIMAL_STEPS):
        after, newton_steps = proximal_step(space, terms, current, monitor)
        if not (np.isfinite(after.w).all() and np.isfinite(after.beta).all()):
            break
        free = terms.free(after.beta)
        changes = int(np.count_nonzero(free != terms.free(current.beta)))
        current = replace(after, step=next_step(space, terms, after, newton_steps))
        if is_steady(changes, free) or current.step <= after.step:
            attempt = finish(space, terms, current)
            if attempt.error > SETTLED and current.step <= after.step:
                attempt = min(attempt, rebalanced(space, terms, current), key=lambda a: a.error)
            hopeless = best.error < NEARLY_SETTLED or current.step <= after.step
            stalled = stalled + 1 if hopeless and not attempt.error < best.error / 2 else 0
            best = attempt if attempt.error < best.error else best
        if best.error == np.inf:
            best = current
        exhausted += newton_steps == NEWTON_STEPS
        gave_up = stalled > PATIENCE or exhausted > EXHAUSTIONS
        if best.error <= SETTLED or gave_up or monitor.out_of_time:
            break
    return best


def proximal_step(
    space: Space, terms: Terms, current: Iterate, monitor: Monitor
) -> tuple[Iterate, int]:
    """Return the next iterate, and the number of Newton steps that it took."""
    step = current.step * terms.weight
    regularisation = terms.ridge + 1 / step
    penalty = 1 / regularisation
    w, b = current.w, current.b
    unclipped = current.beta + penalty * terms.gradient(current.beta, space.scores(w), b)
    beta = terms.clip(unclipped)
    for count in range(1, NEWTON_STEPS + 1):  # noqa: B007
        free = np.flatnonzero(terms.free(unclipped))
        r_w, r_b = space.combine(beta) - w, terms.imbalance(beta, b)
        # With no free term, a group's sum can only be met by moving its b past a kink.
        stuck = np.bincount(terms.group[free], minlength=len(b)) == 0
        stuck &= terms.constrained & (np.abs(r_b) > SETTLED * sum_rounding_error(terms, beta))
        if stuck.any():
            dw, db = np.zeros_like(w), stuck * r_b / current.step
        elif len(free) == 0:
            dw, db = r_w, r_b / (terms.curvature or np.inf)
        else:
            system = space.system(terms, free, regularisation[free], final=False)
            dw, _, db = system(r_w, np.zeros(len(free)), r_b)
        dg = space.scores(dw)
        decrement = space.inner(dw, dg, r_w) + float(db @ r_b)
        if not decrement > 0:
            break
        curvature = max(space.inner(dw, dg, dw), 0.0)
        if db.any():
            curvature += terms.curvature * float(db @ db)
        df = dg + terms.per_term(db)
        t = line_search(unclipped, terms.lower, terms.upper, df, penalty, decrement, curvature)
        w, b = w + t * dw, b + t * db
        unclipped = unclipped - t * penalty * df
        beta = terms.clip(unclipped)
        monitor.count_step()
        same_rows = np.array_equal(free, np.flatnonzero(terms.free(unclipped)))
        if stuck.any():
            continue
        if (same_rows and abs(t - 1) < FULL_STEP) or monitor.out_of_time:
            break
        if max(t, 1) * decrement <= SLOPPINESS * np.sum((beta - current.beta) ** 2 / step):
            break
    return Iterate(beta, w, b, current.step), count


def first_step(
    terms: Terms, f_scale: float, diagonal: Vector, limit: float = LARGEST_GRAM_STEP
) -> float:
    """Return the first proximal step, min(C/f_scale, limit/K), for the mean C and mean diagonal.

    The first smooths the loss over the scale of f. The second suits a hard margin, where β ~ 1/K.
    """
    costs = np.minimum(terms.upper - terms.lower, 0.5 / terms.ridge)
    return float(min(costs.mean() / np.float64(f_scale), limit / (np.mean(diagonal) or 1.0)))


def next_step(space: Space, terms: Terms, current: Iterate, newton_steps: int) -> float:
    """Return a longer proximal step, capped where rounding in f would swamp β.

    It grows faster if the last one took few Newton steps.
    """
    growth = {1: GROWTH_IF_EASY, NEWTON_STEPS: GROWTH_IF_HARD}.get(newton_steps, GROWTH)
    noise = EPS * np.median(
        np.abs(terms.target) + np.abs(current.b).max() + space.sizes(current.w, current.beta)
    )
    ceiling = NOISE_SHARE * np.abs(current.beta).max() / noise
    return float(min(current.step * growth, ceiling)) if ceiling > 0 else current.step * growth


def is_steady(changes: int, free: Mask) -> bool:
    """Whether so few terms entered or left the free set that its equations are worth solving."""
    return bool(changes <= free.sum() // STEADY)


def ascend_shrinking(
    space: FeatureSpace, terms: Terms, current: Iterate, monitor: Monitor
) -> Iterate:
    """Return what `ascend` does, but shrink: set aside the rows that have settled at a bound."""
    if len(current.beta) <= FEW_ROWS:
        return ascend(space, terms, current, monitor)
    f = space.scores(current.w) + terms.per_term(current.b)
    for _ in range(PROXIMAL_STEPS):
        monitor.note(f"{len(f):,} rows in play")
        before, f_before = current, f
        current, newton_steps = proximal_step(space, terms, current, monitor)
        current = replace(current, step=next_step(space, terms, current, newton_steps))
        g = space.scores(current.w)
        f = g + terms.per_term(current.b)
        gradient, free = terms.gradient(current.beta, g, current.b), terms.free(current.beta)
        radius = REACH * float(np.sqrt(np.mean((f - f_before) ** 2)))
        near = free | (terms.violations(current.beta, gradient) > 0) | (np.abs(gradient) <= radius)
        if monitor.out_of_time or not np.isfinite(radius):
            break
        if free.any() and near.mean() <= WORTH_SHRINKING:
            return _ascend_near(space, terms, current, near, radius, monitor)
        if is_steady(int(np.count_nonzero(free != terms.free(before.beta))), free):
            break
    return ascend(space, terms, current, monitor)


def _ascend_near(
    space: FeatureSpace, terms: Terms, current: Iterate, near: Mask, radius: float, monitor: Monitor
) -> Iterate:
    """Return the optimum, solving on the `near` rows and adding others that violate KKT."""
    step = current.step
    while near.mean() <= STILL_WORTH_IT:
        rows = np.flatnonzero(near)
        part = Iterate(current.beta[rows], current.w, current.b, step)
        part = ascend_shrinking(*space.restrict(terms, rows, current.beta), part, monitor)
        whole = replace(part, beta=with_rows(current.beta, rows, part.beta))
        whole = replace(whole, error=kkt_error(space, terms, whole))
        if whole.error <= max(SETTLED, min(2 * part.error, NEARLY_SETTLED)) or monitor.out_of_time:
            return whole
        gradient = terms.gradient(whole.beta, space.scores(whole.w), whole.b)
        admitted = ~near & (terms.violations(whole.beta, gradient) > 0)
        if part.error > NEARLY_SETTLED or not admitted.any():
            break  # the rows set aside were not to blame, or left the rest no solution
        current, near = whole, near | admitted | (np.abs(gradient) <= radius)
    return ascend(space, terms, replace(current, step=step), monitor)
