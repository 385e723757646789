"""Rigorous bounds on the optimum by weak duality, from any point. See docs/mathematics/proofs.md.

Every quantity is a fraction, or a ball that holds its exact value. Only this file, `exact_terms`,
`kernels.balls` and, for a user's kernel, `semidefinite` need to be trusted.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

from flint import arb, fmpq

from svmqp.terms.exact_terms import ExactTerms


def dual_value(terms: ExactTerms, beta: list[fmpq], g: list[arb]) -> arb:
    """Return a lower bound on the optimum, for a β from `terms.feasible` and its scores g."""
    return arb(terms.dual_value(beta, g))


def primal_value(terms: ExactTerms, norm_squared: arb, g: list[arb], b: list[arb]) -> arb:
    """Return an upper bound on the optimum, from b and any w with this ‖w‖² and gᵢ = w·φ(xᵢ)."""
    b = [arb()] * len(b) if terms.curvature is None else b
    f = [g[i] + b[group] for i, group in zip(terms.row, terms.group, strict=True)]
    m = _least_margin(terms, f)
    if not m > 0:
        return arb(math.inf)
    b = [value / m for value in b]
    on_b = dot(b, terms.sums) + dot(b, b) * (terms.curvature or 0) / 2
    losses = (_loss(terms, k, t - f[k] / m) for k, t in enumerate(terms.target))
    return norm_squared / 2 / m / m + on_b + total(losses)


def _least_margin(terms: ExactTerms, f: list[arb]) -> arb:
    """Return an m such that (w, b)/m meets every hard margin. `_loss` verifies that it does."""
    margins = [
        f[k] / t
        for k, t in enumerate(terms.target)
        if t and not terms.ridge[k] and (terms.upper if t > 0 else terms.lower)[k] is None
    ]
    if not margins:
        return arb(1)
    least = reduce(arb.min, margins)
    return (least - 2**10 * (least.rad() + (least / 3).rad())).lower()  # clear of all rounding


def _loss(terms: ExactTerms, k: int, u: arb) -> arb:
    """Return term k's loss: the maximum of βu − ½rβ² within its bounds."""
    lower, upper, ridge = terms.lower[k], terms.upper[k], terms.ridge[k]
    if ridge:
        beta = u / ridge
        beta = beta if lower is None else beta.max(arb(lower))
        beta = beta if upper is None else beta.min(arb(upper))
        return beta * (u - beta * ridge / 2)
    if (upper is None and not u <= 0) or (lower is None and not u >= 0):
        return arb(math.inf)
    return reduce(arb.max, [u * end for end in (lower, upper) if end is not None] or [arb()])


def indefinite_allowance(terms: ExactTerms, beta: list[fmpq], delta: float) -> arb:
    """Return how far the dual can exceed `primal_value` if K is only known to be ≥ −δI.

    It is ½δ‖d‖², where dᵢ is the furthest that row i's coefficient can move within the bounds.
    """
    boxes = zip(beta, terms.lower, terms.upper, strict=True)
    furthest = terms.row_sums([max(value - lower, upper - value) for value, lower, upper in boxes])
    return dot(furthest, furthest) * delta / 2


def total(terms: Iterable[Any]) -> arb:
    return sum(terms, arb())


def dot(left: list[Any], right: list[Any]) -> arb:
    return total(u * v for u, v in zip(left, right, strict=True))


def above(ball: arb) -> float:
    """Return a float64 that is not below any point of the ball."""
    if ball.is_zero():
        return 0.0
    return math.nextafter(float(ball.upper()), math.inf) if ball.is_finite() else math.inf


def below(ball: arb) -> float:
    """Return a float64 that is not above any point of the ball."""
    return 0.0 - above(-ball)
