"""A formulation with a user's own constraints and penalty."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.formulations import latex
from svmqp.formulations.base import Formulation, Named
from svmqp.formulations.standard_form import AUXILIARY
from svmqp.kernels import Precomputed, check_mercer
from svmqp.problem.declaration import Declaration
from svmqp.problem.point import Point
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError, NotApplicableError

PLAIN_ATTRIBUTES = ("nonneg", "nonpos", "bounds")
MODEL_NAMES = ("w", "w_features", "b", "b_features", "xi", "alpha")


class Modified(Formulation):
    """What `modify` returns. The SVM's own optimality conditions no longer describe it."""

    def __init__(self, parent: Formulation, constraints: Any, penalty: Any) -> None:
        self.instance = parent.instance
        self._original: Formulation = getattr(parent, "_original", parent)
        before = parent.declaration
        self._own_constraints: int = getattr(parent, "_own_constraints", len(before.constraints))
        self._has_penalty: bool = penalty is not None or getattr(parent, "_has_penalty", False)
        added = _named_constraints(constraints, before)
        objective = before.objective
        if penalty is not None:
            _require_qp("The penalty", _as_scalar(penalty), [])
            worse = penalty if isinstance(objective, cp.Minimize) else -penalty
            objective = type(objective)(objective.expr + worse)
        declaration = Declaration(objective, dict(before.variables), before.constraints | added)
        declaration.variables.update(_new_variables(declaration))
        self._changed = declaration

    def _declare(self) -> Declaration:
        return self._changed

    def _formula(self) -> latex.Formula:
        plain = self._original._formula()
        sign = "+" if isinstance(self._changed.objective, cp.Minimize) else "-"
        added = [latex.text(name) for name in list(self.constraints)[self._own_constraints :]]
        objective = plain.objective + (rf" {sign} \text{{penalty}}" if self._has_penalty else "")
        return latex.Formula(plain.goal, objective, (*plain.constraints, *added))

    def _point(self, values: Named, multipliers: Named) -> Point:
        return self._original._point(values, multipliers)

    def _aliases(self, values: Named) -> dict[str, Any]:
        return self._original._aliases(values)

    def _named(self, point: Point, xi: Vector, margins: Vector) -> tuple[Named, Named]:
        refuse_modified("Naming a plain SVM's answer")

    def lagrangian(self, **at: Any) -> float:
        refuse_modified("The SVM's Lagrangian")

    def __getstate__(self) -> dict[str, Any]:
        unsolved = replace(self._changed)  # without the cached problem
        return {k: v for k, v in vars(self).items() if k != "declaration"} | {"_changed": unsolved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _changed=state["_changed"].renumbered())

    def __repr__(self) -> str:
        return f"modified {self._original!r}"


def refuse_modified(feature: str) -> NoReturn:
    raise NotApplicableError(
        f"{feature} does not apply to a modified model, which has its own optimality conditions. "
        "Use the solution's values, multipliers and kkt, or the unmodified formulation."
    )


def require_unmodified(formulation: Formulation, feature: str) -> None:
    if isinstance(formulation, Modified):
        refuse_modified(feature)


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


def _new_variables(declaration: Declaration) -> dict[str, cp.Variable]:
    known = {variable.id for variable in declaration.unknowns.values()}
    new: dict[str, cp.Variable] = {}
    for variable in declaration.problem.variables():
        if variable.id in known:
            continue
        if variable.name() in (*MODEL_NAMES, *declaration.variables, *new):
            raise InputError(
                f"The variable named {variable.name()!r} is not this model's own. Take those from "
                "this formulation's .variables, and give new ones new names."
            )
        new[variable.name()] = variable
    return new
