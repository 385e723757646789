"""Refuse what is not a convex QP, and name the expression at fault."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import shorten
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.atom import Atom
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero

from svmqp.kernels import Precomputed, check_mercer
from svmqp.support.errors import InputError

PLAIN_ATTRIBUTES = ("nonneg", "nonpos", "bounds")
CONVEX, AFFINE, CONCAVE = 1, 0, -1
CURVATURES = {Inequality: CONVEX, NonPos: CONVEX, NonNeg: CONCAVE, Equality: AFFINE, Zero: AFFINE}
HUBER = type(cp.huber(0))  # its name differs between versions of CVXPY
SHOWN_ENTRIES, SHOWN_WIDTH = 3, 160
NO_QP = (
    "leaves the class of quadratic programs, {}. Use real variables, piecewise linear "
    "constraints, and an objective that is piecewise linear or quadratic."
)


def require_cost(what: str, cost: Any, sense: int = CONVEX) -> None:
    """A scalar to minimise, or with `sense=CONCAVE` to maximise."""
    if not isinstance(cost, cp.Expression) or cost.size != 1:
        raise InputError(f"{what} must be a scalar CVXPY expression, such as cvxpy.norm1(w).")
    _require(what, cost, sense, "is_qpwa")


def require_objective(what: str, objective: Any) -> None:
    if not isinstance(objective, cp.Minimize | cp.Maximize):
        raise InputError(
            f"{what} must be cvxpy.Minimize(...) or cvxpy.Maximize(...), "
            f"not {type(objective).__name__}."
        )
    require_cost(what, objective.expr, CONVEX if isinstance(objective, cp.Minimize) else CONCAVE)


def require_constraint(what: str, constraint: Any) -> None:
    if not isinstance(constraint, cp.Constraint):
        raise InputError(
            f"{what} is a {type(constraint).__name__}. Write it with ==, <= or >= "
            "on an expression in the variables."
        )
    if type(constraint) not in CURVATURES:
        cone = f"as a {type(constraint).__name__} constraint on {shown(constraint.args[-1])}"
        raise InputError(f"{what} {NO_QP.format(cone)}")
    if constraint.size == 0:
        raise InputError(f"{what} is empty. Leave it out.")
    _require(what, constraint.expr, CURVATURES[type(constraint)], "is_pwl")


def _require(what: str, expression: cp.Expression, sense: int, kind: str) -> None:
    if parameters := expression.parameters():
        raise InputError(
            f"{what} holds the parameter {parameters[0].name()}, but a formulation never changes. "
            "Use its value."
        )
    for variable in expression.variables():
        for attribute, value in variable.attributes.items():
            if attribute not in PLAIN_ATTRIBUTES and value is not None and value is not False:
                raise InputError(
                    f"{what} {NO_QP.format(f'since {variable.name()} is {attribute}')}"
                )
    for constant in expression.constants():
        numbers = constant.value.data if sp.issparse(constant.value) else constant.value
        if np.iscomplexobj(numbers):
            raise InputError(f"{what} {NO_QP.format('since it holds a complex number')}")
        if not np.isfinite(numbers).all():
            raise InputError(f"{what} holds NaN or inf. To bound only some entries, index them.")
    if (fault := _wrongly_curved(expression, sense)) is not None:
        raise InputError(
            f"{what} is not convex by CVXPY's rules, because of {shown(fault)}. "
            "Rewrite it in a convex form."
        )
    # CVXPY makes a QP of the Huber function of anything piecewise linear, but does not say so.
    hubers = {
        id(node): cp.square(node.args[0])
        for node in nodes(expression)
        if isinstance(node, HUBER) and node.args[0].is_pwl()
    }
    if not getattr(fault := expression.tree_copy(hubers) if hubers else expression, kind)():
        while inner := [part for part in fault.args if not getattr(part, kind)()]:
            fault = inner[0]
        raise InputError(f"{what} {NO_QP.format(f'because of {shown(fault)}')}")
    for form in nodes(expression):
        if isinstance(form, cp.QuadForm) and not _as_convex_as_claimed(form):
            raise InputError(
                f"{what} is not convex: the matrix of {shown(form)} is indefinite. Correct it."
            )


def _wrongly_curved(node: Any, sense: int) -> Any:
    """The outermost atom that bends the wrong way for where it stands, or None."""
    if (sense < 0 or node.is_convex()) and (sense > 0 or node.is_concave()):
        return None
    own = (sense < 0 or node.is_atom_convex()) and (sense > 0 or node.is_atom_concave())
    for k, part in enumerate(node.args if own and isinstance(node, Atom) else ()):
        wanted = sense if node.is_incr(k) else -sense if node.is_decr(k) else AFFINE
        if (fault := _wrongly_curved(part, wanted)) is not None:
            return fault
    return node


def _as_convex_as_claimed(form: Any) -> bool:
    """CVXPY takes `psd_wrap` on trust, and a saddle point also meets the KKT conditions."""
    matrix = form.args[1].value
    convex = matrix if form.is_atom_convex() else -matrix
    return bool(check_mercer(Precomputed(), convex, memory_limit=float("inf")))


def nodes(root: Any) -> Iterator[Any]:
    yield root
    for part in root.args:
        yield from nodes(part)


def shown(expression: Any) -> str:
    """As CVXPY prints it, with each array's shape in place of its numbers."""
    arrays = {
        id(constant): cp.Parameter(constant.shape, name=f"[{'×'.join(map(str, constant.shape))}]")
        for constant in expression.constants()
        if constant.size > SHOWN_ENTRIES
    }
    return shorten(str(expression.tree_copy(arrays)), SHOWN_WIDTH, placeholder=" …")
