"""Replace the cones of a problem by a QP that agrees with it to second order at its optimum."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.cones import block_diagonal
from svmqp.conic.form import StandardForm
from svmqp.conic.solver.semismooth import NOISE
from svmqp.support.arrays import TINY
from svmqp.support.errors import NotApplicableError

NUDGE, KINK = 1e-9, 1e-3  # a Jacobian that moves by KINK under such a nudge has a jump there


def tangent_qp(point: QPPoint) -> tuple[QPPoint, sp.csr_array]:
    """Return the optimum of that QP, and the matrix that takes its (x, y) to the original's.

    Each cone's rows are turned into the eigenvectors of the projection's Jacobian. A row with the
    eigenvalue λ = 0 is dropped, and one with λ = 1 is an equality. Any other may give way by a new
    variable, at a cost that is quadratic in it, as the cone curves away from its tangent.

    Raises:
        NotApplicableError: If a cone is about to become active or inactive.
    """
    qp, sums, (m, n) = point.qp, point.sums, point.qp.A.shape
    if not qp.cones:
        return point, sp.eye_array(n + m, format="csr")
    passes, bases = np.ones(m), []
    slack_sizes, y_sizes = (np.maximum(each, TINY) for each in (sums.excess_sizes, sums.y_sizes))
    z = point.y / y_sizes + sums.excess / slack_sizes
    for cone in qp.cones:
        nudge = NUDGE * cone.interior_point()
        behind, jacobians, ahead = (
            cone.project_on_dual(z[cone.rows] + k * nudge)[1] for k in (-1, 0, 1)
        )
        if np.abs(ahead - behind).max() > KINK:
            raise NotApplicableError(
                f"A {cone.name} cone is just becoming active here, so the optimum has a kink. "
                "Solve at a nearby value, and take the difference."
            )
        passes[cone.rows], vectors = np.linalg.eigh(jacobians)
        bases.append(vectors.mT)
    kept = np.flatnonzero(passes > NOISE)
    basis, passes = block_diagonal(qp.cones, bases, m)[kept], passes[kept]
    soft = np.flatnonzero(passes < 1 - NOISE)
    give = np.sqrt((1 / passes[soft] - 1) * slack_sizes[kept][soft] / y_sizes[kept][soft])
    gives = sp.csr_array((-give, (soft, np.arange(len(soft)))), (len(kept), len(soft)))
    A, y = basis @ qp.A, basis @ point.y
    u = np.where(qp.is_curved[kept], A @ point.x, qp.u[kept])
    tangent = StandardForm(
        P=sp.block_diag([qp.P, sp.eye_array(len(soft))], format="csc"),
        q=np.append(qp.q, np.zeros(len(soft))),
        A=sp.hstack([A, gives], format="csc"),
        l=np.where(qp.is_inequality[kept], -np.inf, u),
        u=u,
        offset=qp.offset,
        sign=qp.sign,
        variables=qp.variables,
        rows={},
    )
    back = sp.block_diag([sp.eye_array(n, n + len(soft)), basis.T], format="csr")
    return QPPoint(tangent, np.append(point.x, np.zeros(len(soft))), y), back
