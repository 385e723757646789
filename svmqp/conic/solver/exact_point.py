"""Find a rational point of a region. A solver in floating point only suggests it."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse as sp
from flint import fmpq, fmpq_mat, nmod_mat

from svmqp.conic.check.bounds import Rationals, Region, exact_row, farkas_vectors, feasible_points
from svmqp.conic.form import StandardForm
from svmqp.conic.solver.scaled import Scaled, equilibrated
from svmqp.conic.solver.start import clarabel_start
from svmqp.support.arrays import Index, Mask, Vector
from svmqp.support.extended import rational
from svmqp.support.monitor import Monitor

TIGHT = 1e-9  # of a row's magnitudes: a smaller slack is the linear program's rounding
NOISE_LEVELS = (1e-12, 1e-8, 1e-6, 1e-4)  # the same for a point with cones, tried in turn
MOST_ROUNDS = 12  # of adding the violated rows to the active set
MOST_ENTRIES = 2e6  # that are turned into rationals: some seconds, and 300 MB
CONSTANT = -1  # the key of an equation's constant term
SHORT = 4  # an equation with no more terms is substituted into the others without filling them
MOST_RANK = 500  # of the dense rest: some seconds
PRIME = 2**61 - 1  # rank modulo a large prime is the rank, but for a chance that only loses a proof


def exact_point(region: Region, monitor: Monitor, hint: Vector | None = None) -> Rationals | None:
    """Return a point that is verified to be in the region, near the hint if there is one.

    None means that none was found, which does not prove the region empty.
    """
    guess = _suggestion(region, monitor) if hint is None else hint
    if guess is None or not np.isfinite(guess).all():
        return None
    if not region.cones:
        return _near(region, guess, TIGHT, monitor)
    # An interior-point method leaves small numbers where the point must have exact zeros.
    for noise in NOISE_LEVELS:
        cleaned = np.where(np.abs(guess) > noise * np.abs(guess).max(), guess, 0.0)
        if (found := _near(region, cleaned, noise, monitor)) is not None:
            return found
    return None


def _near(region: Region, guess: Vector, noise: float, monitor: Monitor) -> Rationals | None:
    """Return a verified point near the guess. A slack within `noise` of its terms counts as 0."""
    slack, sizes = region.b - region.M @ guess, abs(region.M) @ np.abs(guess) + np.abs(region.b)
    for cone in region.cones:
        slack[cone.rows] = np.abs(slack[cone.rows])
    tight = region.equal | (slack <= noise * sizes)
    # First the suggested vertex itself. Where more rows meet there than it has freedoms, rounding
    # may keep them from meeting exactly: then activate only the equalities and the violated rows.
    for columns, active in ((np.flatnonzero(guess), tight), (np.arange(len(guess)), region.equal)):
        for _ in range(MOST_ROUNDS):
            if monitor.out_of_time or (z := _projected(region, guess, columns, active)) is None:
                break
            violated = region.violated(z)
            if not violated.any():
                return z
            if (violated & active).any():
                break
            active = active | violated
    return None


def _suggestion(region: Region, monitor: Monitor) -> Vector | None:
    """Return a float64 point of the region from a linear program, or None.

    The program is scaled, since HiGHS takes small entries for 0 and large ones for errors.
    """
    if region.cones:  # those need a hint
        return None
    if 0 in region.M.shape:  # a problem without constraints; linprog takes no empty program
        return np.zeros(region.M.shape[1])
    whole = sp.hstack([region.M, sp.csr_array(region.b[:, None])], format="csr")
    scales = equilibrated(sp.block_array([[None, whole], [whole.T, None]]))
    rows, columns, last = np.split(scales, [len(region.b), len(scales) - 1])
    M, b = sp.csr_array(sp.diags_array(rows) @ region.M @ sp.diags_array(columns)), rows * region.b
    b, equal, below = b * last, np.flatnonzero(region.equal), np.flatnonzero(~region.equal)
    if monitor.out_of_time or not (np.isfinite(M.data).all() and np.isfinite(b).all()):
        return None
    found = scipy.optimize.linprog(
        np.zeros(len(columns)),
        M[below],
        b[below],
        M[equal],
        b[equal],
        bounds=(None, None),
        options={"time_limit": max(monitor.seconds_left, 0.0)},
    )
    return found.x * columns / last if found.success else None


def _projected(region: Region, guess: Vector, columns: Index, active: Mask) -> Rationals | None:
    """Return the guess, changed in these columns to meet the active rows exactly, or None."""
    rows = sp.csr_array(region.M[np.flatnonzero(active)][:, columns])
    if rows.nnz > MOST_ENTRIES:
        return None
    equations = [
        exact_row(rows, i) | ({CONSTANT: -rational(side)} if side else {})
        for i, side in enumerate(region.b[active].tolist())
    ]
    z = solve_near(equations, dict(enumerate(map(rational, guess[columns].tolist()))))
    return None if z is None else {int(columns[j]): value for j, value in z.items()}


def _relaxations(qp: StandardForm) -> Iterator[tuple[Index, StandardForm]]:
    """Yield the QP and then relaxations of it, each with the indices of the rows that it keeps.

    Each drops more rows with huge right-hand sides, beside which the others look like 0.
    """
    yield (rows := np.arange(len(qp.u))), qp
    variants = [] if qp.cones else Scaled(qp).at_each_size()
    for variant in sorted(variants, key=lambda variant: -variant.size):
        if 0 < len(kept := np.flatnonzero(~variant.far)) < len(rows):
            yield (rows := kept), replace(qp, A=qp.A[kept], l=qp.l[kept], u=qp.u[kept])


def find_farkas_vector(qp: StandardForm, monitor: Monitor, hint: Vector | None) -> Rationals | None:
    """Return a verified proof that the QP is infeasible, or None if none was found."""
    for rows, relaxed in _relaxations(qp):
        y = exact_point(farkas_vectors(relaxed), monitor, None if hint is None else hint[rows])
        if y is not None:
            return {int(rows[i]): value for i, value in y.items()}
    if qp.cones and (qp.q.any() or qp.P.count_nonzero()):  # the hint may be a ray's, and no use
        scaled = Scaled(bare := replace(qp, P=0 * qp.P, q=0 * qp.q))
        if "Infeasible" in (start := clarabel_start(scaled, TIGHT, monitor)).status:
            return find_farkas_vector(bare, monitor, start.y * scaled.rows)
    return None


def find_feasible_point(qp: StandardForm, monitor: Monitor) -> Rationals | None:
    """Return a verified feasible point of the QP, or None if none was found."""
    if qp.cones:  # without an objective, Clarabel ends well inside them
        scaled = Scaled(replace(qp, P=0 * qp.P, q=0 * qp.q))
        inside = clarabel_start(scaled, TIGHT, monitor).x * scaled.columns
        return exact_point(feasible_points(qp), monitor, inside)
    for _, relaxed in _relaxations(qp):
        x = exact_point(feasible_points(relaxed), monitor)
        if x is not None and (relaxed is qp or feasible_points(qp).contains(x)):
            return x
    return None


def solve_near(equations: list[Rationals], guess: Rationals) -> Rationals | None:
    """Return a z with Σⱼ eⱼzⱼ + e[CONSTANT] = 0 for each equation e, or None if they are too many.

    Variables that they leave free keep their guess. They are solved for the largest guesses, which
    can best afford to change. If they contradict each other some are left unmet, so verify the
    result.
    """
    z = guess | {CONSTANT: fmpq(1)}
    definitions = _substitute_short(equations, z)
    if not _solve_dense([e for e in equations if e.keys() - {CONSTANT}], z):
        return None
    for j, terms in reversed(definitions):
        z[j] = _dot(terms, z)
    return {j: value for j, value in z.items() if value and j != CONSTANT}


def _substitute_short(equations: list[Rationals], z: Rationals) -> list[tuple[int, Rationals]]:
    """Eliminate one variable with each short equation, in place, and return the definitions.

    Each definition gives a variable in terms of those that are eliminated later, or never.
    """
    users = defaultdict(set)
    for i, equation in enumerate(equations):
        for j in equation:
            users[j].add(i)
    queue = sorted((len(e), i) for i, e in enumerate(equations) if len(e) <= SHORT)
    definitions = []
    while queue:
        length, i = heapq.heappop(queue)
        equation = equations[i]
        if len(equation) != length or not (unknowns := equation.keys() - {CONSTANT}):
            continue
        pivot = min(unknowns, key=lambda j: (z[j] == 0, len(users[j]), j))
        terms = {j: -entry / equation[pivot] for j, entry in equation.items() if j != pivot}
        definitions.append((pivot, terms))
        equation.clear()
        for k in users.pop(pivot):
            other = equations[k]
            if (factor := other.pop(pivot, None)) is None:
                continue
            for j, entry in terms.items():
                other[j] = other.get(j, 0) + factor * entry
                users[j].add(k)
                if not other[j]:
                    del other[j]
            if len(other) <= SHORT:
                heapq.heappush(queue, (len(other), k))
    return definitions


def _solve_dense(equations: list[Rationals], z: Rationals) -> bool:
    """Correct z in place to meet a largest independent set of equations. False if too large."""
    if not equations:
        return True
    unknowns = _best_first(equations, z)
    residues = nmod_mat([[_residue(e.get(j)) for j in unknowns] for e in equations], PRIME)
    basis = [unknowns[k] for k in _independent_columns(residues)]
    if len(basis) > MOST_RANK:
        return False
    chosen = [equations[i] for i in _independent_columns(residues.transpose())]
    matrix = fmpq_mat([[e.get(j, 0) for j in basis] for e in chosen])
    residuals = fmpq_mat([[_dot(e, z)] for e in chosen])
    for j, change in zip(basis, matrix.solve(residuals).entries(), strict=True):
        z[j] -= change
    return True


def _best_first(equations: list[Rationals], z: Rationals) -> list[int]:
    """Return the unknowns in the order of a pivoted QR, with each column scaled by its guess.

    The first ones then make a well conditioned basis, which needs small relative changes.
    """
    unknowns = sorted(set().union(*equations) - {CONSTANT})
    terms = np.zeros((len(equations), len(unknowns)))
    place = {j: k for k, j in enumerate(unknowns)}
    for line, equation in zip(terms, equations, strict=True):
        sizes = {j: entry * z[j] for j, entry in equation.items() if j != CONSTANT}
        largest = max(map(abs, sizes.values())) or 1
        line[[place[j] for j in sizes]] = [float(size / largest) for size in sizes.values()]
    order = scipy.linalg.qr(terms, mode="r", pivoting=True)[1]
    return sorted((unknowns[k] for k in order), key=lambda j: z[j] == 0)


def _independent_columns(matrix: nmod_mat) -> list[int]:
    reduced, rank = matrix.rref()
    pivots: list[int] = []
    for j in range(matrix.ncols()):
        if len(pivots) < rank and reduced[len(pivots), j] != 0:
            pivots.append(j)
    return pivots


def _residue(value: fmpq | None) -> int:
    """Return the fraction modulo PRIME."""
    return 0 if value is None else int(value.p) * pow(int(value.q), PRIME - 2, PRIME) % PRIME


def _dot(terms: Rationals, z: Rationals) -> fmpq:
    return sum((entry * z[j] for j, entry in terms.items()), fmpq())
