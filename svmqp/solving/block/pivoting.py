"""Finish a block on one factorisation: go to the members' optimum, admit violators, and repeat."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from svmqp.solving.block import active_set, smo
from svmqp.solving.block.block import CALL_WORK, ROW_WORK, Block
from svmqp.support.arrays import EPS, Index, Matrix, Vector

JITTER, JITTER_MEMBERS = 16 * EPS, 256  # of the diagonal; with more members it grows like a root
NEWCOMERS = 8  # one violator joins for every so many members
HEADROOM = 1.25  # by which the factor's array grows when it is full
CONTRACTION = 0.5  # refinement goes on while each step shrinks the error this much


def factor_work(members: int) -> float:
    return members**3 / 130 + 8.0 * members**2


def change_work(members: int) -> float:
    return 1000 + 0.3 * members**2


def pivot(block: Block, target: Vector, sums: Vector, budget: float) -> None:
    """The active-set method from the free terms, in place, until rounding level or the budget."""
    Q, beta, group, first = block.Q, block.beta, block.group, _first_members(block)
    size, members, scale = len(first), np.zeros(len(beta), np.intp), float(Q.diagonal().max())
    members[:size], lift = first, scale / size
    jitter, b = JITTER * scale * np.sqrt(max(size, JITTER_MEMBERS)), block.b
    if (U := _factor(block, first, lift, jitter)) is None:
        return
    work, error, fresh = 0.0, np.inf, False
    while work < budget and not block.monitor.out_of_time:
        before, db, lacks = beta.copy(), np.zeros(block.groups), sums - block.totals()
        box = block.lower, block.upper
        size, steps = active_set.newton(
            U, members, size, block.slopes - b[group], beta, *box, group, lacks, db
        )
        smo.subtract_rows(block.slopes, Q, beta - before)
        block.monitor.count_step(steps, "active-set")
        work, b = work + CALL_WORK + steps * change_work(size) + ROW_WORK * size * len(beta), b + db
        gradient = block.slopes - b[group]
        previous, error = error, np.abs(gradient[members[:size]]).max()
        noise = EPS * (np.abs(target).max() + np.abs(b).max() + np.linalg.norm(beta) * scale)
        violations = np.maximum(gradient * (beta < block.upper), -gradient * (beta > block.lower))
        violations[members[:size]] = 0
        if len(joining := np.flatnonzero(violations > 2 * max(error, noise))):
            joining = joining[np.argsort(-violations[joining])[: 2 + size // NEWCOMERS]]
            if (needed := size + len(joining)) > len(U):
                U = np.pad(U, (0, min(int(HEADROOM * needed), len(beta)) - len(U)))
            members[size:needed] = joining
            active_set.append(U, Q, members, size, len(joining), group, lift, jitter)
            work += len(joining) * change_work(size) / 3
            size, error, fresh = needed, np.inf, False
        elif steps == 1 and not noise < error < CONTRACTION * previous:
            if fresh:
                return
            block.slopes[:], error, fresh = target - Q @ beta, np.inf, True


def _first_members(block: Block) -> Index:
    """The free terms, and in each group without one, the term nearest its b."""
    free, distance = np.flatnonzero(block.free), np.abs(block.slopes - block.b[block.group])
    loose = set(range(block.groups)) - set(block.group[free].tolist())
    return np.array(
        [*free, *(np.where(block.group == g, distance, np.inf).argmin() for g in loose)]
    )


def _factor(block: Block, members: Index, lift: float, jitter: float) -> Matrix | None:
    square, group = smo.gather(block.Q, members), block.group[members]
    square += lift if block.groups == 1 else lift * (group[:, None] == group)
    square[np.diag_indices_from(square)] += jitter
    factor, failed = lapack.dpotrf(square.T, lower=True, overwrite_a=True, clean=False)
    return None if failed else factor.T
