"""An active-set method on one Cholesky factor, which is updated as terms enter and leave.

The members are the terms that are currently free. UᵀU is Q on them, plus `lift` within each group
and `jitter` on the diagonal. The lift changes no step, since the sums are fixed. The jitter keeps U
regular: along a direction of zero curvature, a bound ends the long step.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import lapack

from svmqp.support.arrays import EPS, Index, Matrix, Vector
from svmqp.support.compiled import INNER, compiled, group_sum, shared
from svmqp.terms.solver import smo
from svmqp.terms.solver.smo import CHUNK, ROW_WORK, Block

JITTER, JITTER_MEMBERS = 16 * EPS, 256  # of the diagonal; with more members it grows like a root
NEWCOMERS = 8  # one violator joins for every so many members
HEADROOM = 1.25  # by which the factor's array grows when it is full
DEPENDENT = 16.0  # a member whose pivot is within so many jitters depends on the others
CONTRACTION = 0.5  # refinement goes on while each step shrinks the error this much


def pivot(block: Block, target: Vector, sums: Vector, budget: float) -> bool:
    """Run the active-set method on the block in place, to rounding level or the budget's end.

    Return whether it reached an optimum whose members are linearly independent.
    """
    terms, b = len(block.beta), block.b
    first = _first_members(block, b)
    size, members, scale = len(first), np.zeros(terms, np.intp), float(block.Q.diagonal().max())
    members[:size], lift = first, scale / size
    jitter = JITTER * scale * math.sqrt(max(size, JITTER_MEMBERS))
    if (U := _factor(block, first, lift, jitter)) is None:
        return False
    problem = block.Q, block.slopes, block.beta, block.lower, block.upper, block.group, target, sums
    while budget > 0 and not block.monitor.out_of_time:
        size, steps, work, is_done = settle(
            U, members, size, lift, jitter, *problem, b, min(budget, CHUNK)
        )
        block.monitor.count_step(steps, "active-set")
        if is_done:
            return bool(U.diagonal()[:size].min() ** 2 > DEPENDENT * jitter)
        if size == len(U):
            U, full = np.zeros((min(int(HEADROOM * size) + NEWCOMERS, terms),) * 2), U
            U[:size, :size] = full
        budget -= work
    return False


@compiled()
def settle(
    U: Matrix,
    members: Index,
    size: int,
    lift: float,
    jitter: float,
    Q: Matrix,
    slopes: Vector,
    beta: Vector,
    lower: Vector,
    upper: Vector,
    group: Index,
    target: Vector,
    sums: Vector,
    b: Vector,
    budget: float,
) -> tuple[int, int, float, bool]:
    """Alternate Newton steps on the members with letting violators join, all in place.

    Return the number of members, the steps, the work, and whether rounding level was reached. It
    stops sooner if the budget ends or U is full.
    """
    n, count, work, error, is_fresh = len(beta), 0, 0.0, np.inf, False
    gradient, change, deficits, db = np.empty(n), np.empty(n), np.empty(len(b)), np.empty(len(b))
    while True:
        for k in range(n):
            gradient[k], change[k] = slopes[k] - b[group[k]], beta[k]
        for g in range(len(b)):
            deficits[g] = sums[g] - group_sum(beta, group, g)
        size, steps = newton(U, members, size, gradient, beta, lower, upper, group, deficits, db)
        count, work = count + steps, work + steps * change_work(size) + ROW_WORK * size * n
        level, norm, scale = 0.0, 0.0, 0.0
        for g in range(len(b)):
            b[g] += db[g]
        for k in range(n):
            change[k], norm = beta[k] - change[k], norm + beta[k] * beta[k]
            level, scale = max(level, abs(target[k]) + abs(b[group[k]])), max(scale, Q[k, k])
        smo.subtract_rows(slopes, Q, change)
        previous, error, noise = error, 0.0, EPS * (level + math.sqrt(norm) * scale)
        for k in range(n):  # from here on, `gradient` holds the violations of the others
            slope = slopes[k] - b[group[k]]
            gradient[k] = max(slope * (beta[k] < upper[k]), -slope * (beta[k] > lower[k]))
        for term in members[:size]:
            error, gradient[term] = max(error, abs(slopes[term] - b[group[term]])), 0.0
        joining = _worst(gradient, 2 * max(error, noise), members[size:][: 2 + size // NEWCOMERS])
        if joining and size == len(U):
            return size, count, work, False
        if joining:
            joining = min(joining, len(U) - size)
            append(U, Q, members, size, joining, group, lift, jitter)
            work += joining * change_work(size) / 3
            size, error, is_fresh = size + joining, np.inf, False
            if work > budget:
                return size, count, work, False
        elif steps == 1 and not noise < error < CONTRACTION * previous:
            if is_fresh:
                return size, count, work, True
            _refresh(slopes, target, Q, beta)
            error, is_fresh = np.inf, True


@compiled(**INNER)
def _worst(violations: Vector, least: float, found: Index) -> int:
    """Write the places of the largest violations above `least` to `found`, and return how many."""
    count = 0
    for k in range(len(violations) if len(found) else 0):
        if violations[k] > (least if count < len(found) else violations[found[-1]]):
            place, count = min(count, len(found) - 1), min(count + 1, len(found))
            while place and violations[found[place - 1]] < violations[k]:
                found[place], place = found[place - 1], place - 1
            found[place] = k
    return count


@compiled(fastmath=True, **INNER)
def _refresh(slopes: Vector, target: Vector, Q: Matrix, beta: Vector) -> None:
    """Set slopes = t − Qβ, free of the rounding that the steps have piled up."""
    for i in range(len(beta)):
        row, total = Q[i], 0.0
        for k in range(len(beta)):
            total += row[k] * beta[k]
        slopes[i] = target[i] - total


def _first_members(block: Block, b: Vector) -> Index:
    """Return the free terms, and for each group without one, the term whose slope is nearest b."""
    members = block.free.nonzero()[0]
    for g in set(range(block.groups)) - set(block.group[members].tolist()):
        distance = np.where(block.group == g, np.abs(block.slopes - b[g]), np.inf)
        members = np.append(members, distance.argmin())
    return members


def _factor(block: Block, members: Index, lift: float, jitter: float) -> Matrix | None:
    """Return U for these members, or None if the factorisation fails."""
    square, group = smo.gather(block.Q, members), block.group[members]
    square += lift if block.groups == 1 else lift * (group[:, None] == group)
    square.flat[:: len(square) + 1] += jitter
    factor, failed = lapack.dpotrf(square.T, lower=True, overwrite_a=True, clean=False)
    return None if failed else factor.T


@compiled(fastmath={"contract", "reassoc"}, **INNER)
def newton(
    U: Matrix,
    members: Index,
    size: int,
    gradient: Vector,
    beta: Vector,
    lower: Vector,
    upper: Vector,
    group: Index,
    deficits: Vector,
    db: Vector,
) -> tuple[int, int]:
    """Move to the members' optimum, dropping each that meets a bound.

    Return the number of members left, and the number of steps. `deficits` is s − Σβ by group.
    """
    last, counts = len(db), np.zeros(len(db), np.int64)
    halves = np.zeros((last + 1, size))
    for k in range(size):
        halves[group[members[k]], k], halves[last, k] = 1.0, gradient[members[k]]
        counts[group[members[k]]] += 1
    _forward(U, size, halves)
    steps = 0
    while True:
        step, steps = _step(U, size, halves, deficits, db), steps + 1
        length, blocker = 1.0, -1
        for k in range(size):
            term = members[k]
            end = upper[term] if step[k] > 0 else lower[term]
            if counts[group[term]] > 1 and abs(end - beta[term]) < length * abs(step[k]):
                length, blocker = (end - beta[term]) / step[k], k
        for k in range(size):
            term = members[k]
            moved = beta[term] + length * step[k] if k != blocker else step[k] * np.inf
            beta[term] = min(max(moved, lower[term]), upper[term])
        if blocker < 0:
            return size, steps
        # What is left of the gradient is (1 − length) of it, plus a part that δb takes up.
        for g in range(last):
            deficits[g] *= 1 - length
        for k in range(size):
            halves[last, k] *= 1 - length
            for g in range(last):
                halves[last, k] += length * db[g] * halves[g, k]
        counts[group[members[blocker]]] -= 1
        _remove(U, size, blocker, halves)
        size -= 1
        for k in range(blocker, size):
            members[k] = members[k + 1]


@compiled(fastmath=True, **INNER)
def _step(U: Matrix, size: int, halves: Matrix, deficits: Vector, db: Vector) -> Vector:
    """Return Newton's δβ and write δb to `db`. The rows of `halves` are U⁻ᵀ·(E, gradient).

    There are one or two groups, and each has a member.
    """
    last, moments = len(db), np.zeros((2, 3))
    moments[1, 1] = last == 1
    for g in range(last):
        for other in range(last + 1):
            total = 0.0
            for k in range(size):
                total += halves[g, k] * halves[other, k]
            moments[g, 2 if other == last else other] = total - deficits[g] * (other == last)
    (a, b, u), (c, d, v) = moments[0], moments[1]
    db[0] = (u * d - b * v) / (a * d - b * c)
    db[last - 1] = (a * v - c * u) / (a * d - b * c) if last == 2 else db[0]
    step = halves[last, :size].copy()
    for g in range(last):
        for k in range(size):
            step[k] -= db[g] * halves[g, k]
    _backward(U, size, step)
    return step


@compiled(fastmath=True, **INNER)
def append(
    U: Matrix,
    Q: Matrix,
    members: Index,
    size: int,
    count: int,
    group: Index,
    lift: float,
    jitter: float,
) -> None:
    """Extend U by the `count` members after the first `size`."""
    columns = np.empty((count, size + count))
    for c in range(count):
        term = members[size + c]
        for k in range(size + count):
            columns[c, k] = Q[term, members[k]] + lift * (group[members[k]] == group[term])
    _forward(U, size, columns)
    for c in range(count):
        column = columns[c]
        for other in range(c + 1):
            known, rest = columns[other], column[size + other]
            for k in range(size + other):
                rest -= known[k] * column[k]
            pivot = known[size + other] if other < c else np.sqrt(max(rest, 0.0) + jitter)
            column[size + other] = rest / pivot if other < c else pivot
        for k in range(size + c + 1):
            U[k, size + c] = column[k]


@compiled(fastmath=True, **INNER)
def _remove(U: Matrix, size: int, place: int, carried: Matrix) -> None:
    """Drop a column, and rotate U back to a triangle. U⁻ᵀ·x is kept for the rows of `carried`."""
    for i in range(size):
        row = U[i, max(place, i - 1) : size]
        for k in range(len(row) - 1):
            row[k] = row[k + 1]
    for i in range(place, size - 1):
        above, below = U[i, i : size - 1], U[i + 1, i : size - 1]
        length = np.hypot(above[0], below[0])
        cosine, sine = above[0] / length, below[0] / length
        for k in range(len(above)):
            above[k], below[k] = (
                cosine * above[k] + sine * below[k],
                cosine * below[k] - sine * above[k],
            )
        for line in carried:
            line[i], line[i + 1] = (
                cosine * line[i] + sine * line[i + 1],
                cosine * line[i + 1] - sine * line[i],
            )


@compiled(fastmath=True, **INNER)
def _forward(U: Matrix, size: int, right: Matrix) -> None:
    """Solve Uᵀx = r in place, for each row r of `right`."""
    for i in range(size):
        row = U[i, i + 1 : size]
        for line in range(len(right)):
            value = right[line, i] = right[line, i] / U[i, i]
            rest = right[line, i + 1 : size]
            for k in range(len(row)):
                rest[k] -= value * row[k]


@compiled(fastmath=True, **INNER)
def _backward(U: Matrix, size: int, x: Vector) -> None:
    """Overwrite x with U⁻¹x."""
    for i in range(size - 1, -1, -1):
        row, known, total = U[i, i + 1 : size], x[i + 1 : size], 0.0
        for k in range(len(row)):
            total += row[k] * known[k]
        x[i] = (x[i] - total) / U[i, i]


def factor_work(members: int) -> float:
    """Return the predicted work of a Cholesky factorisation, in the units of `smo`."""
    return members**3 / 130 + 8.0 * members**2


@shared
def change_work(members: int) -> float:
    """Return the predicted work of updating the factor for one member."""
    return 1000 + 0.3 * members**2
