"""Refuse a problem that svmqp does not take, with an InputError that names the part at fault.

Throughout, `what` is the subject of that message, such as "The objective". A checked copy is one
that the `Rewriter` has put in a form that CVXPY compiles correctly, with no infinite bounds. A
`sense` is the curvature that an expression must have: CONVEX, AFFINE or CONCAVE.
"""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms import PSD_ATOMS
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components

from svmqp.conic.form import StandardForm
from svmqp.formulations.compilation import standard_form
from svmqp.formulations.rewriting import (
    CONE_CONSTRAINTS,
    SEMIDEFINITE,
    Rewriter,
    nodes,
    shown,
    with_arguments,
)
from svmqp.kernels.base import pivoted_cholesky
from svmqp.machines.declaration import Declaration
from svmqp.support.arrays import EPS, dense
from svmqp.support.errors import InputError

PLAIN_ATTRIBUTES = ("nonneg", "nonpos", "bounds", "symmetric")
CONVEX, AFFINE, CONCAVE = 1, 0, -1
NOT_COMPILED = (
    "is not compiled by CVXPY to a problem in finite numbers, because of {}. "
    "Look for a division by 0 or an overflow, or write it with other atoms."
)
ROUNDING_PER_ROW = 8 * EPS  # error in an eigenvalue, from rounded entries and from Cholesky
LEAST_ROWS = 16  # allow for at least this many, since a small matrix's entries may be long sums

# The curvature that each kind of constraint needs of its expression.
CURVATURES = {Inequality: CONVEX, NonPos: CONVEX, NonNeg: CONCAVE, Equality: AFFINE, Zero: AFFINE}

# What these hold is out of the Rewriter's reach, so it could be compiled wrongly unseen.
NESTED_PROBLEMS = (PartialProblem, indicator, SuppFuncAtom, PerspectiveAtom)
COMPILE_ERRORS = (cp.SolverError, cp.DCPError, ValueError, NotImplementedError)


def checked_cost(what: str, cost: Any, rewriter: Rewriter, sense: int = CONVEX) -> cp.Expression:
    """Return a checked copy of a scalar to minimise, or with `sense=CONCAVE` to maximise."""
    if not isinstance(cost, cp.Expression) or cost.size != 1:
        raise InputError(f"{what} must be a scalar CVXPY expression, such as cvxpy.norm1(w).")
    _require_fixed_and_real(what, cost)
    cost = rewriter.expression(cost)
    _require_convex(what, cost, sense)
    cost = _factored(what, cost, may_be_quadratic=True)
    squares = [node for node in nodes(cost) if isinstance(node, cp.QuadForm)]
    if not all(map(_is_true_form, squares)) and not _compiles_convex(what, cost, sense):
        senses = ((part, CONVEX if part.is_convex() else CONCAVE) for part in squares)
        fault = next((part for part, own in senses if not _compiles_convex(what, part, own)), cost)
        raise _indefinite(what, fault)
    return cost


def checked_objective(what: str, objective: Any, rewriter: Rewriter) -> cp.Minimize | cp.Maximize:
    """Return a checked copy of a `cvxpy.Minimize` or `cvxpy.Maximize`."""
    if not isinstance(objective, cp.Minimize | cp.Maximize):
        raise InputError(
            f"{what} must be cvxpy.Minimize(...) or cvxpy.Maximize(...), "
            f"not {type(objective).__name__}."
        )
    sense = CONVEX if isinstance(objective, cp.Minimize) else CONCAVE
    return type(objective)(checked_cost(what, objective.expr, rewriter, sense))


def checked_constraint(what: str, constraint: Any, rewriter: Rewriter) -> cp.Constraint:
    """Return a checked copy of a constraint, which must be convex."""
    if not isinstance(constraint, cp.Constraint):
        raise InputError(
            f"{what} is a {type(constraint).__name__}. Write it with ==, <= or >= "
            "on an expression in the variables."
        )
    if isinstance(constraint, cp.PSD):
        raise InputError(SEMIDEFINITE.format(what))
    if type(constraint) not in (*CURVATURES, *CONE_CONSTRAINTS):
        raise InputError(
            f"{what} is a {type(constraint).__name__} constraint, which svmqp does not take. Write "
            "it with ==, <= or >=, or as SOC, ExpCone or PowCone3D. Variables must be continuous."
        )
    if constraint.size == 0:
        raise InputError(f"{what} is empty. Leave it out.")
    for part in constraint.args:
        _require_fixed_and_real(what, part)
    constraint = rewriter.constraint(constraint)
    for part in constraint.args if isinstance(constraint, CONE_CONSTRAINTS) else [constraint.expr]:
        _require_convex(what, part, CURVATURES.get(type(constraint), AFFINE))
    return with_arguments(constraint, [_factored(what, part, False) for part in constraint.args])


def _factored(what: str, node: cp.Expression, may_be_quadratic: bool) -> cp.Expression:
    """Return the expression with a sum of squares for each quadratic form that goes into a cone.

    CVXPY would factor the matrix itself, but it drops small and negative eigenvalues unasked.
    """
    if not isinstance(node, Atom):
        return node
    on_top = may_be_quadratic and isinstance(node, AffAtom)
    node = with_arguments(node, [_factored(what, part, on_top) for part in node.args])
    if (
        isinstance(node, cp.quad_over_lin)
        and node.args[1].is_constant()
        and not node.args[1].value > 0
    ):
        raise _indefinite(what, node)
    if may_be_quadratic or not isinstance(node, cp.QuadForm):
        return node
    sign = 1 if node.is_atom_convex() else -1
    matrix = sign * dense(node.args[1].value)
    if not is_semidefinite(matrix):
        raise _indefinite(what, node)
    factor = pivoted_cholesky(matrix)[0]
    return sign * cp.reshape(cp.sum_squares(factor.T @ node.args[0]), node.shape, order="F")


def _indefinite(what: str, fault: cp.Expression) -> InputError:
    return InputError(
        f"{what} is not convex: the matrix of {shown(fault)} is indefinite or has the "
        "wrong sign. Correct it. If rounding is the cause, write it as a sum of squares."
    )


def compiled(declaration: Declaration) -> StandardForm:
    """Return the standard form, or raise an error naming the part that has no finite one."""
    if (qp := _finite_form(declaration)) is not None:
        return qp
    parts = {
        f"Constraint {name!r}": c.expr
        for name, c in declaration.constraints.items()
        if type(c) in CURVATURES
    }
    for what, part in ({"The objective": declaration.objective.expr} | parts).items():
        goal = cp.Minimize if part.is_convex() else cp.Maximize
        if part.variables() and _finite_form(Declaration(goal(cp.sum(part)))) is None:
            raise InputError(f"{what} {NOT_COMPILED.format(shown(part))}")
    raise InputError(f"The model {NOT_COMPILED.format('its parts together')}")


def _finite_form(declaration: Declaration) -> StandardForm | None:
    """Return the standard form, or None if CVXPY fails or gives NaN or inf."""
    try:
        qp = standard_form(declaration)
    except InputError:
        raise
    except COMPILE_ERRORS:
        return None
    numbers = qp.P.data, qp.q, qp.A.data, qp.u, qp.offset
    return qp if all(np.isfinite(part).all() for part in numbers) else None


def require_real_leaves(what: str, written: cp.Expression | cp.Problem) -> None:
    """Raise unless all numbers are real, and all variables continuous, plain and not empty."""
    for variable in written.variables():
        if not variable.size:
            raise InputError(f"{what} holds the empty variable {variable.name()}. Leave it out.")
        for attribute, value in variable.attributes.items():
            if attribute not in PLAIN_ATTRIBUTES and value is not None and value is not False:
                raise InputError(
                    f"{what} holds a variable that is not supported: {variable.name()} is "
                    f"{attribute}. svmqp takes real, continuous variables, with at most "
                    f"{', '.join(PLAIN_ATTRIBUTES)}. Write other linear conditions as constraints."
                )
    if any(np.iscomplexobj(leaf.value) for leaf in (*written.constants(), *written.parameters())):
        raise InputError(f"{what} holds a complex number. Write its two parts as real ones.")


def _require_fixed_and_real(what: str, expression: cp.Expression) -> None:
    require_real_leaves(what, expression)
    if parameters := expression.parameters():
        raise InputError(
            f"{what} holds the parameter {parameters[0].name()}, but a formulation never changes. "
            "Use its value."
        )


def _require_convex(what: str, expression: cp.Expression, sense: int) -> None:
    """Raise unless the expression is finite, has this curvature, and is not semidefinite."""
    for constant in expression.constants():
        numbers = constant.value.data if sp.issparse(constant.value) else constant.value
        if not np.isfinite(numbers).all():
            raise InputError(
                f"{what} holds NaN or inf, in {shown(expression)}. Only the bound of an inequality "
                "may be infinite, on the side that every point meets."
            )
    if (fault := _wrongly_curved(expression, sense)) is not None:
        raise InputError(
            f"{what} is not convex by CVXPY's rules, because of {shown(fault)}. "
            "Rewrite it in a convex form."
        )
    for node in nodes(expression):
        if isinstance(node, tuple(PSD_ATOMS)):
            raise InputError(SEMIDEFINITE.format(f"{what}, because of {shown(node)},"))
        if isinstance(node, NESTED_PROBLEMS):
            raise InputError(
                f"{what} is not supported, because of {type(node).__name__} in "
                f"{shown(expression)}, which hides a problem of its own. Write out its variables "
                "and constraints in the model."
            )


def _is_true_form(node: cp.QuadForm) -> bool:
    """Whether the atom is xᵀPx, with the curvature that CVXPY takes it to have.

    Its composition rules can then be trusted, which saves compiling the cost.
    """
    P = sp.csr_array(node.args[1].value, dtype=float)
    signs = [1] * node.is_atom_convex() + [-1] * node.is_atom_concave()
    return not (P != P.T).nnz and all(is_semidefinite(sign * P) for sign in signs)


def _compiles_convex(what: str, cost: cp.Expression, sense: int) -> bool:
    """Whether sense·cost compiles to a positive semidefinite P.

    CVXPY takes `psd_wrap` and a divisor's sign on trust. The check of the answer would not notice,
    since a saddle point also meets the KKT conditions.
    """
    if (qp := _finite_form(Declaration(cp.Minimize(sense * cp.sum(cost))))) is None:
        raise InputError(f"{what} {NOT_COMPILED.format(shown(cost))}")
    return is_semidefinite(qp.P)


def _wrongly_curved(node: cp.Expression, sense: int) -> cp.Expression | None:
    """Return the outermost atom that breaks CVXPY's composition rules for `sense`, or None."""
    if (sense < 0 or node.is_convex()) and (sense > 0 or node.is_concave()):
        return None
    atom_fits = (sense < 0 or node.is_atom_convex()) and (sense > 0 or node.is_atom_concave())
    for k, part in enumerate(node.args if atom_fits and isinstance(node, Atom) else ()):
        wanted = sense if node.is_incr(k) else -sense if node.is_decr(k) else AFFINE
        if (fault := _wrongly_curved(part, wanted)) is not None:
            return fault
    return node


def is_semidefinite(P: sp.sparray) -> bool:
    """Whether a symmetric P is positive semidefinite, up to the rounding of its entries.

    Each block of coupled variables is scaled to a unit diagonal, so that their units do not matter
    and a large entry cannot hide a negative one.
    """
    P = sp.csr_array(P)
    diagonal, row_sums = P.diagonal(), abs(P).sum(axis=1)
    if ((diagonal <= 0) & (row_sums > 0)).any():
        return False
    blocks = connected_components(P != 0, directed=False)[1]
    for label in np.unique(blocks[row_sums > 2 * diagonal]):  # the rest are diagonally dominant
        members = np.flatnonzero(blocks == label)
        norms = np.sqrt(diagonal[members])
        unit = P[members][:, members].toarray() / norms / norms[:, None]
        unit[np.diag_indices_from(unit)] += ROUNDING_PER_ROW * max(len(unit), LEAST_ROWS)
        if lapack.dpotrf(unit.T, overwrite_a=True)[1]:
            return False
    return True
