"""The checker: bounds on the optimum from any numbers at all. docs/proofs.md has the proof.

Every quantity is a ball that holds its exact value. Only this file, `ball_gram` and, for a user's
kernel, `semidefinite` need to be trusted.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce

from flint import arb

from svmqp.problem.instance import Instance


def feasible_beta(data: Instance, alpha: list[arb]) -> list[arb]:
    """β = αy after clipping α to its box and scaling the heavier class down until Σβ = 0."""
    alpha = [a.mid() for a in alpha]  # exact numbers, so the comparisons below are decided
    alpha = [
        min(max(a, arb()), arb(cap)) for a, cap in zip(alpha, data.upper.tolist(), strict=True)
    ]
    pairs = list(zip(alpha, data.y.tolist(), strict=True))
    if data.intercept != "free":
        return [a * y for a, y in pairs]
    totals = {sign: total(a for a, y in pairs if y == sign) for sign in (1, -1)}
    if not (totals[1] > 0 and totals[-1] > 0):
        return [arb()] * data.n
    common = totals[1].min(totals[-1])
    return [a * y * common / totals[int(y)] for a, y in pairs]


def dual_value(data: Instance, beta: list[arb], g: list[arb]) -> arb:
    """A lower bound on the optimum, for a feasible β and g = Kβ."""
    value = dot(beta, data.y.tolist()) - dot(beta, g) / 2
    if data.intercept == "penalized":
        value -= total(beta) * total(beta) / 2
    if data.loss == "squared_hinge":
        value -= total(v * v / 4 / C for v, C in zip(beta, data.costs.tolist(), strict=True) if C)
    return value


def primal_value(data: Instance, norm_squared: arb, g: list[arb], b: arb) -> arb:
    """An upper bound on the optimum, for any w with this ‖w‖² and these gᵢ = w·φ(xᵢ), and any b."""
    b = arb() if data.intercept == "none" else b
    if data.intercept == "penalized":
        norm_squared = norm_squared + b * b
    rows = zip(g, data.y.tolist(), data.costs.tolist(), strict=True)
    margins = [((value + b) * y, C) for value, y, C in rows if C]
    if data.hard:  # (w, b)/m is feasible
        m = reduce(arb.min, (margin for margin, _ in margins))
        return norm_squared / 2 / m / m if m > 0 else arb(math.inf)
    slacks = [((1 - margin).max(arb()), C) for margin, C in margins]
    return norm_squared / 2 + total(
        C * (xi if data.loss == "hinge" else xi * xi) for xi, C in slacks
    )


def indefinite_allowance(data: Instance, beta: list[arb], delta: float) -> arb:
    """What the dual can gain over `primal_value` if K is only known to be ≥ −δI."""
    pairs = zip(map(abs, beta), data.costs.tolist(), strict=True)
    return total(a.max(C - a) * a.max(C - a) for a, C in pairs) * delta / 2


def total(terms: Iterable[arb]) -> arb:
    return sum(terms, arb())


def dot(left: list[arb], right: list[arb] | list[float]) -> arb:
    return total(u * v for u, v in zip(left, right, strict=True))


def above(ball: arb) -> float:
    """A float64 that is not below any point of the ball."""
    return math.nextafter(float(ball.upper()), math.inf) if ball.is_finite() else math.inf


def below(ball: arb) -> float:
    return -above(-ball)
