"""Solve the KKT equations for a guessed set of free rows, to the last bit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.solving.linear.spaces import Space
from svmqp.solving.newton.iterate import Box, Iterate
from svmqp.support.arrays import EPS, Index, Vector

ROUNDING = 4.0  # an error up to this many rounding units is no error
SNAP = 1e-11  # a β this close to a bound, relative to the free ones, is tried on it


def finish(space: Space, box: Box, at: Iterate) -> Iterate:
    """The exact point for `at`'s free rows, with its error. It is optimal if the guess was right.

    At a degenerate optimum some free rows belong on a bound, and land a rounding error from it.
    """
    attempts = []
    for _ in range(4):
        free = np.flatnonzero(box.free(at.beta))
        at = solve_equations(space, box, at, free) if len(free) else _no_free_row(space, box, at)
        inside = np.array_equal(box.clip(at.beta), at.beta)
        attempts.append(replace(at, error=kkt_error(space, box, at) if inside else np.inf))
        reach = SNAP * np.abs(at.beta[free]).max(initial=0.0) + ROUNDING * _sum_noise(box, at)
        reach = np.minimum(reach, SNAP * (box.upper - box.lower))
        low, high = at.beta <= box.lower + reach, at.beta >= box.upper - reach
        snapped = np.where(low, box.lower, np.where(high, box.upper, at.beta))
        if np.array_equal(snapped, at.beta) or (inside and attempts[-1].error > 1e3 * ROUNDING):
            break
        at = replace(at, beta=snapped)
    return min(reversed(attempts), key=lambda attempt: max(attempt.error, ROUNDING))


def rebalanced(space: Space, box: Box, at: Iterate) -> Iterate:
    """`at` with only its sum corrected, for free rows too nearly dependent to solve for."""
    room = np.minimum(at.beta - box.lower, box.upper - at.beta)
    beta = at.beta
    if box.curvature == 0 and room.any():
        beta = box.clip(beta - box.imbalance(beta, at.b) * room / room.sum())
    at = replace(at, beta=beta, w=space.settle(at.w, beta))
    return replace(at, error=kkt_error(space, box, at))


def kkt_error(space: Space, box: Box, at: Iterate) -> float:
    """The worst violation of a KKT condition, in units of its own rounding error."""
    gradient = box.gradient(at.beta, space.scores(at.w) + at.b)
    errors = [
        (box.violations(at.beta, gradient) / noise(box, at, space.sizes(at.w, at.beta))).max(),
        abs(box.imbalance(at.beta, at.b)) / _sum_noise(box, at),
        space.mismatch(at.w, at.beta),
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def _sum_noise(box: Box, at: Iterate) -> float:
    return float(EPS * (np.abs(at.beta).sum() + box.held_size) + 1e-300)


def noise(box: Box, at: Iterate, sizes: Vector) -> Vector:
    """The rounding error to expect in each row's gradient."""
    return EPS * (np.abs(box.target) + abs(at.b) + sizes + sizes.mean()) + 1e-300


def solve_equations(space: Space, box: Box, at: Iterate, free: Index, rounds: int = 8) -> Iterate:
    """Iterative refinement, until the corrections stop shrinking."""
    system = space.system(free, box.ridge[free], box.curvature, final=True)
    beta, w, b = at.beta.copy(), at.w, at.b
    previous = np.inf
    for _ in range(rounds):
        r_w = space.combine(beta, carefully=True) - w
        r_f = box.gradient(beta, space.scores(w) + b)[free]
        dw, dbeta, db = system(r_w, r_f, box.imbalance(beta, b))
        beta[free] += dbeta
        w, b = space.settle(w + dw, beta), b + db
        size = np.abs(dbeta).max()
        if not size < previous / 8:
            break
        previous = size
    return Iterate(beta, w, b, at.step)


def _no_free_row(space: Space, box: Box, at: Iterate) -> Iterate:
    """β fixes w. A free intercept goes to the middle of what the rows allow."""
    w = space.combine(at.beta, carefully=True)
    if box.curvature != 0:
        b = box.imbalance(at.beta, 0.0) / (box.curvature or 1.0)
    else:
        kinks = box.gradient(at.beta, space.scores(w))
        ends = [kinks[at.beta < box.upper].max(initial=-np.inf)]
        ends.append(kinks[at.beta > box.lower].min(initial=np.inf))
        finite = [end for end in ends if np.isfinite(end)] or [at.b]
        b = float(np.mean(finite))
    return Iterate(at.beta, w, b, at.step)
