"""The proximal method of multipliers in high precision, where it can be as stiff as need be.

Each step minimises a function that is strongly convex and has no constraints, so it needs no
feasible start, and no rule for dependent rows or flat directions.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from flint import arb

from svmqp.optimality.general_sums import Balls, balls, times
from svmqp.solving.general.ball_system import BallSystem, MemoryLimited, midpoints
from svmqp.solving.general.scaled import Scaled
from svmqp.solving.monitor import Monitor
from svmqp.support.arrays import Mask, Vector
from svmqp.support.extended import precision, rounded

# The stiffness is 2 to these powers. It starts where float64 gave up, and ends far past the
# conditioning of any problem whose data is float64.
STIFFNESS_BITS = range(24, 320, 8)
# A system's condition number is the stiffness squared, and a multiplier is a residual times it.
BASE_BITS, BITS_PER_STIFFNESS_BIT = 256, 3
# The scaled P has entries near 1. The first pulls must outweigh their rounding, so that the steps
# stay convex until they are near the answer.
LEAST_RATIO = 2.0**-8
NEWTON_STEPS = 200
MOST_WORK = 2e10  # the sum of the cubes of the systems' sizes: some minutes
LEAST_WORK = 200**3 / 2  # what a step is charged, however small: a few thousand steps in all


@dataclass(frozen=True, eq=False)
class Step:
    """Where a step ended in the scaled problem, and how long it was."""

    x: Balls
    y: Balls
    length: float


def proximal_steps(
    qp: Scaled, x_start: Vector, y_start: Vector, data: MemoryLimited, monitor: Monitor
) -> Iterator[Step]:
    """Ever stiffer steps, at ever more bits. The caller stops when it has what it needs."""
    with precision(BASE_BITS):
        x, y, work = balls(x_start), balls(y_start), 0.0
    ratio = max(qp.ratio, LEAST_RATIO)
    for power in STIFFNESS_BITS:
        bits = BASE_BITS + BITS_PER_STIFFNESS_BIT * power
        lagrangian = _AugmentedLagrangian(qp, x, y, ratio * 2.0**power, ratio / 2.0**power)
        with precision(bits):
            unclipped = lagrangian.unclipped(x)
        for _ in range(NEWTON_STEPS):
            with precision(bits):
                active = lagrangian.active(unclipped)
                system = BallSystem(qp, active, lagrangian.gain, lagrangian.pull, data)
                if (moved := lagrangian.newton_step(x, unclipped, system)) is None:
                    return
                x, unclipped = moved
            monitor.count_step()
            work += max(system.size**3, LEAST_WORK)
            if work > MOST_WORK or monitor.out_of_time:
                return
            if np.array_equal(active, lagrangian.active(unclipped)):
                break
        with precision(bits):
            y = lagrangian.clip(unclipped)
            length = qp.length(rounded(x - lagrangian.x), rounded(y - lagrangian.y))
        yield Step(x, y, length)


@dataclass(frozen=True, eq=False)
class _AugmentedLagrangian:
    """½zᵀPz + qᵀz + ½·pull·‖z − x‖² + ‖clip(y + gain·(Az − u))‖² / (2·gain), as a function of z."""

    qp: Scaled
    x: Balls
    y: Balls
    gain: float
    pull: float

    def unclipped(self, z: Balls) -> Balls:
        return midpoints(self.y + (times(self.qp.A, z) - self.qp.u) * self.gain)

    def active(self, unclipped: Balls) -> Mask:
        return self.qp.equal | (unclipped > 0)

    def clip(self, unclipped: Balls) -> Balls:
        return np.where(self.active(unclipped), unclipped, np.array(arb()))

    def newton_step(
        self, z: Balls, unclipped: Balls, system: BallSystem
    ) -> tuple[Balls, Balls] | None:
        """The next z and its unclipped multipliers; None if the function falls without end."""
        qp = self.qp
        smooth = times(qp.P, z) + qp.q + (z - self.x) * self.pull
        force = midpoints(-smooth - times(qp.A.T, self.clip(unclipped)))
        if (dz := system.solve(force)) is None:
            return None
        decrement = (dz @ force).mid()
        if decrement == 0:
            return z, unclipped
        if decrement < 0:  # P is indefinite by rounding, and downhill is the other way
            dz, decrement = -dz, -decrement
        speed = midpoints(times(qp.A, dz) * self.gain)
        bend = dz @ (times(qp.P, dz) + dz * self.pull)
        if (t := self._line_search(unclipped, speed, decrement, bend)) is None:
            return None
        return midpoints(z + dz * t), midpoints(unclipped + speed * t)

    def _line_search(self, unclipped: Balls, speed: Balls, decrement: arb, bend: arb) -> arb | None:
        """The first root of the derivative along the step, which is piecewise linear in t."""
        active, weights = self.active(unclipped), speed * speed / self.gain
        crossing = np.flatnonzero(~self.qp.equal & np.where(active, speed < 0, speed > 0))
        kinks = midpoints(-unclipped[crossing] / speed[crossing])
        t, value, slope = arb(), -decrement, (bend + weights[active].sum()).mid()
        for k in np.argsort(kinks):
            if (reached := (value + slope * (kinks[k] - t)).mid()) >= 0:
                break
            row = crossing[k]
            t, value = kinks[k], reached
            slope = (slope - weights[row] if active[row] else slope + weights[row]).mid()
        return (t - value / slope).mid() if slope > 0 else None
