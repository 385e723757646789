"""Solve the KKT equations on a guessed set of free terms, to rounding level."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from svmqp.support.arrays import EPS, TINY, Index, Vector
from svmqp.terms.form import Terms, middle
from svmqp.terms.solver.spaces import Space

# Errors are counted in units of rounding.
SETTLED = 4.0  # an error up to this counts as converged
NEARLY_SETTLED = 1e4  # the free set is right, and only its equations are ill-conditioned
SNAP = 1e-11  # a β this close to a bound, relative to the free ones, is tried on it
SNAPS = 4
WORTH_SNAPPING = 1e3 * SETTLED  # with a larger error the free set itself is wrong
REFINEMENTS, CONTRACTION = 8, 8.0  # at most so many, while each shrinks the correction this much


@dataclass(frozen=True)
class Iterate:
    """The solver's current point."""

    beta: Vector
    w: Vector
    """As the `Space` holds it: weights on features, or coefficients on rows."""
    b: Vector
    step: float
    """The proximal step s reached so far."""
    error: float = np.inf
    """The worst KKT violation, in units of its own rounding error."""


def finish(space: Space, terms: Terms, current: Iterate) -> Iterate:
    """Return the solution of the KKT equations on the free terms, with its KKT error.

    It is optimal if the free set is right. At a degenerate optimum some free terms belong on a
    bound and land a rounding error from it, so they are put on it and the rest solved again.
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
        error = kkt_error(space, terms, current) if inside else np.inf
        attempts.append(replace(current, error=error))
        radius = SNAP * np.abs(current.beta[free]).max(initial=0.0)
        radius += SETTLED * sum_rounding_error(terms, current.beta).max()
        radius = np.minimum(radius, SNAP * (terms.upper - terms.lower))
        low, high = current.beta <= terms.lower + radius, current.beta >= terms.upper - radius
        snapped = np.where(low, terms.lower, np.where(high, terms.upper, current.beta))
        if np.array_equal(snapped, current.beta) or (inside and error > WORTH_SNAPPING):
            break
        current = replace(current, beta=snapped)
    return min(reversed(attempts), key=lambda attempt: max(attempt.error, SETTLED))


def solve_equations(
    space: Space, terms: Terms, current: Iterate, free: Index, rounds: int = REFINEMENTS
) -> Iterate:
    """Return the solution of the free terms' KKT equations, ignoring the bounds.

    It uses iterative refinement, until the corrections stop shrinking.
    """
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
    """Return the iterate with b set in each group that has no free term.

    A free b goes to the middle of its interval, and a penalized one to Σβ.
    """
    unpinned = np.bincount(terms.group[free], minlength=len(current.b)) == 0
    if not unpinned.any():
        return current
    if terms.constrained:
        b = middle(*terms.intercept_range(current.beta, space.scores(current.w)))
    else:
        b = terms.imbalance(current.beta, 0 * current.b) / terms.curvature
    return replace(current, b=np.where(unpinned, b, current.b))


def rebalanced(space: Space, terms: Terms, current: Iterate) -> Iterate:
    """Return `current` with only its sums corrected, for free rows too dependent to solve for."""
    beta = terms.spread_over_free(current.beta)
    current = replace(current, beta=beta, w=space.settle(current.w, beta))
    return replace(current, error=kkt_error(space, terms, current))


def kkt_error(space: Space, terms: Terms, current: Iterate) -> float:
    """Return the worst violation of a KKT condition, in units of its own rounding error."""
    gradient = terms.gradient(current.beta, space.scores(current.w), current.b)
    rounding = noise(terms, current, space.sizes(current.w, current.beta))
    errors = [
        (terms.violations(current.beta, gradient) / rounding).max(),
        (
            np.abs(terms.imbalance(current.beta, current.b))
            / sum_rounding_error(terms, current.beta)
        ).max(),
        space.mismatch(current.w, current.beta),
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def sum_rounding_error(terms: Terms, beta: Vector) -> Vector:
    """Return the rounding error to expect in each group's sum, εΣ|β|."""
    return EPS * (terms.totals(np.abs(beta)) + terms.sum_sizes) + TINY


def noise(terms: Terms, current: Iterate, sizes: Vector) -> Vector:
    """Return the rounding error to expect in each gradient, ε(|t| + |b| + sizes + mean size)."""
    magnitudes = np.abs(terms.target) + np.abs(terms.per_term(current.b)) + sizes + sizes.mean()
    return EPS * magnitudes + TINY
