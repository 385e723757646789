"""A machine's primal with the kernel taken out: its loss alone, around one plane."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from svmqp.formulations.changes import completed
from svmqp.problem.declaration import Declaration, Plane
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError

MOVES = "moves of the plane"


def loss_problem(
    data: Instance, f: Vector, b: float, norm_squared: float, dual_coef: Vector, height: float
) -> Declaration:
    """A problem whose solution has no MOVES if, and only if, dual_coef proves this plane optimal.

    The primal is a convex L(f, b, ‖w‖²). Its KKT conditions say that (−dual_coef, Σ sums, ½) is a
    subgradient of L. So subtract that slope, let f, b and ‖w‖² move freely, and pull them back
    with a spring. The moves are in units of `height`, and the minimum is then the primal's.
    """
    name, n = f"{type(data.machine).__name__}.primal", data.n
    sizes = np.abs(dual_coef[dual_coef != 0])
    work = height * float(sizes.mean() if len(sizes) else data.costs.mean())
    moves = cp.Variable(n + 2, name=MOVES)
    df, db, dnorm = height * moves[:n], height * moves[n], work * moves[n + 1]
    intercept = b + db if data.terms.has_intercept else cp.Constant(0.0)
    plane = Plane(f + df, intercept, norm_squared + dnorm, {})
    try:
        stated = data.machine.primal(plane, data.sample)
    except KeyError as error:
        raise InputError(
            f"{name} reads {error} from the plane, but a machine's loss may use only plane.f, "
            "plane.b and plane.norm_squared. State other models with formulation.modify."
        ) from error
    loss = completed(stated, Declaration(cp.Minimize(0), {MOVES: moves}), name)
    slope = data.terms.sums.sum() * db - dual_coef @ df + dnorm / 2
    tilt = data.machine.objective_scale * (work * cp.sum_squares(moves) / 2 - slope)
    return Declaration(cp.Minimize(loss.objective.expr + tilt), loss.variables, loss.constraints)
