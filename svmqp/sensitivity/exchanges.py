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
from svmqp.support.compiled import INNER, compiled

NOW, END = 0, 1


class TableauBasis(NamedTuple):
    """The tableau and its exchanges. The unknowns are the terms, then each group's b."""

    tableau: Matrix
    basic: Mask
    group: Index
    least_pivots: Vector
    """A term with a smaller pivot depends on the basic ones, and cannot join them."""
    columns: Matrix
    unknowns: Index
    """For each exchange, its column of T, and the unknown that was exchanged."""
    signs: Vector
    """For each exchange, +1 if its unknown became basic, and −1 if it ceased to be."""
    made: Index
    """The number of exchanges so far, as an array of one."""


class Trajectory(NamedTuple):
    """The steps z, residuals r and bounds on z, along the line to the new problem.

    Each has a row for NOW, and one for the END that the present basis would reach.
    """

    steps: Matrix
    residuals: Matrix
    lower: Matrix
    upper: Matrix


@compiled(fastmath=True)
def add_rows(total: Vector, sizes: Vector, K: Matrix, weights: Vector, spans: Vector) -> None:
    """Add K·weights to `total` and |K|·spans to `sizes`, reading only the rows with span ≠ 0."""
    for i in range(len(K)):
        row, weight, span = K[i], weights[i], spans[i]
        for k in range(len(row) if span else 0):
            total[k] += weight * row[k]
            sizes[k] += span * abs(row[k])


@compiled(fastmath=True, **INNER)
def _times(basis: TableauBasis, x: Vector, out: Vector) -> None:
    """Set out = T·x, for T after the exchanges so far. x is overwritten."""
    count, size = basis.made[0], 0
    support, listed = np.empty(len(x), np.intp), np.empty(len(x), np.intp)
    for k in range(len(x)):
        listed[k], out[k] = x[k] != 0, 0.0
        support[size], size = k, size + listed[k]
    amounts = np.empty(count)
    for m in range(count - 1, -1, -1):
        j, column = basis.unknowns[m], basis.columns[m]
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
        out[basis.unknowns[m]] = -basis.signs[m] * amounts[m]


@compiled(**INNER)
def _column(basis: TableauBasis, j: int) -> Vector:
    """Return column j of T, written where the next exchange records its column."""
    unit, column = np.empty(len(basis.basic)), basis.columns[basis.made[0]]
    for k in range(len(unit)):
        unit[k] = k == j
    _times(basis, unit, column)
    return column


@compiled(**INNER)
def _move_end(basis: TableauBasis, path: Trajectory, change: Vector, amount: float) -> None:
    """Subtract amount × change from the END's basic steps and non-basic residuals."""
    steps, residuals, basic = path.steps[END], path.residuals[END], basis.basic
    for k in range(len(change)):
        steps[k] -= amount * change[k] * basic[k]
        residuals[k] -= amount * change[k] * (not basic[k])


@compiled(**INNER)
def _exchange(basis: TableauBasis, path: Trajectory, j: int, column: Vector, goal: float) -> None:
    """Pivot on unknown j: prescribe `goal` for its step if it is basic, and else its residual."""
    follows, m = path.steps if basis.basic[j] else path.residuals, basis.made[0]
    amount = (follows[END, j] - goal) / column[j]
    _move_end(basis, path, column, amount)
    follows[END, j] = goal
    if basis.basic[j]:
        path.residuals[END, j] -= amount
    else:
        path.steps[END, j] += amount
    basis.basic[j] = not basis.basic[j]
    basis.unknowns[m], basis.signs[m], basis.made[0] = j, 2.0 * basis.basic[j] - 1, m + 1


@compiled(**INNER)
def _first_event(
    basis: TableauBasis, path: Trajectory, tolerances: Vector
) -> tuple[int, float, float]:
    """Return the first term to break a KKT condition on the way to the END (the ratio test).

    The result is (the term or −1, the fraction of the way until then, +1 if it moves up or else
    −1).
    """
    first, soonest, direction, basic = -1, np.inf, 0.0, basis.basic
    z, r, lower, upper = path.steps[END], path.residuals[END], path.lower[END], path.upper[END]
    for k in range(len(tolerances)):
        over, under = z[k] - upper[k], lower[k] - z[k]
        if basic[k]:
            if not max(over, under) > tolerances[k]:
                continue
            sign, excess = (1.0, over) if over > 0 else (-1.0, under)
            distance = sign * (
                (path.upper if over > 0 else path.lower)[NOW, k] - path.steps[NOW, k]
            )
        else:
            if not max(r[k] * (over < 0), -r[k] * (under < 0)) > tolerances[k]:
                continue
            sign, excess = np.sign(r[k]), abs(r[k])
            distance = -sign * path.residuals[NOW, k]
        fraction = max(distance, 0.0) / (max(distance, 0.0) + excess)
        if fraction < soonest:
            first, soonest, direction = k, fraction, sign
    return first, soonest, direction


@compiled(**INNER)
def _advance(pair: Matrix, fraction: float) -> None:
    """Move NOW by this fraction of the way to the END."""
    now, end = pair[NOW], pair[END]
    for k in range(len(now)):
        now[k] += (
            fraction * (end[k] - now[k]) if end[k] != now[k] else 0.0
        )  # a bound may be infinite


@compiled(**INNER)
def _replace_last_basic(
    basis: TableauBasis, path: Trajectory, j: int, direction: float, bound: float
) -> bool:
    """Put j, its group's last basic term, on its bound, and make another term basic.

    b jumps until a term that can take up the sum is on the margin. Returns False if there is none.
    """
    group, successor = basis.group, -1
    b, ends = len(group) + group[j], (path.upper if direction > 0 else path.lower)[END]
    residuals = path.residuals[NOW]
    for k in range(len(group)):
        can_move = k != j and group[k] == group[j] and path.steps[END, k] != ends[k]
        if can_move and (successor < 0 or direction * (residuals[k] - residuals[successor]) > 0):
            successor = k
    if successor < 0:
        return False
    _exchange(basis, path, b, _column(basis, b), path.steps[END, b])
    _exchange(basis, path, j, _column(basis, j), bound)
    jump = path.residuals[NOW, successor]
    for line in (NOW, END):
        path.steps[line, b] += jump
        for k in range(len(group)):
            path.residuals[line, k] -= jump * (group[k] == group[j])
    _exchange(basis, path, successor, _column(basis, successor), 0.0)
    _exchange(basis, path, b, _column(basis, b), 0.0)
    return True


@compiled(**INNER)
def _reset_tolerances(tolerances: Vector, basic: Mask, rounding_bounds: Vector) -> None:
    for k in range(len(tolerances)):
        tolerances[k] = 0.0 if basic[k] else rounding_bounds[k]


@compiled()
def follow(
    basis: TableauBasis, path: Trajectory, rounding_bounds: Vector, sum_errors: Vector
) -> bool:
    """Follow the optimum to the END, in place. Return False if the exchanges run out first.

    On entry, the END holds the prescribed steps, and the residuals before any step. A residual
    within its `rounding_bounds` frees no term, and a group's sum may be off by its `sum_errors`.
    """
    basic, group, terms = basis.basic, basis.group, len(basis.group)
    x, change = np.empty(len(basic)), np.empty(len(basic))
    for k in range(len(basic)):
        x[k] = path.residuals[END, k] if basic[k] else path.steps[END, k]
        path.residuals[END, k] *= not basic[k]
    _times(basis, x, change)
    _move_end(basis, path, change, 1.0)
    tolerances = np.empty(terms)
    _reset_tolerances(tolerances, basic, rounding_bounds)
    while basis.made[0] + 4 <= len(basis.unknowns):  # `_replace_last_basic` makes four exchanges
        j, fraction, direction = _first_event(basis, path, tolerances)
        if j < 0:
            return True
        for pair in (path.steps, path.residuals, path.lower, path.upper):
            _advance(pair, fraction)
        if not basic[j]:
            column = _column(basis, j)
            tolerances[j] = 0.0 if column[j] > basis.least_pivots[j] else np.inf
            if not tolerances[j]:
                _exchange(basis, path, j, column, 0.0)
            continue
        bound, basic_in_group = (path.upper if direction > 0 else path.lower)[END, j], 0
        for k in range(terms):
            basic_in_group += basic[k] and group[k] == group[j]
        if basic_in_group > 1 or not basic[terms + group[j]]:
            _exchange(basis, path, j, _column(basis, j), bound)
        elif tolerances[j] < sum_errors[group[j]]:
            tolerances[j] = sum_errors[group[j]]
            continue
        elif not _replace_last_basic(basis, path, j, direction, bound):
            return False
        _reset_tolerances(tolerances, basic, rounding_bounds)  # what depended on j no longer does
    return False
