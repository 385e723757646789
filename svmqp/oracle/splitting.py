"""From one coefficient for each row to a β for each term, as from α − α* to α and α*."""

from __future__ import annotations

import itertools

import numpy as np

from svmqp.problem.instance import Instance
from svmqp.problem.terms import Terms
from svmqp.support.arrays import ROUNDING, Index, Vector


def split(data: Instance, coef: Vector) -> Vector:
    """The β with these row sums that serves the dual best; exactly so for two terms on a row.

    What the boxes cannot hold goes to a term of its own sign, where it shows as a violation.
    """
    terms, places = data.terms, data.by_row(np.arange(len(data.terms)))
    beta, rest = np.zeros(len(terms)), coef
    for place in places:
        beta[place] = np.clip(rest, terms.lower[place], terms.upper[place])
        rest = rest - beta[place]
    for one, other in itertools.combinations(places, 2):
        moved = _exchange(terms, beta, one, other)
        beta[one] += moved
        beta[other] -= moved
    beta[places[np.argmax(terms.sign[places] * rest, axis=0), np.arange(data.n)]] += rest
    return beta


def _exchange(terms: Terms, beta: Vector, one: Index, other: Index) -> Vector:
    """How much each row should move from its `other` term to its `one`. That leaves w alone."""
    most = np.minimum(terms.upper[one] - beta[one], beta[other] - terms.lower[other])
    least = np.maximum(terms.lower[one] - beta[one], beta[other] - terms.upper[other])
    group, other_group = terms.group[one], terms.group[other]
    if (group == other_group).all():
        slope = terms.target - terms.ridge * beta
        with np.errstate(all="ignore"):
            step = (slope[one] - slope[other]) / (terms.ridge[one] + terms.ridge[other])
        return np.clip(np.nan_to_num(step), least, most)
    # Between two groups the sums decide: ν-SVR spends on α = α* what ε = 0 leaves of its budget.
    lacks = terms.sums - terms.totals(beta)
    lack = float(np.mean(lacks[group] - lacks[other_group])) / 2
    room = np.minimum(most if lack > 0 else -least, abs(lack))
    if not (abs(lack) > ROUNDING * np.abs(beta).sum() and room.any()):
        return np.zeros(len(one))
    return np.sign(lack) * room * min(abs(lack) / room.sum(), 1.0)
