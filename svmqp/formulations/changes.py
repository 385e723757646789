"""Validate a user's own constraints and penalty, and add them to a declaration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.formulations.standard_form import AUXILIARY
from svmqp.kernels import Precomputed, check_mercer
from svmqp.problem.declaration import Declaration
from svmqp.support.errors import InputError

PLAIN_ATTRIBUTES = ("nonneg", "nonpos", "bounds")
MODEL_NAMES = ("w", "w_features", "b", "b_features", "xi", "alpha")


def changed(before: Declaration, constraints: Any, penalty: Any) -> Declaration:
    added, objective = _named_constraints(constraints, before), before.objective
    if penalty is not None:
        _require_qp("The penalty", _as_scalar(penalty), [])
        worse = penalty if isinstance(objective, cp.Minimize) else -penalty
        objective = type(objective)(objective.expr + worse)
    declaration = Declaration(objective, dict(before.variables), before.constraints | added)
    declaration.variables.update(_new_variables(declaration, MODEL_NAMES))
    return declaration


def completed(stated: Any, given: Declaration, author: str) -> Declaration:
    """A user's declaration, validated, with the variables and constraints that it was given."""
    if not (isinstance(stated, Declaration) and isinstance(stated.objective, cp.Minimize)):
        raise InputError(f"{author} must return Declaration(cvxpy.Minimize(...), constraints=...).")
    _require_qp(f"The objective of {author}", stated.objective.expr, [])
    constraints = given.constraints | _named_constraints(stated.constraints, given)
    declaration = Declaration(stated.objective, given.variables | stated.variables, constraints)
    declaration.variables.update(_new_variables(declaration, ()))
    return declaration


def _named_constraints(constraints: Any, before: Declaration) -> dict[str, cp.Constraint]:
    if not isinstance(constraints, Mapping | None):
        raise InputError("constraints must be a dict from your names to CVXPY constraints.")
    for name, constraint in (constraints or {}).items():
        if not isinstance(name, str) or name in (*before.constraints, AUXILIARY):
            raise InputError(f"The constraint name {name!r} is taken or not text. Choose another.")
        if not isinstance(constraint, cp.Constraint):
            raise InputError(
                f"Constraint {name!r} is a {type(constraint).__name__}. Write it with ==, <= or >= "
                "on an expression in formulation.variables."
            )
        _require_qp(f"Constraint {name!r}", 0, [constraint])
    named = dict(constraints or {})
    ids = [constraint.id for constraint in (before.constraints | named).values()]
    if len(set(ids)) < len(ids):
        raise InputError("One constraint is given under two names. Give it once.")
    return named


def _as_scalar(penalty: Any) -> cp.Expression:
    if not isinstance(penalty, cp.Expression) or penalty.size != 1:
        raise InputError("penalty must be a scalar CVXPY expression, such as cvxpy.norm1(w).")
    return penalty


def _require_qp(what: str, cost: Any, constraints: list[cp.Constraint]) -> None:
    problem = cp.Problem(cp.Minimize(cost), constraints)
    if not problem.is_dcp():
        raise InputError(f"{what} is not convex by CVXPY's rules. Rewrite it in a convex form.")
    unusual = [
        attribute
        for variable in problem.variables()
        for attribute, value in variable.attributes.items()
        if attribute not in PLAIN_ATTRIBUTES and value is not None and value is not False
    ]
    if unusual or not problem.is_qp():
        raise InputError(
            f"{what} leaves the class of quadratic programs. Use real variables, piecewise linear "
            "constraints, and a penalty that is piecewise linear or quadratic."
        )
    if problem.parameters():
        raise InputError(
            f"{what} holds a parameter, but a formulation never changes. Use its value."
        )
    for constant in problem.constants():
        if not np.isfinite(
            constant.value.data if sp.issparse(constant.value) else constant.value
        ).all():
            raise InputError(f"{what} holds NaN or inf. To bound only some entries, index them.")
    if any(constraint.size == 0 for constraint in constraints):
        raise InputError(f"{what} is empty. Leave it out.")
    if not all(map(_as_convex_as_claimed, _quadratic_forms(problem.objective))):
        raise InputError(f"{what} is not convex: a quad_form's matrix is indefinite. Correct it.")


def _quadratic_forms(node: Any) -> list[Any]:
    own = [node] if isinstance(node, cp.QuadForm) else []
    return own + [form for argument in node.args for form in _quadratic_forms(argument)]


def _as_convex_as_claimed(form: Any) -> bool:
    """CVXPY takes `psd_wrap` on trust, and a saddle point also meets the KKT conditions."""
    matrix = form.args[1].value
    return bool(check_mercer(Precomputed(), matrix if form.is_atom_convex() else -matrix))


def _new_variables(declaration: Declaration, reserved: tuple[str, ...]) -> dict[str, cp.Variable]:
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
