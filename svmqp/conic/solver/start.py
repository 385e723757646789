"""Clarabel's interior-point method gives the start. Its quirks stay in this file."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import clarabel
import numpy as np
import scipy.sparse as sp

from svmqp.conic.cones import Cone, Power, SecondOrder
from svmqp.conic.solver.scaled import Scaled
from svmqp.support.arrays import Mask, Vector
from svmqp.support.monitor import Monitor

Guess: TypeAlias = tuple[Vector, Vector, Mask]
"""x, y and the mask of the rows that look active."""

ACCURATE = {
    # Far along the central path, active rows are easier to tell from the others.
    "tol_gap_abs": 1e-14,
    "tol_gap_rel": 1e-13,
    "tol_feas": 1e-11,
    "static_regularization_constant": 1e-10,  # its own 1e-8 stalls where multipliers are large
    "iterative_refinement_abstol": 1e-15,
}
SUPERNODAL_ENTRIES = 100_000  # with fewer, its simple factorisation is up to four times as fast
POLL_SECONDS = 0.1  # a wait without a timeout may not notice Ctrl-C
ZOOMS = (1e-4, 1e-8)  # of the size of y, or of x: what counts as a small multiplier, or slack


class Start(NamedTuple):
    """Clarabel's answer to a scaled problem. If there is no optimum, x or y is its certificate."""

    status: str
    iterations: int
    x: Vector
    y: Vector
    slack: Vector


def clarabel_guesses(qp: Scaled, monitor: Monitor) -> Iterator[Guess]:
    """Yield Clarabel's x and y with the rows that look active, and then corrections of them.

    A row whose multiplier and slack are both tiny may be active or not. So each correction
    magnifies the small multipliers, or the small slacks. Very loose constraints are left out.
    """
    x, y, rows = np.zeros(len(qp.q)), np.zeros(len(qp.u)), ~qp.far
    x_size, y_size = qp.size, qp.ratio * qp.size
    if not (guess := _corrected(qp, x, y, qp.equal, rows, (x_size, y_size), monitor)):
        return
    yield guess
    for zoom, on_multipliers in product(ZOOMS, (True, False)):
        x, y, active = guess
        if on_multipliers:
            held = qp.equal | (active & (y > zoom * y_size))
            kept, units = rows, (x_size, zoom * y_size)
        else:
            held = qp.equal
            kept, units = (
                rows & (active | (qp.u - qp.A @ x < zoom * x_size)),
                (zoom * x_size, y_size),
            )
        if better := _corrected(qp, x, y * held, held, kept, units, monitor):
            yield (guess := better)


def _corrected(
    qp: Scaled,
    x: Vector,
    y: Vector,
    held: Mask,
    rows: Mask,
    units: tuple[float, float],
    monitor: Monitor,
) -> Guess | None:
    """Return the optimum on these rows with the `held` ones as equalities, or None if it has none.

    Clarabel finds the change from x and y, in these units of each. y is 0 where it is not held.
    """
    step = _solved(qp, x, y, held, rows, units, ACCURATE, monitor)
    if "Infeasible" in step.status or not step.iterations:
        return None
    return x + step.x, y + step.y, held | (rows & (step.y / units[1] > step.slack / units[0]))


def clarabel_start(qp: Scaled, accuracy: float, monitor: Monitor) -> Start:
    """Return Clarabel's answer to a problem with cones, without its very loose constraints."""
    x, y, units = np.zeros(len(qp.q)), np.zeros(len(qp.u)), (qp.size, qp.ratio * qp.size)
    options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
    return _solved(qp, x, y, qp.equal, ~qp.far, units, options, monitor)


def _solved(
    qp: Scaled,
    x: Vector,
    y: Vector,
    held: Mask,
    rows: Mask,
    units: tuple[float, float],
    options: dict[str, float],
    monitor: Monitor,
) -> Start:
    """Return the change from x and y that Clarabel finds; see `_corrected`."""
    (x_unit, y_unit), settings, form = units, clarabel.DefaultSettings(), qp.original
    for name, value in {"verbose": False, "max_threads": 1, **options}.items():
        setattr(settings, name, value)
    if qp.K.nnz < SUPERNODAL_ENTRIES:
        settings.direct_solve_method = "qdldl"
    equal, below = np.flatnonzero(held), np.flatnonzero(rows & ~held & ~form.is_curved)
    order = np.concatenate([equal, below, *(cone.rows.ravel() for cone in form.cones)])
    linear = [clarabel.ZeroConeT(len(equal)), clarabel.NonnegativeConeT(len(below))]
    solver = clarabel.DefaultSolver(
        sp.triu(qp.P * (x_unit / y_unit), format="csc"),
        (qp.P @ x + qp.q + y @ qp.A) / y_unit,
        sp.csc_array(qp.A[order]),
        (qp.u - qp.A @ x)[order] / x_unit,
        linear + [each for cone in form.cones for each in _as_clarabels(cone)],
        settings,
    )
    result = _interruptible(solver, monitor)
    dx, dy = x_unit * np.array(result.x), np.zeros(len(y))
    slack = qp.u - qp.A @ (x + dx)
    dy[order], slack[order] = y_unit * np.array(result.z), x_unit * np.array(result.s)
    return Start(str(result.status), result.iterations, dx, dy, slack)


def _as_clarabels(cone: Cone) -> list[Any]:
    count, size = cone.rows.shape
    if isinstance(cone, Power):
        return [clarabel.PowerConeT(alpha) for alpha in cone.alpha]
    is_round = isinstance(cone, SecondOrder)
    return [clarabel.SecondOrderConeT(size) if is_round else clarabel.ExponentialConeT()] * count


def _interruptible(solver: Any, monitor: Monitor) -> Any:
    """Return the solver's result. The time limit and Ctrl-C stop it after its current step.

    It runs in a thread of its own, since it would swallow a KeyboardInterrupt in its callback.
    """
    interrupted = threading.Event()

    def should_stop(info: Any) -> bool:
        monitor.count_step(info.iterations > 0)
        return interrupted.is_set() or monitor.out_of_time

    solver.set_termination_callback(should_stop)
    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(solver.solve)
            while not wait([running], POLL_SECONDS).done:
                pass
            return running.result()
        finally:
            interrupted.set()
