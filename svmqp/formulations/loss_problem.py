"""A QP that tests whether a plane is optimal for the primal of a user's own machine."""

from __future__ import annotations

import cvxpy as cp

from svmqp.formulations.changes import completed
from svmqp.machines.declaration import Declaration, Plane
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError
from svmqp.terms.instance import Instance

POSITION = "position of the plane"


def loss_problem(
    data: Instance,
    f: Vector,
    b: float,
    norm_squared: float,
    dual_coef: Vector,
    f_scale: float,
    work: float,
) -> Declaration:
    """A problem whose solution has POSITION 1 if, and only if, dual_coef proves this plane optimal.

    The primal is a convex L(f, b, ‖w‖²). Its KKT conditions say that (−dual_coef, Σ sums, ½) is a
    subgradient of L. So subtract that slope, let f, b and ‖w‖² move freely, and pull them back
    with a spring. Moving f by `f_scale` takes half of `work`. The minimum is then the primal's.
    """
    name, n = f"{type(data.machine).__name__}.primal", data.n
    position = cp.Variable(n + 2, name=POSITION)
    moves = position - 1  # a solver takes its sense of scale from a solution that is not all 0
    df, db, dnorm = f_scale * moves[:n], f_scale * moves[n], work * moves[n + 1]
    intercept = b + db if data.terms.has_intercept else cp.Constant(0.0)
    plane = Plane.of_expressions(f=f + df, b=intercept, norm_squared=norm_squared + dnorm)
    try:
        stated = data.machine.primal(plane, data.sample)
    except KeyError as error:
        raise InputError(
            f"{name} reads {error} from the plane, but a machine's loss may use only plane.f, "
            "plane.b and plane.norm_squared. State other models with formulation.modify."
        ) from error
    loss = completed(stated, Declaration(cp.Minimize(0), {POSITION: position}), name)
    slope = data.terms.sums.sum() * db - dual_coef @ df + dnorm / 2
    spring = (cp.sum_squares(position) + n + 2) / 2 - cp.sum(position)
    tilt = data.machine.objective_scale * (work * spring - slope)
    return Declaration(cp.Minimize(loss.objective.expr + tilt), loss.variables, loss.constraints)
