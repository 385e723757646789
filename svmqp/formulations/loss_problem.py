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
    objective_unit: float,
) -> Declaration:
    """Return a QP whose solution has POSITION = 1 just when dual_coef proves the plane optimal.

    The machine's primal is a convex function L(v) of v = (f, b, ‖w‖²). Its KKT conditions say that
    g = (−dual_coef, Σ sums, ½) is a subgradient of L at the plane's own v₀. That holds if, and only
    if, step = 0 solves the proximal problem

        minimise L(v₀ + Δv) − g·Δv + ½·objective_unit·‖step‖²,
        where step = POSITION − 1 and Δv = (f_scale, f_scale, objective_unit) ∘ step.

    The minimum is then the primal's. The units keep the step free of the data's scale: moving one
    fᵢ by `f_scale` costs half of `objective_unit`. The two added terms are multiplied by the
    machine's `objective_scale`.
    """
    name, n = f"{type(data.machine).__name__}.primal", data.n
    position = cp.Variable(n + 2, name=POSITION)
    step = position - 1  # centred on 1, since a solution of all 0 gives a solver no scale
    df, db, dnorm = f_scale * step[:n], f_scale * step[n], objective_unit * step[n + 1]
    intercept = b + db if data.terms.has_intercept else cp.Constant(0.0)
    plane = Plane.of_expressions(f=f + df, b=intercept, norm_squared=norm_squared + dnorm)
    try:
        stated = data.machine.primal(plane, data.rows_for_primal)
    except (KeyError, AttributeError) as error:
        if isinstance(error, AttributeError) and error.obj is not plane:
            raise
        raise InputError(
            f"{name} reads w from the plane, but a machine with terms may use only plane.f, "
            "plane.b and plane.norm_squared. Write ‖w‖² as the last, or leave the terms out."
        ) from error
    loss = completed(stated, Declaration(cp.Minimize(0), {POSITION: position}), name)
    linear = data.terms.sums.sum() * db - dual_coef @ df + dnorm / 2
    proximal = (cp.sum_squares(position) + n + 2) / 2 - cp.sum(position)  # ½‖step‖²
    added = data.machine.objective_scale * (objective_unit * proximal - linear)
    return Declaration(cp.Minimize(loss.objective.expr + added), loss.variables, loss.constraints)
