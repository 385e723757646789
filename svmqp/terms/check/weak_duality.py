"""The checker: bounds on the optimum from any numbers at all. docs/proofs.md has the proof.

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
    """A lower bound on the optimum, for a β from `terms.feasible` and its g."""
    return arb(terms.dual_value(beta, g))


def primal_value(terms: ExactTerms, norm_squared: arb, g: list[arb], b: list[arb]) -> arb:
    """An upper bound on the optimum, for any w with this ‖w‖² and these gᵢ = w·φ(xᵢ), and any b."""
    b = [arb()] * len(b) if terms.curvature is None else b
    f = [g[i] + b[group] for i, group in zip(terms.row, terms.group, strict=True)]
    m = _shrinking(terms, f)
    if not m > 0:
        return arb(math.inf)
    b = [value / m for value in b]
    on_b = dot(b, terms.sums) + dot(b, b) * (terms.curvature or 0) / 2
    losses = (_loss(terms, k, t - f[k] / m) for k, t in enumerate(terms.target))
    return norm_squared / 2 / m / m + on_b + total(losses)


def _shrinking(terms: ExactTerms, f: list[arb]) -> arb:
    """An m such that (w, b)/m meets a hard margin. `_loss` does not take it on trust."""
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
    """The maximum of βu − ½rβ² over the term's box."""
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
    """What the dual can gain over `primal_value` if K is only known to be ≥ −δI."""
    boxes = zip(beta, terms.lower, terms.upper, strict=True)
    reach = terms.row_sums([max(value - lower, upper - value) for value, lower, upper in boxes])
    return dot(reach, reach) * delta / 2


def total(terms: Iterable[Any]) -> arb:
    return sum(terms, arb())


def dot(left: list[Any], right: list[Any]) -> arb:
    return total(u * v for u, v in zip(left, right, strict=True))


def above(ball: arb) -> float:
    """A float64 that is not below any point of the ball."""
    if ball.is_zero():
        return 0.0
    return math.nextafter(float(ball.upper()), math.inf) if ball.is_finite() else math.inf


def below(ball: arb) -> float:
    return 0.0 - above(-ball)
