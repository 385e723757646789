"""Clarabel's interior-point method gives the start. Its quirks stay in this file."""

from __future__ import annotations

from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp

from svmqp.conic.cones import Cone, Power, SecondOrder
from svmqp.conic.solver.scaled import Scaled
from svmqp.conic.solver.start import _interruptible
from svmqp.support.arrays import Vector
from svmqp.support.monitor import Monitor

SETTINGS = {"verbose": False, "max_threads": 1}


class Start(NamedTuple):
    """Clarabel's answer to a scaled problem. If there is no optimum, x or y is its certificate."""

    status: str
    x: Vector
    y: Vector
    slack: Vector


def clarabel_start(qp: Scaled, monitor: Monitor, **changes: Any) -> Start:
    """Return Clarabel's answer, under SETTINGS with these `changes`.

    It gets the problem in units where x and y are near 1, and without the `far` rows.
    """
    form, settings = qp.original, clarabel.DefaultSettings()
    equal, below = np.flatnonzero(qp.equal), np.flatnonzero(form.is_inequality & ~qp.far)
    rows = np.concatenate([equal, below, *(cone.rows.ravel() for cone in form.cones)])
    cones = [clarabel.ZeroConeT(len(equal)), clarabel.NonnegativeConeT(len(below))]
    for name, value in (SETTINGS | changes).items():
        setattr(settings, name, value)
    y_size = qp.ratio * qp.size
    solver = clarabel.DefaultSolver(
        sp.triu(qp.P / qp.ratio, format="csc"),
        qp.q / y_size,
        sp.csc_array(qp.A[rows]),
        qp.u[rows] / qp.size,
        cones + [each for cone in form.cones for each in _as_clarabels(cone)],
        settings,
    )
    result = _interruptible(solver, monitor)
    x, y = qp.size * np.array(result.x), np.zeros(len(qp.u))
    slack = qp.u - qp.A @ x
    y[rows], slack[rows] = y_size * np.array(result.z), qp.size * np.array(result.s)
    return Start(str(result.status), x, y, slack)


def _as_clarabels(cone: Cone) -> list[Any]:
    count, size = cone.rows.shape
    if isinstance(cone, Power):
        return [clarabel.PowerConeT(alpha) for alpha in cone.alpha]
    is_round = isinstance(cone, SecondOrder)
    return [clarabel.SecondOrderConeT(size) if is_round else clarabel.ExponentialConeT()] * count
