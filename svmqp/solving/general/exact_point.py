"""Find a rational point of a polyhedron. A linear program in floating point only suggests it."""

from __future__ import annotations

import numpy as np
import scipy.optimize
import scipy.sparse as sp

from svmqp.optimality.general_certificates import Polyhedron, Rationals, exact_row
from svmqp.problem.exact_terms import rational
from svmqp.solving.general.elimination import CONSTANT, solve_near
from svmqp.solving.general.scaled import equilibrated
from svmqp.solving.monitor import Monitor
from svmqp.support.arrays import Index, Mask, Vector

TIGHT = 1e-9  # of a row's magnitudes: a smaller slack is the linear program's rounding
MOST_ROUNDS = 12  # of holding the violated rows too
MOST_ENTRIES = 2e6  # that are turned into rationals: some seconds, and 300 MB


def exact_point(
    region: Polyhedron, monitor: Monitor, hint: Vector | None = None
) -> Rationals | None:
    """A point that is verified to be in the region, near the hint if any. None proves nothing."""
    guess = _suggestion(region, monitor) if hint is None else hint
    if guess is None or not np.isfinite(guess).all():
        return None
    slack, sizes = region.b - region.M @ guess, abs(region.M) @ np.abs(guess) + np.abs(region.b)
    tight = region.equal | (slack <= TIGHT * sizes)
    # First the suggested vertex itself. Where more rows meet there than it has freedoms, rounding
    # may keep them from meeting exactly: then hold only those that have to be held.
    for columns, held in ((np.flatnonzero(guess), tight), (np.arange(len(guess)), region.equal)):
        for _ in range(MOST_ROUNDS):
            if monitor.out_of_time or (z := _projected(region, guess, columns, held)) is None:
                break
            violated = region.violated(z)
            if not violated.any():
                return z
            if (violated & held).any():
                break
            held = held | violated
    return None


def _suggestion(region: Polyhedron, monitor: Monitor) -> Vector | None:
    """The program is scaled, since HiGHS takes small entries for 0 and large ones for errors."""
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


def _projected(region: Polyhedron, guess: Vector, columns: Index, held: Mask) -> Rationals | None:
    """The guess, moved in these columns so that the held rows are met with equality."""
    rows = sp.csr_array(region.M[np.flatnonzero(held)][:, columns])
    if rows.nnz > MOST_ENTRIES:
        return None
    equations = [
        exact_row(rows, i) | ({CONSTANT: -rational(side)} if side else {})
        for i, side in enumerate(region.b[held].tolist())
    ]
    z = solve_near(equations, dict(enumerate(map(rational, guess[columns].tolist()))))
    return None if z is None else {int(columns[j]): value for j, value in z.items()}
