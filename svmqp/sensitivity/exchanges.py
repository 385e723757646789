"""Follow the optimum while boxes and sums move, by exchanges on one tableau.

The optimality conditions are linear: a step z in (β, b) changes the residuals r by −Mz. An unknown
is *basic* if its r is prescribed and its z follows; otherwise its z is prescribed. The tableau T is
M swept on the basic unknowns, so that (z of the basic, r of the others) changes by −T·x for
x = (−r of the basic, z of the others). T is never changed: each exchange only records its column.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from svmqp.support.arrays import Index, Mask, Matrix, Vector
from svmqp.support.compiled import compiled

NOW, END = 0, 1
# Only compiled code calls these. An entry from Python takes longer to compile than they do.
INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class TableauBasis(NamedTuple):
    """The terms come first, and then each group's multiplier."""

    tableau: Matrix
    basic: Mask
    group: Index
    least_pivots: Vector
    """A term with a smaller pivot depends on the basic ones, and cannot join them."""
    columns: Matrix
    places: Index
    signs: Vector
    """For each exchange, +1 if its unknown became basic, and −1 if it ceased to be."""
    made: Index
    """The number of exchanges so far, as an array of one."""


class Way(NamedTuple):
    """Each has a line for NOW, and one for the END that the present basis would reach."""

    steps: Matrix
    residuals: Matrix
    lower: Matrix
    upper: Matrix


@compiled(fastmath=True)
def add_rows(total: Vector, sizes: Vector, K: Matrix, weights: Vector, spans: Vector) -> None:
    """total += K·weights and sizes += |K|·spans, reading only the rows with a span."""
    for i in range(len(K)):
        row, weight, span = K[i], weights[i], spans[i]
        for k in range(len(row) if span else 0):
            total[k] += weight * row[k]
            sizes[k] += span * abs(row[k])


@compiled(fastmath=True, **INNER)
def _times(basis: TableauBasis, x: Vector, out: Vector) -> None:
    """out = T·x, for T after the exchanges so far. x is overwritten."""
    count, size = basis.made[0], 0
    support, listed = np.empty(len(x), np.intp), np.empty(len(x), np.intp)
    for k in range(len(x)):
        listed[k], out[k] = x[k] != 0, 0.0
        support[size], size = k, size + listed[k]
    amounts = np.empty(count)
    for m in range(count - 1, -1, -1):
        j, column = basis.places[m], basis.columns[m]
        rest, x[j] = basis.signs[m] * x[j], 0.0
        for k in support[:size]:
            rest -= column[k] * x[k]
        x[j] = amounts[m] = rest / column[j]
        if not listed[j]:
            support[size], size, listed[j] = j, size + 1, True
    for i in support[:size]:
        row, amount = basis.tableau[i], x[i]
        for k in range(len(row)):
            out[k] += amount * row[k]
    for m in range(count):
        out[basis.places[m]] = -basis.signs[m] * amounts[m]


@compiled(**INNER)
def _column(basis: TableauBasis, j: int) -> Vector:
    """T's column j, in the place of the next exchange."""
    unit, column = np.empty(len(basis.basic)), basis.columns[basis.made[0]]
    for k in range(len(unit)):
        unit[k] = k == j
    _times(basis, unit, column)
    return column


@compiled(**INNER)
def _move_end(basis: TableauBasis, way: Way, change: Vector, amount: float) -> None:
    steps, residuals, basic = way.steps[END], way.residuals[END], basis.basic
    for k in range(len(change)):
        steps[k] -= amount * change[k] * basic[k]
        residuals[k] -= amount * change[k] * (not basic[k])


@compiled(**INNER)
def _exchange(basis: TableauBasis, way: Way, j: int, column: Vector, goal: float) -> None:
    """Prescribe what has followed so far: j's step if it is basic, and else its residual."""
    follows, m = way.steps if basis.basic[j] else way.residuals, basis.made[0]
    amount = (follows[END, j] - goal) / column[j]
    _move_end(basis, way, column, amount)
    follows[END, j] = goal
    if basis.basic[j]:
        way.residuals[END, j] -= amount
    else:
        way.steps[END, j] += amount
    basis.basic[j] = not basis.basic[j]
    basis.places[m], basis.signs[m], basis.made[0] = j, 2.0 * basis.basic[j] - 1, m + 1


@compiled(**INNER)
def _first_event(basis: TableauBasis, way: Way, slack: Vector) -> tuple[int, float, float]:
    """The term that first breaks a condition, the share of the way until then, and its side."""
    first, soonest, side, basic = -1, np.inf, 0.0, basis.basic
    z, r, lower, upper = way.steps[END], way.residuals[END], way.lower[END], way.upper[END]
    for k in range(len(slack)):
        over, under = z[k] - upper[k], lower[k] - z[k]
        if basic[k]:
            if not max(over, under) > slack[k]:
                continue
            sign, excess = (1.0, over) if over > 0 else (-1.0, under)
            room = sign * ((way.upper if over > 0 else way.lower)[NOW, k] - way.steps[NOW, k])
        else:
            if not max(r[k] * (over < 0), -r[k] * (under < 0)) > slack[k]:
                continue
            sign, excess = np.sign(r[k]), abs(r[k])
            room = -sign * way.residuals[NOW, k]
        share = max(room, 0.0) / (max(room, 0.0) + excess)
        if share < soonest:
            first, soonest, side = k, share, sign
    return first, soonest, side


@compiled(**INNER)
def _advance(lines: Matrix, share: float) -> None:
    now, end = lines[NOW], lines[END]
    for k in range(len(now)):
        now[k] += share * (end[k] - now[k]) if end[k] != now[k] else 0.0  # a bound may be infinite


@compiled(**INNER)
def _hand_over(basis: TableauBasis, way: Way, j: int, side: float, bound: float) -> bool:
    """A group's last basic term meets a bound, so b jumps until another can carry the sum."""
    group, heir = basis.group, -1
    b, ends = len(group) + group[j], (way.upper if side > 0 else way.lower)[END]
    pulls = way.residuals[NOW]
    for k in range(len(group)):
        has_room = k != j and group[k] == group[j] and way.steps[END, k] != ends[k]
        if has_room and (heir < 0 or side * (pulls[k] - pulls[heir]) > 0):
            heir = k
    if heir < 0:
        return False
    _exchange(basis, way, b, _column(basis, b), way.steps[END, b])
    _exchange(basis, way, j, _column(basis, j), bound)
    jump = way.residuals[NOW, heir]
    for line in (NOW, END):
        way.steps[line, b] += jump
        for k in range(len(group)):
            way.residuals[line, k] -= jump * (group[k] == group[j])
    _exchange(basis, way, heir, _column(basis, heir), 0.0)
    _exchange(basis, way, b, _column(basis, b), 0.0)
    return True


@compiled(**INNER)
def _reset(slack: Vector, basic: Mask, rounding_bounds: Vector) -> None:
    for k in range(len(slack)):
        slack[k] = 0.0 if basic[k] else rounding_bounds[k]


@compiled()
def follow(basis: TableauBasis, way: Way, rounding_bounds: Vector, dust: Vector) -> bool:
    """Go to the END, in place. False if the record of exchanges fills up first.

    It starts with the prescribed steps at the END, and there the residuals before any step.
    A residual within its allowance frees no term, and a sum may miss by its group's dust.
    """
    basic, group, terms = basis.basic, basis.group, len(basis.group)
    x, change = np.empty(len(basic)), np.empty(len(basic))
    for k in range(len(basic)):
        x[k] = way.residuals[END, k] if basic[k] else way.steps[END, k]
        way.residuals[END, k] *= not basic[k]
    _times(basis, x, change)
    _move_end(basis, way, change, 1.0)
    slack = np.empty(terms)
    _reset(slack, basic, rounding_bounds)
    while basis.made[0] + 4 <= len(basis.places):  # a handover takes four
        j, share, side = _first_event(basis, way, slack)
        if j < 0:
            return True
        for lines in (way.steps, way.residuals, way.lower, way.upper):
            _advance(lines, share)
        if not basic[j]:
            column = _column(basis, j)
            slack[j] = 0.0 if column[j] > basis.least_pivots[j] else np.inf
            if not slack[j]:
                _exchange(basis, way, j, column, 0.0)
            continue
        bound, peers = (way.upper if side > 0 else way.lower)[END, j], 0
        for k in range(terms):
            peers += basic[k] and group[k] == group[j]
        if peers > 1 or not basic[terms + group[j]]:
            _exchange(basis, way, j, _column(basis, j), bound)
        elif slack[j] < dust[group[j]]:
            slack[j] = dust[group[j]]
            continue
        elif not _hand_over(basis, way, j, side, bound):
            return False
        _reset(slack, basic, rounding_bounds)  # what depended on j no longer does
    return False
