"""Take the answer to a problem with cones to the limit of float64, by semismooth Newton steps.

Write the multipliers as y = Π(z), the projection on the dual cone, and the slack as s = y − z. Then
both are in their cones and yᵀs = 0, whatever z is. What is left of the KKT conditions is

    F(x, z) = (Px + q + Aᵀy, Ax + s − u) = 0.

See Busseti, Moursi and Boyd, "Solution refinement at regular points of conic problems" (2019).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product

import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.cones import block_diagonal, tied
from svmqp.conic.form import StandardForm
from svmqp.conic.solver.refinement import DEFAULT_TOL
from svmqp.conic.solver.scaled import BorderedMatrix, Scaled
from svmqp.conic.solver.start import clarabel_start
from svmqp.support.arrays import EPS, ROUNDING, TINY, Mask, Vector
from svmqp.support.errors import NotApplicableError
from svmqp.support.monitor import Monitor

MOST_STEPS = 100
PATIENCE, PROGRESS = 6, 0.9  # stop after so many steps that do not cut ‖F‖ to this share
DAMPINGS, LENGTHS = (0.0, 1e-7, 1e-4), (1.0, 0.5, 0.2, 0.05)  # of a step, tried in turn
REGULARISATION = 1e-10  # lets a singular system be factored; refinement takes it out again
MOST_REFINEMENTS, FACTOR_ACCURACY = 8, 1e-11
NOISE = 64 * EPS  # an eigenvalue of Π's Jacobian, or a share of ‖x‖∞, that counts as 0
START_ACCURACIES = (1e-8, 1e-12)  # that Clarabel is asked for, in turn
ENOUGH = 1e-12  # a verdict that needs no further step
NUDGE, KINK = 1e-9, 1e-3  # a Jacobian that moves by KINK under such a nudge has a jump there


Solve = Callable[[Vector, Vector], tuple[Vector, Vector, Vector]]


@dataclass(frozen=True, eq=False)
class ConeIterate:
    """A point (x, z) of the scaled problem. The slack is `scales` × (y − z)."""

    qp: Scaled
    x: Vector
    z: Vector
    scale: float
    """The ratio of x's size to y's."""
    scales: Vector
    """That ratio for each row, so that neither s nor y is lost to rounding in z."""

    @classmethod
    def at(cls, qp: Scaled, x: Vector, y: Vector, s: Vector | None = None) -> ConeIterate:
        """Return the iterate for these scaled variables, multipliers and slacks."""
        s = qp.u - qp.A @ x if s is None else s
        slack_size, y_size = (
            np.abs(np.append(x, s[~qp.far])).max(),
            np.abs(np.append(y, qp.q)).max(),
        )
        scale = slack_size / y_size if slack_size and y_size else 1 / qp.ratio
        return cls(qp, x, y - np.where(qp.equal, 0.0, s) / scale, scale, np.full(len(y), scale))

    def rebalanced(self) -> ConeIterate:
        """Return the same point with a scale of its own for each cone that has both s and y.

        A multiplier that is tiny beside the others would otherwise be lost in the rounding of z.
        """
        form, y = self.qp.original, self.y
        s = self.scales * (y - self.z)
        s_sizes, y_sizes = (tied(form.cones, np.abs(each)) for each in (s, y))
        has_both = form.is_curved & (s_sizes > 0) & (y_sizes > 0)
        scales = np.where(has_both, s_sizes / np.where(has_both, y_sizes, 1.0), self.scales)
        return replace(self, z=y - s / scales, scales=scales)

    @cached_property
    def _projection(self) -> tuple[Vector, list[Vector]]:
        y, jacobians = self.qp.clip(self.z), []
        for cone in self.qp.original.cones:
            y[cone.rows], jacobian = cone.project_on_dual(self.z[cone.rows])
            jacobians.append(jacobian)
        return y, jacobians

    @property
    def y(self) -> Vector:
        return self._projection[0]

    @cached_property
    def residuals(self) -> tuple[Vector, Vector]:
        """The two parts of F."""
        qp, x, y = self.qp, self.x, self.y
        return qp.P @ x + qp.q + qp.A.T @ y, qp.A @ x - qp.u + self.scales * (y - self.z)

    @property
    def error(self) -> float:
        """‖F‖, in the units of y."""
        dual, primal = self.residuals
        return float(np.hypot(np.linalg.norm(dual), np.linalg.norm(primal) / self.scale))

    @property
    def is_at_rounding(self) -> bool:
        return bool(self.error <= ROUNDING * np.linalg.norm(self.z))

    def linearised(self, damping: float = 0.0) -> Solve:
        """Return the function that gives the (dx, dy, dz) by which F falls by given amounts.

        Π's Jacobian is QΛQᵀ, with Λ between 0 and 1. In the basis Q a row with λ = 0 is inactive,
        and the others give the symmetric system [P, Aᵀ; A, −scale·(1 − λ)/λ] that a QP's active
        rows do. `damping` is a regularisation that stays in, as in Levenberg's method.
        """
        qp, width = self.qp, len(self.x)
        basis, passes = self._eigenvectors()
        active = passes > NOISE
        basis = sp.csr_array(basis[active])
        A, softness = basis @ qp.A, self.scales[active] * np.maximum(1 / passes[active] - 1, 0.0)
        softness[passes[active] > 1 - NOISE] = 0.0
        K = sp.block_array([[qp.P, A.T], [A, None]], format="csr")
        shifts = np.repeat([1 / self.scale, -self.scale], [width, active.sum()])
        diagonal = np.append(np.zeros(width), -softness) + damping * shifts
        factor = BorderedMatrix(K, width).factor(
            diagonal + REGULARISATION * shifts, FACTOR_ACCURACY
        )

        def solve(dual: Vector, primal: Vector) -> tuple[Vector, Vector, Vector]:
            right = -np.append(dual, basis @ primal)
            step = change = factor(right)
            for _ in range(MOST_REFINEMENTS):
                previous, change = change, factor(right - K @ step - diagonal * step)
                if not np.abs(change).max() < np.abs(previous).max() / 2:
                    break
                step = step + change
                if np.abs(change).max() < EPS**0.5 * np.abs(step).max():
                    break
            dx, dy = step[:width], basis.T @ step[width:]
            return dx, dy, dy + (qp.A @ dx + primal - damping * self.scale * dy) / self.scales

        return solve

    def _eigenvectors(self) -> tuple[sp.csr_array, Vector]:
        """Return Qᵀ and Λ of the projection's Jacobian."""
        cones, bases = self.qp.original.cones, []
        passes = np.where(self.qp.equal | (self.z > 0), 1.0, 0.0)
        for cone, jacobians in zip(cones, self._projection[1], strict=True):
            passes[cone.rows], vectors = np.linalg.eigh(jacobians)
            bases.append(vectors.mT)
        return block_diagonal(cones, bases, len(passes)), passes

    def next(self) -> ConeIterate:
        """Return the iterate after one Newton step, shortened or damped until ‖F‖ falls.

        At a kink of Π no such step may exist. Then the most damped one is taken, to get past it.
        """
        for damping in DAMPINGS:
            dx, _, dz = self.linearised(damping)(*self.residuals)
            trials = (
                replace(self, x=self.x + length * dx, z=self.z + length * dz) for length in LENGTHS
            )
            whole = next(trials)
            for trial in chain([whole], trials):
                if trial.error < self.error or trial.is_at_rounding:
                    return trial
        return whole

    def as_point(self) -> QPPoint:
        """Return the point of the original problem, with 0 for what is 0 but for rounding."""
        x, y = np.where(_is_noise(self.x), 0.0, self.x), self.y
        y = np.where(_is_noise(y) & ~self.qp.original.is_curved, 0.0, y)
        active = ~self.qp.original.is_curved & (self.qp.equal | (y > 0))
        return self.qp.to_original(self.qp.on_bounds(x, active), y)


def _is_noise(values: Vector) -> Mask:
    return np.abs(values) <= EPS * np.abs(values).max(initial=0.0)


def newton(start: ConeIterate, monitor: Monitor) -> QPPoint:
    """Return the best point that Newton's method reaches from this start."""
    current = nearest = start
    points, stalled = [], 0
    for _ in range(MOST_STEPS):
        if monitor.out_of_time or stalled >= PATIENCE:
            break
        current = current.next()
        monitor.count_step()
        stalled = 0 if current.error < PROGRESS * nearest.error else stalled + 1
        nearest = min(nearest, current, key=lambda iterate: iterate.error)
        if current.error <= EPS**0.75 * np.linalg.norm(current.z):
            points.append(current.as_point())
            tolerance = points[-1].kkt_verdict.tolerance
            if tolerance < ENOUGH or (
                tolerance < DEFAULT_TOL and (stalled or current.is_at_rounding)
            ):
                break
            if tolerance >= DEFAULT_TOL and current.is_at_rounding:
                current = current.rebalanced()
    return min(points or [nearest.as_point()], key=lambda point: point.kkt_verdict.tolerance)


def refined_with_cones(
    qp: StandardForm, guess: QPPoint | None, monitor: Monitor
) -> Iterator[QPPoint]:
    """Yield ever dearer attempts at the optimum: from the guess, and then from Clarabel's starts.

    If Clarabel finds that there is no optimum, its certificate is yielded as it stands.
    """
    variants = Scaled(qp).at_each_size()

    def finished(start: ConeIterate) -> QPPoint:
        point = newton(start, monitor)
        outcome = f"reached a relative error of {point.kkt_verdict.tolerance:.1e}"
        monitor.record("Newton", len(qp.u), outcome)
        return point

    if guess is not None:
        yield finished(ConeIterate.at(variants[0], *variants[0].from_original(guess)))
    for accuracy, scaled in product(START_ACCURACIES, variants):
        start = clarabel_start(scaled, accuracy, monitor)
        monitor.record("Clarabel", len(qp.u), f"reports {start.status!r}")
        if "Infeasible" in start.status:
            yield scaled.to_original(start.x, start.y)
        elif np.isfinite(start.x).all() and np.isfinite(start.y).all():
            yield finished(ConeIterate.at(scaled, start.x, start.y, start.slack))


def tangent_qp(point: QPPoint) -> tuple[QPPoint, sp.csr_array]:
    """Return the optimum of a QP that matches the conic problem to second order at `point`.

    The second result is the matrix that takes that QP's (x, y) to the original's.

    Each cone's rows are turned into the eigenvectors of the projection's Jacobian. A row with the
    eigenvalue λ = 0 is dropped, and one with λ = 1 is an equality. Any other gets a slack variable
    with a quadratic cost, which stands for the cone's curvature.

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
