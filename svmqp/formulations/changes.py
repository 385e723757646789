"""Make a declaration from what a user wrote: a model, a change, or the test of a machine's primal.

The arguments typed `Any` are raw input. What is wrong with them is raised as an InputError.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import cvxpy as cp

from svmqp.conic.form import AUXILIARY
from svmqp.formulations import validation
from svmqp.formulations.compilation import unused
from svmqp.formulations.rewriting import Rewriter
from svmqp.machines.declaration import Declaration, Plane
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError
from svmqp.terms.instance import Instance

RESERVED_NAMES = ("w", "w_features", "b", "b_features", "xi", "alpha")
POSITION = "position of the plane"


def stated(objective: Any, constraints: Any, first: Iterable[cp.Variable]) -> Declaration:
    """Return the declaration of a `Model`.

    Variables that share a name become w, w_2, w_3, …, and those in `first` are named first.
    """
    rewriter = Rewriter()
    objective = validation.checked_objective("The objective", objective, rewriter)
    if isinstance(constraints, list | tuple):
        constraints = {f"constraint_{k}": constraint for k, constraint in enumerate(constraints)}
    declaration = Declaration(objective, {}, _checked_constraints(constraints, {}, rewriter))
    used = {variable.id: variable for variable in declaration.problem.variables()}
    if not used:
        raise InputError("The model has no variables. Write it in a Plane or in cvxpy.Variable.")
    for variable in ({v.id: v for v in first if v.id in used} | used).values():
        declaration.variables[unused(variable.name(), declaration.variables)] = variable
    return declaration


def changed(
    before: Declaration, constraints: Any, penalty: Any, objective: Any, drop: Any
) -> Declaration:
    """Return `before` with the changes of `Formulation.modify`, less any variable left unused."""
    kept = _without(before.constraints, drop)
    rewriter = Rewriter(before.unknowns.values())
    if objective is None:
        objective = before.objective
    else:
        objective = validation.checked_objective("The objective", objective, rewriter)
    if penalty is not None:
        penalty = validation.checked_cost("The penalty", penalty, rewriter)
        signed = penalty if isinstance(objective, cp.Minimize) else -penalty
        objective = type(objective)(objective.expr + signed)
    declaration = Declaration(
        objective, dict(before.variables), kept | _checked_constraints(constraints, kept, rewriter)
    )
    declaration.variables.update(_new_variables(declaration, RESERVED_NAMES))
    used = {variable.id for variable in declaration.problem.variables()}
    for name, expression in before.variables.items():
        if not {variable.id for variable in expression.variables()} <= used:
            del declaration.variables[name]
    return declaration


def completed(own: Any, given: Declaration, author: str) -> Declaration:
    """Return the primal `own` of a user's machine, checked and joined to `given`.

    `given` holds the plane's variables and any constraints that go with them. `author` names the
    user's method in error messages.
    """
    if not (isinstance(own, Declaration) and isinstance(own.objective, cp.Minimize)):
        raise InputError(f"{author} must return Declaration(cvxpy.Minimize(...), constraints=...).")
    rewriter = Rewriter()
    objective = validation.checked_objective(f"The objective of {author}", own.objective, rewriter)
    constraints = _checked_constraints(own.constraints, given.constraints, rewriter)
    variables = {name: rewriter.expression(v) for name, v in own.variables.items()}
    declaration = Declaration(
        objective, given.variables | variables, given.constraints | constraints
    )
    declaration.variables.update(_new_variables(declaration, ()))
    return declaration


def _without(constraints: dict[str, cp.Constraint], drop: Any) -> dict[str, cp.Constraint]:
    names = list(drop) if isinstance(drop, list | tuple | set | frozenset) else [drop]
    for name in names:
        if not isinstance(name, str) or name not in constraints:
            raise InputError(f"drop takes names from {list(constraints)}, not {name!r}.")
    return {name: constraint for name, constraint in constraints.items() if name not in names}


def _checked_constraints(
    constraints: Any, before: Mapping[str, cp.Constraint], rewriter: Rewriter
) -> dict[str, cp.Constraint]:
    """Return our copies of new constraints, none of which may repeat one in `before`."""
    if not isinstance(constraints, Mapping | None):
        raise InputError("constraints must be a dict from your names to CVXPY constraints.")
    named = dict(constraints or {})
    for name, constraint in named.items():
        if not isinstance(name, str) or name in before or name == AUXILIARY:
            raise InputError(f"The constraint name {name!r} is taken or not text. Choose another.")
        named[name] = validation.checked_constraint(f"Constraint {name!r}", constraint, rewriter)
    ids = [constraint.id for constraint in (*before.values(), *named.values())]
    if len(set(ids)) < len(ids):
        raise InputError("One constraint is given under two names. Give it once.")
    return named


def _new_variables(declaration: Declaration, reserved: tuple[str, ...]) -> dict[str, cp.Variable]:
    """Return the variables that the problem uses but does not yet list, by name."""
    known = {variable.id for variable in declaration.unknowns.values()}
    new: dict[str, cp.Variable] = {}
    for variable in declaration.problem.variables():
        if variable.id in known:
            continue
        if variable.name() in (*reserved, *declaration.variables, *new):
            raise InputError(
                f"The variable named {variable.name()!r} is not this model's own. Take those from "
                "this formulation's .variables, and give new ones new names."
            )
        new[variable.name()] = variable
    return new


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
