"""Solve sparse linear equations in rational arithmetic."""

from __future__ import annotations

import heapq
from collections import defaultdict

from flint import fmpq, fmpq_mat, nmod_mat

from svmqp.optimality.general_certificates import Rationals

CONSTANT = -1  # the key of an equation's constant term
SHORT = 4  # an equation with no more terms is substituted into the others without filling them
MOST_RANK = 500  # of the dense rest: some seconds
PRIME = 2**61 - 1  # rank modulo a large prime is the rank, but for a chance that only loses a proof


def solve_near(equations: list[Rationals], guess: Rationals) -> Rationals | None:
    """A z with Σⱼ eⱼzⱼ + e[CONSTANT] = 0 for each equation e; None if they are too many.

    What they leave free keeps its guess, and they are solved for the largest guesses, which can
    best afford to change. If they contradict each other some are left unmet, so verify the result.
    """
    z = guess | {CONSTANT: fmpq(1)}
    definitions = _substitute_short(equations, z)
    if not _solve_dense([e for e in equations if e.keys() - {CONSTANT}], z):
        return None
    for j, terms in reversed(definitions):
        z[j] = _dot(terms, z)
    return {j: value for j, value in z.items() if value and j != CONSTANT}


def _substitute_short(equations: list[Rationals], z: Rationals) -> list[tuple[int, Rationals]]:
    """Use up the short equations, in place. Each gives one variable in terms of later ones."""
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
    """Correct z on an independent set of equations and variables."""
    if not equations:
        return True
    unknowns = sorted(set().union(*equations) - {CONSTANT}, key=lambda j: (-abs(z[j]), j))
    residues = nmod_mat([[_residue(e.get(j)) for j in unknowns] for e in equations], PRIME)
    basis = [unknowns[k] for k in _independent_columns(residues)]
    if len(basis) > MOST_RANK:
        return False
    chosen = [equations[i] for i in _independent_columns(residues.transpose())]
    matrix = fmpq_mat([[e.get(j, 0) for j in basis] for e in chosen])
    misses = fmpq_mat([[_dot(e, z)] for e in chosen])
    for j, change in zip(basis, matrix.solve(misses).entries(), strict=True):
        z[j] -= change
    return True


def _independent_columns(matrix: nmod_mat) -> list[int]:
    reduced, rank = matrix.rref()
    pivots: list[int] = []
    for j in range(matrix.ncols()):
        if len(pivots) < rank and reduced[len(pivots), j] != 0:
            pivots.append(j)
    return pivots


def _residue(value: fmpq | None) -> int:
    return 0 if value is None else int(value.p) * pow(int(value.q), PRIME - 2, PRIME) % PRIME


def _dot(terms: Rationals, z: Rationals) -> fmpq:
    return sum((entry * z[j] for j, entry in terms.items()), fmpq())
