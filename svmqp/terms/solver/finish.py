"""Solve the KKT equations for a guessed set of free rows, to the last bit."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from svmqp.support.arrays import EPS, TINY, Index, Vector
from svmqp.terms.form import Terms, middle
from svmqp.terms.solver.spaces import Space

# Errors are counted in units of rounding.
SETTLED = 4.0  # up to here an error is no error
NEARLY_SETTLED = 1e4  # the free set is right, and only its equations are ill-conditioned
SNAP = 1e-11  # a β this close to a bound, relative to the free ones, is tried on it
SNAPS = 4
WORTH_SNAPPING = 1e3 * SETTLED  # with a larger error the free set itself is wrong
REFINEMENTS, CONTRACTION = 8, 8.0  # at most so many, while each shrinks the correction this much


@dataclass(frozen=True)
class Iterate:
    beta: Vector
    w: Vector
    """In the space's own terms: weights on features, or coefficients on rows."""
    b: Vector
    step: float
    """The proximal step s reached so far."""
    error: float = np.inf
    """The worst KKT violation, in units of its own rounding error."""


def finish(space: Space, terms: Terms, current: Iterate) -> Iterate:
    """The exact point for the free terms, with its error. It is optimal if they are right.

    At a degenerate optimum some free rows belong on a bound, and land a rounding error from it.
    """
    attempts = []
    for _ in range(SNAPS):
        free = np.flatnonzero(terms.free(current.beta))
        if len(free):
            current = solve_equations(space, terms, current, free)
        else:  # β fixes w
            current = replace(current, w=space.combine(current.beta, carefully=True))
        current = _with_unpinned_intercepts(space, terms, current, free)
        inside = np.array_equal(terms.clip(current.beta), current.beta)
        attempts.append(
            replace(current, error=kkt_error(space, terms, current) if inside else np.inf)
        )
        reach = (
            SNAP * np.abs(current.beta[free]).max(initial=0.0)
            + SETTLED * sum_noise(terms, current.beta).max()
        )
        reach = np.minimum(reach, SNAP * (terms.upper - terms.lower))
        low, high = current.beta <= terms.lower + reach, current.beta >= terms.upper - reach
        snapped = np.where(low, terms.lower, np.where(high, terms.upper, current.beta))
        if np.array_equal(snapped, current.beta) or (
            inside and attempts[-1].error > WORTH_SNAPPING
        ):
            break
        current = replace(current, beta=snapped)
    return min(reversed(attempts), key=lambda attempt: max(attempt.error, SETTLED))


def rebalanced(space: Space, terms: Terms, current: Iterate) -> Iterate:
    """`current` with only its sum corrected, for free rows too nearly dependent to solve for."""
    room = np.minimum(current.beta - terms.lower, terms.upper - current.beta)
    beta = current.beta
    if terms.constrained and room.any():
        shares = terms.imbalance(beta, current.b) / np.maximum(terms.totals(room), TINY)
        beta = terms.clip(beta - np.where(room > 0, terms.per_term(shares) * room, 0.0))
    current = replace(current, beta=beta, w=space.settle(current.w, beta))
    return replace(current, error=kkt_error(space, terms, current))


def kkt_error(space: Space, terms: Terms, current: Iterate) -> float:
    """The worst violation of a KKT condition, in units of its own rounding error."""
    gradient = terms.gradient(current.beta, space.scores(current.w), current.b)
    errors = [
        (
            terms.violations(current.beta, gradient)
            / noise(terms, current, space.sizes(current.w, current.beta))
        ).max(),
        (np.abs(terms.imbalance(current.beta, current.b)) / sum_noise(terms, current.beta)).max(),
        space.mismatch(current.w, current.beta),
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def sum_noise(terms: Terms, beta: Vector) -> Vector:
    """The rounding error to expect in each group's sum."""
    return EPS * (terms.totals(np.abs(beta)) + terms.sum_sizes) + TINY


def noise(terms: Terms, current: Iterate, sizes: Vector) -> Vector:
    """The rounding error to expect in each row's gradient."""
    return (
        EPS * (np.abs(terms.target) + np.abs(terms.per_term(current.b)) + sizes + sizes.mean())
        + TINY
    )


def solve_equations(
    space: Space, terms: Terms, current: Iterate, free: Index, rounds: int = REFINEMENTS
) -> Iterate:
    """Iterative refinement, until the corrections stop shrinking."""
    system = space.system(terms, free, terms.ridge[free], final=True)
    beta, w, b = current.beta.copy(), current.w, current.b
    previous = np.inf
    for _ in range(rounds):
        r_w = space.combine(beta, carefully=True) - w
        r_f = terms.gradient(beta, space.scores(w), b)[free]
        dw, dbeta, db = system(r_w, r_f, terms.imbalance(beta, b))
        beta[free] += dbeta
        w, b = space.settle(w + dw, beta), b + db
        size = np.abs(dbeta).max()
        if not size < previous / CONTRACTION:
            break
        previous = size
    return Iterate(beta, w, b, current.step)


def _with_unpinned_intercepts(space: Space, terms: Terms, current: Iterate, free: Index) -> Iterate:
    """In a group with no free term, a free b goes to the middle of what the terms allow."""
    unpinned = np.bincount(terms.group[free], minlength=len(current.b)) == 0
    if not unpinned.any():
        return current
    if terms.constrained:
        b = middle(*terms.intercept_range(current.beta, space.scores(current.w)))
    else:
        b = terms.imbalance(current.beta, 0 * current.b) / terms.curvature
    return replace(current, b=np.where(unpinned, b, current.b))
